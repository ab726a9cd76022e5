"""Rewrites for tensors that are too long or too deep for one KPU layer."""

import math
from dataclasses import replace

from edgednn.graph import Node
from edgednn.graph.ops import Concat, Conv, Pad, Shape
from edgednn.graph.rewrite import NO_MATCH, Skip, instead, rewrite, towards
from edgednn.targets.k210.accelerator import LINE_CHANNELS
from edgednn.targets.k210.building import cut, finished, reshaped, summed
from edgednn.targets.k210.layers import MOST_DENSE_INPUTS
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.ops import WeightedSum, is_dense, is_long_signal, runs_on_cpu
from firmware_sim.formats import kpu
from firmware_sim.kernels.windows import Window


@rewrite((Conv, WeightedSum))
def fold_long_signal(node: Node) -> Node | Skip:
    """An op that treats every pixel alike can take a signal too long for one row as several rows."""
    if not is_long_signal(node) or (isinstance(node.op, Conv) and node.op.window != Window()):
        return NO_MATCH
    length = node.size // node.shape[-1]
    rows, width = _folded(length, kpu.MAX_WIDTH)

    def folded(x: Node) -> Node:
        padded = towards(node, Pad(((0, rows * width - length), (0, 0))), reshaped(node, x, (length, x.shape[-1])))
        return reshaped(node, padded, (rows, width, x.shape[-1]))

    result = reshaped(node, instead(node, node.op, *map(folded, node.inputs)), (rows * width, node.shape[-1]))
    return reshaped(node, cut(node, result, 0, range(length)), node.shape)


@rewrite(Conv)
def fold_long_convolution(node: Node) -> Node | Skip:
    """A wider kernel needs the rows to overlap."""
    conv, (x,) = node.op_as(Conv), node.inputs
    (_, span), (_, stride), (vertical, (before, _)) = conv.window.span, conv.window.stride, conv.window.padding
    if not (is_long_signal(x) or is_long_signal(node)) or is_dense(node):
        return NO_MATCH
    if x.shape[0] > 1 or any(vertical) or span > kpu.MAX_WIDTH // 2:
        return Skip("the signal has several rows, or the kernel spans over half a KPU row")
    _, length, channels = node.shape
    rows, outputs = _folded(length, (kpu.MAX_WIDTH - span) // stride + 1)
    hop, width = outputs * stride, (outputs - 1) * stride + span
    after = max((rows - 1) * hop + width - before - x.shape[1], 0)
    padded = towards(node, Pad(((0, 0), (before, after), (0, 0))), x)
    pieces = (cut(node, padded, 1, range(row * hop, row * hop + width)) for row in range(rows))
    window = Window(conv.window.size, (1, stride), conv.window.dilation)
    result = instead(node, replace(conv, window=window), towards(node, Concat(0), *pieces))
    return cut(node, reshaped(node, result, (1, rows * outputs, channels)), 1, range(length))


def _folded(length: int, widest: int) -> tuple[int, int]:
    """The height and width of a map with room for a signal."""
    rows = max(-(-length // widest), kpu.MIN_SIDE)
    return rows, -(-length // rows)


@rewrite(Conv)
def split_wide_input(node: Node) -> Node | Skip:
    """Where one layer cannot read all of its input, several each read a part, and their results are summed."""
    conv, (x,) = node.op_as(Conv), node.inputs
    if conv.groups > 1 or runs_on_cpu(node):
        return Skip("the layer is grouped, or runs on the CPU")
    axis, size = _dense_part(x.shape) if is_dense(node) else (2, _channels_per_layer(conv, x.shape))
    if size >= x.shape[axis]:
        return NO_MATCH
    parts = []
    for first in range(0, x.shape[axis], size):
        kept = range(x.shape[axis])[first : first + size]
        weights = conv.weights.take(kept, axis)
        window = replace(conv.window, size=(weights.shape[0], weights.shape[1]))
        part = Conv(weights, conv.bias * (first == 0), window, weight_scale=conv.weight_scale)
        parts.append(towards(node, part, cut(node, x, axis, kept)))
    return finished(node, summed(node, parts, [1] * len(parts), conv.activation))


def _dense_part(shape: Shape) -> tuple[int, int]:
    """The axis along which to cut a dense layer's input, and how much of it one layer can take."""
    height, width, _ = shape
    axis = 2 if height * width <= MOST_DENSE_INPUTS else 0 if height > 1 else 1
    return axis, max(MOST_DENSE_INPUTS * shape[axis] // math.prod(shape), 1)


def _channels_per_layer(conv: Conv, shape: Shape) -> int:
    """A kernel beyond 3x3 reads shifted copies of its input side by side."""
    axes = zip(conv.window.size, conv.window.span, strict=True)
    copies = math.prod(min(size, span // 2 + 1) for size, span in axes if span > 3)
    most = kpu.MAX_CHANNELS // copies
    if copies > 1:
        lines = as_map(shape)._replace(channels=LINE_CHANNELS).lines
        most = min(most, kpu.RAM_LINES // 2 * LINE_CHANNELS // (copies * lines))
    return max(most // LINE_CHANNELS, 1) * LINE_CHANNELS
