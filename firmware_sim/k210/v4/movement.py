"""The v4 nodes that move elements, and the KPU's."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats.kpu import LINE_BYTES, RAM_LINES, Map
from firmware_sim.k210 import steps
from firmware_sim.k210.arithmetic import ONE, fma, saturate, scaled_positions
from firmware_sim.k210.kpu import KpuLayer
from firmware_sim.k210.memory import BYTE, Flat, Mapped
from firmware_sim.k210.program import LoadedLayer
from firmware_sim.k210.v4.operands import layer_of, mapped, tensor, whole
from firmware_sim.kernels import Array


def _moving(
    node: v4.Pad | v4.Transpose | v4.StridedSlice,
    shape: Sequence[int],
    move: Callable[[Array], Array],
    instructions: int,
    fill: bytes | None = None,
) -> LoadedLayer:
    source = tensor(node.source, node.in_shape)
    target = tensor(node.target, shape, source.dtype)
    return LoadedLayer(
        [steps.moved(source, node.in_shape, target, move, fill)], tuple(shape), instructions * target.elements
    )


@layer_of.register
def _pad(node: v4.Pad) -> LoadedLayer:
    paddings = node.paddings.tolist()
    shape = [extent + sum(padding) for extent, padding in zip(node.in_shape, paddings, strict=True)]

    def move(x: Array) -> Array:
        for axis, (before, _) in enumerate(paddings):
            positions = np.arange(shape[axis]) - before
            inside = (positions >= 0) & (positions < x.shape[axis])
            x = np.where(inside.reshape(-1, *[1] * (3 - axis)), x.take(positions, axis, mode="clip"), -1)
        return x

    return _moving(node, shape, move, 30, node.value)


@layer_of.register
def _transpose(node: v4.Transpose) -> LoadedLayer:
    if sorted(node.permutation) != [0, 1, 2, 3]:
        raise FirmwareError(f"{node.permutation} is no order of four axes")
    return _moving(
        node, [node.in_shape[axis] for axis in node.permutation], lambda x: x.transpose(node.permutation), 68
    )


@layer_of.register
def _strided_slice(node: v4.StridedSlice) -> LoadedLayer:
    if 0 in node.strides:
        raise FirmwareError("it has a stride of 0, so a board would never finish")
    picks = list(map(range, node.begin, node.end, node.strides))
    for pick, extent in zip(picks, node.in_shape, strict=True):
        if not pick or pick[0] not in range(extent) or pick[-1] not in range(extent):
            raise FirmwareError(f"it takes {pick} of an axis of {extent}")
    return _moving(node, [len(pick) for pick in picks], lambda x: x[np.ix_(*picks)], 12)


@layer_of.register
def _memory_copy(node: v4.MemoryCopy) -> LoadedLayer:
    size = node.source.size // 4 * 4
    source, result = whole(node.source, BYTE), tensor(node.target, [node.source.size], BYTE)
    step = steps.overlapping_freely(steps.copy(source._replace(elements=size), result._replace(elements=size)))
    shown = whole(node.target)._replace(elements=node.source.size // whole(node.target).dtype.itemsize)
    return LoadedLayer([step], shown.shape, steps.block_copy_instructions(size), result=[shown])


@layer_of.register
def _concat(node: v4.Concat) -> LoadedLayer:
    rounds, widths = node.outer_size, [node.inner_size * dim for dim in node.dims.tolist()]
    sources = [tensor(source, [rounds, width], BYTE) for source, width in zip(node.sources, widths, strict=True)]
    target, starts = tensor(node.target, [rounds, sum(widths)], BYTE), [0, *accumulate(widths)]

    def interleave(*parts: Array) -> Array:
        batch = max(map(len, parts))
        shaped = [np.broadcast_to(part, (batch, part.shape[1])).reshape(batch, rounds, -1) for part in parts]
        return np.concatenate(shaped, axis=2)

    if rounds == 1:
        places = [
            Flat(target.memory, target.start + start, width) for start, width in zip(starts, widths, strict=False)
        ]
        copies = list(map(steps.copy, sources, places))
    else:
        copies = [steps.computed(sources, target, interleave, lambda m: np.hsplit(m.reshape(rounds, -1), starts[1:-1]))]
    result = whole(node.target)._replace(elements=target.elements // whole(node.target).dtype.itemsize)
    return LoadedLayer(copies, result.shape, rounds * sum(map(steps.block_copy_instructions, widths)), result=[result])


@layer_of.register
def _resize(node: v4.ResizeImage) -> LoadedLayer:
    source, shape = tensor(node.source, node.in_shape), (*node.in_shape[:2], *node.size)
    target = tensor(node.target, shape, source.dtype)
    if node.nearest:
        return LoadedLayer([steps.resized(source, node.in_shape, target, node.size)], shape, 22 * target.elements)

    def neighbours(axis: int) -> tuple[Array, Array, Array]:
        extent, outputs = node.in_shape[axis], shape[axis]
        ratio = np.float32(extent - 1) / np.float32(outputs - 1) if node.align_corners and outputs > 1 else None
        positions, before = scaled_positions(extent, outputs, ratio)
        return before, np.minimum(before + 1, extent - 1), positions - before.astype(np.float32)

    def corners() -> list[tuple[tuple[Array, Array], Array]]:
        """The index and the weight of each, in the order in which the firmware adds them."""
        (top, bottom, down), (left, right, across) = (part[:, None] for part in neighbours(2)), neighbours(3)
        return [
            ((bottom, left), down * (ONE - across)),
            ((top, left), (ONE - down) * (ONE - across)),
            ((top, right), (ONE - down) * across),
            ((bottom, right), down * across),
        ]

    def compute(x: Array) -> Array:
        y: Array = np.array(-0.0)
        for index, weight in corners():
            y = fma(x.reshape(-1, *node.in_shape)[..., *index], weight, y)
        return saturate(y) if source.dtype == BYTE else y

    def needs(mask: Array) -> list[Array]:
        needed, numbers = np.zeros(source.elements, bool), np.arange(source.elements).reshape(node.in_shape)
        for index, weight in corners():
            needed[numbers[..., *index][mask.reshape(shape) & (weight != 0)]] = True
        return [needed]

    return LoadedLayer([steps.computed([source], target, compute, needs)], shape, 56 * target.elements)


def _items(batches: int, shape: Map) -> range:
    if not 1 <= batches <= RAM_LINES // max(shape.lines, 1):
        raise FirmwareError(f"{batches:,} maps of shape {tuple(shape)} do not fit in KPU RAM")
    return range(batches)


def _item(packed: Flat, shape: Map, item: int) -> Flat:
    return Flat(packed.memory, packed.start + item * shape.size, shape.size)


@layer_of.register
def _upload(node: v4.KpuUpload) -> LoadedLayer:
    source, shape = tensor(node.source, node.in_shape, BYTE), Map(*node.in_shape[1:])
    start = mapped(node.target, shape).start
    uploads = [
        steps.upload(_item(source, shape, item), Mapped(start + item * shape.lines * LINE_BYTES, shape))
        for item in _items(node.in_shape[0], shape)
    ]
    return LoadedLayer(uploads, node.in_shape, steps.transfer_instructions(node.in_shape))


@layer_of.register
def _kpu(node: v4.KpuConv2D) -> LoadedLayer:
    unit = KpuLayer(node.layer)
    geometry, shape = unit.geometry, unit.geometry.output
    runs = [unit.step(item) for item in _items(node.batches, geometry.input)]
    results, instructions = [Mapped(step.write.start, shape) for step in runs], 0
    if node.target:
        target = tensor(node.target, (node.batches, *shape), BYTE)
        runs += [steps.download(result, _item(target, shape, item)) for item, result in enumerate(results)]
        instructions = steps.transfer_instructions((node.batches, *shape), per_byte=9)
    macs = node.batches * geometry.macs
    return LoadedLayer(runs, (node.batches, *shape), instructions, macs, node.layer.weights.nbytes, results, geometry)
