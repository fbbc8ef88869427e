"""A kernel as a file of its own, with the entry point that the CPU's replay loop calls."""

from collections.abc import Sequence

from dslc.ir.types import DType
from dslc.sizes import Symbolic
from dslc.targets.c.function import ALIGNMENT, CFunction
from dslc.targets.c.sizes import c_size
from dslc.targets.c.types import c_type
from dslc_runtime.c.kernel import ENTRY

_ENTRY = """
/* `arguments` has each buffer's address and length, and then the sizes. */
int32_t {entry}(const int64_t *arguments, int64_t part, int64_t parts)
{{
    {lines}
    return 0;
}}
"""


def entry_point(function: CFunction, name: str, buffers: Sequence[DType]) -> str:
    """Scratch is on the stack, if its size is known now."""
    sizes = enumerate(function.sizes, start=2 * len(buffers))
    lines = [f"ptrdiff_t {size} = arguments[{number}];" for number, size in sizes]
    count, on_heap = c_size(function.scratch_bytes), isinstance(function.scratch_bytes, Symbolic)
    if on_heap:
        lines.append("void *aligned_alloc(size_t, size_t), free(void *);")
        lines.append(f"void *scratch = aligned_alloc({ALIGNMENT}, max({ALIGNMENT}, {count}));")
        lines.append("if (!scratch) return 1;")
    elif function.scratch_bytes:
        lines.append(f"_Alignas({ALIGNMENT}) char scratch[{count}];")
    else:
        lines.append("void *scratch = NULL;")
    pointers = [f"({c_type(dtype)} *)arguments[{2 * n}]" for n, dtype in enumerate(buffers)]
    arguments = ", ".join([*pointers, *function.sizes, "(Team){part, parts, scratch}"])
    lines += [f"{name}({arguments});", *["free(scratch);"] * on_heap]
    return _ENTRY.format(entry=ENTRY, lines="\n    ".join(lines))
