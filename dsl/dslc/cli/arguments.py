"""The command's arguments, and which of them go together."""

import argparse
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dslc_runtime import VERSION
from dslc_runtime.commands import count

BACKENDS = ("cpu", "cuda", "reference", "openvino")


@dataclass(frozen=True)
class Action:
    operand: str | None
    help: str
    takes: str = ""  # options, beside --json and --debug
    needs: str = ""


_MODEL = "set weights dim"
_RUNNING = f"{_MODEL} backend device threads profile trace out input"
_GENERATING = "generate tokenizer prompt temperature"

ACTIONS = {
    "check": Action("SPEC", "find all that --run would refuse", f"{_MODEL} backend summary"),
    "run": Action("SPEC", "train and evaluate", f"{_RUNNING} {_GENERATING} resume"),
    "predict": Action("MODEL", "predict on the rows of --input", f"{_RUNNING} {_GENERATING}"),
    "emit": Action("MODEL", "write a project that stands alone", f"{_MODEL} backend ranks", "out"),
    "export": Action("MODEL", "write an ONNX file", _MODEL, "out"),
    "graph": Action("MODEL", "draw the model", f"{_MODEL} out after program"),
    "dump_ir": Action("MODEL", "print a program's IR", f"{_MODEL} after program"),
    "init": Action("TABLE", "write a first spec for a table", needs="target out"),
    "schema": Action(None, "print the JSON Schema of specs"),
}


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    """Adds `action`, and its operand as `path`. Wrong usage exits with status 2."""
    parser = _parser()
    arguments = parser.parse_args(argv)
    given = {name for name, value in vars(arguments).items() if value != parser.get_default(name)}
    (name,) = given & ACTIONS.keys()
    action = ACTIONS[name]
    allowed = {name, "json", "debug", *action.takes.split(), *action.needs.split()}
    for option in sorted(given - allowed):
        parser.error(f"{_flag(option)} has no effect with {_flag(name)}")
    for option in sorted(set(action.needs.split()) - given):
        parser.error(f"{_flag(name)} needs {_flag(option)}")
    for option in sorted(given & set(_GENERATING.split())):
        if arguments.generate is None:
            parser.error(f"{_flag(option)} needs --generate")
    if arguments.device and arguments.backend != "openvino":
        parser.error("--device needs --backend openvino")
    if name == "predict" and not (arguments.input or arguments.generate):
        parser.error("--predict needs --input")
    arguments.action, arguments.path = name, getattr(arguments, name)
    return arguments


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="dslc",
        usage="dslc ACTION [OPTION ...]",
        description="Compile, train and run a neural network written as JSON. "
        "MODEL is a spec, a run folder or an .onnx file.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"dslc {VERSION}")
    actions = parser.add_argument_group("actions").add_mutually_exclusive_group(required=True)
    for name, action in ACTIONS.items():
        if action.operand:
            actions.add_argument(_flag(name), metavar=action.operand, type=Path, help=action.help)
        else:
            actions.add_argument(_flag(name), action="store_true", help=action.help)

    add = parser.add_argument_group("files").add_argument
    add("--out", type=Path, metavar="PATH", help="the folder or file to write")
    add("--input", nargs="+", action="extend", metavar="[NAME=]FILE", help="rows to predict on")
    add("--weights", type=Path, metavar="FILE", help="start from a safetensors or ONNX file")
    add("--resume", action="store_true", help="go on from the checkpoint in --out")
    add("--target", metavar="COLUMN", help="the column that --init should predict")

    add = parser.add_argument_group("settings").add_argument
    add("--set", action="append", default=[], metavar="a.b=VALUE", help="override a setting")
    add(
        "--dim", action="append", default=[], type=_size, metavar="NAME=N", help="bind a named size"
    )
    add("--backend", choices=BACKENDS, help="cpu by default; reference is the NumPy interpreter")
    add("--device", help="OpenVINO's device: CPU (the default), GPU or NPU")
    add("--threads", type=count, metavar="N", help="by default, the cores that may be used")
    add("--ranks", type=count, nargs="+", metavar="N", help="the MPI job sizes to emit for")

    add = parser.add_argument_group("generating text").add_argument
    add("--generate", type=count, metavar="N", help="decode N more tokens from a causal model")
    add("--tokenizer", type=Path, metavar="FILE", help="a tokenizer.json")
    add("--prompt", metavar="TEXT", help="the text to go on from")
    add("--temperature", type=float, metavar="T", help="sample, and do not take the likeliest")

    add = parser.add_argument_group("looking inside").add_argument
    add("--json", action="store_true", help="print one JSON object, and nothing else")
    add("--summary", action="store_true", help="list each layer's shape, parameters and operations")
    add("--profile", action="store_true", help="time each kernel")
    add("--trace", type=Path, metavar="DIR", help="save each layer's output on one batch")
    add("--after", metavar="PASS", help="show the graph after this pass")
    add("--program", metavar="NAME", help="step (the default, if it trains), evaluate or predict")
    add("--debug", action="store_true", help="show a traceback with an error")
    return parser


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not (name and size.isascii() and size.isdigit()):
        raise argparse.ArgumentTypeError(f"expected NAME=N, such as batch=8, and not {text!r}")
    return name, int(size)
