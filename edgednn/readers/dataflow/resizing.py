"""A file with a fixed input size spells out sizes that follow from it. Here they are carried over to another one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgednn.errors import Refusal
from edgednn.graph.ops import Shape
from firmware_sim.kernels.windows import Pair


@dataclass(frozen=True)
class OriginalSizes:
    """The shapes of an operator's computed operand and of its result at the file's own input size."""

    operand: Shape
    result: Shape
    # The height and width of each map so far, then and now.
    maps: dict[Pair, Pair]

    def reshaped(self, operand: Shape) -> list[int]:
        """The shape that splits and joins the same axes as the file's does."""
        shape: list[int] = []
        for axes, sizes in _groups(self.operand, self.result):
            count = math.prod(operand[axes])
            fitting = (option for option in self._options(sizes, count) if math.prod(option) == count)
            if (chosen := next(fitting, None)) is None:
                raise Refusal(f"its shape {self.result} holds only for the file's own input size")
            shape += chosen
        return shape + [1] * (len(self.result) - len(shape))

    def _options(self, sizes: Shape, count: int) -> Iterator[Sequence[int]]:
        for old, new in self.maps.items():
            for index in range(len(sizes)):
                if sizes[index : index + 2] == old:
                    yield (*sizes[:index], *new, *sizes[index + 2 :])
        yield sizes
        if sum(size > 1 for size in sizes) <= 1:
            yield (*sizes[:-1], count)
        for old, new in self.maps.items():
            yield [math.prod(new) if size == math.prod(old) > 1 else size for size in sizes]

    def size(self, axes: Pair, operand: Shape) -> Pair:
        """Of a resized map: that of the map it used to match, or else the same multiple of its operand."""
        rows, columns = axes
        height, width = (max(round(self.result[axis] * operand[axis] / self.operand[axis]), 1) for axis in axes)
        return self.maps.get((self.result[rows], self.result[columns]), (height, width))

    def slice(self, axis: int, part: slice, operand: Shape) -> slice:
        """One that went over all of an axis, but for a narrow margin, still does."""
        old, new = self.operand[axis], operand[axis]
        if old == new:
            return part
        kept = range(old)[part]
        if kept.step < 0 or 2 * len(kept) * kept.step <= old:
            raise Refusal("its slice holds only for the file's own input size")
        return slice(kept.start, kept.stop + new - old, kept.step)


def _groups(source: Shape, target: Shape) -> Iterator[tuple[slice, Shape]]:
    """The shortest runs of axes of the source, each with the sizes of the target that hold the same values."""
    start = done = 0
    for end in range(1, len(source) + 1):
        count = math.prod(source[:end])
        stop = next((stop for stop in range(done + 1, len(target) + 1) if math.prod(target[:stop]) == count), None)
        if stop is not None:
            yield slice(start, end), target[done:stop]
            start, done = end, stop
