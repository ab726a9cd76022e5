"""Functions of one value. On 8-bit input each is worked out for all 256 codes once, and then looked up."""

import math
from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro import fixed_point
from firmware_sim.micro.fixed_point import Multiplier, multiply, shift_left, shift_right
from firmware_sim.micro.site import Kernel, Site, activation_range, recentre, require, round_half_away, value_range

# From the input's values, as int64, to the output's, which need not be in range yet.
_Function = Callable[[Site, Array], Array]


def _tabulated(function: _Function) -> Callable[[Site], Kernel]:
    def prepare(site: Site) -> Kernel:
        site.expect_shape(site.input.shape)
        low, high = value_range(site.input)
        table = function(site, np.arange(low, high + 1))
        if site.output.type != "float32":
            table = table.clip(*value_range(site.output))
        table, shape = table.astype(np.float32), (-1, *site.output.shape)
        return lambda x: table.take((x - low).astype(np.intp), mode="wrap").reshape(shape)

    return prepare


def _rescale(site: Site, x: Array, gain: float = 1) -> Array:
    return Multiplier.of(site.input.scale * gain / site.output.scale).times(x)


@_tabulated
def relu(site: Site, x: Array) -> Array:
    return _rescale(site, x).clip(min=0)


@_tabulated
def relu6(site: Site, x: Array) -> Array:
    """Unlike RELU, it clips codes and does not rescale them."""
    return recentre(x.clip(*activation_range(site.input, "RELU6")), site.input, site.output)


@_tabulated
def leaky_relu(site: Site, x: Array) -> Array:
    slope = site.options.alpha
    require(math.isfinite(slope), f"has the slope {slope}")
    return np.where(x >= 0, _rescale(site, x), np.sign(slope) * _rescale(site, x, abs(slope)))


@_tabulated
def elu(site: Site, x: Array) -> Array:
    """The one activation that TFLite Micro tabulates in float32."""
    real = x.astype(np.float32) * np.float32(site.input.scale)
    exponential = np.exp(real.clip(max=0), dtype=np.float64).astype(np.float32)
    return round_half_away(np.where(real < 0, exponential - 1, real) * (1 / np.float32(site.output.scale)))


@_tabulated
def hard_swish(site: Site, x: Array) -> Array:
    """x times a gate that rises from 0 at -3 to 1 at 3, in 16 bits."""
    fine, fine_scale = x << 7, site.input.scale / 128
    output_mantissa, output_exponent = _short_multiplier(fine_scale / site.output.scale)
    gate_mantissa, gate_exponent = _short_multiplier(fine_scale / (3 / 2**15))
    require(output_exponent <= 0, "has an output scale below 1/128 of its input's, which TFLite Micro refuses")
    if gate_exponent > 0:
        gate = shift_left(multiply(shift_left(fine, min(gate_exponent - 1, 16), 15), gate_mantissa, 15), 1, 15)
    else:
        gate = _short_shift_right(multiply(fine, gate_mantissa, 15), -gate_exponent)
    product = ((gate + 2**15) >> 1) * multiply(fine, output_mantissa, 15)
    result = _short_shift_right(np.sign(product) * (np.abs(product) >> 15), -output_exponent)
    return (result + site.output.zero_point).astype(np.int16).astype(np.int64) - site.output.zero_point


def _short_multiplier(real: float) -> tuple[int, int]:
    mantissa, exponent = Multiplier.of(real)
    return min((int(mantissa) + 2**15) >> 16, 2**15 - 1), int(exponent)


def _short_shift_right(x: Array, count: int) -> Array:
    """From 16 on, the mask of the remainder no longer fits 16 bits, and every value rounds away from zero."""
    return shift_right(x, count) if count < 16 else np.where(x < 0, -1, 1)


@_tabulated
def logistic(site: Site, x: Array) -> Array:
    require(site.output.zero_point == -128, "needs the output zero point -128")
    return _saturating(site, x, lambda x: shift_right(fixed_point.logistic(x), 23))


@_tabulated
def tanh(site: Site, x: Array) -> Array:
    return _saturating(site, x, lambda x: shift_right(fixed_point.tanh(x), 24)) - site.output.zero_point


def _saturating(site: Site, x: Array, function: Callable[[Array], Array]) -> Array:
    """Applies a function of Q4 numbers. Inputs that might not fit Q4 give the ends of the range."""
    to_fixed = Multiplier.of(site.input.scale * 2**27)
    radius = math.floor(math.ldexp(15, 27 - int(to_fixed.exponent)))
    return np.select([x <= -radius, x >= radius], [-256, 256], function(to_fixed.times(x)))


@_tabulated
def dequantize(site: Site, x: Array) -> Array:
    return x * site.input.scale


def quantize(site: Site) -> Kernel:
    """Floats beyond 32 bits, for which C leaves the result open, saturate; NaN gives the zero point."""
    require(
        site.output.type == "int8" or site.input.type == "int8", f"is not supported from {site.input.type} to uint8"
    )
    if site.input.type != "float32":
        return _tabulated(_rescale)(site)
    site.expect_shape(site.input.shape)
    scale, limits, shape = np.float32(site.output.scale), value_range(site.output), (-1, *site.output.shape)

    def run(x: Array) -> Array:
        with np.errstate(over="ignore"):
            steps = np.nan_to_num(x / scale, copy=False).clip(*limits)
        return round_half_away(steps).astype(np.float32).reshape(shape)

    return run
