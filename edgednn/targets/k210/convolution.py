"""Any convolution as KPU layers, which know only 1x1 and 3x3 kernels at stride 1.

Everything added here copies bytes exactly, so the result is that of the convolution as it was quantized.
"""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edgednn.targets.k210.accelerator import LINE_CHANNELS, Accelerator, snug
from edgednn.targets.k210.arithmetic import COPY_WEIGHT, Rescale
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.maps import Axis, MapView
from edgednn.targets.k210.taps import AxisPlan, Taps, plan_axis
from firmware_sim.formats import kpu
from firmware_sim.formats.records import align
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

# File bytes of a layer beside its weights: registers, table and alignment.
_LAYER_BYTES = 700
ONTO_POOLED_PIXELS = "shift onto the pixels that pooling keeps"
MAX_POOLS = {
    ((2, 2), (2, 2)): kpu.Pool.MAX_2,
    ((4, 4), (4, 4)): kpu.Pool.MAX_4,
    ((2, 2), (1, 1)): kpu.Pool.MAX_2_STRIDE_1,
}

# For the rows and for the columns.
Plans = tuple[AxisPlan, AxisPlan]


@dataclass(frozen=True, eq=False)
class Kernel:
    """int8 weights [row taps, column taps, inputs per group, outputs], with where they read and what follows."""

    weights: Array
    taps: tuple[Taps, Taps]
    groups: int
    rescale: Rescale
    # Why the layer is there. The KPU's own job, a source's convolution or dense layer, needs no explaining.
    purpose: str = ""
    # Pooling to do in the same layer if the KPU can.
    max_pool: Window | None = None

    @classmethod
    def copying(cls, view: MapView, purpose: str) -> "Kernel":
        channels = len(view.channels)
        taps = Taps((0,), 1, view.rows.count), Taps((0,), 1, view.columns.count)
        weights = np.full((1, 1, 1, channels), COPY_WEIGHT, np.int8)
        return cls(weights, taps, channels, Rescale.copying(channels, view.zero_point), purpose)

    @property
    def depthwise(self) -> bool:
        return self.weights.shape[2:] == (1, self.groups) and self.groups > 1

    def trimmed(self, view: MapView) -> "Kernel":
        """Without the taps that always fall on padding."""
        useful = [taps.useful(axis.count) for taps, axis in zip(self.taps, view.axes, strict=True)]
        rows, columns = (taps.keeping(kept) for taps, kept in zip(self.taps, useful, strict=True))
        return replace(self, weights=self.weights[useful[0]][:, useful[1]], taps=(rows, columns))


class Convolver(Accelerator):
    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        self._subsampled: dict[MapView, MapView] = {}
        self._compacted: dict[MapView, MapView] = {}
        self._phases: dict[MapView, MapView] = {}

    def convolve(self, view: MapView, kernel: Kernel) -> tuple[MapView, bool]:
        """The result, and whether it includes the kernel's max pool."""
        kernel = kernel.trimmed(view)
        overhangs = kernel.taps[0].overhang(view.rows.count), kernel.taps[1].overhang(view.columns.count)
        if kernel.weights.shape[:2] == (1, 1) and not any(overhangs[0] + overhangs[1]):
            return self._pointwise(view, kernel)

        view = self.clear_margins(self._grown_for_stride(self.compact(view), kernel), overhangs)
        plans = _plans(view, kernel)
        if _suits_phases(view, kernel, plans):
            return self.convolve(*self._split_phases(view, kernel))
        if plans is None or not _copies_fit(view, kernel, plans):
            # With its padding written out, every tap is in reach and fewer copies serve them.
            view = self.reframe(view, snug(view.rows.count, overhangs[0]), snug(view.columns.count, overhangs[1]))
            plans = _plans(view, kernel)
        assert plans
        return self._emit(view, kernel, _aligned_for_pooling(view, kernel, plans))

    def pooled_copy(self, view: MapView, pool: kpu.Pool, purpose: str) -> MapView:
        """A depthwise layer cannot pool, so this takes dense ones. The caller says which pixels count."""
        return self._in_groups(view, Kernel.copying(view, purpose), _in_place(view), pool)

    def subsample(self, view: MapView) -> MapView:
        """Drop the pixels between a strided view's own, as far as the KPU's pooling can."""
        if view not in self._subsampled and _can_subsample(*view.axes):
            with self.program.on_behalf_of(view.parts[0]):
                even = self._to_even_pixels(view)
                halved = self.pooled_copy(even, kpu.Pool.TOP_LEFT_2, "subsample for a stride").on(*_halved(*even.axes))
            self._subsampled[view] = self.subsample(halved)
        return self._subsampled.get(view, view)

    def compact(self, view: MapView) -> MapView:
        """The same tensor on adjacent pixels."""
        if view.strided and view not in self._compacted:
            dense = self.subsample(view)
            if dense.strided:
                with self.program.on_behalf_of(view.parts[0]):
                    dense = self.reframe(dense, snug(dense.rows.count), snug(dense.columns.count))
            self._compacted[view] = dense
        return self._compacted.get(view, view)

    def _pointwise(self, view: MapView, kernel: Kernel) -> tuple[MapView, bool]:
        view = view.on(
            *(a.picking(t.offsets[0], t.count, t.stride) for a, t in zip(view.axes, kernel.taps, strict=True))
        )
        if not kernel.depthwise:
            view = self._to_even_pixels(view) if _can_subsample(*view.axes) else self.compact(view)
        return self._emit(view, kernel, _in_place(view))

    def _to_even_pixels(self, view: MapView) -> MapView:
        return self.shift(view, view.rows.start % 2, view.columns.start % 2, ONTO_POOLED_PIXELS)

    def _grown_for_stride(self, view: MapView, kernel: Kernel) -> MapView:
        """Only an even map can be subsampled. Growing a thin input costs the CPU less than cropping a deep result."""
        strides = [taps.stride for taps in kernel.taps]
        thin = len(view.channels) <= min(LINE_CHANNELS, kernel.weights.shape[-1] // 2)
        if not thin or any(stride % 2 for stride in strides) or not any(axis.extent % 2 for axis in view.axes):
            return view
        rows, columns = (
            Axis(max(align(axis.count, stride), kpu.MIN_SIDE), 0, axis.count, zeroed=(True, True))
            for axis, stride in zip(view.axes, strides, strict=True)
        )
        return self.reframe(view, rows, columns)

    def _split_phases(self, view: MapView, kernel: Kernel) -> tuple[MapView, Kernel]:
        """Each 2x2 block of pixels becomes four times the channels, on which the stride is half."""
        channels = len(view.channels)
        if view not in self._phases:
            picks = np.zeros((3, 3, channels, 4 * channels), np.int8)
            picks[1:, 1:] = np.eye(4 * channels).reshape(2, 2, channels, -1) * COPY_WEIGHT
            copying = Rescale.copying(4 * channels, view.zero_point)
            self._phases[view] = self.dense(view, picks, copying, "space to depth for a stride", kpu.Pool.TOP_LEFT_2)

        (row, row_phase), (column, column_phase) = (
            np.divmod(np.add(taps.offsets, axis.start), 2) for taps, axis in zip(kernel.taps, view.axes, strict=True)
        )
        weights = np.zeros((row[-1] - row[0] + 1, column[-1] - column[0] + 1, 2, 2, *kernel.weights.shape[2:]), np.int8)
        weights[(row - row[0])[:, None], column - column[0], row_phase[:, None], column_phase] = kernel.weights
        rows, columns = (
            Taps(tuple(range(block[0], block[-1] + 1)), taps.stride // 2, taps.count)
            for block, taps in zip((row, column), kernel.taps, strict=True)
        )
        return self._phases[view], replace(
            kernel, weights=weights.reshape(*weights.shape[:2], 4 * channels, -1), taps=(rows, columns)
        )

    def _emit(self, view: MapView, kernel: Kernel, plans: Plans) -> tuple[MapView, bool]:
        """The layers that do the arithmetic, with whatever pooling they can take on."""
        rows, columns = (plan.result for plan in plans)
        if kernel.depthwise and plans[0].shifts == plans[1].shifts == [0]:
            weights = _spread_over_copies(kernel.weights, plans)[:, :, 0]
            return self.depthwise(view, weights, kernel.rescale, kernel.purpose).on(rows, columns), False
        if kernel.max_pool and (pool := max_pool_type(kernel.max_pool, rows, columns)):
            return self._in_groups(view, kernel, plans, pool).on(*max_pooled(kernel.max_pool, rows, columns)), True
        if _can_subsample(rows, columns) and rows.start % 2 == columns.start % 2 == 0:
            return self._in_groups(view, kernel, plans, kpu.Pool.TOP_LEFT_2).on(*_halved(rows, columns)), False
        return self._in_groups(view, kernel, plans, kpu.Pool.NONE).on(rows, columns), False

    def _in_groups(self, view: MapView, kernel: Kernel, plans: Plans, pool: kpu.Pool) -> MapView:
        """Dense layers, each with a few of the kernel's groups along its diagonal."""
        weights = _spread_over_copies(kernel.weights, plans)
        side, _, copies, inputs, outputs = weights.shape
        per_group = outputs // kernel.groups
        results = []
        for groups in _group_blocks(kernel.groups, weights.size // kernel.groups, copies):
            sources = self._gather(view.select(slice(groups.start * inputs, groups.stop * inputs)), plans)
            part = slice(groups.start * per_group, groups.stop * per_group)
            blocks = weights[..., part].reshape(side, side, copies, inputs, len(groups), per_group)
            diagonal = np.einsum("...igo,gh->...higo", blocks, np.eye(len(groups), dtype=np.int8))
            matrix = diagonal.reshape(side, side, len(sources.channels), -1)
            results.append(self.dense(sources, matrix, kernel.rescale[part], kernel.purpose, pool))
        return self.join(results)

    def _gather(self, view: MapView, plans: Plans) -> MapView:
        """The shifted copies that the plans call for, side by side."""
        copies = {(0, 0): view}

        def copy(down: int, right: int) -> MapView:
            if (down, right) not in copies:
                last = int(np.sign(down)), int(np.sign(right))
                # Stepping along the longer axis first lets copies grow out of each other.
                last = last if abs(down) == abs(right) else (last[0], 0) if abs(down) > abs(right) else (0, last[1])
                previous = copy(down - last[0], right - last[1])
                copies[down, right] = self.step(previous, *last, "shifted copy for a wide kernel").on(*view.axes)
            return copies[down, right]

        return self.join([copy(*shifts) for shifts in product(plans[0].shifts, plans[1].shifts)])


def _in_place(view: MapView) -> Plans:
    rows, columns = (AxisPlan(replace(axis, zeroed=(False, False)), ((0, 0),)) for axis in view.axes)
    return rows, columns


def _plans(view: MapView, kernel: Kernel, insist: bool = False) -> Plans | None:
    multiple = kernel.max_pool.stride[0] if kernel.max_pool else 2
    rows, columns = (
        plan_axis(axis, taps, multiple if kernel.max_pool or taps.stride > 1 else 1, insist)
        for axis, taps in zip(view.axes, kernel.taps, strict=True)
    )
    return (rows, columns) if rows and columns else None


def _aligned_for_pooling(view: MapView, kernel: Kernel, plans: Plans) -> Plans:
    """Shifting the input so that the layer can pool spares writing, shifting and copying its full-size result."""
    if not kernel.max_pool or kernel.groups > 1 or max_pool_type(kernel.max_pool, *(plan.result for plan in plans)):
        return plans
    aligned = _plans(view, kernel, insist=True)
    assert aligned
    cheap = len(view.channels) <= LINE_CHANNELS or _copies(aligned) <= _copies(plans)
    pools = max_pool_type(kernel.max_pool, *(plan.result for plan in aligned))
    return aligned if cheap and pools and _copies_fit(view, kernel, aligned) else plans


def _copies(plans: Plans) -> int:
    return len(plans[0].shifts) * len(plans[1].shifts)


def _copies_fit(view: MapView, kernel: Kernel, plans: Plans) -> bool:
    copies = _copies(plans)
    channels = copies * align(view.read.channels // kernel.groups, view.read.channels_per_line)
    lines = view.read._replace(channels=channels).lines
    return copies == 1 or (channels <= kpu.MAX_CHANNELS and lines <= kpu.RAM_LINES // 2)


def _can_subsample(rows: Axis, columns: Axis) -> bool:
    return max(rows.step, columns.step) > 1 and all(
        axis.extent % 2 == 0 and axis.extent >= 2 * kpu.MIN_SIDE and (axis.step % 2 == 0 or axis.count == 1)
        for axis in (rows, columns)
    )


def _suits_phases(view: MapView, kernel: Kernel, plans: Plans | None) -> bool:
    """Worth it for a first layer, whose few channels are cheap to multiply and whose full-size result is not."""
    strided = (Axis(axis.extent, 0, 2, taps.stride) for axis, taps in zip(view.axes, kernel.taps, strict=True))
    direct = plans and all(plan.shifts == [0] and plan.result.start % 2 == 0 for plan in plans)
    return kernel.groups == 1 and len(view.channels) <= LINE_CHANNELS and _can_subsample(*strided) and not direct


def max_pool_type(window: Window, rows: Axis, columns: Axis) -> kpu.Pool:
    """NONE unless one of the KPU's pools does just this, on pixels that lie where they do."""
    pool = MAX_POOLS.get((window.size, window.stride), kpu.Pool.NONE)

    def suits(axis: Axis, count: int, padding: Pair) -> bool:
        # Only the pool of stride 1 can hang over, and then only over the map's own edge.
        overhang = (count - 1) * pool.stride + window.size[0] - axis.count
        inside = not padding[0] and (overhang <= 0 or (overhang == pool.stride == 1 and not axis.margins[1]))
        return inside and axis.step == 1 and axis.start % pool.stride == 0 and axis.extent >= kpu.MIN_SIDE * pool.stride

    counts = window.output_size(rows.count, columns.count)
    possible = window.span == window.size and all(map(suits, (rows, columns), counts, window.padding))
    return pool if possible else kpu.Pool.NONE


def max_pooled(window: Window, rows: Axis, columns: Axis) -> tuple[Axis, Axis]:
    height, width = window.output_size(rows.count, columns.count)
    return rows.pooled(window.stride[0], height), columns.pooled(window.stride[1], width)


def _halved(rows: Axis, columns: Axis) -> tuple[Axis, Axis]:
    return rows.pooled(2, rows.count), columns.pooled(2, columns.count)


def _spread_over_copies(weights: Array, plans: Plans) -> Array:
    """As [kernel, kernel, copies, inputs per group, outputs]."""
    centre = int(plans[0].uses_neighbours or plans[1].uses_neighbours)
    (row_copy, row), (column_copy, column) = (
        np.array([(plan.shifts.index(shift), centre + position) for shift, position in plan.served]).T for plan in plans
    )
    side, across = 2 * centre + 1, len(plans[1].shifts)
    spread = np.zeros((side, side, len(plans[0].shifts) * across, *weights.shape[2:]), np.int8)
    spread[row[:, None], column, row_copy[:, None] * across + column_copy] = weights
    return spread


def _group_blocks(groups: int, bytes_per_group: int, layers: int) -> list[range]:
    """Groups that share a layer cost the square of their number in weights, so balance that against more layers."""
    size = align(round(math.sqrt(_LAYER_BYTES * layers / bytes_per_group)) or 1, LINE_CHANNELS)
    size = 1 if bytes_per_group > _LAYER_BYTES * layers else size
    return [range(first, min(first + size, groups)) for first in range(0, groups, size)]
