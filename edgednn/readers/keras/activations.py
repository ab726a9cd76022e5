"""Keras's activations: by name, and as layers with settings."""

import math
from typing import Any

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.graph.activations import CURVES, LINEAR, RELU, RELU6, Activation, Clip, Curve, Leaky
from edgednn.graph.compose import activate
from edgednn.readers.keras.layer import Apply, KerasLayer, tensor_axes

FUNCTIONS: dict[str, Activation] = {
    "linear": LINEAR,
    "relu": RELU,
    "relu6": RELU6,
    "leaky_relu": Leaky(0.2),
    "hard_tanh": Clip(-1.0, 1.0),
    "silu": Curve("swish"),
    "hard_silu": Curve("hard_swish"),
    "celu": Curve("elu"),
    "exponential": Curve("exp"),
    **{name: Curve(name) for name in CURVES},
}

NAMES = (*FUNCTIONS, "hard_sigmoid", "softmax", "log_softmax")


def activation(layer: KerasLayer, key: str = "activation") -> Apply:
    """The layer's `activation` setting: a name, a function, or an activation layer."""
    match layer.get(key, "linear"):
        case str(name):
            return named(layer, name)
        # tf_keras knows no module for tf.nn.log_softmax, and so records it like a function of the user's.
        case {"class_name": "function", "config": "log_softmax_v2"}:
            return named(layer, "log_softmax")
        case {"class_name": "function", "module": str(module), "config": str(name)} if module != "builtins":
            return named(layer, name if module.startswith(("keras", "tf_keras", "tensorflow")) else f"{module}.{name}")
        case {"class_name": str(kind), "config": dict(config)} if kind in ACTIVATION_LAYERS:
            inner = KerasLayer(kind, layer.name, config, layer.keras_major)
            apply = ACTIVATION_LAYERS[kind](inner)
            inner.finish()
            return apply
    raise Refusal("its activation is custom code, which is never run", "Use one of Keras's own activations.")


def named(layer: KerasLayer, function: str) -> Apply:
    if function in ("softmax", "softmax_v2"):
        return lambda x: Node(ops.Softmax(), (x,), layer.name)
    if function in ("log_softmax", "log_softmax_v2"):
        return lambda x: Node(ops.LogSoftmax(), (x,), layer.name)
    if function == "hard_sigmoid":
        return lambda x: compose.hard_sigmoid(x, layer.name, slope=0.2 if layer.keras_major == 2 else 1 / 6)
    if function not in FUNCTIONS:
        raise Refusal(f"the activation {function!r:.80} is not supported", f"Use one of {', '.join(sorted(NAMES))}.")
    return lambda x: activate(x, layer.name, FUNCTIONS[function])


def rectifier(slope: float, ceiling: float, threshold: Any) -> tuple[Activation, ...]:
    if threshold != 0:
        raise Refusal(f"its threshold of {threshold} makes the output jump, which is not supported", "Use threshold 0.")
    return (Leaky(slope), Clip(high=ceiling)) if slope else (Clip(0.0, ceiling),)


def _relu(layer: KerasLayer) -> Apply:
    steps = rectifier(layer.number("negative_slope", 0), layer.number("max_value", math.inf), layer.get("threshold", 0))
    return lambda x: activate(x, layer.name, *steps)


def _leaky_relu(layer: KerasLayer) -> Apply:
    slope = layer.number("alpha" if "alpha" in layer.config else "negative_slope", 0.3)
    return lambda x: activate(x, layer.name, Leaky(slope))


def _elu(layer: KerasLayer) -> Apply:
    curve = Curve("elu", layer.number("alpha", 1))
    return lambda x: activate(x, layer.name, curve)


def _softmax(layer: KerasLayer) -> Apply:
    axis = layer.get("axis", -1)
    # It only concerns masks, and a call with a mask is refused.
    layer.ignore("robust_masking")
    return lambda x: compose.along_axes(ops.Softmax(), x, layer.name, tensor_axes(axis, len(x.shape)))


def prelu(layer: KerasLayer) -> Apply:
    # The slopes have size 1 on the shared axes, which says it all.
    layer.ignore("shared_axes")
    slopes = layer.weights("alpha")["alpha"]
    return lambda x: Node(ops.PRelu(slopes), (x,), layer.name)


ACTIVATION_LAYERS = {
    "Activation": activation,
    "ReLU": _relu,
    "LeakyReLU": _leaky_relu,
    "ELU": _elu,
    "Softmax": _softmax,
}
