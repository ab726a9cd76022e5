"""Float-to-float rewrites into what the K210 has: convolutions, weighted sums, pooling and moves."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgednn.graph import Node, folding
from edgednn.graph.activations import LINEAR, RELU, Activation, Clip, Leaky
from edgednn.graph.ops import (
    Activate,
    Add,
    Affine,
    AveragePool,
    Concat,
    Conv,
    Dense,
    Elementwise,
    Input,
    Maximum,
    Minimum,
    Multiply,
    Pad,
    PRelu,
    Reshape,
    Resize,
    Shape,
    Slice,
    Subtract,
    Transpose,
)
from edgednn.graph.rewrite import instead, rewrite, towards
from edgednn.graph.simplify import drop_no_op, merge_reshapes
from edgednn.targets.k210.accelerator import LINE_CHANNELS
from edgednn.targets.k210.layers import MOST_DENSE_INPUTS
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.ops import WeightedSum, is_dense, is_long_signal, runs_on_cpu
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window

# A global average above this many elements starts on the KPU, because the CPU needs every one as a float.
_LARGEST_FLOAT_AVERAGE = 16384


def _reshaped(node: Node, x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else towards(node, Reshape(shape), x)


def _mapped(node: Node, x: Node) -> Node:
    channels, height, width = as_map(x.shape)
    return _reshaped(node, x, (height, width, channels))


def _finished(node: Node, result: Node) -> Node:
    """The result in the shape of the node that it replaces, with that node's grid."""
    return _reshaped(node, replace(result, grid=node.grid and node.grid.widest(result.shape[-1])), node.shape)


def _scaled(node: Node, x: Node, gain: Array | float, shift: Array | float, activation: Activation) -> Node:
    """activation(gain * x + shift) per channel, as a depthwise 1x1 layer."""
    gain, shift = (np.broadcast_to(values, x.shape[-1]).astype(np.float32) for values in (gain, shift))
    conv = Conv(gain.reshape(1, 1, 1, -1), shift, Window(), len(gain), activation=activation)
    return towards(node, conv, _mapped(node, x))


def _summed(node: Node, operands: Sequence[Node], gains: Sequence[Array | float], activation: Activation) -> Node:
    per_channel = np.array([np.broadcast_to(gain, operands[0].shape[-1]) for gain in gains], np.float32)
    return towards(node, WeightedSum(activation, gains=per_channel), *operands)


def _by_channel(node: Node, *constants: Array) -> tuple[Node, list[Array]]:
    """The operand and one constant per channel. Where a constant varies by pixel, every element is a channel."""
    (x,) = node.inputs
    per_channel = [values for constant in constants if (values := folding.per_channel(constant, x.shape)) is not None]
    if len(per_channel) == len(constants):
        return _mapped(node, x), per_channel
    return _reshaped(node, x, (1, 1, x.size)), [np.broadcast_to(constant, x.shape).ravel() for constant in constants]


def _cut(node: Node, x: Node, axis: int, kept: range) -> Node:
    return towards(node, Slice(tuple(kept if at == axis else range(size) for at, size in enumerate(x.shape))), x)


@rewrite(Dense)
def dense_to_conv(node: Node) -> Node:
    """After a Flatten, the kernel is as large as the map, so nothing needs reordering."""
    dense, (x,) = node.op_as(Dense), node.inputs
    flat = len(x.shape) == 1
    x = _mapped(node, folding.before_reshape(x) if flat else x)
    window = Window((x.shape[0], x.shape[1]) if flat else (1, 1))
    weights = dense.weights.reshape(*window.size, x.shape[-1], -1)
    extras = {name: getattr(dense, name) for name in ("activation", "moments", "weight_scale")}
    return _finished(node, towards(node, Conv(weights, dense.bias, window, **extras), x))


def normalises_features(node: Node) -> bool:
    """Such an affine is applied in float, while the input is quantized."""
    source = node.inputs[0]
    while isinstance(source.op, Reshape | Transpose):
        (source,) = source.inputs
    return isinstance(source.op, Input) and source.grid is None


@rewrite(Affine)
def affine_to_conv(node: Node) -> Node | None:
    if normalises_features(node):
        return None
    affine = node.op_as(Affine)
    x, (gain, shift) = _by_channel(node, affine.scale, affine.shift)
    result = _scaled(node, x, gain, shift, LINEAR)
    moments = affine.moments if affine.moments and affine.moments.mean.shape == gain.shape else None
    return _finished(node, replace(result, op=replace(result.op_as(Conv), moments=moments)))


@rewrite(Activate)
def activation_to_conv(node: Node) -> Node:
    return _finished(node, _scaled(node, node.inputs[0], 1, 0, node.op_as(Activate).activation))


@rewrite(PRelu)
def prelu_to_sum(node: Node) -> Node:
    """PReLU(x) = ReLU(x) - slope * ReLU(-x), because all channels of a layer share one activation table."""
    x, (slopes,) = _by_channel(node, node.op_as(PRelu).slopes)
    return _finished(node, _summed(node, [_scaled(node, x, sign, 0, RELU) for sign in (1, -1)], [1, -slopes], LINEAR))


@rewrite((Conv, Elementwise))
def unfuse_activation(node: Node) -> Node | None:
    """Give a layer of its own to an activation that cannot run where its layer does."""
    assert isinstance(node.op, Conv | Elementwise)
    activation = node.op.activation
    if isinstance(activation, Leaky) and activation.slope < 0:
        falling = PRelu(np.asarray(activation.slope, np.float32))
        return instead(node, falling, towards(node, replace(node.op, activation=LINEAR), *node.inputs))
    on_cpu = isinstance(node.op, Multiply) or (isinstance(node.op, Conv) and runs_on_cpu(node))
    if not on_cpu or activation == LINEAR or (isinstance(node.op, Conv) and isinstance(activation, Clip)):
        return None
    return _finished(
        node, _scaled(node, towards(node, replace(node.op, activation=LINEAR), *node.inputs), 1, 0, activation)
    )


@rewrite(Elementwise)
def broadcast_operands(node: Node) -> Node | None:
    if all(x.shape == node.shape for x in node.inputs):
        return None
    return instead(node, node.op, *(_broadcast(node, x) for x in node.inputs))


def _broadcast(node: Node, x: Node) -> Node:
    *pixels, channels = node.shape
    if x.shape[-1] != channels:
        x = towards(node, Dense(np.ones((1, channels), np.float32), np.zeros(channels, np.float32)), x)
    if len(pixels) <= 2:
        _, height, width = as_map(node.shape)
        return _reshaped(node, towards(node, Resize((height, width)), _mapped(node, x)), node.shape)
    for axis, size in enumerate(pixels):
        x = x if x.shape[axis] == size else towards(node, Concat(axis), *[x] * size)
    return x


@rewrite((Add, Subtract, Maximum, Minimum))
def arithmetic_to_sum(node: Node) -> Node:
    activation = node.op_as(Elementwise).activation
    if isinstance(node.op, Add | Subtract):
        sign = 1 if isinstance(node.op, Add) else -1
        return _finished(node, _summed(node, node.inputs, [1] + [sign] * (len(node.inputs) - 1), activation))
    # max(a, b) = b + ReLU(a - b), and min(a, b) = a - ReLU(a - b).
    a, b = node.inputs
    excess = _summed(node, (a, b), (1, -1), RELU)
    base, sign = (b, 1) if isinstance(node.op, Maximum) else (a, -1)
    return _finished(node, _summed(node, (base, excess), (1, sign), activation))


def _filtered(node: Node, x: Node, kernel: Array, window: Window) -> Node:
    channels = x.shape[-1]
    weights = np.repeat(kernel[:, :, None, None], channels, axis=3).astype(np.float32)
    return towards(node, Conv(weights, np.zeros(channels, np.float32), window, channels), x)


@rewrite(AveragePool)
def average_on_kpu(node: Node) -> Node | None:
    pool, (x,) = node.op_as(AveragePool), node.inputs
    height, width, _ = x.shape
    if not pool.is_global(x.shape):
        if pool.window.padded or max(pool.window.span) > 3 or is_long_signal(x):
            return None
        return _finished(
            node, _filtered(node, x, np.full(pool.window.size, 1 / math.prod(pool.window.size)), pool.window)
        )
    if x.size <= _LARGEST_FLOAT_AVERAGE or height % 2 or width % 2 or min(height, width) < 2 * kpu.MIN_SIDE:
        return None
    halved = towards(node, AveragePool(Window((2, 2), (2, 2))), x)
    return instead(node, AveragePool(Window((height // 2, width // 2))), halved)


@rewrite(Resize)
def bilinear_to_conv(node: Node) -> Node | None:
    """Enlarging by a whole factor between pixel centres is nearest resizing and a box filter, with repeated edges."""
    resize, (x,) = node.op_as(Resize), node.inputs
    whole = all(new % old == 0 for new, old in zip(resize.size, x.shape, strict=False))
    if (resize.method, resize.alignment) != ("bilinear", "half_pixel") or not whole:
        return None
    boxes = []
    factors = [new // old for new, old in zip(resize.size, x.shape, strict=False)]
    x = towards(node, Resize(resize.size), x)
    for axis, factor in enumerate(factors):
        boxes.append(np.convolve(np.ones(factor), [1] if factor % 2 else [0.5, 0.5]) / factor)
        if reach := len(boxes[-1]) // 2:
            first, last = (_cut(node, x, axis, range(x.shape[axis])[edge]) for edge in (np.s_[:reach], np.s_[-reach:]))
            x = towards(node, Concat(axis), first, x, last)
    return _finished(node, _filtered(node, x, np.outer(*boxes), Window((len(boxes[0]), len(boxes[1])))))


@rewrite(Pad)
def pad_channels_by_conv(node: Node) -> Node | None:
    (x,), (*pixels, (before, after)) = node.inputs, node.op_as(Pad).amounts
    if not before and not after:
        return None
    spread = Dense(np.eye(x.shape[-1], node.shape[-1], before, np.float32), np.zeros(node.shape[-1], np.float32))
    return instead(node, Pad((*pixels, (0, 0))), towards(node, spread, x))


@rewrite((Conv, WeightedSum))
def fold_long_signal(node: Node) -> Node | None:
    """An op that treats every pixel alike can take a signal too long for one row as several rows."""
    if not is_long_signal(node) or (isinstance(node.op, Conv) and node.op.window != Window()):
        return None
    length = node.size // node.shape[-1]
    rows = max(-(-length // kpu.MAX_WIDTH), kpu.MIN_SIDE)
    width = -(-length // rows)

    def folded(x: Node) -> Node:
        padded = towards(node, Pad(((0, rows * width - length), (0, 0))), _reshaped(node, x, (length, x.shape[-1])))
        return _reshaped(node, padded, (rows, width, x.shape[-1]))

    result = _reshaped(node, instead(node, node.op, *map(folded, node.inputs)), (rows * width, node.shape[-1]))
    return _reshaped(node, _cut(node, result, 0, range(length)), node.shape)


@rewrite(Conv)
def split_wide_input(node: Node) -> Node | None:
    """Where one layer cannot read all of its input, several each read a part, and their results are summed."""
    conv, (x,) = node.op_as(Conv), node.inputs
    if conv.groups > 1 or runs_on_cpu(node):
        return None
    axis, size = _dense_part(x.shape) if is_dense(node) else (2, _channels_per_layer(conv, x.shape))
    if size >= x.shape[axis]:
        return None
    parts = []
    for first in range(0, x.shape[axis], size):
        kept = range(x.shape[axis])[first : first + size]
        weights = conv.weights.take(kept, axis)
        window = replace(conv.window, size=(weights.shape[0], weights.shape[1]))
        part = Conv(weights, conv.bias * (first == 0), window, weight_scale=conv.weight_scale)
        parts.append(towards(node, part, _cut(node, x, axis, kept)))
    return _finished(node, _summed(node, parts, [1] * len(parts), conv.activation))


def _dense_part(shape: Shape) -> tuple[int, int]:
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


REWRITES = (
    drop_no_op,
    merge_reshapes,
    folding.fuse_activation,
    folding.hoist_above_move,
    folding.fold_padding,
    dense_to_conv,
    affine_to_conv,
    activation_to_conv,
    prelu_to_sum,
    broadcast_operands,
    arithmetic_to_sum,
    average_on_kpu,
    bilinear_to_conv,
    pad_channels_by_conv,
    fold_long_signal,
    unfuse_activation,
    split_wide_input,
)
