"""Convolutions and dense layers: a sum of products in floats that hold it exactly, then requantization."""

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.kernels.convolution import Convolution, exact_float_type
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.geometry import MAX_OPERATIONS, operations, window_of
from firmware_sim.micro.requantize import Requantizer
from firmware_sim.micro.site import Kernel, Site, hold, require, value_range


def checked_window(site: Site) -> Window:
    """The window of a convolution or a pool, once the output is known to be what sliding it gives."""
    options = site.options
    under, over = (site.output, site.inputs[2]) if site.operator.kind == "TRANSPOSE_CONV" else (site.input, site.output)
    site.expect_rank(4, under, over, *site.inputs[1:2])
    steps = options.stride_h, options.stride_w, options.dilation_h, options.dilation_w
    require(min(*steps, options.filter_h, options.filter_w) > 0, "has a stride, dilation or window size below 1")
    require(max(steps) < 2**15, "has a stride or dilation beyond TFLite Micro's 16 bits")
    window = window_of(site.model, site.operator)
    batch, height, width, channels = under.shape
    require(
        over.shape[:3] == (batch, *window.output_size(height, width)),
        f"has a window that does not lead from shape {list(under.shape)} to {list(over.shape)}",
    )
    padded = (height + sum(window.padding[0])) * (width + sum(window.padding[1]))
    require(padded * batch * channels <= 16 * under.size + 2**20, "has a window far larger than its input")
    require(operations(site.model, site.operator) <= MAX_OPERATIONS, f"takes over {MAX_OPERATIONS:,} operations")
    return window


def convolution(site: Site) -> Kernel:
    window = checked_window(site)
    outputs, *_, inputs = site.inputs[1].shape
    groups, rest = divmod(site.input.shape[3], inputs)
    require(not rest and outputs % groups == 0, f"has weights for {inputs} channels, which do not divide its input")
    return _windowed(site, site.constant(1).transpose(1, 2, 3, 0), window, groups)


def depthwise_convolution(site: Site) -> Kernel:
    window = checked_window(site)
    channels, weights = site.input.shape[3], site.constant(1)
    require(
        (len(weights), weights.shape[3]) == (1, channels * site.options.depth_multiplier),
        f"has weights of shape {list(weights.shape)} for {channels} channels times {site.options.depth_multiplier}",
    )
    return _windowed(site, weights.transpose(1, 2, 0, 3), window, channels)


def _windowed(site: Site, weights: Array, window: Window, groups: int) -> Kernel:
    floats, requantize = _prepare(site, weights, source=0, bias=2)
    convolve = Convolution(floats, window, groups)
    maps, shape = (-1, *site.input.shape[1:]), (-1, *site.output.shape)
    return lambda x: requantize(convolve(x.reshape(maps))).reshape(shape)


def transposed_convolution(site: Site) -> Kernel:
    """Each input pixel adds its product with the weights to a patch of the output."""
    window, source = checked_window(site), site.inputs[2]
    weights, requantize = _prepare(site, site.constant(1).transpose(1, 2, 3, 0), source=2, bias=3)
    _, rows, columns, inputs = source.shape
    _, height, width, outputs = site.output.shape
    require(weights.shape[2] == inputs, f"has weights for {weights.shape[2]} channels and an input with {inputs}")
    (down, across), (top, _), (left, _) = window.stride, *window.padding
    canvas = height + sum(window.padding[0]), width + sum(window.padding[1]), outputs

    def run(x: Array) -> Array:
        pixels = x.reshape(-1, inputs).astype(weights.dtype, copy=False)
        sums = np.zeros((len(x) * source.shape[0], *canvas), weights.dtype)
        for row, column in np.ndindex(window.size):
            patch = sums[:, row::down, column::across][:, :rows, :columns]
            patch += (pixels @ weights[row, column]).reshape(patch.shape)
        return requantize(sums[:, top : top + height, left : left + width]).reshape(-1, *site.output.shape)

    return run


def fully_connected(site: Site) -> Kernel:
    site.expect_rank(2, site.inputs[1])
    units, depth = site.inputs[1].shape
    require(site.options.weights_format == 0, "has shuffled weights, which TFLite Micro does not read")
    require(
        site.input.size * units == site.output.size * depth,
        f"has weights of shape {[units, depth]} between {list(site.input.shape)} and {list(site.output.shape)}",
    )
    weights = site.inputs[1]
    # Only with one scale does the runtime heed the weights' zero point and check the bias's scale.
    per_tensor = weights.quantization is not None and len(weights.quantization.scales) == 1
    if per_tensor and len(site.inputs) > 2:
        error = abs(site.input.scale * weights.scale - site.inputs[2].scale) / site.output.scale
        require(error <= 0.02, "has a bias whose scale is not the input's times the weights'")
    codes = hold(weights, site.constant(1)) if per_tensor else site.constant(1)
    matrix, requantize = _prepare(site, codes.T, source=0, bias=2)
    shape = (-1, *site.output.shape)
    return lambda x: requantize(x.reshape(-1, depth).dot(matrix)).reshape(shape)


def _prepare(site: Site, weights: Array, source: int, bias: int) -> tuple[Array, Requantizer]:
    """Integer weights [..., outputs] as floats, and what turns their sums into the output."""
    channels, quantization = weights.shape[-1], site.inputs[1].quantization
    require(site.output.shape[-1:] == (channels,), f"has weights for {channels} outputs, not {list(site.output.shape)}")
    assert quantization is not None
    require(len(quantization.scales) in (1, channels), "has weight scales along the wrong axis")
    biases = site.constant(bias).ravel() if len(site.inputs) > bias else np.zeros(channels, np.int32)
    require(len(biases) == channels, f"has {len(biases)} biases for {channels} channels")
    largest_input = max(map(abs, value_range(site.inputs[source])))
    magnitudes = np.abs(weights.astype(np.int16))
    bound = magnitudes.sum(axis=tuple(range(weights.ndim - 1)), dtype=np.int64) * float(largest_input)
    multiplier = Multiplier.of(site.inputs[source].scale * quantization.scales.astype(np.float64) / site.output.scale)
    requantize = Requantizer(multiplier, site.limits(), site.output.size, bound, biases)
    return weights.astype(exact_float_type(bound.max()), copy=False), requantize
