"""One axis of a convolution, and how its taps map onto the three that the KPU has."""

from dataclasses import dataclass, replace

from edgednn.targets.k210.maps import Axis
from firmware_sim.kernels.windows import Pair, Window


@dataclass(frozen=True)
class Taps:
    """Output i, of `count`, reads the input at i * stride + offset, for each of the ascending offsets."""

    offsets: tuple[int, ...]
    stride: int
    count: int

    @classmethod
    def of(cls, window: Window, axis: int, count: int) -> "Taps":
        offsets = tuple(tap * window.dilation[axis] - window.padding[axis][0] for tap in range(window.size[axis]))
        return cls(offsets, window.stride[axis] if count > 1 else 1, count)

    @property
    def travel(self) -> int:
        return (self.count - 1) * self.stride

    def useful(self, length: int) -> list[int]:
        """The taps that do not always fall on padding."""
        return [tap for tap, offset in enumerate(self.offsets) if -self.travel <= offset < length] or [0]

    def keeping(self, taps: list[int]) -> "Taps":
        return replace(self, offsets=tuple(self.offsets[tap] for tap in taps))

    def overhang(self, length: int) -> Pair:
        """How far the taps reach into the padding before and after."""
        return max(-self.offsets[0], 0), max(self.offsets[-1] + self.travel + 1 - length, 0)


@dataclass(frozen=True)
class AxisPlan:
    """Each tap is served by (shift, position): a shifted copy of the map, read at kernel position -1, 0 or 1."""

    result: Axis
    served: tuple[Pair, ...]

    @property
    def shifts(self) -> list[int]:
        return sorted({shift for shift, _ in self.served})

    @property
    def uses_neighbours(self) -> bool:
        return any(position for _, position in self.served)


def plan_axis(axis: Axis, taps: Taps, multiple: int, insist: bool = False) -> AxisPlan | None:
    """Choose where the results go. None if the map cannot hold them all.

    Pooling needs them to start on a multiple of `multiple`. Only `insist` pays for that with shifted copies.
    """
    room = axis.extent - 1 - taps.travel
    if room < 0:
        return None
    reads = [axis.start + offset for offset in taps.offsets]
    middle = (reads[0] + reads[-1]) // 2

    def starting_at(start: int) -> AxisPlan:
        result = Axis(axis.extent, start, taps.count, taps.stride)
        distances = [read - start for read in reads]
        served = _serve(distances, axis, result)
        if len({shift for shift, _ in served}) == len(distances) > 1:
            # A copy per tap anyway, so a 1x1 kernel will do.
            served = [(distance, 0) for distance in distances]
        return AxisPlan(result, tuple(served))

    def cost(plan: AxisPlan) -> tuple[int, ...]:
        start = plan.result.start
        reach, misaligned = max(start - reads[0], reads[-1] - start), start % multiple > 0
        return (misaligned, len(plan.shifts), reach) if insist else (max(reach, 1), misaligned, reach)

    starts = sorted({min(max(middle + nudge, 0), room) for nudge in (0, 1, -1)})
    return min(map(starting_at, starts), key=cost)


def _serve(distances: list[int], source: Axis, result: Axis) -> list[Pair]:
    """Cover the taps with few shifted copies, greedily from the left."""

    def serves(shift: int, distance: int) -> bool:
        # Beyond its edge a copy reads padding, which is wrong where the unshifted map still has data.
        position = distance - shift
        edges = (pixel for pixel in (result.pixels[0], result.pixels[-1]) if not 0 <= pixel + position < source.extent)
        return abs(position) <= 1 and all(pixel + distance not in source.pixels for pixel in edges)

    served: dict[int, Pair] = {}
    while waiting := [distance for distance in distances if distance not in served]:
        options = (shift for shift in range(waiting[0] - 1, waiting[0] + 2) if serves(shift, waiting[0]))
        best = max(options, key=lambda shift: (sum(serves(shift, distance) for distance in waiting), -abs(shift)))
        served.update({distance: (best, distance - best) for distance in waiting if serves(best, distance)})
    return [served[distance] for distance in distances]
