"""The function that the replay loop calls."""

from collections.abc import Sequence
from itertools import count
from typing import Any

from llvmlite import ir

from dslc_runtime.cpu.native.kinds import BufferKind
from dslc_runtime.cpu.native.vector import I32, I64


def entry_point(module: Any, kinds: Sequence[Any], symbol: str) -> tuple[Any, list[Any]]:
    """Begins `int32 symbol(int64 *table, int64 part, int64 parts)`. Gives the kernel's arguments.

    The table has each buffer's address and number of elements, and then the sizes. The result is to
    be 0, or else a fault.
    """
    entry = ir.Function(module, ir.FunctionType(I32, [I64.as_pointer(), I64, I64]), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    table, part, parts = entry.args

    def pair(kind: Any, first: Any, second: Any) -> Any:
        return builder.insert_value(builder.insert_value(kind.llvm_type(None), first, 0), second, 1)

    arguments = []
    fields = (builder.load(builder.gep(table, [I64(number)])) for number in count())
    for kind in kinds[:-1]:
        if isinstance(kind, BufferKind):
            address = builder.inttoptr(next(fields), kind.llvm_type.elements[0])
            arguments.append(pair(kind, address, next(fields)))
        else:  # known not to be negative, so that it divides as cheaply as an unsigned number
            arguments.append(builder.and_(next(fields), I64(2**31 - 1)))
    arguments.append(pair(kinds[-1], part, parts))
    return builder, arguments
