"""A depthwise kernel beyond 3x3 as the sum of tiles, each a depthwise layer on a shifted copy of the map.

Computing it exactly takes dense layers, at about 1.5 kB for each channel. Tiles take a tenth of that, and the price is
that each tile's result is rounded. A shift drops a row off one edge, so a tile only has taps on the far side of its
shift. Columns are kinder: most rows end before their line does, which leaves room for the column that would drop.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import product

import numpy as np

from edgednn.graph import Node, QuantParams
from edgednn.graph.activations import LINEAR, Curve
from edgednn.graph.channels import is_channelwise
from edgednn.graph.ops import Conv, Slice
from edgednn.graph.rewrite import NO_MATCH, Skip, rewrite, towards
from edgednn.quantize.contract import Quantized
from edgednn.targets.k210 import layers
from edgednn.targets.k210.accelerator import LINE_CHANNELS, snug
from edgednn.targets.k210.arithmetic import Rescale
from edgednn.targets.k210.building import finished, scaled
from edgednn.targets.k210.convolution import Convolver
from edgednn.targets.k210.maps import Axis, MapView
from edgednn.targets.k210.ops import EvenSum, leaves_room
from firmware_sim.formats import kpu
from firmware_sim.formats.records import align
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

MOST_EXACT_CHANNELS = 16
_MOST_TILES = 16
# What the copies and tiles of some channels may take of KPU RAM, beside the whole operand and result.
_WORKING_LINES = kpu.RAM_LINES * 9 // 16


@dataclass(frozen=True)
class Strip:
    """Along one axis: the shift of a copy, and the taps that it serves from these positions of a 3x3 kernel."""

    shift: int
    taps: tuple[int, ...]
    positions: tuple[int, ...]


@dataclass(frozen=True, eq=False)
class TileInput(Slice):
    """Like a `Tile`, it is there for the quantizer. The `TiledSum` places all three."""


@dataclass(frozen=True, eq=False)
class Tile(Conv):
    pass


@dataclass(frozen=True, eq=False)
class TiledSum(EvenSum):
    """Its operands are the tiles, row by row."""

    window: Window = field(kw_only=True)
    strips: tuple[list[Strip], list[Strip]] = field(kw_only=True)


def _centres(window: Window) -> Pair:
    """The pixel of the operand on which the first result is computed."""
    rows, columns = ((span - 1) // 2 - before for span, (before, _) in zip(window.span, window.padding, strict=True))
    return rows, columns


def _strips(size: int, dilation: int, has_room: bool) -> list[Strip]:
    offsets = [tap * dilation - (size - 1) * dilation // 2 for tap in range(size)]
    shifts: dict[int, int] = {}
    for offset in sorted(offsets, key=abs):
        outwards = int(np.sign(offset))
        if has_room and offsets in ([-2, -1, 0, 1, 2], [-2, 0, 2]):
            shifts[offset] = 1 if offset > 0 else -1
        elif abs(offset) <= 1 or shifts.get(offset - outwards) == offset - outwards:
            shifts[offset] = offset - outwards
        else:
            shifts[offset] = offset if offset + outwards in offsets else offset - outwards
    served = {shift: [at for at in offsets if shifts[at] == shift] for shift in shifts.values()}
    return [
        Strip(shift, tuple(map(offsets.index, own)), tuple(1 + offset - shift for offset in own))
        # The unshifted map comes last: it may already have its neighbour on that side.
        for shift, own in sorted(served.items(), key=lambda item: item[0] == 0)
    ]


def _has_spare_column(width: int) -> bool:
    narrow, wide = kpu.Map(1, 1, width), kpu.Map(1, 1, width + 1)
    return (narrow.channels_per_line, narrow.lines_per_row) == (wide.channels_per_line, wide.lines_per_row)


@rewrite(Conv)
def tile_wide_depthwise(node: Node) -> Node | Skip:
    conv, (x,) = node.op_as(Conv), node.inputs
    window, channels = conv.window, node.shape[-1]
    if not is_channelwise(node) or max(window.span) <= 3 or channels <= MOST_EXACT_CHANNELS:
        return NO_MATCH
    if not leaves_room(x, 4):
        return Skip("the map leaves too little of KPU RAM for its copies")
    strips = (
        _strips(window.size[0], window.dilation[0], has_room=False),
        _strips(window.size[1], window.dilation[1], _has_spare_column(x.shape[1])),
    )
    if len(strips[0]) * len(strips[1]) > _MOST_TILES:
        return Skip("the kernel has so many tiles that their roundings would add up")
    # For each axis and strip, the first and last pixel that its taps read.
    reads: list[dict[Strip, Pair]] = []
    for axis, centre in enumerate(_centres(window)):
        travel, start = (node.shape[axis] - 1) * window.stride[axis], -window.padding[axis][0]
        step, length = window.dilation[axis], x.shape[axis]
        ends = {strip: (start + strip.taps[0] * step, start + strip.taps[-1] * step + travel) for strip in strips[axis]}
        if not 0 <= centre < length - travel:
            return Skip("the kernel's centre falls on padding")
        reads.append({strip: (first, last) for strip, (first, last) in ends.items() if first < length and last >= 0})

    tiles = []
    for rows, columns in product(*reads):
        bounds = [(*reads[axis][strip], x.shape[axis]) for axis, strip in enumerate((rows, columns))]
        kept = (range(max(first, 0), min(last + 1, length)) for first, last, length in bounds)
        vertical, horizontal = ((max(-first, 0), max(last + 1 - length, 0)) for first, last, length in bounds)
        own = replace(window, size=(len(rows.taps), len(columns.taps)), padding=(vertical, horizontal))
        weights = conv.weights[np.ix_(rows.taps, columns.taps)]
        # The bias goes to the tile with the kernel's centre, which is the largest anyway.
        bias = conv.bias * (window.size[0] // 2 in rows.taps and window.size[1] // 2 in columns.taps)
        tile = Tile(weights, bias, own, channels, weight_scale=conv.weight_scale)
        tiles.append(towards(node, tile, towards(node, TileInput((*kept, range(channels))), x)))
    # A curve would bind the tiles to one scale for all channels.
    apart = isinstance(conv.activation, Curve)
    gains, used = np.ones((len(tiles), channels), np.float32), (list(reads[0]), list(reads[1]))
    total = towards(
        node, TiledSum(LINEAR if apart else conv.activation, gains=gains, window=window, strips=used), *tiles
    )
    return finished(node, scaled(node, total, 1, 0, conv.activation)) if apart else total


def place(
    convolver: Convolver, quantized: Quantized, node: Node, view: MapView, weights: Array, rescale: Rescale
) -> MapView:
    """`view` holds the operand of the tiles. `weights` and `rescale` are those of their sum."""
    op = node.op_as(TiledSum)
    rows, columns = (span // 2 for span in op.window.span)
    view = convolver.compact(view)
    if not view.columns.margins[1] and _needs_room(op.strips[1]) and not _has_spare_column(view.columns.extent):
        view = convolver.reframe(view, snug(view.rows.count), snug(view.columns.count))
    view = convolver.clear_margins(view, ((rows, rows), (columns, columns)))
    at_once = len(op.strips[0]) * (len(op.strips[1]) + 1 + (view.read.channels_per_line > 1))
    blocks = -(-view.read.lines * at_once // _WORKING_LINES)
    size = align(-(-len(view.channels) // blocks), LINE_CHANNELS)
    results = []
    for part in (slice(first, first + size) for first in range(0, len(view.channels), size)):
        tiles = dict(zip(product(*op.strips), (_constants(quantized, tile, part) for tile in node.inputs), strict=True))
        partial = _tiles(convolver, view.select(part), op.strips, tiles)
        order = np.arange(len(node.inputs)).reshape(len(op.strips[0]), -1).T.ravel()
        results.append(layers.sum_of_joined(convolver, partial, weights[order, part], rescale[part]))
    axes = (
        Axis(axis.extent, axis.start, axis.count).picking(centre, count, stride)
        for axis, centre, count, stride in zip(
            view.axes, _centres(op.window), node.shape, op.window.stride, strict=False
        )
    )
    return convolver.join(results).on(*axes)


def _needs_room(strips: list[Strip]) -> bool:
    return any(strip.shift < 0 and 2 in strip.positions for strip in strips)


def _constants(quantized: Quantized, tile: Node, part: slice) -> tuple[Array, Rescale]:
    """The tile's zero point goes into its bias, so that all tiles can share one table."""
    weights, qparams = quantized.weights[tile], quantized.qparams_of[tile]
    bias = weights.bias + qparams.zero_point * qparams.scale
    return weights.codes[..., part], Rescale.onto(QuantParams(qparams.scale, 0), weights.scale, bias, LINEAR)[part]


def _tiles(
    convolver: Convolver,
    view: MapView,
    strips: tuple[list[Strip], list[Strip]],
    constants: Mapping[tuple[Strip, Strip], tuple[Array, Rescale]],
) -> MapView:
    """All tiles' results side by side, column by column."""
    purpose, results = "shifted copy for a wide kernel", []

    def copies(source: MapView, right: int) -> MapView:
        return convolver.join(
            [convolver.shift(source, row.shift, right, purpose).on(*source.axes) for row in strips[0]]
        )

    # Shifts along one axis at a time take longer, but few bytes where a line holds several channels; see `stacking`.
    rows = copies(view, 0) if view.read.channels_per_line > 1 else None
    for column in strips[1]:
        widened = _needs_room([column]) and not view.columns.margins[1]
        source = (rows or view).on(view.rows, replace(view.columns, extent=view.columns.extent + widened))
        shifted = convolver.shift(source, 0, column.shift, purpose) if rows else copies(source, column.shift)
        kernels = np.zeros((3, 3, len(strips[0]), len(view.channels)), np.int8)
        for number, row in enumerate(strips[0]):
            kernels[:, :, number][np.ix_(row.positions, column.positions)] = constants[row, column][0][:, :, 0]
        rescale = Rescale.joined([constants[row, column][1] for row in strips[0]])
        results.append(convolver.depthwise(shifted, kernels.reshape(3, 3, 1, -1), rescale, "").on(*view.axes))
    return convolver.join(results)
