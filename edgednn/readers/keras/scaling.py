"""Layers that scale and shift values."""

from functools import partial
from typing import Any

import numpy as np

from edgednn.graph import Node, compose, ops
from edgednn.readers.keras.layer import Apply, KerasLayer, tensor_axes
from firmware_sim.kernels import Array

# Normalization divides by a standard deviation of at least this.
_KERAS_EPSILON = 1e-7


def batch_normalization(layer: KerasLayer) -> Apply:
    layer.ignore("momentum", "synchronized", "fused", "renorm_clipping", "renorm_momentum")
    axis, epsilon = layer.get("axis", -1), layer.number("epsilon", 1e-3)
    learned = ["gamma"] * layer.flag("scale", True) + ["beta"] * layer.flag("center", True)
    unused = ["moving_stddev", "renorm_mean", "renorm_stddev"] * layer.flag("renorm")
    arrays = layer.weights(*learned, "moving_mean", "moving_variance", *unused)
    mean, variance = arrays["moving_mean"], arrays["moving_variance"]
    statistics = arrays.get("gamma", np.ones_like(mean)), arrays.get("beta", np.zeros_like(mean)), mean, variance

    def apply(x: Node) -> Node:
        gamma, beta, mean, variance = (_along(values, axis, x) for values in statistics)
        return compose.batch_norm(x, layer.name, gamma, beta, mean, variance, epsilon)

    return apply


def layer_normalization(layer: KerasLayer) -> Apply:
    axis, epsilon = layer.get("axis", -1), layer.number("epsilon", 1e-3)
    layer.choice("rms_scaling", [False])
    arrays = layer.weights(*["gamma"] * layer.flag("scale", True), *["beta"] * layer.flag("center", True))

    def apply(x: Node) -> Node:
        rows = partial(compose.layer_norm, name=layer.name, epsilon=epsilon)
        learned = {role: _along(values, axis, x) for role, values in arrays.items()}
        x = compose.along_axes(rows, x, layer.name, tensor_axes(axis, len(x.shape)))
        return compose.affine(x, layer.name, learned.get("gamma", 1), learned.get("beta", 0))

    return apply


def normalization(layer: KerasLayer) -> Apply:
    axis, invert = layer.get("axis", []), layer.flag("invert")
    statistics = layer.get("mean"), layer.get("variance")
    if statistics[0] is None:
        arrays = layer.weights("mean", "variance", "count")
        statistics = arrays["mean"], arrays["variance"]

    def apply(x: Node) -> Node:
        kept = [x.shape[index] for index in sorted(tensor_axes(axis, len(x.shape)))]
        mean, variance = (_along(np.broadcast_to(np.float64(values), kept), axis, x) for values in statistics)
        with np.errstate(invalid="ignore"):
            deviation = np.maximum(np.sqrt(variance), _KERAS_EPSILON)
        # A layer that was never adapted has recorded nothing about its data.
        if invert or (not mean.any() and (variance == 1).all()):
            return compose.affine(x, layer.name, deviation, mean)
        return compose.batch_norm(x, layer.name, 1, 0, mean, variance, deviation**2 - variance)

    return apply


def _along(values: Array, axis: Any, x: Node) -> Array:
    """Values for each position on some axes, shaped to broadcast to x."""
    axes = tensor_axes(axis, len(x.shape))
    return values.reshape([size if index in axes else 1 for index, size in enumerate(x.shape)])


def rescaling(layer: KerasLayer) -> Apply:
    scale, offset = layer.get("scale"), layer.get("offset", 0)
    return lambda x: compose.affine(x, layer.name, scale, offset)


def unit_normalization(layer: KerasLayer) -> Apply:
    axis = layer.get("axis", -1)
    return lambda x: compose.along_axes(ops.L2Normalize(), x, layer.name, tensor_axes(axis, len(x.shape)))
