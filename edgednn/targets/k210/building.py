"""The pieces that lowering builds with. Each takes first the node that is being replaced, to carry on its name."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgednn.graph import Node
from edgednn.graph.activations import Activation
from edgednn.graph.ops import Conv, Reshape, Shape, Slice
from edgednn.graph.rewrite import towards
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.ops import WeightedSum
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window


def reshaped(node: Node, x: Node, shape: Shape) -> Node:
    return x if x.shape == shape else towards(node, Reshape(shape), x)


def mapped(node: Node, x: Node) -> Node:
    """With height, width and channels, whatever its rank."""
    channels, height, width = as_map(x.shape)
    return reshaped(node, x, (height, width, channels))


def finished(node: Node, result: Node) -> Node:
    """The result in the shape of the node that it replaces, with that node's quantization parameters."""
    return reshaped(node, replace(result, qparams=node.qparams and node.qparams.widest(result.shape[-1])), node.shape)


def scaled(node: Node, x: Node, gain: Array | float, shift: Array | float, activation: Activation) -> Node:
    """activation(gain * x + shift) per channel, as a depthwise 1x1 layer."""
    gain, shift = (np.broadcast_to(values, x.shape[-1]).astype(np.float32) for values in (gain, shift))
    conv = Conv(gain.reshape(1, 1, 1, -1), shift, Window(), len(gain), activation=activation)
    return towards(node, conv, mapped(node, x))


def summed(node: Node, operands: Sequence[Node], gains: Sequence[Array | float], activation: Activation) -> Node:
    per_channel = np.array([np.broadcast_to(gain, operands[0].shape[-1]) for gain in gains], np.float32)
    return towards(node, WeightedSum(activation, gains=per_channel), *operands)


def cut(node: Node, x: Node, axis: int, kept: range) -> Node:
    return towards(node, Slice.along(x.shape, axis, kept), x)


def filtered(node: Node, x: Node, kernel: Array, window: Window) -> Node:
    """The same [height, width] kernel over every channel."""
    channels = x.shape[-1]
    weights = np.repeat(kernel[:, :, None, None], channels, axis=3).astype(np.float32)
    return towards(node, Conv(weights, np.zeros(channels, np.float32), window, channels), x)
