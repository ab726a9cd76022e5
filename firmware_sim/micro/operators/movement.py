"""Operators that move codes without computing."""

from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro.op_context import Kernel, OpContext, hold, recentre, require

_MOST_CONCATENATED = 10
_SAMPLES = slice(None)


def rearranging(context: OpContext, function: Callable[[Array], Array]) -> Kernel:
    """The kernel that gives the function's result as a value of the output."""
    source, target, shape = context.input, context.output, (-1, *context.output.shape)
    return lambda x: recentre(function(x).reshape(shape), source, target)


def reshape(context: OpContext) -> Kernel:
    """Also SQUEEZE and EXPAND_DIMS: the output's shape is in the file."""
    require(
        context.input.size == context.output.size,
        f"cannot make {list(context.output.shape)} of {list(context.input.shape)}",
    )
    return rearranging(context, lambda x: x)


def transpose(context: OpContext) -> Kernel:
    order = [context.axis(axis) for axis in context.integers(1)]
    require(sorted(order) == list(range(len(context.input.shape))), f"has the order of axes {order}")
    context.expect_shape([context.input.shape[axis] for axis in order])
    axes = (0, *(axis + 1 for axis in order))
    return rearranging(context, lambda x: x.transpose(axes))


def depth_to_space(context: OpContext) -> Kernel:
    context.expect_rank(4, context.input)
    (batch, height, width, channels), block = context.input.shape, context.options.block_size
    require(block > 0 and channels % block**2 == 0, f"cannot make blocks of {block} from {channels} channels")
    context.expect_shape([batch, height * block, width * block, channels // block**2])
    return rearranging(context, lambda x: x.reshape(-1, width, block, channels // block).swapaxes(1, 2))


def slice_(context: OpContext) -> Kernel:
    rank, cuts = len(context.input.shape), []
    for extent, begin, size in zip(
        context.input.shape, context.integers(1, rank), context.integers(2, rank), strict=True
    ):
        end = extent if size == -1 else begin + size
        require(0 <= begin <= end <= extent, f"takes {begin} to {end} from an axis of size {extent}")
        cuts.append(slice(begin, end))
    return _cutting(context, cuts)


def strided_slice(context: OpContext) -> Kernel:
    options, rank, cuts = context.options, len(context.input.shape), []
    require(
        not (options.ellipsis_mask or options.new_axis_mask or options.offset),
        "has an ellipsis, a new axis or relative ends",
    )
    for axis, (begin, end, step) in enumerate(zip(*(context.integers(n, rank) for n in (1, 2, 3)), strict=True)):
        require(step, "has a stride of 0")
        start = None if options.begin_mask >> axis & 1 else begin
        if options.shrink_axis_mask >> axis & 1:
            require(step > 0, "drops an axis with a negative stride")
            first = slice(start, None).indices(context.input.shape[axis])[0]
            cuts.append(slice(first, first + 1))
        else:
            cuts.append(slice(start, None if options.end_mask >> axis & 1 else end, step))
    return _cutting(context, cuts)


def _cutting(context: OpContext, cuts: list[slice]) -> Kernel:
    context.expect_shape([len(range(extent)[cut]) for extent, cut in zip(context.input.shape, cuts, strict=True)])
    index = (_SAMPLES, *cuts)
    return rearranging(context, lambda x: x[index])


def split(context: OpContext) -> Kernel:
    source, count = context.inputs[1], len(context.outputs)
    axis = context.axis(context.integers(0, count=1)[0], len(source.shape))
    require(source.shape[axis] % count == 0, f"cannot cut {source.shape[axis]} into {count} equal parts")
    for position in range(count):
        context.expect_shape([*source.shape[:axis], source.shape[axis] // count, *source.shape[axis + 1 :]], position)

    def run(x: Array) -> Array | list[Array]:
        pairs = zip(np.split(x, count, axis + 1), context.outputs, strict=True)
        parts = [recentre(part.reshape(-1, *target.shape), source, target) for part, target in pairs]
        return parts if count > 1 else parts[0]

    return run


def pad(context: OpContext) -> Kernel:
    """Also PADV2, whose third input is the code to pad with."""
    amounts = context.integers(1, 2 * len(context.input.shape))
    require(min(amounts, default=0) >= 0, "has negative padding")
    sides = list(zip(amounts[::2], context.input.shape, amounts[1::2], strict=True))
    padded = [sum(side) for side in sides]
    context.expect_shape(padded)
    inside = (_SAMPLES, *(slice(before, before + size) for before, size, _ in sides))
    fill = 0.0
    if len(context.inputs) > 2:
        context.expect_same_qparams(context.inputs[2])
        fill = hold(context.output, np.array(context.integers(2, count=1)))[0]

    def run(x: Array) -> Array:
        result = np.full((len(x), *padded), fill, x.dtype)
        result[inside] = recentre(x, context.input, context.output)
        return result.reshape(-1, *context.output.shape)

    return run


def concatenation(context: OpContext) -> Kernel:
    require(len(context.inputs) <= _MOST_CONCATENATED, f"has more than TFLite Micro's {_MOST_CONCATENATED} inputs")
    require(context.options.activation == "NONE", "has a fused activation, which TFLite Micro refuses")
    for tensor in context.inputs:
        context.expect_same_qparams(tensor)
    return _joining(context, [tensor.shape for tensor in context.inputs], context.axis(context.options.axis))


def pack(context: OpContext) -> Kernel:
    require(
        context.options.count == len(context.inputs),
        f"has {len(context.inputs)} inputs and says {context.options.count}",
    )
    axis = context.axis(context.options.axis, len(context.input.shape) + 1)
    return _joining(context, [(*tensor.shape[:axis], 1, *tensor.shape[axis:]) for tensor in context.inputs], axis)


def _joining(context: OpContext, shapes: list[tuple[int, ...]], axis: int) -> Kernel:
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    require(len(others) == 1, f"cannot join shapes {', '.join(str(list(shape)) for shape in shapes)}")
    context.expect_shape([*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]])

    def run(*values: Array) -> Array:
        samples = max(map(len, values))
        parts = [
            np.broadcast_to(recentre(value, tensor, context.output).reshape(-1, *shape), (samples, *shape))
            for value, tensor, shape in zip(values, context.inputs, shapes, strict=True)
        ]
        return np.concatenate(parts, axis + 1).reshape(samples, *context.output.shape)

    return run


def shape(context: OpContext) -> Kernel:
    context.expect_shape([len(context.input.shape)])
    return lambda: np.array(context.input.shape, np.int32).reshape(1, *context.output.shape)
