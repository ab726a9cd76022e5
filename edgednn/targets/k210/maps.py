"""Where a tensor lies within feature maps in KPU RAM.

The KPU computes every pixel of a map at stride 1, so a valid or strided convolution leaves its result among values
that nobody wants. A view says which pixels and channels count.
"""

import math
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from edgednn.graph.ops import Shape
from edgednn.targets.k210.program import MapBlock
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair


def as_map(shape: Shape) -> kpu.Map:
    """Any tensor as a map: a vector is one pixel, and a sequence is one row."""
    *rows, width, channels = (1, *shape)
    return kpu.Map(channels, math.prod(rows), width)


@dataclass(frozen=True)
class Axis:
    """Index i of the tensor lies at start + i * step, along an axis of `extent` pixels."""

    extent: int
    start: int
    count: int
    step: int = 1
    # Whether the margins before and after are known to hold the zero point, and so can serve as padding.
    zeroed: tuple[bool, bool] = (False, False)

    @classmethod
    def whole(cls, extent: int) -> "Axis":
        return cls(extent, 0, extent)

    @property
    def pixels(self) -> range:
        return range(self.start, self.start + self.count * self.step, self.step)

    @property
    def margins(self) -> Pair:
        return self.start, self.extent - 1 - self.pixels[-1]

    @property
    def clean(self) -> tuple[bool, bool]:
        return self.zeroed[0] or not self.margins[0], self.zeroed[1] or not self.margins[1]

    def picking(self, first: int, count: int, step: int = 1) -> "Axis":
        if (first, count, step) == (0, self.count, 1):
            return self
        return Axis(self.extent, self.start + first * self.step, count, self.step * step if count > 1 else 1)

    def shifted(self, amount: int) -> "Axis":
        """After the map's content has moved towards its start. What comes in at the far edge is padding."""
        return replace(self, start=self.start - amount, zeroed=self.clean)

    def pooled(self, factor: int, count: int) -> "Axis":
        return Axis(self.extent // factor, self.start // factor, count, max(self.step // factor, 1))


@dataclass(frozen=True, eq=False)
class MapView:
    # Back to back in KPU RAM, so that they read as one map.
    parts: tuple[MapBlock, ...]
    # For each channel of the tensor, its channel in that map.
    channels: Array
    rows: Axis
    columns: Axis
    zero_point: int

    @classmethod
    def whole(cls, block: MapBlock, zero_point: int) -> "MapView":
        channels, height, width = block.map
        return cls((block,), np.arange(channels), Axis.whole(height), Axis.whole(width), zero_point)

    @property
    def axes(self) -> tuple[Axis, Axis]:
        return self.rows, self.columns

    @property
    def strided(self) -> bool:
        return self.rows.step > 1 or self.columns.step > 1

    @property
    def first_slots(self) -> list[int]:
        """The first channel of each part, and then the total."""
        return list(accumulate((part.slots for part in self.parts), initial=0))

    @property
    def first_read(self) -> int:
        """A layer can start reading only where a line does."""
        per_line = self.parts[0].map.channels_per_line
        return int(self.channels.min()) // per_line * per_line

    @property
    def read(self) -> kpu.Map:
        """The map that a layer has to read to see every channel."""
        return kpu.Map(int(self.channels.max()) + 1 - self.first_read, self.rows.extent, self.columns.extent)

    @property
    def line(self) -> int:
        return self.parts[0].line + int(self.read.offset(self.first_read)) // kpu.LINE_BYTES

    def on(self, rows: Axis, columns: Axis) -> "MapView":
        return replace(self, rows=rows, columns=columns)

    def select(self, chosen: slice | Array) -> "MapView":
        channels, starts = self.channels[chosen], self.first_slots
        first, last = np.searchsorted(starts, [channels.min(), channels.max()], side="right") - 1
        return replace(self, parts=self.parts[first : last + 1], channels=channels - starts[first])
