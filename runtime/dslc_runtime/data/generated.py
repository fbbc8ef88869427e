"""Seeded random data."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dslc_runtime.data.request import SPLITS, Source
from dslc_runtime.data.storage import allocate, chunks
from dslc_runtime.engine import Array
from dslc_runtime.problems import SpecError


def is_generated(source: Source) -> bool:
    return isinstance(source, Mapping) and source.get("kind") in ("uniform_seeded", "normal_seeded")


def random_stream(seed: int, split: str, entry: str, epoch: int) -> np.random.Generator:
    """Each entry has a stream of its own, so adding one does not change the others."""
    return np.random.default_rng([seed, SPLITS.index(split), zlib.crc32(entry.encode()), epoch])


@dataclass(frozen=True)
class Generated:
    source: Mapping[str, Any]
    seed: int
    split: str
    entry: str

    def class_count(self) -> int:
        if self.source["kind"] != "uniform_seeded":
            source = '{"kind": "uniform_seeded", "range": [0, number of classes]}'
            raise self._refusal(f"classes are drawn with {source}")
        low, high = self.source["range"]
        return max(int(np.ceil(high)), int(low) + 1)

    def draw(self, shape: tuple[int, ...], dtype: DTypeLike, epoch: int = 0) -> Array:
        stream = random_stream(self.seed, self.split, self.entry, epoch)
        values = allocate(shape, dtype)
        for chunk in chunks(values):
            drawn = self._draw(stream, chunk.shape, values.dtype)
            try:
                with np.errstate(over="raise", invalid="raise"):
                    chunk[...] = drawn if values.dtype.kind == "f" else np.floor(drawn)
            except FloatingPointError:
                raise self._refusal(f"these values do not fit in {values.dtype}") from None
        return values

    def _refusal(self, message: str) -> SpecError:
        return SpecError.at(("data", self.split, self.entry), message)

    def _draw(
        self, stream: np.random.Generator, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> Array:
        if self.source["kind"] == "normal_seeded":
            return stream.normal(self.source.get("mean", 0.0), self.source.get("std", 1.0), shape)
        low, high = self.source["range"]
        share = stream.random(shape)
        # Rounding could otherwise reach `high` itself.
        as_stored = dtype.type if dtype.kind == "f" else np.float64
        with np.errstate(over="ignore"):
            highest = np.nextafter(as_stored(high), as_stored(low))
        return np.asarray(np.minimum(low * (1 - share) + high * share, highest).clip(min=low))
