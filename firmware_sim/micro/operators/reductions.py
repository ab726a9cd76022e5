"""Operators that combine many values: pools, means, softmax."""

import math
from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array, pooling, tape
from firmware_sim.kernels.windows import Window
from firmware_sim.micro import fixed_point
from firmware_sim.micro.fixed_point import Multiplier, multiply, shift_right
from firmware_sim.micro.op_context import Kernel, OpContext, require, value_range
from firmware_sim.micro.operators.weighted import as_maps, checked_window
from firmware_sim.micro.requantize import Requantizer

# Softmax sums its exponentials as Q12.
_SUM_BITS = 12


def max_pool(context: OpContext) -> Kernel:
    window, shape = _pooling_window(context), (-1, *context.output.shape)
    clip = _activation(context)
    return tape.taped(lambda x: clip(pooling.max_pool(as_maps(x), window)).reshape(shape))


def average_pool(context: OpContext) -> Kernel:
    """The mean of the codes inside the map, with halves away from code 0."""
    window, shape = _pooling_window(context), (-1, *context.output.shape)
    _, height, width, _ = context.input.shape
    counts = pooling.taps_inside(height, width, window).astype(np.float64)
    clip, zero_point = _activation(context), np.array(context.input.zero_point, np.float64)
    # A mean is at least 1 / (2 * count) from any half that it does not equal, so this only breaks ties.
    zero_points, gain = counts * zero_point, (1 + 2**-40) / counts

    @tape.taped
    def run(x: Array) -> Array:
        means = tape.copy(pooling.sum_pool(tape.copy(as_maps(x), np.int32), window), np.float64)
        tape.do(np.add, means, zero_points, means)
        tape.do(np.multiply, means, gain, means)
        tape.do(np.rint, means, means)
        tape.do(np.subtract, means, zero_point, means)
        return clip(tape.copy(means, np.float32)).reshape(shape)

    return run


def _activation(context: OpContext) -> Callable[[Array], Array]:
    """Of a pool, whose results are in range. Taped, and in place."""
    limits = context.limits()

    def clip(x: Array) -> Array:
        if limits != value_range(context.output):
            tape.do(x.clip, *limits, x)
        return x

    return clip


def _pooling_window(context: OpContext) -> Window:
    window = checked_window(context)
    require(context.input.shape[3] == context.output.shape[3], "changes the number of channels")
    require(abs(context.input.scale - context.output.scale) <= 1e-6, "needs the same scale in its input and its output")
    require(
        context.input.zero_point == context.output.zero_point, "needs the same zero point in its input and its output"
    )
    return window


def mean_gain(context: OpContext) -> Multiplier:
    """The division by the count is folded into the multiplier, which truncates it."""
    count = context.input.size // context.output.size
    mantissa, exponent = Multiplier.of(context.input.scale / context.output.scale)
    shift = min(count.bit_length() - 1, 31 + int(exponent))
    return Multiplier((mantissa << shift) // count, exponent - shift)


def mean(context: OpContext) -> Kernel:
    axes = _reduced_axes(context)
    count = context.input.size // context.output.size
    requantize = Requantizer(mean_gain(context), context.limits(), 255 * count)
    every = list(range(len(context.input.shape) + 1))
    kept, shape = [axis for axis in every if axis not in axes], (-1, *context.output.shape)
    exact = np.float32 if 255 * count < 2**24 else np.float64
    return lambda x: requantize(np.einsum(x.astype(exact, copy=False), every, kept)).reshape(shape)


def reduce_max(context: OpContext) -> Kernel:
    axes, shape = _reduced_axes(context), (-1, *context.output.shape)
    context.expect_same_qparams(context.input)
    return lambda x: x.max(axes).reshape(shape)


def _reduced_axes(context: OpContext) -> tuple[int, ...]:
    """As axes of a value, whose first is the samples'."""
    axes = {context.axis(axis) for axis in context.integers(1)}
    context.expect_shape([size for axis, size in enumerate(context.input.shape) if axis not in axes])
    return tuple(axis + 1 for axis in axes)


def arg_max(context: OpContext) -> Kernel:
    context.integers(1, count=1)
    (axis,), shape = _reduced_axes(context), (-1, *context.output.shape)
    return lambda x: x.argmax(axis).astype(np.int32).reshape(shape)


def softmax_exponentials(context: OpContext) -> Array:
    """Q0, for each distance in codes to the row's maximum."""
    gain = context.options.beta * context.input.scale * 2**26
    require(gain > 1, "has a beta times input scale so small that TFLite Micro aborts")
    to_fixed = Multiplier.of(min(gain, fixed_point.ONE))
    distances = np.arange(256)
    in_range = distances <= math.floor(math.ldexp(31, 26 - int(to_fixed.exponent)))
    table: Array = fixed_point.exp_of_negative(to_fixed.times(-distances * in_range), 5) * in_range
    return table


def softmax(context: OpContext) -> Kernel:
    depth, shape = _row_length(context), (-1, *context.output.shape)
    require(
        (context.output.scale, context.output.zero_point) == (1 / 256, -128), "needs scale 1/256 and zero point -128"
    )
    table = softmax_exponentials(context)
    terms = shift_right(table, _SUM_BITS)

    def run(x: Array) -> Array:
        # For a single row this leaves scalars, on which NumPy is ten times faster than on arrays.
        rows = x.reshape(-1, depth).T if x.size > depth else x.ravel()
        index = (rows.max(axis=0) - rows).astype(np.intp)
        total = terms.take(index).sum(axis=0)
        length = fixed_point.bit_length(total)
        reciprocal = fixed_point.one_over_one_plus((total << 32 >> length) - 2**31)
        shift = length + _SUM_BITS - 9
        codes = (multiply(table.take(index), reciprocal) + (1 << shift - 1)) >> shift
        result: Array = np.minimum(codes, 255).T.astype(np.float32).reshape(shape)
        return result

    return run


def l2_normalization(context: OpContext) -> Kernel:
    """The codes have scale 1/128 and zero point 0, whatever the file says."""
    depth, shape = _row_length(context), (-1, *context.output.shape)
    require(context.options.activation == "NONE", "has a fused activation, which TFLite Micro refuses")
    limits, zero_point = value_range(context.output), context.output.zero_point

    def run(x: Array) -> Array:
        rows = x.reshape(-1, depth).astype(np.int64)
        mantissa, exponent = fixed_point.inverse_square_root((rows * rows).sum(axis=1, keepdims=True))
        codes = Multiplier(mantissa, exponent + 7).times(rows)
        return (codes - zero_point).clip(*limits).astype(np.float32).reshape(shape)

    return run


def _row_length(context: OpContext) -> int:
    require(context.input.shape, "needs an input with at least one axis")
    context.expect_shape(context.input.shape)
    return context.input.shape[-1]
