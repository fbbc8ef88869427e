"""Names for a kernel's values, from the buffers that they come from or go to."""

from collections.abc import Sequence

from dslc.kernels.kernel import Apply, Kernel, Literal, Load, Position, Reduction, ValueId

LONGEST_SUBJECT = 20  # characters

_NOUNS = {
    **{"add": "sum", "sub": "difference", "mul": "product", "div": "ratio", "neg": "negated"},
    **{"maximum": "max", "minimum": "min", "where": "chosen", "uniform": "random"},
}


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
        if not isinstance(kernel.values[store.value], Load | Reduction):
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
    is_broadcast = any(kernel.loops_of[x] < kernel.loops_of[main] for x in value.operands)
    if is_broadcast and value.function in ("add", "sub", "mul", "div"):
        return "shifted" if value.function in ("add", "sub") else "scaled"
    return _NOUNS.get(value.function, value.function)


def _shortened(name: str) -> str:
    """Its last words, which tell it from the other buffers of its layer."""
    words = name.split("_")
    while len(words) > 1 and (len("_".join(words)) > LONGEST_SUBJECT or words[0].isdigit()):
        del words[0]
    return "_".join(words)
