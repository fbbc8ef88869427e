"""Gives an intrinsic or an operator its meaning in Numba, with no Python left to compile."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numba.core import types
from numba.core.imputils import lower_builtin, lower_constant
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import typeof_impl

from dslc_runtime.cpu.language import Intrinsic
from dslc_runtime.cpu.native import halves
from dslc_runtime.cpu.native.kinds import BufferKind, ElementKind, LanesKind, VectorKind
from dslc_runtime.cpu.native.memory import Buffer, Lanes
from dslc_runtime.cpu.native.vector import I64, Vector
from dslc_runtime.cpu.settings import is_checked


class NeedsNumba(Exception):
    """A function is more than the plain Python that `translating` takes."""


@dataclass(frozen=True)
class Argument:
    """An argument at a call, with the ways to see it."""

    context: Any  # Numba's, or None where a number's value is always of its plain type
    builder: Any
    kind: Any
    value: Any

    @property
    def given(self) -> bool:
        return not isinstance(self.kind, types.NoneType | types.Omitted)

    def literal(self, default: int | None = None) -> int:
        """A number that is written out in the kernel."""
        return default if default is not None and not self.given else int(self.kind.literal_value)

    def size(self, default: int | None = None) -> Any:
        """An int if it is written out in the kernel, and otherwise an i64."""
        is_known = not self.given or isinstance(self.kind, types.IntegerLiteral)
        return self.literal(default) if is_known else self.integer()

    def integer(self) -> Any:
        return self._as(types.int64)

    def _as(self, kind: Any) -> Any:
        if self.context is not None:
            return self.context.cast(self.builder, self.value, self.kind, kind)
        if types.unliteral(self.kind) != kind:
            raise NeedsNumba(f"a cast from {self.kind} to {kind}")
        return self.value

    def vector(self, dtype: str | None = None, width: int | None = None) -> Vector:
        """A Python number becomes `dtype`."""
        if isinstance(self.kind, VectorKind):
            vector = Vector(self.builder, self.kind.element, self.value)
        else:
            plain = types.unliteral(self.kind)
            scalar = Vector(self.builder, str(plain), self._as(plain))
            vector = halves.cast(scalar, dtype or str(plain))
        return vector.spread(width or vector.width)

    def buffer(self) -> Buffer:
        pointer, count = (self.builder.extract_value(self.value, field) for field in (0, 1))
        return Buffer(self.builder, self.kind.element, pointer, count, is_checked())

    def lanes(self) -> Lanes:
        if not self.given:
            return Lanes(self.builder, 1, 0, True)
        assert isinstance(self.kind, LanesKind)
        size, width = self.kind.size, self.kind.width
        is_full = self.builder.icmp_signed(">=", self.value, I64(width))
        if size is None:
            return Lanes(self.builder, width, self.value, is_full)
        varies = size > width and size % width
        return Lanes(self.builder, width, size % width, is_full if varies else size >= width)


def from_buffer(buffer: Buffer) -> Any:
    value = BufferKind(buffer.dtype).llvm_type(None)
    return buffer.builder.insert_value(
        buffer.builder.insert_value(value, buffer.pointer, 0), buffer.count, 1
    )


Emitter = Callable[..., Any]


@dataclass(frozen=True)
class Definition:
    parameters: inspect.Signature
    result: Callable[..., Any]
    emitter: Emitter

    def bind(self, positional: Sequence[Any], named: Mapping[str, Any]) -> tuple[Any, ...] | None:
        """Every argument in turn, with None for those left out. None if they do not fit."""
        try:
            bound = self.parameters.bind(*positional, **named)
        except TypeError:
            return None
        bound.apply_defaults()
        return bound.args

    def emit(self, arguments: Sequence[Argument]) -> Any:
        value = self.emitter(*arguments)
        return value.value if isinstance(value, Vector) else value


DEFINITIONS: dict[Any, Definition] = {}


def define(
    target: Any, result: Callable[..., Any], *patterns: tuple[Any, ...]
) -> Callable[[Emitter], Emitter]:
    """Decorates a function from Arguments to an LLVM value.

    `result` maps the arguments' types to the result's, or to None where it does not apply. Its
    parameters are the intrinsic's. `patterns` are the argument types that an operator takes.
    """

    def decorate(emit: Emitter) -> Emitter:
        definition = DEFINITIONS[target] = Definition(inspect.signature(result), result, emit)

        def generic(_: Any, kinds: Any, keywords: Any) -> Any:
            bound = definition.bind(kinds, keywords)
            if bound is None or (kind := result(*bound)) is None:
                return None
            folded = (types.none if argument is None else argument for argument in bound)
            return signature(kind, *folded).replace(pysig=definition.parameters)

        def lower(context: Any, builder: Any, call: Any, values: Any) -> Any:
            pairs = zip(call.args, values, strict=True)
            value = definition.emit([Argument(context, builder, *pair) for pair in pairs])
            return context.get_dummy_value() if value is None else value

        attributes = {
            "key": target,
            "generic": generic,
            "prefer_literal": isinstance(target, Intrinsic),
        }
        attributes["metadata"] = {"target": "cpu"}  # so Numba tries it before its own, slow, rules
        function = types.Function(type("Template", (AbstractTemplate,), attributes))
        if isinstance(target, Intrinsic):
            _INTRINSICS[target] = function
        else:
            infer_global(target, function)
        for pattern in patterns or [(types.VarArg(types.Any),)]:
            lower_builtin(target, *pattern)(lower)
        return emit

    return decorate


_INTRINSICS: dict[Intrinsic, Any] = {}
typeof_impl.register(Intrinsic)(lambda intrinsic, _: _INTRINSICS[intrinsic])
lower_constant(ElementKind)(lambda context, *_: context.get_dummy_value())
