"""Emitting KPU layers, and the exact moves that copy layers make possible: shift, join, subsample."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgednn.targets.k210 import stacking
from edgednn.targets.k210.arithmetic import COPY_WEIGHT, Rescale
from edgednn.targets.k210.cpu import Cpu, consecutive_runs
from edgednn.targets.k210.maps import Axis, MapView
from edgednn.targets.k210.program import MapBlock, Span
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair

# Weights are int8, stored around this byte.
_WEIGHT_ZERO = 128
# The most channels that share a line: parts of a multiple of this many follow each other without holes.
LINE_CHANNELS = 4
# Beyond this many copy layers, a trip through the CPU is cheaper.
_MOST_SHIFTS = 6
# Maps above half the RAM are written in pieces, so that a depthwise layer can reuse the space of those it has read.
_PIECE_LINES = kpu.RAM_LINES // 8
# A dense layer that only copies costs the square of its channels in weights.
_MOST_COPIED_CHANNELS = 64
# Sparing fewer channels than this would hardly shorten the file.
_WORTH_STACKING = 24


class Accelerator:
    """Weights here are int8 [kernel, kernel, inputs, outputs], over the channels of a view."""

    def __init__(self, cpu: Cpu) -> None:
        self.cpu = cpu
        self.program = cpu.program

    def dense(
        self, view: MapView, weights: Array, rescale: Rescale, purpose: str, pool: kpu.Pool = kpu.Pool.NONE
    ) -> MapView:
        """Every pixel of the result counts, until the caller narrows the view."""
        if view.read.channels > kpu.MAX_CHANNELS >= len(view.channels):
            view = self.reframe(view, view.rows, view.columns)
        kernel, _, _, outputs = weights.shape
        spread = np.zeros((outputs, view.read.channels, kernel, kernel), np.int8)
        spread[:, view.channels - view.first_read] = weights.transpose(3, 2, 0, 1)
        whole = kpu.Geometry(view.read, outputs, kernel, pool=pool)
        loadable = kpu.MAX_LOADS * whole.channels_per_load
        pieces = _pieces(whole.output, loadable)
        return self.join([self._layer(view, spread[piece], rescale[piece], purpose, False, pool) for piece in pieces])

    def depthwise(self, view: MapView, weights: Array, rescale: Rescale, purpose: str) -> MapView:
        """The result has the same holes between its channels as the view."""
        places, source = view.channels - view.first_read, view.read
        if (weights == weights[..., :1]).all() and rescale.is_even and (fewer := _with_fewer_channels(source, weights)):
            first, geometry = np.zeros(fewer.channels, int), kpu.Geometry(fewer, fewer.channels, len(weights), True)
            alike = weights[..., first].transpose(3, 2, 0, 1)
            return self.restacked(view, geometry, source, alike, rescale[first], purpose).select(places)
        spread = np.zeros((source.channels, 1, *weights.shape[:2]), np.int8)
        spread[places] = weights.transpose(3, 2, 0, 1)
        rescale = rescale.scattered(places, source.channels)
        everything = replace(view, channels=np.arange(source.channels) + view.first_read)
        pieces = _pieces(source, kpu.MAX_CHANNELS)
        results = [self._layer(everything.select(p), spread[p], rescale[p], purpose, True) for p in pieces]
        return self.join(results).select(places)

    def _layer(
        self,
        view: MapView,
        weights: Array,
        rescale: Rescale,
        purpose: str,
        depthwise: bool,
        pool: kpu.Pool = kpu.Pool.NONE,
    ) -> MapView:
        geometry = kpu.Geometry(view.read, len(weights), weights.shape[-1], depthwise, pool)
        return self.restacked(view, geometry, geometry.output, weights, rescale, purpose)

    def restacked(
        self, view: MapView, geometry: kpu.Geometry, result: kpu.Map, weights: Array, rescale: Rescale, purpose: str
    ) -> MapView:
        """A layer that may see the lines of the view and of its result as maps of other shapes; see `stacking`."""
        target = MapBlock.of(result)

        def record() -> object:
            registers = kpu.Registers.derive(geometry, view.line, target.line, view.zero_point, _WEIGHT_ZERO)
            batch_norm = rescale.batch_norm(np.abs(weights).sum(axis=(1, 2, 3), dtype=np.int64) * 255)
            layer = kpu.Layer(registers, weights.view(np.uint8) ^ np.uint8(_WEIGHT_ZERO), batch_norm, rescale.table)
            return self.cpu.kpu_record(layer, target.mirror)

        target.writer = self.program.add(purpose, [*view.parts, target], record)
        target.writer.geometry = geometry
        return MapView.whole(target, rescale.zero_point)

    def idle(self, source: MapBlock, purpose: str, outputs: int = 1) -> None:
        """A layer that reads a map and makes nothing of it."""
        pool = kpu.Pool.MAX_2 if _too_large_to_write(source.map) else kpu.Pool.NONE
        nothing = np.zeros((outputs, source.map.channels, 1, 1), np.int8)
        self._layer(MapView.whole(source, 0), nothing, Rescale.copying(outputs, 0), purpose, False, pool)

    def zeros(self, like: MapView, channels: int) -> MapView:
        """Channels that hold the zero point, at the same pixels."""
        nothing, rescale = np.zeros((1, 1, 1, channels), np.int8), Rescale.copying(channels, like.zero_point)
        return self.dense(like.select(slice(1)), nothing, rescale, "channels of zeros").on(*like.axes)

    def step(self, view: MapView, down: int, right: int, purpose: str) -> MapView:
        """A copy in which each pixel takes the value of a neighbour, or the zero point at the edge."""
        weights = np.zeros((3, 3, 1, len(view.channels)), np.int8)
        weights[1 + down, 1 + right] = COPY_WEIGHT
        moved = self.depthwise(view, weights, Rescale.copying(len(view.channels), view.zero_point), purpose)
        return moved.on(view.rows.shifted(down), view.columns.shifted(right))

    def shift(self, view: MapView, down: int, right: int, purpose: str) -> MapView:
        while down or right:
            single = int(np.sign(down)), int(np.sign(right))
            view = self.step(view, *single, purpose)
            down, right = down - single[0], right - single[1]
        return view

    def clear_margins(self, view: MapView, overhangs: tuple[Pair, Pair]) -> MapView:
        """Put the zero point wherever a window hangs over. A shift drops garbage off one edge and pads the other."""
        forth, back = [], []
        for axis, (before, after) in zip(view.axes, overhangs, strict=True):
            forth.append(axis.start if before and not axis.clean[0] else 0)
            back.append(axis.margins[1] + forth[-1] if after and not axis.clean[1] else 0)
        if max(forth) + max(back) > _MOST_SHIFTS:
            rows, columns = (replace(snug(axis.count), zeroed=(True, True)) for axis in view.axes)
            return self.reframe(view, rows, columns)
        purpose = "clear the margin that serves as padding"
        return self.shift(self.shift(view, forth[0], forth[1], purpose), -back[0], -back[1], purpose)

    def align(self, views: Sequence[MapView]) -> list[MapView]:
        """The same tensors at the same pixels of equally large maps."""
        like = min(views, key=lambda view: view.rows.extent * view.columns.extent)
        return [self._place_like(view, like) for view in views]

    def _place_like(self, view: MapView, like: MapView) -> MapView:
        pairs = list(zip(view.axes, like.axes, strict=True))
        down, right = (mine.start - theirs.start for mine, theirs in pairs)
        if all(mine.extent == theirs.extent for mine, theirs in pairs) and max(abs(down), abs(right)) <= _MOST_SHIFTS:
            return self.shift(view, down, right, "line up with another map")
        return self.reframe(view, like.rows, like.columns)

    def join(self, views: Sequence[MapView]) -> MapView:
        """Concatenate aligned views along their channels. Only a map that is already placed elsewhere is copied."""
        joined, purpose = views[0], "copy beside another map"
        for view in views[1:]:
            if not _reaches_end(joined) or joined.parts[-1].after not in (None, view.parts[0]):
                joined = self.step(joined, 0, 0, purpose)
            if view.first_read or not joined.parts[-1].can_precede(view.parts[0]):
                if joined.parts[-1].after:
                    joined = self.step(joined, 0, 0, purpose)
                view = self.step(view, 0, 0, purpose)
            joined.parts[-1].precede(view.parts[0])
            channels = np.concatenate([joined.channels, view.channels + joined.first_slots[-1]])
            rows, columns = (
                replace(a, zeroed=(a.clean[0] and b.clean[0], a.clean[1] and b.clean[1]))
                for a, b in zip(joined.axes, view.axes, strict=True)
            )
            joined = MapView(joined.parts + view.parts, channels, rows, columns, joined.zero_point)
        return joined

    def upload(self, source: Span, channels: int, rows: Axis, columns: Axis, zero_point: int) -> MapView:
        """Put packed planes at the given pixels of a new map. Margins marked as zeroed get the zero point."""
        fill = zero_point if any(rows.zeroed + columns.zeroed) else 0
        zeroed = (fill == zero_point,) * 2
        signal = rows.count == 1 and not any((*rows.zeroed, *columns.zeroed, *columns.margins))
        if signal and self.cpu.copies_well(channels * rows.extent, columns.count):
            # Nothing reads the other rows, and repeating a row is far quicker than padding it.
            source, zeroed = self.cpu.interleave([source] * rows.extent, channels), (False, False)
        elif any(rows.margins + columns.margins):
            shape = kpu.Map(channels, rows.count, columns.count)
            source = self.cpu.pad(source, shape, (rows.margins, columns.margins), fill)
        block = MapBlock.of(kpu.Map(channels, rows.extent, columns.extent))
        block.mirror = source
        self.cpu.upload(source, block)
        return MapView.whole(block, zero_point).on(replace(rows, zeroed=zeroed), replace(columns, zeroed=zeroed))

    def upload_planes(self, source: Span, shape: kpu.Map, zero_point: int) -> MapView:
        if shape.size > shape.channels:
            return self.upload(source, shape.channels, snug(shape.height), snug(shape.width), zero_point)
        block = MapBlock.of(kpu.Map(shape.channels, kpu.MIN_SIDE, kpu.MIN_SIDE))
        self.cpu.upload_vector(source, block)
        return MapView.whole(block, zero_point).on(Axis(kpu.MIN_SIDE, 0, 1), Axis(kpu.MIN_SIDE, 0, 1))

    def reframe(self, view: MapView, rows: Axis, columns: Axis) -> MapView:
        return self.upload(self.download(view), len(view.channels), rows, columns, view.zero_point)

    def download(self, view: MapView) -> Span:
        """The view's own values as packed planes."""
        height, width = view.rows.extent, view.columns.extent
        pieces = []
        starts = view.first_slots
        owners = np.searchsorted(starts, view.channels, side="right") - 1
        for run in consecutive_runs(view.channels + owners):
            first, owner = int(view.channels[run.start]), owners[run.start]
            shape = kpu.Map(len(run), height, width)
            with self.program.on_behalf_of(view.parts[owner]):
                piece = self._mirror(view.parts[owner]).part((first - starts[owner]) * height * width, shape.size)
                pieces.append(self.cpu.cut(piece, shape, view.rows.pixels, view.columns.pixels))
        return self.cpu.concatenate(pieces)

    def _mirror(self, block: MapBlock) -> Span:
        if block.mirror:
            return block.unstacked or block.mirror
        whole, (channels, height, width) = MapView.whole(block, 0), block.map
        if not block.writer and _too_large_to_write(block.map) and height % 2 == 0:
            # In KPU RAM, a wide map is also one of twice the channels and half the height.
            halves = replace(whole, channels=np.arange(2 * channels), rows=Axis.whole(height // 2))
            block.mirror = self._send_with_spare_channel(halves)
            return block.mirror
        # MaixPy's v3 runtime loses the last byte of a map whose rows fill whole lines.
        if self.cpu.version == 3 and width % kpu.LINE_BYTES == 0:
            pieces = _pieces(block.map, _MOST_COPIED_CHANNELS)
            return self.cpu.concatenate([self._send_with_spare_channel(whole.select(piece)) for piece in pieces])
        stacks = block.writer.geometry.output if block.writer and block.writer.geometry else None
        # Channels that were written side by side would arrive with their rows interleaved.
        if not stacks or stacks.width != width:
            block.mirror = self._mirror(self.step(whole, 0, 0, "copy out of the KPU").parts[0])
            return block.mirror
        if stacks == block.map:
            return _also_to_main_memory(block, stacks)
        pixels = height * width
        block.unstacked = self.cpu.gather(
            _also_to_main_memory(block, stacks), stacking.planes_in_stacks(block.map, stacks) * pixels, pixels
        )
        return block.unstacked

    def _send_with_spare_channel(self, view: MapView) -> Span:
        channels = len(view.channels)
        weights = np.eye(channels, channels + 1, dtype=np.int8)[None, None] * COPY_WEIGHT
        purpose = "copy out of the KPU, with a spare channel for the byte that MaixPy drops"
        (block,) = self._layer(
            view, weights.transpose(3, 2, 0, 1), Rescale.copying(channels + 1, 0), purpose, False
        ).parts
        return _also_to_main_memory(block, block.map).part(0, view.read.size)


def snug(count: int, padding: Pair = (0, 0)) -> Axis:
    """The smallest axis that the KPU accepts for this many pixels, with the zero point in any padding asked for."""
    extent = max(count + sum(padding), kpu.MIN_SIDE)
    return Axis(extent, extent - count - padding[1], count, zeroed=(any(padding),) * 2)


def _also_to_main_memory(block: MapBlock, written: kpu.Map) -> Span:
    assert block.writer
    block.mirror = Span.new(written.size)
    block.writer.blocks += block.mirror.blocks
    return block.mirror


def _with_fewer_channels(shape: kpu.Map, weights: Array) -> kpu.Map | None:
    """For a depthwise layer that treats all channels alike, if it is worth it."""
    centre, taps = len(weights) // 2, np.count_nonzero(weights)
    if taps == np.count_nonzero(weights[centre]):
        fewer = stacking.stacked(shape, stacking.stack_height(shape))
    elif taps == np.count_nonzero(weights[:, centre]):
        fewer = stacking.side_by_side(shape)
    else:
        return None
    pays = fewer.channels <= min(shape.channels - _WORTH_STACKING, kpu.MAX_CHANNELS)
    return fewer if pays and fewer.lines <= kpu.RAM_LINES // 2 else None


def _too_large_to_write(shape: kpu.Map) -> bool:
    """The camera's 320x240 can enter a layer, but cannot leave one."""
    return shape.height * shape.width > kpu.MAX_OUTPUT_PIXELS


def _reaches_end(view: MapView) -> bool:
    return view.first_slots[-1] - int(view.channels.max()) <= LINE_CHANNELS


def _pieces(shape: kpu.Map, most_channels: int) -> list[slice]:
    most = min(most_channels, kpu.MAX_CHANNELS)
    if shape.lines > kpu.RAM_LINES // 2:
        most = min(most, shape.channels * _PIECE_LINES // shape.lines)
    size = shape.channels if shape.channels <= most else max(most // LINE_CHANNELS, 1) * LINE_CHANNELS
    return [slice(first, first + size) for first in range(0, shape.channels, size)]
