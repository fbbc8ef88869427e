"""The loop IR: a kernel once it is tiled, vectorised and shared among threads.

The scheduler (`rows`, `products`) builds it, and a printer for each language spells it out. A value
is a vector of `width` lanes. A vector of one lane is a scalar, and spreads to fit any other.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

from dslc.ir.types import INT32, DType, Scalar
from dslc.sizes import Size
from dslc.targets.cpu.indices import Counter, Index


@dataclass(frozen=True)
class Buffer:
    name: str
    dtype: DType


@dataclass(frozen=True)
class Lanes:
    """The lanes in use. Unless `is_whole`, the last vector of an axis has fewer: see `Span`."""

    name: str
    width: int
    is_whole: bool


@dataclass(frozen=True)
class Access:
    """Lane n is at `offset + n * stride`, plus each of `rows` times its stride."""

    buffer: Buffer
    offset: Index
    lanes: Lanes | None = None
    stride: Size = 1
    rows: tuple[tuple[Value, Size], ...] = ()  # int64


# Values


@dataclass(frozen=True)
class Variable:
    name: str
    dtype: DType
    width: int


@dataclass(frozen=True)
class Constant:
    number: Scalar
    dtype: DType
    width: int = 1


@dataclass(frozen=True)
class FromIndex:
    index: Index
    dtype: DType = INT32
    width = 1


@dataclass(frozen=True)
class Ramp:
    """`start`, `start + step`, and so on."""

    start: Index
    step: Size
    lanes: Lanes
    dtype = INT32

    @property
    def width(self) -> int:
        return self.lanes.width


@dataclass(frozen=True)
class Read:
    """A lane that is not in use, or not `inside`, is not read, and is 0."""

    access: Access
    inside: Value | None = None

    @property
    def dtype(self) -> DType:
        return self.access.buffer.dtype

    @property
    def width(self) -> int:
        return self.access.lanes.width if self.access.lanes else 1


@dataclass(frozen=True)
class Call:
    """One of the graph IR's elementwise FUNCTIONS or DOTS (with a total), "cast" or "decay"."""

    function: str
    operands: tuple[Value, ...]
    dtype: DType

    @property
    def width(self) -> int:
        return max(operand.width for operand in self.operands)


@dataclass(frozen=True)
class Masked:
    """`otherwise` in the lanes that are not in use."""

    value: Value
    lanes: Lanes
    otherwise: Constant

    @property
    def dtype(self) -> DType:
        return self.value.dtype

    @property
    def width(self) -> int:
        return self.lanes.width


@dataclass(frozen=True)
class Fold:
    """The lanes of a vector, combined by add, mul, maximum or minimum."""

    function: str
    vector: Value
    width = 1

    @property
    def dtype(self) -> DType:
        return self.vector.dtype


Value: TypeAlias = Variable | Constant | FromIndex | Ramp | Read | Call | Masked | Fold


# Statements


@dataclass(frozen=True)
class Assign:
    """A name's first assignment declares it, for the rest of its block."""

    variable: Variable
    value: Value


@dataclass(frozen=True)
class Bitcast:
    """Declares a buffer that has the bytes of another, to be read as its own type."""

    buffer: Buffer
    source: Buffer


@dataclass(frozen=True)
class SetCounter:
    counter: Counter
    index: Index


@dataclass(frozen=True)
class ReadCounter:
    """Sets a counter to an integer of one lane, so that the data can bound a loop."""

    counter: Counter
    value: Value


@dataclass(frozen=True)
class Span:
    """Sets `lanes` to those from `start`, on an axis of `size` that is cut into whole vectors."""

    lanes: Lanes
    start: Index
    size: Size


@dataclass(frozen=True)
class Write:
    access: Access
    value: Value


@dataclass(frozen=True)
class For:
    counter: Counter
    start: Index
    stop: Index
    step: int
    body: list[Statement]
    unrolled: bool = False


@dataclass(frozen=True)
class ParallelFor:
    """Each thread takes one run of `range(count)`."""

    counter: Counter
    count: Size
    body: list[Statement]


@dataclass(frozen=True)
class If:
    test: Index
    body: list[Statement]


@dataclass(frozen=True)
class Operand:
    """Of a product. Element (k, n) is at `offset + k * step + n * stride`."""

    buffer: Buffer
    offset: Index
    step: Size
    stride: Size = 1


@dataclass(frozen=True)
class Pack:
    """Copies element (k, lane) of `source` to `panel[offset + k * lanes.width + lane]`."""

    panel: Buffer
    offset: Index
    source: Operand
    lanes: Lanes
    depth: Index


@dataclass(frozen=True)
class Tile:
    """Sums that stay in registers. As a statement, it sets them to 0."""

    dtype: DType
    rows: int
    lanes: Lanes
    dot: str | None = None  # what stands for multiplication, where the operands are words


@dataclass(frozen=True)
class Multiply:
    """Adds `left(k, row) * right(k, lane)` to the tile. It reads only `rows` rows of `left`."""

    tile: Tile
    left: Operand
    right: Operand
    depth: Index
    rows: Size


@dataclass(frozen=True)
class Spill:
    """Declares a small buffer, with the tile's rows in it one after another."""

    tile: Tile
    buffer: Buffer


@dataclass(frozen=True)
class Unload:
    """Writes a whole tile to scratch, with row k at `target(k, 0)`; or else `adds` it there."""

    tile: Tile
    target: Operand
    adds: bool


@dataclass(frozen=True)
class Clear:
    """Sets the first `count` elements of a scratch buffer to 0."""

    buffer: Buffer
    count: int


@dataclass(frozen=True)
class Prefetch:
    """Starts to bring `rows` vectors, `stride` apart, into the cache."""

    access: Access
    rows: int
    stride: Size


Statement: TypeAlias = (
    (Assign | Bitcast | SetCounter | ReadCounter | Span | Write)
    | (For | ParallelFor | If)
    | (Pack | Tile | Multiply | Spill | Unload | Clear | Prefetch)
)


@dataclass(frozen=True)
class Function:
    buffers: tuple[Buffer, ...]
    sizes: tuple[str, ...]  # the symbols that it takes after its buffers
    scratch: dict[Buffer, Size]  # private to each thread, with their numbers of elements
    body: list[Statement]
    tasks: Size  # the most threads that can share it
    cycles: Size  # a rough time on one thread
