"""Places in the K210's memories, and how a tensor lies there byte by byte.

Tensors here have a batch axis first. A mask says which elements or bytes matter, and has none.
"""

from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from firmware_sim.formats.kpu import LINE_BYTES, Map
from firmware_sim.kernels import Array

BYTE = np.dtype(np.uint8)
FLOAT = np.dtype(np.float32)

JUNK = 0xA5  # what memory holds before anything is written to it
MAX_MAIN_BYTES = 64 * 2**20  # ten times the chip's, so that a model which does not fit can still be examined


class Memory(Enum):
    CONSTANT = "the constant pool"
    MAIN = "main memory"
    KPU = "KPU RAM"


class Flat(NamedTuple):
    """Packed elements."""

    memory: Memory
    start: int
    elements: int
    dtype: np.dtype[Any] = BYTE

    @property
    def stop(self) -> int:
        return self.start + self.elements * self.dtype.itemsize

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.elements,)

    def to_bytes(self, tensor: Array) -> Array:
        return np.ascontiguousarray(tensor).view(np.uint8)

    def from_bytes(self, data: Array) -> Array:
        return data.view(self.dtype)

    def byte_mask(self, mask: Array) -> Array:
        return mask.repeat(self.dtype.itemsize)

    def element_mask(self, mask: Array) -> Array:
        return mask if self.dtype == BYTE else mask.view(np.uint32) != 0


class Mapped(NamedTuple):
    """A feature map [channels, height, width] in the KPU's layout, which leaves gaps between its rows."""

    start: int
    shape: Map

    @classmethod
    def at_line(cls, line: int, shape: Map) -> "Mapped":
        return cls(line * LINE_BYTES, shape)

    @property
    def memory(self) -> Memory:
        return Memory.KPU

    @property
    def dtype(self) -> np.dtype[Any]:
        return BYTE

    @property
    def stop(self) -> int:
        return self.start + self.shape.lines * LINE_BYTES

    def to_bytes(self, tensor: Array) -> Array:
        """The gaps are zero."""
        groups, height, slots, slot_bytes = self._layout
        planes = np.zeros((len(tensor), groups * slots, height, slot_bytes), tensor.dtype)
        planes[:, : self.shape.channels, :, : self.shape.width] = tensor
        return planes.reshape(-1, groups, slots, height, slot_bytes).swapaxes(2, 3).reshape(len(tensor), -1)

    def from_bytes(self, data: Array) -> Array:
        groups, height, slots, slot_bytes = self._layout
        planes = data.reshape(-1, groups, height, slots, slot_bytes)[..., : self.shape.width].swapaxes(2, 3)
        return planes.reshape(len(data), groups * slots, height, self.shape.width)[:, : self.shape.channels]

    def byte_mask(self, mask: Array) -> Array:
        return self.to_bytes(mask[None]).ravel()

    def element_mask(self, mask: Array) -> Array:
        elements: Array = self.from_bytes(mask[None])[0]
        return elements

    def first_channel_of(self, other: "Region") -> int | None:
        """Which of this map's channels is the other's channel 0, if their channels line up."""
        if not isinstance(other, Mapped) or other.shape[1:] != self.shape[1:]:
            return None
        groups, remainder = divmod(other.start - self.start, self.shape.lines_per_group * LINE_BYTES)
        return None if remainder else groups * self.shape.channels_per_line

    @property
    def _layout(self) -> tuple[int, int, int, int]:
        shape, slots = self.shape, self.shape.channels_per_line
        return -(-shape.channels // slots), shape.height, slots, shape.lines_per_row * LINE_BYTES // slots


Region = Flat | Mapped


def overlap(first: Region, second: Region) -> bool:
    return first.memory is second.memory and max(first.start, second.start) < min(first.stop, second.stop)


def describe_region(region: Region) -> str:
    return f"bytes {region.start:,} to {region.stop:,} of {region.memory.value}"
