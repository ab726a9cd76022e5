"""Functions of one value. On 8-bit input each is worked out for all 256 codes once, and then looked up."""

import math
from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array, tape
from firmware_sim.micro import fixed_point
from firmware_sim.micro.fixed_point import Multiplier, multiply, shift_left, shift_right
from firmware_sim.micro.op_context import (
    Kernel,
    OpContext,
    activation_range,
    recentre,
    require,
    round_half_away,
    value_range,
)

# From the input's values, as int64, to the output's, which need not be in range yet.
_Function = Callable[[OpContext, Array], Array]


def _tabulated(function: _Function) -> Callable[[OpContext], Kernel]:
    def prepare(context: OpContext) -> Kernel:
        context.expect_shape(context.input.shape)
        low, high = value_range(context.input)
        table = function(context, np.arange(low, high + 1))
        if context.output.type != "float32":
            table = table.clip(*value_range(context.output))
        table, shape = table.astype(np.float32), (-1, *context.output.shape)

        @tape.taped
        def look_up(x: Array) -> Array:
            index = tape.empty(x.shape, np.float32)
            tape.do(np.subtract, x, np.array(low, np.float32), index)
            return tape.take(table, index).reshape(shape)

        return look_up

    return prepare


def _rescale(context: OpContext, x: Array, gain: float = 1) -> Array:
    return Multiplier.of(context.input.scale * gain / context.output.scale).times(x)


@_tabulated
def relu(context: OpContext, x: Array) -> Array:
    return _rescale(context, x).clip(min=0)


@_tabulated
def relu6(context: OpContext, x: Array) -> Array:
    """Unlike RELU, it clips codes and does not rescale them."""
    return recentre(x.clip(*activation_range(context.input, "RELU6")), context.input, context.output)


@_tabulated
def leaky_relu(context: OpContext, x: Array) -> Array:
    slope = context.options.alpha
    require(math.isfinite(slope), f"has the slope {slope}")
    return np.where(x >= 0, _rescale(context, x), np.sign(slope) * _rescale(context, x, abs(slope)))


@_tabulated
def elu(context: OpContext, x: Array) -> Array:
    """The one activation that TFLite Micro tabulates in float32."""
    real = x.astype(np.float32) * np.float32(context.input.scale)
    exponential = np.exp(real.clip(max=0), dtype=np.float64).astype(np.float32)
    return round_half_away(np.where(real < 0, exponential - 1, real) * (1 / np.float32(context.output.scale)))


@_tabulated
def hard_swish(context: OpContext, x: Array) -> Array:
    """x times a gate that rises from 0 at -3 to 1 at 3, in 16 bits."""
    fine, fine_scale = x << 7, context.input.scale / 128
    output_mantissa, output_exponent = _short_multiplier(fine_scale / context.output.scale)
    gate_mantissa, gate_exponent = _short_multiplier(fine_scale / (3 / 2**15))
    require(output_exponent <= 0, "has an output scale below 1/128 of its input's, which TFLite Micro refuses")
    if gate_exponent > 0:
        gate = shift_left(multiply(shift_left(fine, min(gate_exponent - 1, 16), 15), gate_mantissa, 15), 1, 15)
    else:
        gate = _short_shift_right(multiply(fine, gate_mantissa, 15), -gate_exponent)
    product = ((gate + 2**15) >> 1) * multiply(fine, output_mantissa, 15)
    result = _short_shift_right(np.sign(product) * (np.abs(product) >> 15), -output_exponent)
    return (result + context.output.zero_point).astype(np.int16).astype(np.int64) - context.output.zero_point


def _short_multiplier(real: float) -> tuple[int, int]:
    mantissa, exponent = Multiplier.of(real)
    return min((int(mantissa) + 2**15) >> 16, 2**15 - 1), int(exponent)


def _short_shift_right(x: Array, count: int) -> Array:
    """From 16 on, the mask of the remainder no longer fits 16 bits, and every value rounds away from zero."""
    return shift_right(x, count) if count < 16 else np.where(x < 0, -1, 1)


@_tabulated
def logistic(context: OpContext, x: Array) -> Array:
    require(context.output.zero_point == -128, "needs the output zero point -128")
    return _saturating(context, x, lambda x: shift_right(fixed_point.logistic(x), 23))


@_tabulated
def tanh(context: OpContext, x: Array) -> Array:
    return _saturating(context, x, lambda x: shift_right(fixed_point.tanh(x), 24)) - context.output.zero_point


def _saturating(context: OpContext, x: Array, function: Callable[[Array], Array]) -> Array:
    """Applies a function of Q4 numbers. Inputs that might not fit Q4 give the ends of the range."""
    to_fixed = Multiplier.of(context.input.scale * 2**27)
    radius = math.floor(math.ldexp(15, 27 - int(to_fixed.exponent)))
    return np.select([x <= -radius, x >= radius], [-256, 256], function(to_fixed.times(x)))


@_tabulated
def dequantize(context: OpContext, x: Array) -> Array:
    return x * context.input.scale


def quantize(context: OpContext) -> Kernel:
    """Floats beyond 32 bits, for which C leaves the result open, saturate; NaN gives the zero point."""
    require(
        context.output.type == "int8" or context.input.type == "int8",
        f"is not supported from {context.input.type} to uint8",
    )
    if context.input.type != "float32":
        return _tabulated(_rescale)(context)
    context.expect_shape(context.input.shape)
    scale, limits, shape = (np.float32(context.output.scale), value_range(context.output), (-1, *context.output.shape))

    def run(x: Array) -> Array:
        with np.errstate(over="ignore"):
            steps = np.nan_to_num(x / scale, copy=False).clip(*limits)
        return round_half_away(steps).astype(np.float32).reshape(shape)

    return run
