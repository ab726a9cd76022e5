"""The v4 nodes that reduce floats, over whole axes or over a window."""

import math

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.k210 import steps
from firmware_sim.k210.arithmetic import ordered_sum
from firmware_sim.k210.memory import FLOAT
from firmware_sim.k210.program import LoadedLayer
from firmware_sim.k210.v4.arithmetic import REDUCE, clamp
from firmware_sim.k210.v4.operands import Image, layer_of, tensor
from firmware_sim.kernels import Array


@layer_of.register
def _reduce(node: v4.Reduce) -> LoadedLayer:
    source, target = tensor(node.source, node.in_shape, FLOAT), tensor(node.target, node.out_shape, FLOAT)
    if any(after not in (1, before) for before, after in zip(node.in_shape, node.out_shape, strict=True)):
        raise FirmwareError(f"shape {node.in_shape} does not reduce to {node.out_shape}")
    kept_first = sorted(range(1, 5), key=lambda axis: node.out_shape[axis - 1] == 1)

    def compute(x: Array) -> Array:
        rows = x.reshape(-1, *node.in_shape).transpose(0, *kept_first).reshape(len(x), target.elements, -1)
        if node.op in (v4.ReduceOp.MIN, v4.ReduceOp.MAX):
            extreme = (np.fmin if node.op is v4.ReduceOp.MIN else np.fmax).reduce(rows, axis=-1)
            return REDUCE[node.op](np.float32(node.initial), extreme)
        total = ordered_sum(np.insert(rows, 0, node.initial, axis=-1))
        return (
            total * (np.float32(node.target.size) / np.float32(node.source.size))
            if node.op is v4.ReduceOp.MEAN
            else total
        )

    step = steps.computed(
        [source], target, compute, lambda m: [np.broadcast_to(m.reshape(node.out_shape), node.in_shape)]
    )
    return LoadedLayer([step], node.out_shape, 121 * source.elements)


@layer_of.register
def _reduce_window(node: v4.ReduceWindow2D) -> LoadedLayer:
    channels_last = isinstance(node, v4.CpuReduceWindow2D)
    image = Image(node.in_shape, node.window, channels_last)
    window, shape = image.window, image.output_shape(image.channels)

    def compute(x: Array) -> Array:
        planes = image.planes(x)
        is_mean = node.op is v4.ReduceOp.MEAN
        y = window.mean(planes, node.initial) if is_mean else window.fold(REDUCE[node.op], planes, node.initial)
        return image.stored(clamp(y, *node.clamp))

    source, target = tensor(node.source, node.in_shape, FLOAT), tensor(node.target, shape, FLOAT)
    step = steps.computed(
        [source], target, compute, lambda mask: [image.stored(window.needs(image.planes(mask, shape)))]
    )
    per_output = 40 + 10 * window.tap_count if channels_last else 124 + 49 * window.tap_count
    return LoadedLayer([step], shape, per_output * math.prod(shape))
