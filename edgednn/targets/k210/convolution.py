"""Any convolution, sum or 2x2 max pool as KPU layers, which know only 1x1 and 3x3 kernels at stride 1.

Everything added here copies bytes exactly, so the result is that of the convolution as it was quantized.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from edgednn.targets.k210.accelerator import LINE_CHANNELS, MOST_SHIFTS, Accelerator, snug
from edgednn.targets.k210.arithmetic import COPY_WEIGHT, Rescale
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.maps import Axis, View
from edgednn.targets.k210.program import Span
from edgednn.targets.k210.taps import AxisPlan, Taps, plan_axis
from firmware_sim.formats import kpu
from firmware_sim.formats.records import align
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

# File bytes of a layer beside its weights: registers, table and alignment.
_LAYER_BYTES = 700
# A dense layer can take nine inputs per channel, under a 3x3 kernel.
MOST_DENSE_INPUTS = 9 * kpu.MAX_CHANNELS
# Above this many channels, copying the operands of a sum in blocks costs fewer bytes than one mostly empty matrix.
_WIDEST_SUM, _SUM_BLOCK = 192, 32
_MAX_POOLS = {
    ((2, 2), (2, 2)): kpu.Pool.MAX_2,
    ((4, 4), (4, 4)): kpu.Pool.MAX_4,
    ((2, 2), (1, 1)): kpu.Pool.MAX_2_STRIDE_1,
}


@dataclass(frozen=True, eq=False)
class Kernel:
    """int8 weights [row taps, column taps, inputs per group, outputs], with where they read and what follows."""

    weights: Array
    taps: tuple[Taps, Taps]
    groups: int
    rescale: Rescale
    purpose: str = "convolution"
    # Pooling to do in the same layer if the KPU can. The size of the result tells whether it did.
    max_pool: Window | None = None

    @classmethod
    def copying(cls, view: View, purpose: str, max_pool: Window | None = None) -> "Kernel":
        channels = len(view.channels)
        taps = Taps((0,), 1, view.rows.count), Taps((0,), 1, view.columns.count)
        weights = np.full((1, 1, 1, channels), COPY_WEIGHT, np.int8)
        return cls(weights, taps, channels, Rescale.copying(channels, view.zero_point), purpose, max_pool)

    @property
    def depthwise(self) -> bool:
        return self.weights.shape[2:] == (1, self.groups) and self.groups > 1


class Convolver(Accelerator):
    def __init__(self, cpu: Cpu) -> None:
        super().__init__(cpu)
        self._compacted: dict[View, View] = {}

    def convolve(self, view: View, kernel: Kernel) -> tuple[View, bool]:
        """The result, and whether it includes the kernel's max pool."""
        useful = [taps.useful(axis.count) for taps, axis in zip(kernel.taps, view.axes, strict=True)]
        rows, columns = (taps.keeping(kept) for taps, kept in zip(kernel.taps, useful, strict=True))
        kernel = replace(kernel, weights=kernel.weights[useful[0]][:, useful[1]], taps=(rows, columns))
        overhangs = rows.overhang(view.rows.count), columns.overhang(view.columns.count)
        if kernel.weights.shape[:2] == (1, 1) and not any(overhangs[0] + overhangs[1]):
            return self._pointwise(view, kernel)

        view = self._clean(self.compact(view), overhangs)
        plans = _plans(view, kernel)
        if _suits_phases(view, kernel, plans):
            return self.convolve(*self._split_phases(view, kernel))
        if plans is None or not _copies_fit(view, kernel, plans):
            # With its padding written out, every tap is in reach and fewer copies serve them.
            view = self.reframe(view, snug(view.rows.count, overhangs[0]), snug(view.columns.count, overhangs[1]))
            plans = _plans(view, kernel)
        assert plans
        return self._emit(view, kernel, plans)

    def _pointwise(self, view: View, kernel: Kernel) -> tuple[View, bool]:
        view = view.on(
            *(a.picking(t.offsets[0], t.count, t.stride) for a, t in zip(view.axes, kernel.taps, strict=True))
        )
        if not kernel.depthwise:
            view = self._to_even_pixels(view) if _can_subsample(*view.axes) else self.compact(view)
        return self._emit(view, kernel, _in_place(view))

    def _to_even_pixels(self, view: View) -> View:
        return self.shift(view, view.rows.start % 2, view.columns.start % 2, "shift onto the pixels that pooling keeps")

    def subsample(self, view: View) -> View:
        """Drop the pixels between a strided view's own, as far as the KPU's pooling can."""
        while _can_subsample(*view.axes):
            view = self._to_even_pixels(view)
            view, _ = self._emit(view, Kernel.copying(view, "subsample for a stride"), _in_place(view), as_dense=True)
        return view

    def compact(self, view: View) -> View:
        if view.strided and view not in self._compacted:
            dense = self.subsample(view)
            if dense.strided:
                dense = self.reframe(dense, snug(dense.rows.count), snug(dense.columns.count))
            self._compacted[view] = dense
        return self._compacted.get(view, view)

    def _clean(self, view: View, overhangs: tuple[Pair, Pair]) -> View:
        """Put the zero point wherever taps read the margins. A shift drops garbage off one edge and pads the other."""
        forth, back = [], []
        for axis, (before, after) in zip(view.axes, overhangs, strict=True):
            forth.append(axis.start if before and not axis.clean[0] else 0)
            back.append(axis.margins[1] + forth[-1] if after and not axis.clean[1] else 0)
        if max(forth) + max(back) > MOST_SHIFTS:
            rows, columns = (replace(snug(axis.count), zeroed=(True, True)) for axis in view.axes)
            return self.reframe(view, rows, columns)
        purpose = "clear the margin that serves as padding"
        return self.shift(self.shift(view, forth[0], forth[1], purpose), -back[0], -back[1], purpose)

    def _split_phases(self, view: View, kernel: Kernel) -> tuple[View, Kernel]:
        """Each 2x2 block of pixels becomes four times the channels, on which the stride is half."""
        channels = len(view.channels)
        picks = np.zeros((3, 3, channels, 4 * channels), np.int8)
        picks[1:, 1:] = np.eye(4 * channels).reshape(2, 2, channels, -1) * COPY_WEIGHT
        copying = Rescale.copying(4 * channels, view.zero_point)
        phases = self.dense(view, picks, copying, "space to depth for a stride", kpu.Pool.TOP_LEFT_2)

        (row, row_phase), (column, column_phase) = (
            np.divmod(np.add(taps.offsets, axis.start), 2) for taps, axis in zip(kernel.taps, view.axes, strict=True)
        )
        weights = np.zeros((row[-1] - row[0] + 1, column[-1] - column[0] + 1, 2, 2, *kernel.weights.shape[2:]), np.int8)
        weights[(row - row[0])[:, None], column - column[0], row_phase[:, None], column_phase] = kernel.weights
        rows, columns = (
            Taps(tuple(range(block[0], block[-1] + 1)), taps.stride // 2, taps.count)
            for block, taps in zip((row, column), kernel.taps, strict=True)
        )
        return phases, replace(
            kernel, weights=weights.reshape(*weights.shape[:2], 4 * channels, -1), taps=(rows, columns)
        )

    def _emit(
        self, view: View, kernel: Kernel, plans: tuple[AxisPlan, AxisPlan], as_dense: bool = False
    ) -> tuple[View, bool]:
        rows, columns = (plan.result for plan in plans)
        weights = _spread_over_copies(kernel.weights, plans)
        if kernel.depthwise and not as_dense and plans[0].shifts == plans[1].shifts == [0]:
            return self.depthwise(view, weights[:, :, 0], kernel.rescale, kernel.purpose).on(rows, columns), False

        pool, pooled = _max_pool_type(kernel.max_pool, rows, columns), (rows, columns)
        if pool and kernel.max_pool:
            counts = kernel.max_pool.output_size(rows.count, columns.count)
            pooled = rows.pooled(pool.stride, counts[0]), columns.pooled(pool.stride, counts[1])
        elif _can_subsample(rows, columns) and rows.start % 2 == columns.start % 2 == 0:
            pool, pooled = kpu.Pool.TOP_LEFT_2, (rows.pooled(2, rows.count), columns.pooled(2, columns.count))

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
        return self.join(results).on(*pooled), pool in _MAX_POOLS.values()

    def _gather(self, view: View, plans: tuple[AxisPlan, AxisPlan]) -> View:
        """The shifted copies that the plans call for, side by side."""
        copies = {(0, 0): view}

        def copy(down: int, right: int) -> View:
            if (down, right) not in copies:
                last = int(np.sign(down)), int(np.sign(right))
                # Stepping along the longer axis first lets copies grow out of each other.
                last = last if abs(down) == abs(right) else (last[0], 0) if abs(down) > abs(right) else (0, last[1])
                previous = copy(down - last[0], right - last[1])
                copies[down, right] = self.step(previous, *last, "shifted copy for a wide kernel").on(*view.axes)
            return copies[down, right]

        return self.join([copy(*shifts) for shifts in product(plans[0].shifts, plans[1].shifts)])

    def max_pool(self, view: View, window: Window) -> View | None:
        """None where the KPU has no such pooling."""
        if (window.size, window.stride) not in _MAX_POOLS:
            return None
        view = self.compact(view)
        down, right = (axis.start % stride for axis, stride in zip(view.axes, window.stride, strict=True))
        if not _max_pool_type(window, view.rows.shifted(down), view.columns.shifted(right)):
            return None
        view = self.shift(view, down, right, "shift onto the pixels that pooling keeps")
        return self._emit(view, Kernel.copying(view, "max pooling", window), _in_place(view), as_dense=True)[0]

    def weighted_sum(self, views: Sequence[View], weights: Array, rescale: Rescale) -> View:
        """Weights are [operands, channels]. The sum is taken over codes, so the rescale carries the zero points."""
        views = self.align([self.compact(view) for view in views])
        operands, channels = weights.shape
        widest = max(kpu.MAX_CHANNELS // operands // LINE_CHANNELS - 1, 1) * LINE_CHANNELS
        size = channels if operands * align(channels, LINE_CHANNELS) <= _WIDEST_SUM else min(_SUM_BLOCK, widest)
        results = []
        for part in (slice(first, first + size) for first in range(0, channels, size)):
            sources = replace(self.join([view.select(part) for view in views]), zero_point=0)
            matrix = np.concatenate([np.diag(row) for row in weights[:, part]])
            results.append(self.dense(sources, matrix[None, None], rescale[part], "sum"))
        return self.join(results).on(*(replace(axis, zeroed=(False, False)) for axis in views[0].axes))

    def fully_connected(self, source: Span, zero_point: int, weights: Array, rescale: Rescale) -> View:
        """Weights are [inputs, outputs], over bytes in main memory."""
        inputs, outputs = weights.shape
        side = 1 if inputs <= kpu.MAX_CHANNELS else 3
        shape = kpu.Map(-(-inputs // side**2), side, side)
        if shape.size > source.room:
            source = self.cpu.copy([source, source.part(0, shape.size - inputs)])
        view = self.upload_planes(source.part(0, shape.size), shape, zero_point)
        filled = np.pad(weights, ((0, shape.size - inputs), (0, 0))).reshape(*shape, outputs).transpose(1, 2, 0, 3)
        taps = Taps(tuple(range(side)), 1, 1)
        return self.convolve(view, Kernel(filled, (taps, taps), 1, rescale, "dense layer"))[0]


def _in_place(view: View) -> tuple[AxisPlan, AxisPlan]:
    rows, columns = (AxisPlan(replace(axis, zeroed=(False, False)), ((0, 0),)) for axis in view.axes)
    return rows, columns


def _plans(view: View, kernel: Kernel) -> tuple[AxisPlan, AxisPlan] | None:
    multiple = kernel.max_pool.stride[0] if kernel.max_pool else 2
    rows, columns = (
        plan_axis(axis, taps, multiple if kernel.max_pool or taps.stride > 1 else 1)
        for axis, taps in zip(view.axes, kernel.taps, strict=True)
    )
    return (rows, columns) if rows and columns else None


def _copies_fit(view: View, kernel: Kernel, plans: tuple[AxisPlan, AxisPlan]) -> bool:
    copies = len(plans[0].shifts) * len(plans[1].shifts)
    channels = copies * align(view.read.channels // kernel.groups, view.read.channels_per_line)
    lines = view.read._replace(channels=channels).lines
    return copies == 1 or (channels <= kpu.MAX_CHANNELS and lines <= kpu.RAM_LINES // 2)


def _can_subsample(rows: Axis, columns: Axis) -> bool:
    return max(rows.step, columns.step) > 1 and all(
        axis.extent % 2 == 0 and axis.extent >= 2 * kpu.MIN_SIDE and (axis.step % 2 == 0 or axis.count == 1)
        for axis in (rows, columns)
    )


def _suits_phases(view: View, kernel: Kernel, plans: tuple[AxisPlan, AxisPlan] | None) -> bool:
    """Worth it for a first layer, whose few channels are cheap to multiply and whose full-size result is not."""
    strided = (Axis(axis.extent, 0, 2, taps.stride) for axis, taps in zip(view.axes, kernel.taps, strict=True))
    direct = plans and all(plan.shifts == [0] and plan.result.start % 2 == 0 for plan in plans)
    return kernel.groups == 1 and len(view.channels) <= LINE_CHANNELS and _can_subsample(*strided) and not direct


def _max_pool_type(window: Window | None, *axes: Axis) -> kpu.Pool:
    if window is None or window.span != window.size:
        return kpu.Pool.NONE
    pool = _MAX_POOLS.get((window.size, window.stride), kpu.Pool.NONE)
    for axis, count, (before, _) in zip(
        axes, window.output_size(*(a.count for a in axes)), window.padding, strict=True
    ):
        # Only the pool of stride 1 can hang over, and then only over the map's own edge.
        overhang = (count - 1) * pool.stride + window.size[0] - axis.count
        inside = overhang <= 0 or (overhang == pool.stride == 1 and not axis.margins[1])
        if (
            before
            or axis.step > 1
            or axis.start % pool.stride
            or axis.extent < kpu.MIN_SIDE * pool.stride
            or not inside
        ):
            return kpu.Pool.NONE
    return pool


def _spread_over_copies(weights: Array, plans: tuple[AxisPlan, AxisPlan]) -> Array:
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
