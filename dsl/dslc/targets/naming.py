"""Names inside a kernel: of its buffers, and of the values that come from them or go to them."""

from collections.abc import Sequence

from dslc.kernels.kernel import Apply, Kernel, Literal, Load, Position, Reduction, ValueId
from dslc.kernels.product import find_product
from dslc.sizes import Symbolic, estimate

LONGEST_SUBJECT = 16  # characters

_QUALIFIERS = ("backward", "constant", "sum")  # these say nothing alone
_NOUNS = {
    **{"add": "sum", "sub": "difference", "mul": "product", "div": "ratio", "neg": "negated"},
    **{"maximum": "max", "minimum": "min", "where": "chosen", "uniform": "random"},
}


def parameter_names(buffers: Sequence[str]) -> list[str]:
    """Without what they have in common: `fc1_weight` beside `fc1_bias` is `weight`."""

    def own_part(number: int) -> str:
        words, others = buffers[number].split("_"), [*buffers[:number], *buffers[number + 1 :]]
        for cut in range(len(words) - 1, 0, -1):
            is_shared = any(other.split("_")[:cut] == words[:cut] for other in others)
            if is_shared and words[cut][:1].isalpha() and words[cut] not in _QUALIFIERS:
                return "_".join(words[cut:])
        return buffers[number]

    short = [own_part(number) for number in range(len(buffers))]
    return [x if short.count(x) == 1 else whole for x, whole in zip(short, buffers, strict=True)]


def value_names(kernel: Kernel, buffers: Sequence[str]) -> list[str]:
    """Such as `scores_max` or `new_bias`. Several values may have the same."""
    subjects: list[str] = []  # the buffer that each value is mostly made from
    names: list[str] = []
    loaded = {value.address.buffer for value in kernel.values if isinstance(value, Load)}
    stored = {store.address.buffer for store in kernel.stores}
    for value in kernel.values:
        match value:
            case Load(_, address):
                subject = _shortened(buffers[address.buffer])
                name = f"old {subject}" if address.buffer in stored else f"{subject} value"
            case Apply(_, _, operands):
                main = max(operands, key=lambda x: (bool(subjects[x]), len(kernel.loops_of[x])))
                subject = subjects[main]
                name = f"{subject} {_noun(kernel, value, main)}"
            case Reduction() if find_product(kernel):
                subject = name = "dot"
            case Reduction(_, function, operand):
                subject = subjects[operand]
                name = f"{subject} {'total' if function == 'add' else _NOUNS[function]}"
            case Position() | Literal():
                subject, name = "", "position"
        subjects.append(subject)
        names.append(name)

    for value in kernel.values:
        if isinstance(value, Load) and value.guard is not None:
            names[value.guard] = "inside"
    for index, _ in (row for address in kernel.addresses for row in address.indirect):
        names[index] = "row"
    for store in kernel.stores:
        subject = _shortened(buffers[store.address.buffer])
        if not names[store.value].endswith(" mean") and isinstance(
            kernel.values[store.value], Apply
        ):
            is_update = store.address.buffer in loaded
            names[store.value] = f"new {subject}" if is_update else f"{subject} value"
    return names


def _noun(kernel: Kernel, value: Apply, main: ValueId) -> str:
    if value.dtype.kind == "b":
        return "test"
    if value.function == "cast":
        return value.dtype.name
    if value.function == "mul" and len({*value.operands}) == 1:
        return "squared"
    if value.function == "div" and isinstance(kernel.values[value.operands[0]], Literal):
        return "inverse"
    if value.function == "div" and _is_mean(kernel, *value.operands):
        return "mean"
    is_broadcast = any(kernel.loops_of[x] < kernel.loops_of[main] for x in value.operands)
    if is_broadcast and value.function in ("add", "sub", "mul", "div"):
        return "shifted" if value.function in ("add", "sub") else "scaled"
    return _NOUNS.get(value.function, value.function)


def _is_mean(kernel: Kernel, total: ValueId, divisor: ValueId) -> bool:
    match kernel.values[total], kernel.values[divisor]:
        case Reduction(_, "add"), Literal(_, count):
            return not isinstance(count, Symbolic) and count == estimate(
                kernel.extent(kernel.inner)
            )
    return False


def _shortened(name: str) -> str:
    """Its last words, which tell it from the other buffers of its layer."""
    words = name.split("_")
    while len(words) > 1 and (len("_".join(words)) > LONGEST_SUBJECT or words[0].isdigit()):
        del words[0]
    return "_".join(words)
