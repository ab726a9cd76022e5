"""Windows as the CPU layers slide them: taps outside the input are skipped, and padding may be negative."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.kernels import Array

MAX_TAPS = 2**18


class Axis(NamedTuple):
    """Tap k of output o reads position o * stride - padding + k * dilation."""

    inputs: int
    outputs: int
    size: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def starts(self) -> Array:
        return np.arange(self.outputs) * self.stride - self.padding

    def taps(self) -> Iterator[tuple[int, slice, slice]]:
        """Each tap that lies inside the input for some outputs, those outputs, and what they read."""
        for tap in range(self.size):
            offset = tap * self.dilation - self.padding
            first = max(0, -(offset // self.stride))
            last = min(self.outputs - 1, (self.inputs - 1 - offset) // self.stride)
            if first <= last:
                read = slice(first * self.stride + offset, last * self.stride + offset + 1, self.stride)
                yield tap, slice(first, last + 1), read


class Sliding:
    """A window over the last two axes of an array."""

    def __init__(self, rows: Axis, columns: Axis) -> None:
        self.rows, self.columns = rows, columns
        self.input_size = rows.inputs, columns.inputs
        self.output_size = rows.outputs, columns.outputs
        self.tap_count = rows.size * columns.size
        if min(min(axis._replace(padding=1)) for axis in (rows, columns)) < 1 or self.tap_count > MAX_TAPS:
            raise FirmwareError(
                f"a {rows.size}x{columns.size} window with stride {rows.stride}x{columns.stride} "
                f"cannot take a map of {self.input_size} to {self.output_size}"
            )

    def taps(self) -> Iterator[tuple[tuple[int, int], Any, Any]]:
        """Row by row: the tap, the index of its outputs, and the index of its inputs."""
        columns = list(self.columns.taps())
        for row, rows_written, rows_read in self.rows.taps():
            for column, columns_written, columns_read in columns:
                yield (row, column), (..., rows_written, columns_written), (..., rows_read, columns_read)

    def fold(self, combine: Any, x: Array, initial: float) -> Array:
        result = np.full((*x.shape[:-2], *self.output_size), initial, x.dtype)
        for _, written, read in self.taps():
            result[written] = combine(result[written], x[read])
        return result

    def mean(self, x: Array, initial: float = 0) -> Array:
        """Taps outside the input are not counted."""
        result: Array = self.fold(np.add, x, initial) / self.fold(np.add, np.ones(self.input_size, np.float32), 0)
        return result

    def needs(self, mask: Array) -> Array:
        needed = np.zeros((*mask.shape[:-2], *self.input_size), bool)
        for _, written, read in self.taps():
            needed[read] |= mask[written]
        return needed
