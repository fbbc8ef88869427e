"""Symbolic sizes, as arithmetic on the shapes of the model's inputs."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce

import numpy as np
from numpy.typing import DTypeLike

from dslc.onnx.export.steps import StepWriter, Value
from dslc.sizes import Size, symbols_in
from dslc.sizes import polynomials as poly
from dslc.sizes.expression import terms_of
from dslc.sizes.guards import Guard


class Sizes:
    """Each size is computed once, as an int64 vector of one element, outside every scan."""

    def __init__(self, draft: StepWriter, carriers: Mapping[str, tuple[Value, int]]) -> None:
        """`carriers` has, for each symbol's name, an input and its axis of that size."""
        self._draft, self._carriers = draft, carriers
        self._computed: dict[poly.Polynomial | poly.Atom, Value] = {}
        self._vectors: dict[tuple[Size, ...], Value] = {}

    def vector(self, sizes: Sequence[Size]) -> Value:
        draft, key = self._draft, tuple(sizes)
        if not symbols_in(key):
            return draft.constant(key)
        if key not in self._vectors:
            with draft.at_the_start():
                first, *rest = (self._polynomial(terms_of(size)) for size in key)
                joined = rest and draft.add("Concat", first, *rest, shape=[len(key)], axis=0)
            self._vectors[key] = joined or first
        return self._vectors[key]

    def scalar(self, size: Size, dtype: DTypeLike = np.int64) -> Value:
        draft = self._draft
        if not symbols_in([size]):
            return draft.constant(size, dtype)
        vector = self.vector([size])
        with draft.at_the_start():
            return draft.cast(draft.add("Squeeze", vector, shape=()), dtype)

    def guarded(self, x: Value, guards: Mapping[str, Guard]) -> Value:
        """`x`, behind nodes that fail where a guard does not hold. Each is named by its key.

        ONNX has no assertion, but an index outside its tensor is an error that names the node.
        """
        draft = self._draft
        with draft.at_the_start():
            shape = draft.add("Shape", x, shape=[len(x.shape)], dtype=np.int64)
            for name, guard in guards.items():
                kind = "Less" if guard.relation == ">=" else "Equal"
                size = self._polynomial(guard.size)
                found = draft.combine(kind, size, draft.constant(0), dtype=bool)
                fails = draft.add("Not", found) if guard.relation == "==" else found
                index = draft.cast(fails, np.int64)
                zero = draft.add("Gather", draft.constant([0]), index, name=name)
                shape = draft.combine("Add", shape, zero)
            return draft.add("Reshape", x, shape, allowzero=1)

    def _polynomial(self, p: poly.Polynomial) -> Value:
        if p not in self._computed:
            terms = [self._term(*term) for term in p] or [self._draft.constant([0])]
            self._computed[p] = reduce(partial(self._draft.combine, "Add"), terms)
        return self._computed[p]

    def _term(self, monomial: poly.Monomial, coefficient: int) -> Value:
        for atom in monomial:
            if atom not in self._computed:
                self._computed[atom] = self._atom(atom)
        factors = [self._computed[atom] for atom in monomial]
        if coefficient != 1 or not factors:
            factors.append(self._draft.constant([coefficient]))
        return reduce(partial(self._draft.combine, "Mul"), factors)

    def _atom(self, atom: poly.Atom) -> Value:
        draft = self._draft
        match atom:
            case poly.Minimum(first, second):
                return draft.combine("Min", self._polynomial(first), self._polynomial(second))
            case poly.Quotient(dividend, divisor):
                a, b = self._polynomial(dividend), self._polynomial(divisor)
                if not poly.is_nonnegative(dividend):  # Div rounds towards zero
                    a = draft.combine("Sub", a, draft.combine("Mod", a, b))
                return draft.combine("Div", a, b)
        x, axis = self._carriers[atom.name]
        return draft.add("Shape", x, shape=[1], dtype=np.int64, start=axis, end=axis + 1)
