"""Inputs past each limit, or as awkward as the limits allow. Each writes a spec in a folder."""

import gzip
import json
import resource
import struct
import time

from tests.spec.helpers import formula, linear, network, trained
from tests.training.support import COMMAND, process

UNIFORM = {"kind": "uniform_seeded", "range": [0, 1]}


def use(name, **options):
    return {"kind": "block", "block": name, **options}


def block(*layers):
    return {"inputs": ["h"], "layers": list(layers)}


def filled(key, item, opening="[", closing="]"):
    """A spec whose `key` has as many copies of an item as it may, numbered at a `#`."""
    count = 499_000 // (1 + sum(map(item.count, ",[{")))
    items = (item.replace("#", str(n)) for n in range(count))
    start = json.dumps({k: v for k, v in network(linear()).items() if k != key})[:-1]
    return f'{start}, "{key}": {opening}{",".join(items)}{closing}}}'


def expanding_gzip(folder):
    """Its header promises 16 bytes, and 4 GB follow."""
    header = gzip.compress(struct.pack(">4B2I", 0, 0, 8, 2, 4, 4))
    (folder / "x.gz").write_bytes(header + gzip.compress(bytes(2**24)) * 256)
    return trained(data={"train": {"x": "x.gz", "target": UNIFORM}})


def huge(*layers, batch=3):
    spec = trained(*layers, data={"rows": batch, "train": {"x": UNIFORM, "target": UNIFORM}})
    return spec | {"model": {"name": "m", "batch": batch}}


DOUBLING = {f"b{n}": block(use(f"b{n + 1}"), use(f"b{n + 1}")) for n in range(14)}
CHAIN = {f"b{n}": block(use(f"b{n + 1}")) for n in range(20)}
LONG = "+".join(["(h+h+h+h+h+h+h+h+h+h)"] * 100)
WIDE = [linear(40_000)] * 100

# For each: how to make its text or its JSON, and what the refusal says.
EXCESSES = {
    "size": (lambda _: " " * (8 * 2**20 + 1), "at most 8 MiB"),
    "values": (lambda _: "[" + "[]," * 2_700_000 + "0]", "at most 500,000 values"),
    "nesting": (lambda _: "[" * 33 + "]" * 33, "nested more than 32 levels"),
    "nesting, by far": (lambda _: "[" * 400_000 + "]" * 400_000, "nested more than 32 levels"),
    "brackets": (lambda _: filled("description", "[]"), "description: expected text"),
    "nested brackets": (lambda _: filled("description", "[[[[{}]]]]"), "expected text"),
    "empty layers": (lambda _: filled("layers", "{}"), "over 10,000 layers"),
    "outputs": (lambda _: filled("outputs", "1"), "over 1,000"),
    "unknown keys": (lambda _: filled("model", '"k#":1', "{", "}"), "it takes only"),
    "repeated keys": (lambda _: filled("model", '"k":1', "{", "}"), "this key is repeated"),
    "bad items": (lambda _: filled("data", "1", '{"missing": [', "]}"), "data.missing"),
    "blocks": (lambda _: filled("blocks", '"b#":{}', "{", "}"), "over 1,000"),
    "layers": (lambda _: network(*[{"kind": "relu"}] * 10_001), "over 10,000 layers"),
    "repeat": (
        lambda _: network(use("b", repeat=2 * 10**9), blocks={"b": block(linear())}),
        "over 10,000 layers",
    ),
    "blocks that double": (
        lambda _: network(use("b0"), blocks={**DOUBLING, "b14": block(linear())}),
        "over 10,000 layers",
    ),
    "nested blocks": (
        lambda _: network(use("b0"), blocks={**CHAIN, "b20": block(linear())}),
        "nest over 16 deep",
    ),
    "a block in itself": (
        lambda _: network(use("a"), blocks={"a": block(use("b")), "b": block(use("a"))}),
        "a → b → a",
    ),
    "a formula": (lambda _: network(formula("x" + " " * 10_000)), "at most 10000 characters"),
    "a deep formula": (lambda _: network(formula("x" + "+x" * 4_000)), "nested over 200 deep"),
    "many formulas": (lambda _: network(*[formula(LONG)] * 3_000), "characters in all"),
    "repeated formulas": (
        lambda _: network(use("b", repeat=9_000), blocks={"b": block(formula(LONG))}),
        "characters in all",
    ),
    "gzip": (expanding_gzip, "expands past the 16 bytes"),
    "memory for weights": (lambda _: huge(*WIDE), "this machine has"),
    "memory for a step": (
        lambda _: huge(*[linear(2_000, activation="tanh")] * 100, linear(1), batch=10**6),
        "this machine has",
    ),
}


def _cap_memory():
    resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9,) * 2)


def refuse(name, folder):
    """The seconds that `dslc --run` takes to say what is expected."""
    make, expected = EXCESSES[name]
    spec = make(folder)
    (folder / "spec.json").write_text(spec if isinstance(spec, str) else json.dumps(spec))
    began = time.perf_counter()
    process(*COMMAND, "--run", "spec.json", cwd=folder, preexec_fn=_cap_memory).failed(expected)
    return time.perf_counter() - began
