"""Operators that move codes without computing."""

from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro.site import Kernel, Site, hold, recentre, require

_MOST_CONCATENATED = 10
_SAMPLES = slice(None)


def rearranging(site: Site, function: Callable[[Array], Array]) -> Kernel:
    """The kernel that gives the function's result as a value of the output."""
    source, target, shape = site.input, site.output, (-1, *site.output.shape)
    return lambda x: recentre(function(x).reshape(shape), source, target)


def reshape(site: Site) -> Kernel:
    """Also SQUEEZE and EXPAND_DIMS: the output's shape is in the file."""
    require(site.input.size == site.output.size, f"cannot make {list(site.output.shape)} of {list(site.input.shape)}")
    return rearranging(site, lambda x: x)


def transpose(site: Site) -> Kernel:
    order = [site.axis(axis) for axis in site.integers(1)]
    require(sorted(order) == list(range(len(site.input.shape))), f"has the order of axes {order}")
    site.expect_shape([site.input.shape[axis] for axis in order])
    axes = (0, *(axis + 1 for axis in order))
    return rearranging(site, lambda x: x.transpose(axes))


def depth_to_space(site: Site) -> Kernel:
    site.expect_rank(4, site.input)
    (batch, height, width, channels), block = site.input.shape, site.options.block_size
    require(block > 0 and channels % block**2 == 0, f"cannot make blocks of {block} from {channels} channels")
    site.expect_shape([batch, height * block, width * block, channels // block**2])
    return rearranging(site, lambda x: x.reshape(-1, width, block, channels // block).swapaxes(1, 2))


def slice_(site: Site) -> Kernel:
    rank, cuts = len(site.input.shape), []
    for extent, begin, size in zip(site.input.shape, site.integers(1, rank), site.integers(2, rank), strict=True):
        end = extent if size == -1 else begin + size
        require(0 <= begin <= end <= extent, f"takes {begin} to {end} from an axis of size {extent}")
        cuts.append(slice(begin, end))
    return _cutting(site, cuts)


def strided_slice(site: Site) -> Kernel:
    options, rank, cuts = site.options, len(site.input.shape), []
    require(
        not (options.ellipsis_mask or options.new_axis_mask or options.offset),
        "has an ellipsis, a new axis or relative ends",
    )
    for axis, (begin, end, step) in enumerate(zip(*(site.integers(n, rank) for n in (1, 2, 3)), strict=True)):
        require(step, "has a stride of 0")
        start = None if options.begin_mask >> axis & 1 else begin
        if options.shrink_axis_mask >> axis & 1:
            require(step > 0, "drops an axis with a negative stride")
            first = slice(start, None).indices(site.input.shape[axis])[0]
            cuts.append(slice(first, first + 1))
        else:
            cuts.append(slice(start, None if options.end_mask >> axis & 1 else end, step))
    return _cutting(site, cuts)


def _cutting(site: Site, cuts: list[slice]) -> Kernel:
    site.expect_shape([len(range(extent)[cut]) for extent, cut in zip(site.input.shape, cuts, strict=True)])
    index = (_SAMPLES, *cuts)
    return rearranging(site, lambda x: x[index])


def split(site: Site) -> Kernel:
    source, count = site.inputs[1], len(site.outputs)
    axis = site.axis(site.integers(0, count=1)[0], len(source.shape))
    require(source.shape[axis] % count == 0, f"cannot cut {source.shape[axis]} into {count} equal parts")
    for position in range(count):
        site.expect_shape([*source.shape[:axis], source.shape[axis] // count, *source.shape[axis + 1 :]], position)

    def run(x: Array) -> Array | list[Array]:
        pairs = zip(np.split(x, count, axis + 1), site.outputs, strict=True)
        parts = [recentre(part.reshape(-1, *target.shape), source, target) for part, target in pairs]
        return parts if count > 1 else parts[0]

    return run


def pad(site: Site) -> Kernel:
    """Also PADV2, whose third input is the code to pad with."""
    amounts = site.integers(1, 2 * len(site.input.shape))
    require(min(amounts, default=0) >= 0, "has negative padding")
    sides = list(zip(amounts[::2], site.input.shape, amounts[1::2], strict=True))
    padded = [sum(side) for side in sides]
    site.expect_shape(padded)
    inside = (_SAMPLES, *(slice(before, before + size) for before, size, _ in sides))
    fill = 0.0
    if len(site.inputs) > 2:
        site.expect_same_grid(site.inputs[2])
        fill = hold(site.output, np.array(site.integers(2, count=1)))[0]

    def run(x: Array) -> Array:
        result = np.full((len(x), *padded), fill, x.dtype)
        result[inside] = recentre(x, site.input, site.output)
        return result.reshape(-1, *site.output.shape)

    return run


def concatenation(site: Site) -> Kernel:
    require(len(site.inputs) <= _MOST_CONCATENATED, f"has more than TFLite Micro's {_MOST_CONCATENATED} inputs")
    require(site.options.activation == "NONE", "has a fused activation, which TFLite Micro refuses")
    for tensor in site.inputs:
        site.expect_same_grid(tensor)
    return _joining(site, [tensor.shape for tensor in site.inputs], site.axis(site.options.axis))


def pack(site: Site) -> Kernel:
    require(site.options.count == len(site.inputs), f"has {len(site.inputs)} inputs and says {site.options.count}")
    axis = site.axis(site.options.axis, len(site.input.shape) + 1)
    return _joining(site, [(*tensor.shape[:axis], 1, *tensor.shape[axis:]) for tensor in site.inputs], axis)


def _joining(site: Site, shapes: list[tuple[int, ...]], axis: int) -> Kernel:
    others = {(len(shape), shape[:axis], shape[axis + 1 :]) for shape in shapes}
    require(len(others) == 1, f"cannot join shapes {', '.join(str(list(shape)) for shape in shapes)}")
    site.expect_shape([*shapes[0][:axis], sum(shape[axis] for shape in shapes), *shapes[0][axis + 1 :]])

    def run(*values: Array) -> Array:
        samples = max(map(len, values))
        parts = [
            np.broadcast_to(recentre(value, tensor, site.output).reshape(-1, *shape), (samples, *shape))
            for value, tensor, shape in zip(values, site.inputs, shapes, strict=True)
        ]
        return np.concatenate(parts, axis + 1).reshape(samples, *site.output.shape)

    return run


def shape(site: Site) -> Kernel:
    site.expect_shape([len(site.input.shape)])
    return lambda: np.array(site.input.shape, np.int32).reshape(1, *site.output.shape)
