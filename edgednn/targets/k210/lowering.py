"""Float-to-float rewrites into what the K210 has: convolutions, weighted sums, pooling and moves."""

import math
from dataclasses import replace

import numpy as np

from edgednn.graph import Node, folding, ops
from edgednn.graph.activations import LINEAR, RELU, Clip, Leaky
from edgednn.graph.channels import ChannelGroup, fold_channel_group
from edgednn.graph.rewrite import NO_MATCH, Skip, instead, rewrite, towards
from edgednn.graph.simplify import drop_no_op, merge_reshapes
from edgednn.targets.k210.building import cut, filtered, finished, mapped, reshaped, scaled, summed
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.ops import gates_on_kpu, is_long_signal, leaves_room, runs_on_cpu
from edgednn.targets.k210.resizing import resize_by_matrices, shrink_by_stride
from edgednn.targets.k210.splitting import fold_long_convolution, fold_long_signal, split_wide_input
from edgednn.targets.k210.tiles import tile_wide_depthwise
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window

# A global average above this many elements starts on the KPU, because the CPU needs every one as a float.
_LARGEST_FLOAT_AVERAGE = 16384


@rewrite(ops.Dense)
def dense_to_conv(node: Node) -> Node:
    """After a Flatten, the kernel is as large as the map, so nothing needs reordering."""
    dense, (x,) = node.op_as(ops.Dense), node.inputs
    flat = len(x.shape) == 1
    x = mapped(node, x.behind(ops.Reshape) if flat else x)
    window = Window((x.shape[0], x.shape[1]) if flat else (1, 1))
    weights = dense.weights.reshape(*window.size, x.shape[-1], -1)
    extras = {name: getattr(dense, name) for name in ("activation", "moments", "weight_scale")}
    return finished(node, towards(node, ops.Conv(weights, dense.bias, window, **extras), x))


def normalises_features(node: Node) -> bool:
    """Such an affine is applied in float, while the input is quantized."""
    source = node.inputs[0].behind(ops.Reshape, ops.Transpose)
    return isinstance(source.op, ops.Input) and source.qparams is None


def _by_channel(node: Node, *constants: Array) -> tuple[Node, list[Array]]:
    """The operand and one constant per channel. Where a constant varies by pixel, every element is a channel."""
    (x,) = node.inputs
    per_channel = [values for constant in constants if (values := folding.per_channel(constant, x.shape)) is not None]
    if len(per_channel) == len(constants):
        return mapped(node, x), per_channel
    return reshaped(node, x, (1, 1, x.size)), [np.broadcast_to(constant, x.shape).ravel() for constant in constants]


@rewrite(ops.Affine)
def affine_to_conv(node: Node) -> Node | Skip:
    if normalises_features(node):
        return Skip("it is applied in float, while the input is quantized")
    affine = node.op_as(ops.Affine)
    x, (gain, shift) = _by_channel(node, affine.scale, affine.shift)
    result = scaled(node, x, gain, shift, LINEAR)
    moments = affine.moments if affine.moments and affine.moments.mean.shape == gain.shape else None
    return finished(node, replace(result, op=replace(result.op_as(ops.Conv), moments=moments)))


@rewrite(ops.Activate)
def activation_to_conv(node: Node) -> Node:
    return finished(node, scaled(node, node.inputs[0], 1, 0, node.activation))


@rewrite(ops.Activate, fed_by=ChannelGroup)
def activate_group(node: Node) -> Node | Skip:
    """The group could not become a layer of its own, so its activation must not move up to all of the channels."""
    return activation_to_conv.replacement(node)


@rewrite(ops.PRelu)
def prelu_to_sum(node: Node) -> Node:
    """PReLU(x) = ReLU(x) - slope * ReLU(-x), because all channels of a layer share one activation table."""
    x, (slopes,) = _by_channel(node, node.op_as(ops.PRelu).slopes)
    return finished(node, summed(node, [scaled(node, x, sign, 0, RELU) for sign in (1, -1)], [1, -slopes], LINEAR))


@rewrite((ops.Conv, ops.Elementwise))
def unfuse_activation(node: Node) -> Node | Skip:
    """Give a layer of its own to an activation that cannot run where its layer does."""
    assert isinstance(node.op, ops.Conv | ops.Elementwise)
    activation = node.op.activation
    if isinstance(activation, Leaky) and activation.slope < 0:
        falling = ops.PRelu(np.asarray(activation.slope, np.float32))
        return instead(node, falling, towards(node, replace(node.op, activation=LINEAR), *node.inputs))
    # On the CPU, a convolution can only clip, and a product can do nothing.
    cpu_convolution = isinstance(node.op, ops.Conv) and runs_on_cpu(node) and not isinstance(activation, Clip)
    if activation == LINEAR or not (cpu_convolution or isinstance(node.op, ops.Multiply)):
        return NO_MATCH
    linear = towards(node, replace(node.op, activation=LINEAR), *node.inputs)
    return finished(node, scaled(node, linear, 1, 0, activation))


@rewrite(ops.Elementwise)
def broadcast_operands(node: Node) -> Node | Skip:
    if all(x.shape == node.shape for x in node.inputs) or gates_on_kpu(node):
        return NO_MATCH
    return instead(node, node.op, *(_broadcast(node, x) for x in node.inputs))


def _broadcast(node: Node, x: Node) -> Node:
    *pixels, channels = node.shape
    if x.shape[-1] != channels:
        x = towards(node, ops.Dense(np.ones((1, channels), np.float32), np.zeros(channels, np.float32)), x)
    if len(pixels) <= 2:
        _, height, width = as_map(node.shape)
        return reshaped(node, towards(node, ops.Resize((height, width)), mapped(node, x)), node.shape)
    for axis, size in enumerate(pixels):
        x = x if x.shape[axis] == size else towards(node, ops.Concat(axis), *[x] * size)
    return x


@rewrite((ops.Add, ops.Subtract, ops.Maximum, ops.Minimum))
def arithmetic_to_sum(node: Node) -> Node:
    activation = node.activation
    if isinstance(node.op, ops.Add | ops.Subtract):
        sign = 1 if isinstance(node.op, ops.Add) else -1
        return finished(node, summed(node, node.inputs, [1] + [sign] * (len(node.inputs) - 1), activation))
    # max(a, b) = b + ReLU(a - b), and min(a, b) = a - ReLU(a - b).
    a, b = node.inputs
    excess = summed(node, (a, b), (1, -1), RELU)
    base, sign = (b, 1) if isinstance(node.op, ops.Maximum) else (a, -1)
    return finished(node, summed(node, (base, excess), (1, sign), activation))


@rewrite(ops.AveragePool)
def average_on_kpu(node: Node) -> Node | Skip:
    """A small window is a depthwise convolution. A large global average first halves its map with one."""
    pool, (x,) = node.op_as(ops.AveragePool), node.inputs
    height, width, _ = x.shape
    if not pool.is_global(x.shape):
        if pool.window.padded or max(pool.window.span) > 3 or is_long_signal(x):
            return Skip("the window is padded or beyond 3x3, or the signal is too long for a row")
        box = np.full(pool.window.size, 1 / math.prod(pool.window.size))
        return finished(node, filtered(node, x, box, pool.window))
    if x.size <= _LARGEST_FLOAT_AVERAGE or height % 2 or width % 2 or min(height, width) < 2 * kpu.MIN_SIDE:
        return Skip("the map is small enough for the CPU, or cannot be halved")
    halved = towards(node, ops.AveragePool(Window((2, 2), (2, 2))), x)
    return instead(node, ops.AveragePool(Window((height // 2, width // 2))), halved)


@rewrite(ops.MaxPool)
def pool_5x5_in_two_steps(node: Node) -> Node | Skip:
    """As in YOLO's SPPF block. The KPU has a 3x3 maximum, and the CPU takes ten times as long."""
    if node.op_as(ops.MaxPool).window != Window((5, 5), padding=((2, 2), (2, 2))):
        return NO_MATCH
    if min(node.shape[:2]) < kpu.MIN_SIDE or not leaves_room(node, 4):
        return Skip("the map is too small or too large for the KPU")
    smaller = ops.MaxPool(Window((3, 3), padding=((1, 1), (1, 1))))
    return instead(node, smaller, towards(node, smaller, *node.inputs))


@rewrite(ops.Conv, fed_by=ops.Resize)
def convolve_before_enlarging(node: Node) -> Node | Skip:
    """A 1x1 layer commutes with any resize, and the CPU then has no more channels to enlarge than before."""
    conv, (resized,) = node.op_as(ops.Conv), node.inputs
    (x,) = resized.inputs
    if conv.window != Window() or x.size >= resized.size or node.shape[-1] > x.shape[-1]:
        return Skip("the layer is larger than 1x1 or adds channels, or the resize does not enlarge")
    apart = resized.op_as(ops.Resize).method != "nearest" and conv.activation != LINEAR
    small = Node(
        replace(conv, activation=LINEAR) if apart else conv, (x,), f"{node.name} (before {resized.name})", node.layers
    )
    result = Node(resized.op, (small,), f"{resized.name} (after {node.name})", resized.layers)
    return (
        instead(node, ops.Activate(conv.activation), result)
        if apart
        else replace(result, name=node.name, qparams=node.qparams)
    )


@rewrite(ops.Resize)
def bilinear_to_conv(node: Node) -> Node | Skip:
    """Enlarging by a whole factor between pixel centres is nearest resizing and a box filter, with repeated edges."""
    resize, (x,) = node.op_as(ops.Resize), node.inputs
    whole = all(new % old == 0 for new, old in zip(resize.size, x.shape, strict=False))
    if resize.method != "bilinear":
        return NO_MATCH
    if resize.alignment != "half_pixel" or not whole:
        return Skip("it does not enlarge by a whole factor between pixel centres")
    boxes = []
    factors = [new // old for new, old in zip(resize.size, x.shape, strict=False)]
    x = towards(node, ops.Resize(resize.size), x)
    for axis, factor in enumerate(factors):
        boxes.append(np.convolve(np.ones(factor), [1] if factor % 2 else [0.5, 0.5]) / factor)
        if reach := len(boxes[-1]) // 2:
            first, last = (cut(node, x, axis, range(x.shape[axis])[edge]) for edge in (np.s_[:reach], np.s_[-reach:]))
            x = towards(node, ops.Concat(axis), first, x, last)
    return finished(node, filtered(node, x, np.outer(*boxes), Window((len(boxes[0]), len(boxes[1])))))


@rewrite(ops.Pad)
def pad_channels_by_conv(node: Node) -> Node | Skip:
    (x,), (*pixels, (before, after)) = node.inputs, node.op_as(ops.Pad).amounts
    if not before and not after:
        return NO_MATCH
    if len(node.shape) == 3 and leaves_room(node, 4):
        if not np.any(pixels):
            return Skip("placement puts channels of zeros beside the map")
        deeper = towards(node, ops.Pad(((0, 0), (0, 0), (before, after))), x)
        return instead(node, ops.Pad((*pixels, (0, 0))), deeper)
    spread = ops.Dense(np.eye(x.shape[-1], node.shape[-1], before, np.float32), np.zeros(node.shape[-1], np.float32))
    return instead(node, ops.Pad((*pixels, (0, 0))), towards(node, spread, x))


REWRITES = (
    drop_no_op,
    merge_reshapes,
    fold_channel_group,
    activate_group,
    folding.fuse_activation,
    folding.hoist_above_move,
    folding.fold_padding,
    tile_wide_depthwise,
    dense_to_conv,
    affine_to_conv,
    activation_to_conv,
    prelu_to_sum,
    broadcast_operands,
    arithmetic_to_sum,
    average_on_kpu,
    pool_5x5_in_two_steps,
    bilinear_to_conv,
    shrink_by_stride,
    resize_by_matrices,
    pad_channels_by_conv,
    fold_long_signal,
    fold_long_convolution,
    unfuse_activation,
    split_wide_input,
)
