"""What a kernel computes, in a line, for the comment above it."""

from collections.abc import Sequence

from dslc.ir.types import Shape
from dslc.kernels.kernel import Address, Apply, Kernel, Literal, Load, Position, Reduction, ValueId
from dslc.targets.infix import SIGNS, grouped, infix, prefix
from dslc.targets.writer import number

LONGEST_FORMULA = 160  # characters; the innermost terms of a longer one are left out
DEEPEST_TERM = 8

_REDUCTIONS = {"add": "sum", "mul": "product", "maximum": "max", "minimum": "min"}


def describe(kernel: Kernel, title: str, buffers: Sequence[str], shapes: Sequence[Shape]) -> str:
    """Such as `fc: y = relu(sum(x * weight) + bias).  x [8, 4], weight [2, 4], ...`."""
    formulas = (_Formula(kernel, buffers).text(depth) for depth in range(DEEPEST_TERM, 0, -1))
    formula = next((text for text in formulas if len(text) <= LONGEST_FORMULA), None)
    formula = formula or _Formula(kernel, buffers).text(0)
    tensors = [
        f"{name} {list(shape)}" for name, shape in zip(buffers, shapes, strict=True) if shape
    ]
    return f"{title}: " * bool(title) + f"{formula}.  {', '.join(tensors)}".rstrip()


class _Formula:
    def __init__(self, kernel: Kernel, buffers: Sequence[str]) -> None:
        self.kernel, self.buffers = kernel, buffers
        self._stored: dict[ValueId, str] = {}  # a later formula refers to these by their buffers

    def text(self, depth: int) -> str:
        formulas = []
        for store in sorted(self.kernel.stores, key=lambda store: store.value):
            place, value = self._element(store.address, depth), self._term(store.value, depth)
            if store.combine:
                value = self._applied(store.combine, [place, value])
            formulas.append(f"{place} = {value}")
            self._stored.setdefault(store.value, place)
        return "; ".join(formulas)

    def _element(self, address: Address, depth: int) -> str:
        rows = "".join(f"[{self._term(row, depth - 1)}]" for row, _ in address.indirect)
        return self.buffers[address.buffer] + rows

    def _term(self, value: ValueId, depth: int) -> str:
        if value in self._stored:
            return self._stored[value]
        match self.kernel.values[value]:
            case Literal(dtype, literal):
                return f"{literal:.4g}" if isinstance(literal, float) else number(literal, dtype)
            case Position():
                return "index"
            case Load(_, address):
                return self._element(address, depth)
            case Apply(_, "cast", (operand,)):
                return self._term(operand, depth)
            case Apply(_, "mul", (a, b)) if a == b and depth > 0:
                return f"{grouped(self._term(a, depth - 1))}^2"
            case Apply(_, function, operands) if depth > 0:
                return self._applied(function, [self._term(x, depth - 1) for x in operands])
            case Reduction(_, function, operand) if depth > 0:
                return f"{_REDUCTIONS[function]}({self._term(operand, depth - 1)})"
        return "..."

    @staticmethod
    def _applied(function: str, operands: Sequence[str]) -> str:
        if function in SIGNS:
            return infix(operands[0], SIGNS[function], operands[1])
        return (
            prefix("-", operands[0]) if function == "neg" else f"{function}({', '.join(operands)})"
        )
