"""The named arrays that a model's programs share, in the device's memory."""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from dslc_runtime.cuda.buffer import Buffer
from dslc_runtime.cuda.device import Device
from dslc_runtime.engine import Array
from dslc_runtime.execution.state import require_declared
from dslc_runtime.plan import Shape

MOST_BOUND = 0.5  # of the free memory; a larger array stays on the host


class DeviceState(ABC):
    """The part of Engine that holds state."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self.buffers: dict[str, Buffer] = {}
        self.bound: dict[str, Array] = {}

    def write(self, name: str, values: Array) -> None:
        values = np.asarray(values)
        if name in self.bound or not self._fits(name, values):
            self._forget(name)
            self.buffers[name] = self.zeros(values.shape, values.dtype, repr(name))
        self.buffers[name].write(values)

    def bind(self, name: str, values: Array) -> None:
        """Names that are bound to one array, as are the splits of one file, share one copy."""
        others = {other: array for other, array in self.bound.items() if other != name}
        twin = next((other for other, array in others.items() if array is values), None)
        is_shared = any(array is self.bound.get(name) for array in others.values())
        if twin is not None:
            if self.buffers.get(name) is not self.buffers[twin]:
                self._forget(name)
                self.buffers[name] = self.buffers[twin]
        elif is_shared or not self._fits(name, values):
            self._forget(name)
            on_host = values.nbytes > MOST_BOUND * self.device.free_bytes()
            allocation = self.device.allocate(values.nbytes, repr(name), on_host)
            self.buffers[name] = Buffer(allocation, values.dtype, values.shape)
        self.bound[name] = values
        self.buffers[name].write(values)

    def read(self, name: str) -> Array:
        return self.buffers[name].read()

    def view(self, name: str) -> Array:
        return self.read(name)

    def claim(self, name: str, shape: Shape, dtype: np.dtype[Any], any_rows: bool) -> Buffer:
        """The buffer that a program declares."""
        if name not in self.buffers:
            self.buffers[name] = self.zeros(shape, dtype, repr(name))
        held = self.buffers[name]
        require_declared(name, (held.shape, held.dtype), shape, dtype, any_rows)
        return held

    def zeros(self, shape: Shape, dtype: np.dtype[Any], purpose: str) -> Buffer:
        allocation = self.device.allocate(math.prod(shape) * dtype.itemsize, purpose)
        return Buffer(allocation, dtype, shape)

    def _fits(self, name: str, values: Array) -> bool:
        held = self.buffers.get(name)
        return held is not None and (held.shape, held.dtype) == (values.shape, values.dtype)

    def _forget(self, name: str) -> None:
        self.bound.pop(name, None)
        if self.buffers.pop(name, None) is not None:
            self._drop_recordings()

    @abstractmethod
    def _drop_recordings(self) -> None:
        """Called when a buffer moves: before the new one is allocated, so that the old is freed."""
