"""Convolutions and dense layers: a sum of products in floats that hold it exactly, then requantization."""

from collections.abc import Callable
from functools import partial

import numpy as np

from firmware_sim.kernels import Array, tape
from firmware_sim.kernels.convolution import Convolution, exact_float_type, product
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.geometry import MAX_OPERATIONS, operations, window_of
from firmware_sim.micro.op_context import Kernel, OpContext, hold, require, value_range
from firmware_sim.micro.requantize import Requantizer

# The most weights of a layer that are held as floats, which take up to eight times their room.
_FLOAT_WEIGHTS = 2**22

Product = Callable[[Array], Array]


def checked_window(context: OpContext) -> Window:
    """The window of a convolution or a pool, once the output is known to be what sliding it gives."""
    options = context.options
    under, over = (
        (context.output, context.inputs[2])
        if context.operator.kind == "TRANSPOSE_CONV"
        else (context.input, context.output)
    )
    context.expect_rank(4, under, over, *context.inputs[1:2])
    steps = options.stride_h, options.stride_w, options.dilation_h, options.dilation_w
    require(min(*steps, options.filter_h, options.filter_w) > 0, "has a stride, dilation or window size below 1")
    require(max(steps) < 2**15, "has a stride or dilation beyond TFLite Micro's 16 bits")
    window = window_of(context.model, context.operator)
    batch, height, width, channels = under.shape
    require(
        over.shape[:3] == (batch, *window.output_size(height, width)),
        f"has a window that does not lead from shape {list(under.shape)} to {list(over.shape)}",
    )
    padded = (height + sum(window.padding[0])) * (width + sum(window.padding[1]))
    require(padded * batch * channels <= 16 * under.size + 2**20, "has a window far larger than its input")
    require(operations(context.model, context.operator) <= MAX_OPERATIONS, f"takes over {MAX_OPERATIONS:,} operations")
    return window


def as_maps(x: Array) -> Array:
    """Taped. The samples and the tensor's own batch as one axis."""
    return tape.contiguous(x, x.dtype).reshape(-1, *x.shape[2:])


def convolution(context: OpContext) -> Kernel:
    window = checked_window(context)
    outputs, *_, inputs = context.inputs[1].shape
    groups, rest = divmod(context.input.shape[3], inputs)
    require(not rest and outputs % groups == 0, f"has weights for {inputs} channels, which do not divide its input")
    return _windowed(context, context.constant(1).transpose(1, 2, 3, 0), window, groups)


def depthwise_convolution(context: OpContext) -> Kernel:
    window = checked_window(context)
    channels, weights = context.input.shape[3], context.constant(1)
    require(
        (len(weights), weights.shape[3]) == (1, channels * context.options.depth_multiplier),
        f"has weights of shape {list(weights.shape)} for {channels} channels times {context.options.depth_multiplier}",
    )
    return _windowed(context, weights.transpose(1, 2, 0, 3), window, channels)


def _windowed(context: OpContext, weights: Array, window: Window, groups: int) -> Kernel:
    dtype, requantize = _prepare(context, weights, source=0, bias=2)
    of_weights = partial(Convolution, window=window, groups=groups)
    convolve = _in_floats(of_weights, weights, dtype) if groups == 1 else of_weights(weights.astype(dtype))
    shape = (-1, *context.output.shape)
    return tape.taped(lambda x: requantize(convolve(as_maps(x))).reshape(shape))


def transposed_convolution(context: OpContext) -> Kernel:
    """Each input pixel adds its product with the weights to a patch of the output."""
    window, source = checked_window(context), context.inputs[2]
    codes = context.constant(1).transpose(1, 2, 3, 0)
    dtype, requantize = _prepare(context, codes, source=2, bias=3)
    weights: Array = codes.astype(dtype)
    _, rows, columns, inputs = source.shape
    _, height, width, outputs = context.output.shape
    require(weights.shape[2] == inputs, f"has weights for {weights.shape[2]} channels and an input with {inputs}")
    (down, across), (top, _), (left, _) = window.stride, *window.padding
    canvas = height + sum(window.padding[0]), width + sum(window.padding[1]), outputs

    def run(x: Array) -> Array:
        pixels = x.reshape(-1, inputs).astype(weights.dtype, copy=False)
        sums = np.zeros((len(x) * source.shape[0], *canvas), weights.dtype)
        for row, column in np.ndindex(window.size):
            patch = sums[:, row::down, column::across][:, :rows, :columns]
            patch += (pixels @ weights[row, column]).reshape(patch.shape)
        return requantize(sums[:, top : top + height, left : left + width]).reshape(-1, *context.output.shape)

    return run


def fully_connected(context: OpContext) -> Kernel:
    context.expect_rank(2, context.inputs[1])
    units, depth = context.inputs[1].shape
    require(context.options.weights_format == 0, "has shuffled weights, which TFLite Micro does not read")
    require(
        context.input.size * units == context.output.size * depth,
        f"has weights of shape {[units, depth]} between {list(context.input.shape)} and {list(context.output.shape)}",
    )
    weights = context.inputs[1]
    # Only with one scale does the runtime heed the weights' zero point and check the bias's scale.
    per_tensor = weights.quantization is not None and len(weights.quantization.scales) == 1
    if per_tensor and len(context.inputs) > 2:
        error = abs(context.input.scale * weights.scale - context.inputs[2].scale) / context.output.scale
        require(error <= 0.02, "has a bias whose scale is not the input's times the weights'")
    codes = hold(weights, context.constant(1)) if per_tensor and weights.zero_point else context.constant(1)
    dtype, requantize = _prepare(context, codes.T, source=0, bias=2)
    multiply = _in_floats(lambda matrix: partial(product, matrix=matrix), codes.T, dtype)
    shape = (-1, *context.output.shape)

    @tape.taped
    def run(x: Array) -> Array:
        return requantize(multiply(tape.contiguous(x, dtype).reshape(-1, depth))).reshape(shape)

    return run


def batch_matmul(context: OpContext) -> Kernel:
    (left, right), options = context.inputs, context.options
    require(min(len(left.shape), len(right.shape)) >= 2, "needs at least two axes in each operand")
    rows, depth = left.shape[:-3:-1] if options.adj_x else left.shape[-2:]
    inner, columns = right.shape[:-3:-1] if options.adj_y else right.shape[-2:]
    rank = max(len(left.shape), len(right.shape))
    shapes = [(1,) * (rank - len(tensor.shape)) + tensor.shape for tensor in (left, right)]
    stacks = list(zip(shapes[0][:-2], shapes[1][:-2], strict=True))
    require(
        depth == inner and all(a == b or 1 in (a, b) for a, b in stacks),
        f"cannot multiply {list(left.shape)} by {list(right.shape)}",
    )
    context.expect_shape((*map(max, stacks), rows, columns))
    require(operations(context.model, context.operator) <= MAX_OPERATIONS, "takes too many multiplications")
    bound = depth * max(map(abs, value_range(left))) * max(map(abs, value_range(right)))
    gain = Multiplier.of(np.array([left.scale * right.scale / context.output.scale]))
    requantize = Requantizer(gain, value_range(context.output), bound)

    def multiply(x: Array, y: Array) -> Array:
        a: Array = x.reshape(-1, *shapes[0]).astype(exact_float_type(bound))
        b = y.reshape(-1, *shapes[1])
        sums = (a.mT if options.adj_x else a) @ (b.mT if options.adj_y else b)
        return requantize(sums).reshape(-1, *context.output.shape)

    return multiply


def channel_gains(context: OpContext, source: int) -> Multiplier:
    """From sums of products to the output's scale: one gain, or one for each channel."""
    quantization = context.inputs[1].quantization
    assert quantization is not None
    return Multiplier.of(context.inputs[source].scale * quantization.scales.astype(np.float64) / context.output.scale)


def _in_floats(product_with: Callable[[Array], Product], weights: Array, dtype: type) -> Product:
    """Taped. A very large layer keeps its integers, and converts those of a few outputs at a time."""
    if weights.size <= _FLOAT_WEIGHTS:
        return product_with(weights.astype(dtype, copy=False))
    parts = _by_outputs(weights)
    return partial(tape.call, lambda x: np.concatenate([product_with(part.astype(dtype))(x) for part in parts], -1))


def _magnitudes(weights: Array) -> Array:
    """The sum of each output's absolute weights."""
    axes = tuple(range(weights.ndim - 1))
    return np.concatenate([np.abs(part.astype(np.int16)).sum(axes, np.int64) for part in _by_outputs(weights)])


def _by_outputs(weights: Array) -> list[Array]:
    return np.array_split(weights, min(4 * weights.size // _FLOAT_WEIGHTS + 1, weights.shape[-1]), axis=-1)


def _prepare(context: OpContext, weights: Array, source: int, bias: int) -> tuple[type, Requantizer]:
    """The float type that holds the sums for integer weights [..., outputs], and what turns those into the output."""
    channels, quantization = weights.shape[-1], context.inputs[1].quantization
    require(
        context.output.shape[-1:] == (channels,),
        f"has weights for {channels} outputs, not {list(context.output.shape)}",
    )
    assert quantization is not None
    require(len(quantization.scales) in (1, channels), "has weight scales along the wrong axis")
    biases = context.constant(bias).ravel() if len(context.inputs) > bias else np.zeros(channels, np.int32)
    require(len(biases) == channels, f"has {len(biases)} biases for {channels} channels")
    largest_input = max(map(abs, value_range(context.inputs[source])))
    bound = _magnitudes(weights) * float(largest_input)
    requantize = Requantizer(channel_gains(context, source), context.limits(), bound, biases)
    return exact_float_type(bound.max()), requantize
