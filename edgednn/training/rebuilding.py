"""A Keras model made from our reader's graph, for the files of Keras 2 that Keras 3 no longer loads."""

import math
from typing import Any

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import HARD_SWISH, LINEAR, SIGMOID, SWISH, TANH, Activation, Clip, Leaky
from edgednn.training.backend import keras
from firmware_sim.kernels.windows import Window

layers = keras.layers

_CURVES: dict[Activation, str] = {SIGMOID: "sigmoid", TANH: "tanh", SWISH: "swish", HARD_SWISH: "hard_swish"}
_EPSILON = 1e-3


def rebuild(graph: Graph) -> Any:
    """Layers keep their names. Where one became several nodes, all but the last have a number added."""
    owners = {node.name: node for node in graph.nodes}
    tensors = {graph.input: keras.Input(graph.input.shape, name=graph.input.name)}
    for number, node in enumerate(graph.nodes):
        if node is not graph.input:
            name = node.name.replace("/", "_") + ("" if owners[node.name] is node else f"_{number}")
            x = _apply(node, name, *(tensors[source] for source in node.inputs))
            if isinstance(node.op, ops.Weighted | ops.Elementwise) and node.op.activation != LINEAR:
                x = _activation(node.op.activation, f"{name}_activation")(x)
            tensors[node] = x
    return keras.Model(tensors[graph.input], tensors[graph.outputs[0]])


def _apply(node: Node, name: str, x: Any, *others: Any) -> Any:
    match op := node.op:
        case ops.Conv(window=window):
            options = {"strides": window.stride, "dilation_rate": window.dilation, "name": name}
            x, options["padding"] = _padded(x, window, name)
            if op.groups == x.shape[-1] > 1:
                layer = layers.DepthwiseConv2D(window.size, depth_multiplier=len(op.bias) // op.groups, **options)
            else:
                layer = layers.Conv2D(len(op.bias), window.size, groups=op.groups, **options)
            return _holding(layer, x, op.weights, op.bias)
        case ops.Dense():
            return _holding(layers.Dense(len(op.bias), name=name), x, op.weights, op.bias)
        case ops.Affine() if max(op.scale.size, op.shift.size) in (1, x.shape[-1]):
            return _normalization(op, x, name)
        case ops.Activate():
            return _activation(op.activation, name)(x)
        case ops.Add() | ops.Subtract() | ops.Multiply() | ops.Maximum() | ops.Minimum():
            return getattr(layers, type(op).__name__)(name=name)([x, *others])
        case ops.AveragePool(window=window) if window.size == tuple(x.shape[1:3]) and not window.padded:
            return layers.GlobalAveragePooling2D(keepdims=True, name=name)(x)
        case ops.AveragePool(window=window) | ops.MaxPool(window=window):
            kind = layers.MaxPooling2D if isinstance(op, ops.MaxPool) else layers.AveragePooling2D
            x, padding = _padded(x, window, name)
            return kind(window.size, window.stride, padding, name=name)(x)
        case ops.Pad(amounts=(rows, columns, (0, 0))):
            return layers.ZeroPadding2D((rows, columns), name=name)(x)
        case ops.Concat():
            return layers.Concatenate(op.axis + 1, name=name)([x, *others])
        case ops.Reshape():
            return layers.Reshape(op.size, name=name)(x)
        case ops.Softmax():
            return layers.Softmax(name=name)(x)
    raise _refusal(name)


def _holding(layer: Any, x: Any, *weights: Any) -> Any:
    x = layer(x)
    layer.set_weights([np.reshape(values, own.shape) for values, own in zip(weights, layer.weights, strict=True)])
    return x


def _padded(x: Any, window: Window, name: str) -> tuple[Any, str]:
    """Where the padding is Keras's "same", it stays so, and suits any other size too."""
    if not window.padded:
        return x, "valid"
    if window == window.same(*x.shape[1:3]):
        return x, "same"
    return layers.ZeroPadding2D(window.padding, name=f"{name}_pad")(x), "valid"


def _normalization(op: ops.Affine, x: Any, name: str) -> Any:
    """With the statistics that it had, which the quantizer reads."""
    scale, shift = (np.broadcast_to(values.ravel(), x.shape[-1:]) for values in (op.scale, op.shift))
    if not op.moments:
        return layers.Rescaling(scale.tolist(), shift.tolist(), name=name)(x)
    mean, variance = op.moments.mean, np.square(op.moments.std)
    gamma, beta = scale * np.sqrt(variance + _EPSILON), shift + scale * mean
    return _holding(layers.BatchNormalization(epsilon=_EPSILON, name=name), x, gamma, beta, mean, variance)


def _activation(activation: Activation, name: str) -> Any:
    match activation:
        case Clip(low=0, high=high):
            return layers.ReLU(None if high == math.inf else high, name=name)
        case Leaky():
            return layers.LeakyReLU(activation.slope, name=name)
    if activation not in _CURVES:
        raise _refusal(name)
    return layers.Activation(_CURVES[activation], name=name)


def _refusal(name: str) -> EdgeDNNError:
    return EdgeDNNError(
        f"Keras {keras.__version__} cannot load the base, and edgednn cannot rebuild its layer {name!r}. "
        "Build the network in this Keras, load the weights into it, and save it as .keras."
    )
