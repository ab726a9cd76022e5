"""Functions of one number, applied to every element of a tensor."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array

SELU_ALPHA, SELU_GAIN = 1.6732632423543772, 1.0507009873554805


@dataclass(frozen=True)
class Clip:
    low: float = -math.inf
    high: float = math.inf

    def __call__(self, x: Array) -> Array:
        return x if self == LINEAR else np.clip(x, self.low, self.high)


@dataclass(frozen=True)
class Leaky:
    slope: float

    def __call__(self, x: Array) -> Array:
        return np.where(x < 0, x * self.slope, x)


def _sigmoid(x: Array) -> Array:
    result: Array = 0.5 + 0.5 * np.tanh(0.5 * x)
    return result


def _erf(x: Array) -> Array:
    """Abramowitz and Stegun 7.1.26, good to 1.5e-7; NumPy has no erf."""
    t = 1 / (1 + 0.3275911 * np.abs(x))
    series = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))))
    result: Array = np.sign(x) * (1 - series * np.exp(-x * x))
    return result


def _elu(x: Array, alpha: float) -> Array:
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


CURVES: dict[str, Callable[[Array, float], Array]] = {
    "sigmoid": lambda x, _: _sigmoid(x),
    "tanh": lambda x, _: np.tanh(x),
    "swish": lambda x, _: x * _sigmoid(x),
    "hard_swish": lambda x, _: x * np.clip(x + 3, 0, 6) / 6,
    "elu": _elu,
    "selu": lambda x, _: SELU_GAIN * _elu(x, SELU_ALPHA),
    "gelu": lambda x, _: 0.5 * x * (1 + _erf(x / math.sqrt(2))),
    "gelu_tanh": lambda x, _: 0.5 * x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x))),
    "softplus": lambda x, _: np.logaddexp(x, 0),
    "softsign": lambda x, _: x / (1 + np.abs(x)),
    "mish": lambda x, _: x * np.tanh(np.logaddexp(x, 0)),
    "exp": lambda x, _: np.exp(x),
    "erf": lambda x, _: _erf(x),
}


@dataclass(frozen=True)
class Curve:
    """One of `CURVES`. Only ELU reads alpha."""

    name: str
    alpha: float = 1.0

    def __call__(self, x: Array) -> Array:
        return CURVES[self.name](x, self.alpha)


Activation = Clip | Leaky | Curve

LINEAR = Clip()
RELU = Clip(0.0)
RELU6 = Clip(0.0, 6.0)
SIGMOID = Curve("sigmoid")
TANH = Curve("tanh")
SWISH = Curve("swish")
HARD_SWISH = Curve("hard_swish")


# By their names as a TFLite operator's fused activation, the tightest first.
TFLITE_CLIPS = {"RELU6": RELU6, "RELU": RELU, "RELU_N1_TO_1": Clip(-1.0, 1.0), "NONE": LINEAR}
