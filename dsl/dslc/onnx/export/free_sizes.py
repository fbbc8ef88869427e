"""Freeing some sizes, such as the batch, in a graph whose sizes are all concrete.

The graph is drafted for several values of those sizes. The drafts then differ only in some
constants. Each of these is fitted as a sum of products of the sizes, and replaced by that
arithmetic on the inputs' shapes. One more draft than the fit needs confirms it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from itertools import combinations, product

import numpy as np

from dslc.onnx.export.draft import Draft, Step, Value
from dslc_runtime.engine import Array

# Three for each free size. A model's own sizes are unlikely to equal or divide them.
_PRIMES = ((37, 41, 43), (47, 53, 59), (61, 67, 71), (73, 79, 83))
MOST_FREE_SIZES = len(_PRIMES)

Term = tuple[str, ...]  # the sizes in one product


@dataclass(frozen=True)
class Trials:
    names: Sequence[str]

    @property
    def points(self) -> list[dict[str, int]]:
        primes = _PRIMES[: len(self.names)]
        values = [*product(*(each[:2] for each in primes)), [each[2] for each in primes]]
        return [dict(zip(self.names, point, strict=True)) for point in values]

    def name_of(self, sizes: Sequence[int]) -> str | None:
        """The free size that took these values, one in each trial."""
        named = (n for n in self.names if list(sizes) == [point[n] for point in self.points])
        return next(named, None)

    def fit(self, trials: Sequence[Array]) -> dict[Term, Array] | None:
        """Whole coefficients that give exactly these values, one for each trial."""
        first = trials[0]
        if any(trial.shape != first.shape for trial in trials) or first.dtype.kind not in "if":
            return None
        counts = range(len(self.names) + 1)
        terms = [term for count in counts for term in combinations(self.names, count)]
        products = np.array(
            [[math.prod(p[n] for n in term) for term in terms] for p in self.points]
        )
        values = np.array([trial.ravel() for trial in trials], np.float64)
        solved = np.rint(np.linalg.solve(products[:-1], values[:-1]))
        if not np.array_equal(products @ solved, values):
            return None
        pairs = zip(terms, solved.astype(first.dtype), strict=True)
        return {term: row.reshape(first.shape) for term, row in pairs if row.any()}


def free_sizes(
    drafts: Sequence[Draft], trials: Trials, carriers: Mapping[str, tuple[Value, int]]
) -> bool:
    """Frees the first draft, if that can be done. `carriers` has an input's axis for each size."""
    draft = drafts[0]
    if any(other.steps != draft.steps for other in drafts):
        return False
    fits = {}
    for name, values in draft.constants.items():
        found = [each.constants[name] for each in drafts]
        if not all(_same(values, other) for other in found):
            if (fit := trials.fit(found)) is None:
                return False
            fits[name] = fit

    shapes = {step.inputs[1] for step in _nested(draft.steps) if step.kind == "Reshape"}
    draft.layer = "sizes"
    with draft.nested() as prelude:
        sizes = {name: _size_of(draft, *carrier) for name, carrier in carriers.items()}
        for name, fit in fits.items():
            values = draft.constants.pop(name)
            varies = np.any([coefficients for term, coefficients in fit.items() if term], axis=0)
            if name in shapes and varies.sum() == 1:
                draft.constants[name] = np.where(varies, -1, values)
            else:
                prelude.append(Step("Identity", [_computed(draft, fit, sizes).name], [name]))
    draft.steps = prelude + draft.steps
    return True


def _size_of(draft: Draft, x: Value, axis: int) -> Value:
    shape = draft.add("Shape", x, shape=[len(x.shape)], dtype=np.int64)
    return draft.add("Gather", shape, draft.constant(axis), shape=())


def _computed(draft: Draft, fit: Mapping[Term, Array], sizes: Mapping[str, Value]) -> Value:
    products = []
    for term, coefficients in fit.items():
        factors = [draft.cast(sizes[name], coefficients.dtype) for name in term]
        start = draft.constant(coefficients, coefficients.dtype)
        products.append(reduce(partial(draft.combine, "Mul"), factors, start))
    return reduce(partial(draft.combine, "Add"), products)


def _same(a: Array, b: Array) -> bool:
    return a is b or (a.shape == b.shape and a.tobytes() == b.tobytes())


def _nested(steps: Sequence[Step]) -> list[Step]:
    bodies = [step.attributes["body"] for step in steps if step.kind == "Scan"]
    return [*steps, *(step for body in bodies for step in _nested(body.steps))]
