"""One layer's integer weights."""

from dataclasses import replace

import numpy as np

from edgednn.graph import QuantParams
from edgednn.graph.activations import Clip
from edgednn.graph.ops import Weighted
from edgednn.quantize.contract import IntegerWeights
from edgednn.quantize.regression import Regression
from firmware_sim.kernels import Array

# With few weights to an output, some scales happen to round far better than others. Many weights average that out.
_STRETCHES = np.linspace(1, 1.1, 24)
_FEW_WEIGHTS = 80


def integer_weights(
    regression: Regression, source: QuantParams, result: QuantParams, single_multiplier: bool
) -> IntegerWeights:
    units = regression.op.per_weight(source.scale)
    greatest, total = regression.magnitudes(units)

    def bounded(bias: Array) -> Array:
        if not isinstance(regression.op.activation, Clip):
            return bias
        # |W x| <= 256 * sum(|weights|), so a bias that far beyond the clip's limits always saturates. Twice is safe.
        margin = 256 * (total + result.scale) * 2
        return np.clip(bias, regression.op.activation.low - margin, regression.op.activation.high + margin)

    # The scale keeps |code| <= 127, |bias code| <= 2^29 and multiplier >= 2^-24, even where weights are near zero.
    for_bias = np.abs(bounded(regression.bias)) / 2**29
    scale = np.max([greatest / 127, for_bias, result.scale / 2**24], axis=0)
    if single_multiplier:
        scale = result.scale * (scale / result.scale).max()
    few_weights = regression.op.weights.size <= _FEW_WEIGHTS * len(scale)
    stretches = _STRETCHES if few_weights and not single_multiplier else _STRETCHES[:1]
    codes, scale = regression.round(units, np.outer(stretches, scale))
    return IntegerWeights(codes, scale, np.rint(bounded(regression.bias_for(codes, units, scale)) / scale) * scale)


def rounded_to_nearest(op: Weighted, single_multiplier: bool) -> Weighted:
    """A dense layer as if it had come quantized, so that its codes depend on nothing around it."""
    largest = np.abs(op.weights).max(axis=None if single_multiplier else 0).astype(np.float64)
    # An output with next to no weights must not get a multiplier too small for the runtime.
    scale = np.maximum(largest, max(largest.max() / 256, 1e-12)) / 127
    return replace(op, weights=np.rint(op.weights / scale) * scale, weight_scale=np.broadcast_to(scale, op.bias.shape))


def source_weights(
    op: Weighted, source: QuantParams, result: QuantParams, single_multiplier: bool
) -> IntegerWeights | None:
    """The codes of a source that came quantized, if they serve as they are."""
    if op.weight_scale is None or not source.is_uniform or not (op.weight_scale > 0).all():
        return None
    exact = op.weights / op.weight_scale
    codes = np.rint(exact)
    scale = np.broadcast_to(op.weight_scale, op.bias.shape).astype(np.float64) * source.scale[0]
    multiplier = scale / result.scale
    bias = np.rint(op.bias / scale)
    if np.abs(exact - codes).max() > 0.01 or np.abs(codes).max() > 127 or np.abs(bias).max() > 2**30:
        return None
    if single_multiplier and np.ptp(multiplier) > 1e-9 * multiplier.max():
        return None
    return IntegerWeights(codes.astype(np.int8), scale, bias * scale)
