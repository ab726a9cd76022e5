"""Elementwise operators on two tensors, which broadcast."""

from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.op_context import Kernel, OpContext, Refusal, recentre, require, value_range
from firmware_sim.micro.requantize import Requantizer

# ADD and SUB bring both inputs to a common scale with this many bits to spare.
HEADROOM = 20
_LARGEST_PRODUCT = 255**2


def add(context: OpContext) -> Kernel:
    return _sum(context, np.add)


def subtract(context: OpContext) -> Kernel:
    return _sum(context, np.subtract)


def sum_gains(context: OpContext) -> tuple[Multiplier, ...]:
    """Of ADD and SUB: from each input to the common scale, and from there to the output's."""
    common = 2 * max(tensor.scale for tensor in context.inputs)
    gains = *(tensor.scale / common for tensor in context.inputs), common / (2**HEADROOM * context.output.scale)
    return tuple(map(Multiplier.of, gains))


def _sum(context: OpContext, combine: np.ufunc) -> Kernel:
    """Looking up the result for each pair of codes is faster than three roundings."""
    *to_common, gain = sum_gains(context)
    require(gain.exponent <= 0, "has an output scale so far below its inputs' that TFLite Micro aborts")
    lows = [value_range(tensor)[0] for tensor in context.inputs]
    terms = [
        multiplier.times(np.arange(low, low + 256) << HEADROOM).astype(np.float64)
        for multiplier, low in zip(to_common, lows, strict=True)
    ]
    table = Requantizer(gain, context.limits(), 2**16, 256 << HEADROOM)(combine.outer(*terms)).astype(np.int16).ravel()
    origin = np.float32(256 * lows[0] + lows[1])

    def look_up(left: Array, right: Array) -> Array:
        index = left * np.float32(256) + right
        index -= origin
        return table.take(index.astype(np.intp), mode="wrap").astype(np.float32)

    return _broadcasting(context, look_up)


def multiply(context: OpContext) -> Kernel:
    left, right = context.inputs
    gain = Multiplier.of(left.scale * right.scale / context.output.scale)
    requantize = Requantizer(gain, context.limits(), context.output.size, _LARGEST_PRODUCT)
    return _broadcasting(context, lambda left, right: requantize(left * right))


def prelu(context: OpContext) -> Kernel:
    source, slopes = context.inputs
    above, below = (
        Requantizer(
            Multiplier.of(scale / context.output.scale), context.limits(), context.output.size, _LARGEST_PRODUCT
        )
        for scale in (source.scale, source.scale * slopes.scale)
    )
    context.expect_shape(source.shape)

    def run(x: Array, slope: Array) -> Array:
        result: Array = above(x.clip(0, 255)) + below(x.clip(-255, 0) * slope)
        return result

    return _broadcasting(context, run)


def minimum(context: OpContext) -> Kernel:
    return _compare_codes(context, np.minimum)


def maximum(context: OpContext) -> Kernel:
    return _compare_codes(context, np.maximum)


def _compare_codes(context: OpContext, choose: np.ufunc) -> Kernel:
    (first, second), output = context.inputs, context.output
    return _broadcasting(context, lambda a, b: choose(recentre(a, first, output), recentre(b, second, output)))


def _broadcasting(context: OpContext, function: Callable[[Array, Array], Array]) -> Kernel:
    shapes = [tensor.shape for tensor in context.inputs]
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError:
        raise Refusal(f"cannot combine shapes {list(shapes[0])} and {list(shapes[1])}") from None
    context.expect_shape(common)
    first, second = ((-1, *(1,) * (len(common) - len(shape)), *shape) for shape in shapes)
    result = (-1, *context.output.shape)
    return lambda left, right: function(left.reshape(first), right.reshape(second)).reshape(result)
