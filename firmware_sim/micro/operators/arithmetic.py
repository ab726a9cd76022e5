"""Elementwise operators on two tensors, which broadcast."""

from collections.abc import Callable
from itertools import product

import numpy as np

from firmware_sim.kernels import Array, tape
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.op_context import Kernel, OpContext, Refusal, recentre, require, value_range
from firmware_sim.micro.requantize import Requantizer

# ADD and SUB bring both inputs to a common scale with this many bits to spare.
HEADROOM = 20
_LARGEST_PRODUCT = 255**2

_Function = Callable[[Array, Array], Array]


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
    """The runtime rounds three times. Its result for each pair of codes is worked out once, and then matched."""
    *to_common, gain = sum_gains(context)
    require(gain.exponent <= 0, "has an output scale so far below its inputs' that TFLite Micro aborts")
    values = [np.arange(256) + value_range(tensor)[0] for tensor in context.inputs]
    terms = [
        multiplier.times(value << HEADROOM).astype(np.float64)
        for multiplier, value in zip(to_common, values, strict=True)
    ]
    table = Requantizer(gain, context.limits(), 256 << HEADROOM)(combine.outer(*terms))
    left, right = (value.astype(np.float32) for value in values)
    # Plain float32 mostly gives the same table, if not with the nearest weights then with their neighbours.
    weights = (np.float32(tensor.scale / context.output.scale) for tensor in context.inputs)
    for pair in product(*((weight, *np.nextafter(weight, np.array([np.inf, 0], np.float32))) for weight in weights)):
        run = _weighted_sum(combine, np.array(pair), context.limits())
        if np.array_equal(run(left[:, None], right), table):
            return _broadcasting(context, run)
    return _broadcasting(context, _look_up(table, 256 * left[0] + right[0]))


def _weighted_sum(combine: np.ufunc, weights: Array, limits: tuple[int, int]) -> _Function:
    low, high = (np.array(limit, np.float32) for limit in limits)

    def run(left: Array, right: Array) -> Array:
        total, term = _result_for(left, right), tape.empty(right.shape, np.float32)
        tape.do(np.multiply, left, weights[0, ...], total)
        tape.do(np.multiply, right, weights[1, ...], term)
        tape.do(combine, total, term, total)
        tape.do(np.rint, total, total)
        tape.do(total.clip, low, high, total)
        return total

    return tape.taped(run)


def _look_up(table: Array, origin: float) -> _Function:
    entries = table.astype(np.int16).ravel()
    return lambda left, right: tape.take(entries, left * 256 + right - origin).astype(np.float32)


def _result_for(left: Array, right: Array) -> Array:
    return tape.empty(np.broadcast(left, right).shape, np.float32)


def multiply(context: OpContext) -> Kernel:
    left, right = context.inputs
    gain = Multiplier.of(left.scale * right.scale / context.output.scale)
    requantize = Requantizer(gain, context.limits(), _LARGEST_PRODUCT)

    @tape.taped
    def run(left: Array, right: Array) -> Array:
        products = _result_for(left, right)
        tape.do(np.multiply, left, right, products)
        return requantize(products)

    return _broadcasting(context, run)


def prelu(context: OpContext) -> Kernel:
    source, slopes = context.inputs
    above, below = (
        Requantizer(Multiplier.of(scale / context.output.scale), context.limits(), _LARGEST_PRODUCT)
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


def _broadcasting(context: OpContext, function: _Function) -> Kernel:
    shapes = [tensor.shape for tensor in context.inputs]
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError:
        raise Refusal(f"cannot combine shapes {list(shapes[0])} and {list(shapes[1])}") from None
    context.expect_shape(common)
    first, second = ((-1, *(1,) * (len(common) - len(shape)), *shape) for shape in shapes)
    result = (-1, *context.output.shape)
    # Adding and dropping axes of size 1 never copies.
    return tape.taped(lambda a, b: tape.call(function, a.reshape(first), b.reshape(second)).reshape(result))
