"""Reading `.npy`, `.npz` and IDX files, gzipped or not. What is not compressed is mapped."""

import gzip
import math
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any, cast

import numpy as np

from dslc_runtime.data.messages import reading
from dslc_runtime.data.storage import allocate
from dslc_runtime.engine import Array
from dslc_runtime.errors import DslcError, did_you_mean

_IDX_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_GZIP_MAGIC = b"\x1f\x8b"
_ZIP_MAGIC = b"PK"
_DEFLATE_BEST_RATIO = 1032
_BLOCK_BYTES = 1 << 22
_MOST_AXES = 16


@dataclass(frozen=True)
class _Header:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool = False

    @property
    def size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def arrange(self, raw: Array) -> Array:
        order: Any = "F" if self.fortran_order else "C"
        return np.asarray(raw).view(self.dtype).reshape(self.shape, order=order)


def read_array(path: Path) -> Array:
    """The array in an `.npy` or IDX file. Its first bytes tell the format, whatever its name."""
    with _reading_arrays(path), path.open("rb") as file:
        file_size = path.stat().st_size
        if file.peek(2).startswith(_ZIP_MAGIC):
            raise DslcError(f'{path} holds several arrays; name one, as {{"file": …, "key": …}}')
        if file.peek(2).startswith(_GZIP_MAGIC):
            with gzip.GzipFile(fileobj=file) as stream:
                return _unpack(stream, _read_header(stream), file_size)
        header = _read_header(file)
        return _map(path, header, file.tell(), file_size - file.tell())


def npz_keys(path: Path) -> list[str]:
    with _reading_arrays(path), zipfile.ZipFile(path) as archive:
        return [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]


def read_npz_array(path: Path, key: str) -> Array:
    if key not in (keys := npz_keys(path)):
        raise DslcError(f"{path} has no array {key!r}{did_you_mean(key, keys)}")
    with _reading_arrays(path), zipfile.ZipFile(path) as archive:
        member = archive.getinfo(f"{key}.npy")
        with cast(BufferedIOBase, archive.open(member)) as stream:
            header = _read_header(stream)
            if member.compress_type != zipfile.ZIP_STORED:
                return _unpack(stream, header, member.compress_size)
            start = _member_start(path, member) + stream.tell()
            return _map(path, header, start, member.file_size - stream.tell())


@contextmanager
def _reading_arrays(path: Path) -> Iterator[None]:
    damaged = (EOFError, struct.error, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile)
    # NumPy parses a header as Python, and zipfile refuses what it lacks with a RuntimeError.
    unreadable = (SyntaxError, TypeError, tokenize.TokenError, RuntimeError)
    with reading(path):
        try:
            yield
        except (*damaged, *unreadable) as error:
            raise DslcError(f"{path} is cut short or damaged ({error}); copy it again") from error
        except ValueError as error:
            raise DslcError(f"{path}: {error}") from error


def _read_header(stream: BufferedIOBase) -> _Header:
    start = stream.read(4)
    if start == np.lib.format.MAGIC_PREFIX[:4]:
        is_version_1 = stream.read(4).startswith(b"PY\x01")
        npy = np.lib.format
        read = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, fortran_order, dtype = read(stream)
        header = _Header(shape, dtype, fortran_order)
    elif len(start) == 4 and start[:2] == b"\0\0" and start[2] in _IDX_DTYPES:
        axes = start[3]
        shape = struct.unpack(f">{axes}I", stream.read(4 * axes))
        header = _Header(shape, np.dtype(_IDX_DTYPES[start[2]]))
    else:
        raise ValueError("this is not an .npy or IDX file")
    if header.dtype.kind not in "biufU":
        raise ValueError(f"it holds values of type {header.dtype}; save an array of numbers")
    if len(header.shape) > _MOST_AXES:
        raise ValueError(f"it has {len(header.shape)} axes, and the limit is {_MOST_AXES}")
    if min(header.shape, default=0) < 0:
        raise ValueError(f"its shape is {list(header.shape)}")
    return header


def _map(path: Path, header: _Header, start: int, available: int) -> Array:
    if available != header.size:
        raise EOFError(f"its header promises {header.size:,} bytes, and {available:,} follow")
    if header.size == 0:  # which cannot be mapped
        return np.empty(header.shape, header.dtype)
    return header.arrange(np.memmap(path, np.uint8, "r", start, (header.size,)))


def _unpack(stream: BufferedIOBase, header: _Header, packed_size: int) -> Array:
    """Unpack no more than the header promises, however far the stream would expand."""
    too_short = EOFError(f"its header promises {header.size:,} bytes, and fewer follow")
    if header.size > packed_size * _DEFLATE_BEST_RATIO:
        raise too_short
    raw = allocate((header.size,), np.uint8)
    for start in range(0, header.size, _BLOCK_BYTES):
        block = raw[start : start + _BLOCK_BYTES]
        if stream.readinto(block.data) != len(block):
            raise too_short
    if stream.read(1):
        raise EOFError(f"it expands past the {header.size:,} bytes that its header promises")
    return header.arrange(raw)


def _member_start(path: Path, member: zipfile.ZipInfo) -> int:
    """A member's bytes follow a 30-byte header, which ends with the sizes of two more fields."""
    with path.open("rb") as file:
        file.seek(member.header_offset)
        name_size, extra_size = struct.unpack("<26xHH", file.read(30))
    return int(member.header_offset + 30 + name_size + extra_size)
