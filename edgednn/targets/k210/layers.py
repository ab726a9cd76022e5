"""Max pooling, sums and dense layers on the KPU, all made of convolutions."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgednn.targets.k210 import stacking
from edgednn.targets.k210.accelerator import LINE_CHANNELS
from edgednn.targets.k210.arithmetic import Rescale
from edgednn.targets.k210.convolution import MAX_POOLS, ONTO_POOLED_PIXELS, Convolver, Kernel, max_pool_type, max_pooled
from edgednn.targets.k210.maps import Axis, MapView
from edgednn.targets.k210.program import Span
from edgednn.targets.k210.taps import Taps
from firmware_sim.formats import kpu
from firmware_sim.formats.records import align
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window

# A dense layer can take nine inputs per channel, under a 3x3 kernel.
MOST_DENSE_INPUTS = 9 * kpu.MAX_CHANNELS
# Above this many channels, copying the operands of a sum in blocks costs fewer bytes than one mostly empty matrix.
_WIDEST_SUM, _SUM_BLOCK = 192, 32
_POOLING, _SUM = "max pooling", "sum"


def has_max_pool(window: Window) -> bool:
    if window.size == window.span == (3, 3):
        return window.stride in ((1, 1), (2, 2)) and max(map(max, window.padding)) <= 1
    return (window.size, window.stride) in MAX_POOLS


def max_pool(convolver: Convolver, view: MapView, window: Window) -> MapView | None:
    """For a window that the KPU has. None where the map is too small, or its edges fall wrongly."""
    if window.size == (3, 3):
        return _max_pool_3x3(convolver, convolver.compact(view), window)
    view = convolver.compact(view)
    down, right = (axis.start % stride for axis, stride in zip(view.axes, window.stride, strict=True))
    if not (pool := max_pool_type(window, view.rows.shifted(down), view.columns.shifted(right))):
        return None
    view = convolver.shift(view, down, right, ONTO_POOLED_PIXELS)
    return convolver.pooled_copy(view, pool, _POOLING).on(*max_pooled(window, *view.axes))


def _max_pool_3x3(convolver: Convolver, view: MapView, window: Window) -> MapView | None:
    """Two 2x2 pools, the first at stride 1. Byte 0 stands in for padding, as it never wins."""
    stride, counts = window.stride[0], window.output_size(view.rows.count, view.columns.count)
    overhangs = [Taps.of(window, at, counts[at]).overhang(axis.count) for at, axis in enumerate(view.axes)]
    padded = replace(view, zero_point=0).on(*(replace(axis, zeroed=(False, False)) for axis in view.axes))
    padded = convolver.clear_margins(padded if view.zero_point else view, (overhangs[0], overhangs[1]))

    shifts, results = [], []
    for axis, count, (before, _) in zip(padded.axes, counts, window.padding, strict=True):
        first = axis.start - before
        shifts.append(first if first < 0 else first % stride)
        results.append(Axis(axis.extent // stride, (first - shifts[-1]) // stride, count))
    if any(axis.extent < kpu.MIN_SIDE or axis.margins[1] < 0 for axis in results):
        return None
    pairs = convolver.pooled_copy(padded, kpu.Pool.MAX_2_STRIDE_1, _POOLING)
    pairs = convolver.shift(pairs, shifts[0], shifts[1], ONTO_POOLED_PIXELS)
    pooled = convolver.pooled_copy(pairs, MAX_POOLS[(2, 2), window.stride], _POOLING)
    return replace(pooled.on(*results), zero_point=view.zero_point)


def weighted_sum(
    convolver: Convolver, views: Sequence[MapView], weights: Array, rescale: Rescale, purpose: str = _SUM
) -> MapView:
    """Weights are [operands, channels]. The sum is taken over codes, so the rescale carries the zero points."""
    views = convolver.align([convolver.compact(view) for view in views])
    if _stacks_pay(views[0].read._replace(channels=weights.shape[1]), weights, rescale):
        total = sum_of_joined(convolver, convolver.join(views), weights, rescale, purpose)
    else:
        total = _sum_in_blocks(convolver, views, weights, rescale, purpose)
    return total.on(*(replace(axis, zeroed=(False, False)) for axis in views[0].axes))


def sum_of_joined(
    convolver: Convolver, joined: MapView, weights: Array, rescale: Rescale, purpose: str = _SUM
) -> MapView:
    """For operands that already lie side by side. The caller says which pixels count."""
    places = (joined.channels - joined.first_read).reshape(weights.shape)
    each = joined.read._replace(channels=int(places[0].max()) + 1)
    slots = align(each.channels, each.channels_per_line)
    if not _stacks_pay(each, weights, rescale) or (np.diff(places, axis=0) != slots).any():
        views = [joined.select(chosen) for chosen in np.split(np.arange(weights.size), len(weights))]
        return _sum_in_blocks(convolver, views, weights, rescale, purpose)
    stacks = stacking.stacked(each, stacking.stack_height(each))
    geometry = kpu.Geometry(stacks._replace(channels=len(weights) * stacks.channels), stacks.channels)
    matrix = np.kron(weights[:, 0], np.eye(stacks.channels, dtype=np.int8))[:, :, None, None]
    alike = rescale[np.zeros(stacks.channels, int)]
    return convolver.restacked(replace(joined, zero_point=0), geometry, each, matrix, alike, purpose).select(places[0])


def _stacks_pay(each: kpu.Map, weights: Array, rescale: Rescale) -> bool:
    channels = stacking.stacked(each, stacking.stack_height(each)).channels
    smaller = channels < each.channels and channels**2 < 2 * _SUM_BLOCK * each.channels
    fits = len(weights) * channels <= kpu.MAX_CHANNELS
    return smaller and fits and rescale.is_even and bool((weights == weights[:, :1]).all())


def _sum_in_blocks(
    convolver: Convolver, views: Sequence[MapView], weights: Array, rescale: Rescale, purpose: str
) -> MapView:
    operands, channels = weights.shape
    widest = max(kpu.MAX_CHANNELS // operands // LINE_CHANNELS - 1, 1) * LINE_CHANNELS
    size = channels if operands * align(channels, LINE_CHANNELS) <= _WIDEST_SUM else min(_SUM_BLOCK, widest)
    results = []
    for part in (slice(first, first + size) for first in range(0, channels, size)):
        sources = replace(convolver.join([view.select(part) for view in views]), zero_point=0)
        matrix = np.concatenate([np.diag(row) for row in weights[:, part]])
        results.append(convolver.dense(sources, matrix[None, None], rescale[part], purpose))
    return convolver.join(results)


def fully_connected(convolver: Convolver, source: Span, zero_point: int, weights: Array, rescale: Rescale) -> MapView:
    """Weights are [inputs, outputs], over bytes in main memory."""
    inputs, outputs = weights.shape
    side = 1 if inputs <= kpu.MAX_CHANNELS else 3
    shape = kpu.Map(-(-inputs // side**2), side, side)
    if shape.size > source.room:
        source = convolver.cpu.copy([source, source.part(0, shape.size - inputs)])
    view = convolver.upload_planes(source.part(0, shape.size), shape, zero_point)
    filled = np.pad(weights, ((0, shape.size - inputs), (0, 0))).reshape(*shape, outputs).transpose(1, 2, 0, 3)
    taps = Taps(tuple(range(side)), 1, 1)
    return convolver.convolve(view, Kernel(filled, (taps, taps), 1, rescale))[0]
