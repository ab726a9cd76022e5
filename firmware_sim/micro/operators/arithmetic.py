"""Elementwise operators on two tensors, which broadcast."""

from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.requantize import Requantizer
from firmware_sim.micro.site import Kernel, Refusal, Site, recentre, require, value_range

# ADD and SUB bring both inputs to a common scale with this many bits to spare.
_HEADROOM = 20
_LARGEST_PRODUCT = 255**2


def add(site: Site) -> Kernel:
    return _sum(site, np.add)


def subtract(site: Site) -> Kernel:
    return _sum(site, np.subtract)


def _sum(site: Site, combine: np.ufunc) -> Kernel:
    """Looking up the result for each pair of codes is faster than three roundings."""
    common = 2 * max(tensor.scale for tensor in site.inputs)
    gain = Multiplier.of(common / (2**_HEADROOM * site.output.scale))
    require(gain.exponent <= 0, "has an output scale so far below its inputs' that TFLite Micro aborts")
    lows = [value_range(tensor)[0] for tensor in site.inputs]
    terms = [
        Multiplier.of(tensor.scale / common).times(np.arange(low, low + 256) << _HEADROOM).astype(np.float64)
        for tensor, low in zip(site.inputs, lows, strict=True)
    ]
    table = Requantizer(gain, site.limits(), 2**16, 256 << _HEADROOM)(combine.outer(*terms)).astype(np.int16).ravel()
    origin = np.float32(256 * lows[0] + lows[1])

    def look_up(left: Array, right: Array) -> Array:
        index = left * np.float32(256) + right
        index -= origin
        return table.take(index.astype(np.intp), mode="wrap").astype(np.float32)

    return _broadcasting(site, look_up)


def multiply(site: Site) -> Kernel:
    left, right = site.inputs
    gain = Multiplier.of(left.scale * right.scale / site.output.scale)
    requantize = Requantizer(gain, site.limits(), site.output.size, _LARGEST_PRODUCT)
    return _broadcasting(site, lambda left, right: requantize(left * right))


def prelu(site: Site) -> Kernel:
    source, slopes = site.inputs
    above, below = (
        Requantizer(Multiplier.of(scale / site.output.scale), site.limits(), site.output.size, _LARGEST_PRODUCT)
        for scale in (source.scale, source.scale * slopes.scale)
    )
    site.expect_shape(source.shape)

    def run(x: Array, slope: Array) -> Array:
        result: Array = above(x.clip(0, 255)) + below(x.clip(-255, 0) * slope)
        return result

    return _broadcasting(site, run)


def minimum(site: Site) -> Kernel:
    return _compare_codes(site, np.minimum)


def maximum(site: Site) -> Kernel:
    return _compare_codes(site, np.maximum)


def _compare_codes(site: Site, choose: np.ufunc) -> Kernel:
    (first, second), output = site.inputs, site.output
    return _broadcasting(site, lambda a, b: choose(recentre(a, first, output), recentre(b, second, output)))


def _broadcasting(site: Site, function: Callable[[Array, Array], Array]) -> Kernel:
    shapes = [tensor.shape for tensor in site.inputs]
    try:
        common = np.broadcast_shapes(*shapes)
    except ValueError:
        raise Refusal(f"cannot combine shapes {list(shapes[0])} and {list(shapes[1])}") from None
    site.expect_shape(common)
    first, second = ((-1, *(1,) * (len(common) - len(shape)), *shape) for shape in shapes)
    result = (-1, *site.output.shape)
    return lambda left, right: function(left.reshape(first), right.reshape(second)).reshape(result)
