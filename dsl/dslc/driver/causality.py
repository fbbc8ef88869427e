"""Whether a model can be decoded a token at a time, found by trying it in the interpreter."""

from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise

import numpy as np

from dslc.driver.inference import Inference
from dslc.ir import Graph, ops
from dslc.nn.network import Mode
from dslc.passes.decoding import TOKENS, Sequential
from dslc.sizes import Size
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError
from dslc_runtime.plan import IndexLimit

LOGITS = "@logits"
STEPS = 3
TOLERANCE = 1e-3  # of the largest logit


def logits_graph(model: Inference, length: Size) -> tuple[Graph, Sequence[IndexLimit]]:
    """From one row of `TOKENS` to `LOGITS`."""
    (port,) = model.ports
    tokens = ops.cast(ops.input(TOKENS, (1, length), np.int64), port.dtype)
    name = model.outputs[0]
    forward = model.network.forward({port.name: tokens}, Mode(), wanted=[name])
    logits = forward.values[name]
    if logits.ndim != 3 or logits.shape[:2] != (1, length):
        raise DslcError(
            f"--generate needs logits for each position, [batch, length, tokens], "
            f"but {name!r} is {list(logits.shape)} for {length} tokens"
        )
    return Graph({LOGITS: logits}), forward.index_limits


def decodes_with_caches(
    model: Inference, weights: Mapping[str, Array], fixed_length: int | None, lookahead: int
) -> bool:
    """Reading the first tokens one by one must give what a whole sequence does.

    False if it does so only with nothing cached, as where a mask looks ahead and its result is
    shifted back. A length that is not fixed must not matter either.
    """
    length = fixed_length or 2 * lookahead + STEPS + 1
    whole, limits = logits_graph(model, length)
    vocabulary = min((each.limit for each in limits), default=2)
    # A cache starts as zeros, so other tokens show where it is read too early.
    tokens = np.random.default_rng(0).integers(min(1, vocabulary - 1), vocabulary, (1, length))
    expected = ops.evaluate(whole, {**weights, TOKENS: tokens})[LOGITS][0]
    allowed = TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=0)
    graph = whole if fixed_length else logits_graph(model, length + 1)[0]
    # One piece ends beyond whatever a shift back has filled in.
    ends = sorted({min(end, max(length - 1, 1)) for end in (*range(STEPS + 1), STEPS + lookahead)})

    def agrees(caches: bool) -> bool:
        sequential = Sequential(graph, caches)
        state: dict[str, Array] = {}
        step_for = cache(lambda count: sequential.step(ops.input(TOKENS, (1, count), np.int64)))
        for start, end in pairwise(ends):
            step = step_for(end - start)
            state = state or {name: np.zeros(x.shape, x.dtype) for name, x in step.outputs.items()}
            state = ops.evaluate(step, {**weights, **state, TOKENS: tokens[:, start:end]})
            if not np.allclose(state[LOGITS][0], expected[start:end], 0, allowed, True):
                return False
        return True

    for caches in (True, False):
        if agrees(caches):
            return caches
    raise DslcError(
        "--generate needs a causal model, but later tokens, or their number, change earlier "
        "outputs; set `causal` on each attention layer, and use no bidirectional one"
    )
