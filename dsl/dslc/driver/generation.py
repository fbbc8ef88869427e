"""Decoding new tokens from a causal model, with a key-value cache."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from dslc.backends import Backend, get_backend
from dslc.driver.inference import Inference, holding
from dslc.driver.open_sizes import bind_sizes, open_sizes
from dslc.driver.sources import Source
from dslc.ir import Graph, Node, ops
from dslc.ir.rewrite import rebuild
from dslc.nn.network import Mode
from dslc.passes.decoding import POSITION, decoding_step, new_tokens
from dslc_runtime.data import Entry, Split
from dslc_runtime.data.feeding import batch_sizes, check_indices
from dslc_runtime.engine import Array, KernelTime
from dslc_runtime.errors import DslcError

TOKENS, LOGITS = "@tokens", "@logits"
PROMPT_CHUNK = 64  # tokens of a prompt that are read at once
CAPACITY_STEP = 64  # caches are rounded up to this, so that similar requests share their kernels
PROBE_STEPS = 3
PROBE_TOLERANCE = 1e-3  # of the largest logit


def capacity_for(source: Source, length: int) -> int:
    """The positions that the cache holds: all that the model takes, or room for `length`."""
    declared = [source.preprocessing.inputs[name].declared for name in source.inputs]
    if len(declared) != 1 or len(declared[0].shape) != 2 or not declared[0].dtype.startswith("int"):
        raise DslcError(
            "--generate needs a model whose one input is integer tokens, [batch, length]"
        )
    size = declared[0].shape[1]
    rounded = math.ceil(length / CAPACITY_STEP) * CAPACITY_STEP
    return size if isinstance(size, int) else source.preprocessing.sizes.get(size, rounded)


class Generator:
    """Runs one program for a prompt's tokens, and then one other for every new token."""

    def __init__(self, source: Source, backend: Backend, capacity: int) -> None:
        self._source, self.capacity = source, capacity
        self.model = self._bound(capacity)
        weights = self.model.read_weights()
        self._require_causal(weights)
        self._weights = {name: _narrowest(values) for name, values in weights.items()}
        self._engine = holding(backend.engine(self.program, self.model.tf32), self._weights)
        self._rewind()

    def prepare(self, prompt_length: int, count: int) -> None:
        """Compile all that such a request needs."""
        sizes = {*batch_sizes(min(prompt_length, self.capacity), PROMPT_CHUNK), 1}
        if prompt_length + count > self.capacity + 1:
            sizes.update(batch_sizes(self.capacity, PROMPT_CHUNK))
        self._engine.prepare(*map(_program_name, sorted(sizes)))

    def generate(
        self, prompt: Sequence[int], count: int, temperature: float = 0, seed: int | None = None
    ) -> Iterator[int]:
        """The likeliest token each time, or with a `temperature` a random one."""
        if not 0 <= temperature < math.inf:
            raise DslcError(f"the temperature is {temperature}, but must be 0 or more")
        if len(prompt) == 0:
            raise DslcError("the prompt is empty; give at least one token to go on from")
        self.prepare(len(prompt), count)
        random, tokens = np.random.default_rng(seed), list(prompt)
        for number in range(count):
            if number == 0 or len(tokens) > self.capacity:
                # Once the model's length is used up, each token shifts the positions of all.
                logits = self.start(tokens[-self.capacity :])
            else:
                logits = self.read(tokens[-1:])
            tokens.append(_choose(logits, temperature, random))
            yield tokens[-1]

    def start(self, tokens: Sequence[int]) -> Array:
        """Starts a new sequence, and gives the logits of the token that follows these."""
        self._rewind()
        for start in range(0, len(tokens), PROMPT_CHUNK):
            logits = self.read(tokens[start : start + PROMPT_CHUNK])
        return logits

    def profile(self) -> list[KernelTime]:
        """The kernels of one new token."""
        self._rewind()
        return self._engine.profile(_program_name(1))

    def read(self, tokens: Sequence[int]) -> Array:
        """Goes on with the sequence, and gives the logits of the token that follows."""
        if self._length + len(tokens) > self.capacity:  # kernels would write past the cache
            raise DslcError(f"the cache holds only {self.capacity} tokens")
        row = np.array([tokens], np.int64)
        given = Split({self._source.inputs[0]: Entry(row, row.dtype)}, np.arange(1))
        check_indices(given, self.model.index_limits)
        self._length += len(tokens)
        self._engine.write(new_tokens(len(tokens)), row)
        return self._engine.run(_program_name(len(tokens)))[LOGITS]

    def _rewind(self) -> None:
        self._length = 0
        self._engine.write(POSITION, np.array(0, np.int32))

    def _bound(self, length: int) -> Inference:
        return bind_sizes(self._source, dict.fromkeys(open_sizes(self._source), length))

    @cached_property
    def _sequence_graph(self) -> Graph:
        return _with_stored_types(_logits_graph(self.model, self.capacity), self._weights)

    def program(self, name: str) -> Graph:
        step = decoding_step(self._sequence_graph, TOKENS, int(name.rpartition("_")[2]))
        return Graph({**step.outputs, LOGITS: step.outputs[LOGITS][0, -1]})

    def _require_causal(self, weights: Mapping[str, Array]) -> None:
        """Reading the first tokens one by one must give what a whole sequence does. Try that."""
        length = PROBE_STEPS + 1 if open_sizes(self._source) else self.capacity
        graph, tokens = _logits_graph(self._bound(length), length), np.ones((1, length), np.int64)
        tokens[0, 2::2] = 0
        expected = ops.evaluate(graph, {**weights, TOKENS: tokens})[LOGITS][0]
        allowed = PROBE_TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
        engine = holding(
            get_backend("reference").engine(lambda _: decoding_step(graph, TOKENS, 1)), weights
        )
        for position in range(min(PROBE_STEPS, length)):
            engine.write(new_tokens(1), tokens[:, position : position + 1])
            if not np.allclose(engine.run("probe")[LOGITS], expected[position], 0, allowed, True):
                raise DslcError(
                    "--generate needs a causal model, but later tokens change earlier outputs; "
                    "set `causal` on each attention layer, and use no bidirectional one"
                )


def _program_name(count: int) -> str:
    return f"decode_{count}"


def _logits_graph(model: Inference, length: int) -> Graph:
    (port,) = (port for port in model.network.inputs if port.name in model.inputs)
    tokens = ops.cast(ops.input(TOKENS, (1, length), np.int64), port.dtype)
    name = model.outputs[0]
    logits = model.network.forward({port.name: tokens}, Mode(), wanted=[name]).values[name]
    if logits.ndim != 3 or logits.shape[:2] != (1, length):
        raise DslcError(
            f"--generate needs logits for each position, [batch, length, tokens], "
            f"but {name!r} is {list(logits.shape)} for {length} tokens"
        )
    return Graph({LOGITS: logits})


def _narrowest(weight: Array) -> Array:
    """Decoding waits on memory, so a matrix is kept as bfloat16 if that loses not one bit."""
    if weight.dtype != np.float32 or weight.ndim < 2:
        return weight
    bits = weight.view(np.uint32)
    if np.bitwise_or.reduce(bits, axis=None) & 0xFFFF:
        return weight
    import ml_dtypes

    return weight.astype(ml_dtypes.bfloat16)


def _with_stored_types(graph: Graph, weights: Mapping[str, Array]) -> Graph:
    def widened(node: Node, copy: Node) -> Node:
        if isinstance(node.op, ops.Input) and (name := node.op.name) in weights:
            return ops.cast(ops.input(name, node.shape, weights[name].dtype), node.dtype)
        return copy

    return rebuild(graph, widened)


def _choose(logits: Array, temperature: float, random: np.random.Generator) -> int:
    best = int(logits.argmax())  # the first NaN, if there is one
    if not np.isfinite(logits[best]):
        raise DslcError("the model's logits are not finite; --predict with --trace shows where")
    if temperature == 0:
        return best
    with np.errstate(over="ignore"):
        weights = np.exp((logits.astype(np.float64) - logits[best]) / temperature)
    return int(random.choice(len(weights), p=weights / weights.sum()))
