"""Selecting and rearranging values. Constants are computed on the spot, which folds shape arithmetic."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.graph.channels import with_outputs
from edgednn.graph.layout import Axes, View, inverse
from edgednn.graph.shuffles import even_runs
from edgednn.readers.dataflow.batch import AcrossSamples, full_shape, rearranging
from edgednn.readers.dataflow.call import Call, Value, axis_of, check_size
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair

SomeValue = TypeVar("SomeValue", View, Array, Value)

_MOST_SLICES = 64


@dataclass(frozen=True)
class Arrangement:
    """Views of one rank as nodes, all with their axes in the order in which the largest lies anyway."""

    nodes: tuple[Node, ...]
    order: Axes
    # The views' axes that the nodes have: the batch is gone, unless something is about to happen to it.
    axes: Axes

    @classmethod
    def of(cls, views: Sequence[View], touched: Iterable[int] = ()) -> "Arrangement":
        lead = max(views, key=lambda view: view.size)
        order = lead.memory_order()
        is_row = lead.ndim == 3 and lead.transpose(order).shape == lead.node.shape
        keep = is_row or lead.ndim == 1 or order[0] in touched or any(view.shape[order[0]] > 1 for view in views)
        axes = order if keep else order[1:]
        nodes = (view.transpose(order).as_node(tuple(view.shape[axis] for axis in axes)) for view in views)
        return cls(tuple(nodes), order, axes)

    def view(self, result: Node) -> View:
        """A node that was computed from these, with its axes back in the file's order."""
        batch = (1,) * (len(self.order) - len(self.axes))
        return View.of(result, batch + result.shape).transpose(inverse(self.order))

    def apply(self, op: ops.Op, name: str) -> View:
        return self.view(Node(op, self.nodes, name))


def reshape(call: Call, shape: Sequence[int]) -> Value:
    """The first operand in a shape that counts the whole batch. One size may be -1."""
    x = call.value()
    if call.original:
        return x.reshape(call.original.reshaped(x.shape))
    shape, count = list(shape), math.prod(full_shape(x))
    if shape.count(-1) == 1:
        shape[shape.index(-1)] = count // max(-math.prod(shape), 1)
    if (samples := count // max(x.size, 1)) > 1:
        if not shape or shape[0] % samples:
            raise AcrossSamples
        shape[0] //= samples
    return x.reshape(shape)


def transpose(x: SomeValue, order: Sequence[int]) -> SomeValue:
    rearranging(x, [axis for place, axis in enumerate(order) if place != axis])
    return x.transpose(order)


def squeeze(x: Value, axes: Sequence[int]) -> Value:
    """Without axes, all of length one."""
    dropped = [axis_of(axis, x.ndim) for axis in axes] or [axis for axis, size in enumerate(full_shape(x)) if size == 1]
    rearranging(x, dropped)
    return x.reshape([size for axis, size in enumerate(x.shape) if axis not in dropped])


def unsqueeze(x: Value, axes: Sequence[int]) -> Value:
    shape = list(x.shape)
    for axis in sorted(axis_of(axis, x.ndim + len(axes)) for axis in axes):
        rearranging(x, [axis])
        shape.insert(axis, 1)
    return x.reshape(shape)


def with_rank(x: View, rank: int) -> View:
    rearranging(x, range(rank - x.ndim))
    return x.reshape((1,) * (rank - x.ndim) + x.shape)


def swap_last_axes(x: SomeValue) -> SomeValue:
    return transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def concat(parts: Sequence[Value], axis: int, name: str) -> Value:
    axis = axis_of(axis, parts[0].ndim)
    check_size([sum(part.size for part in parts)])
    views = [part for part in parts if isinstance(part, View)]
    if not views:
        return np.concatenate([part for part in parts if not isinstance(part, View)], axis)
    if any(not isinstance(part, View) and part.size for part in parts):
        raise Refusal("it joins a constant to a computed tensor", "Append the constant after the model.")
    if len({view.ndim for view in views}) > 1:
        raise Refusal("its operands differ in rank")
    if len(views) == 1:
        return views[0]
    rearranging(views[0], [axis])
    if views[0].shape[axis] == 1 and all(view == views[0] for view in views) and axis > 1:
        return views[0].stretch(axis, len(views), name)
    arranged = Arrangement.of(views, [axis])
    return arranged.apply(ops.Concat(arranged.axes.index(axis)), name)


def crop(x: Value, slices: dict[int, slice], name: str) -> Value:
    """Python's slices, by axis."""
    chosen = {axis_of(axis, x.ndim): part for axis, part in slices.items()}
    index = tuple(chosen.get(axis, slice(None)) for axis in range(x.ndim))
    if not isinstance(x, View):
        return x[index]
    samples = range(full_shape(x)[0])
    if samples[index[0]] == samples:
        index = (slice(None), *index[1:])
    else:
        rearranging(x, [0])
    kept = [range(size)[part] for size, part in zip(x.shape, index, strict=True)]
    touched = [axis for axis, size in enumerate(x.shape) if kept[axis] != range(size)]
    if not touched:
        return x
    arranged = Arrangement.of([x], touched)
    return arranged.apply(ops.Slice(tuple(kept[axis] for axis in arranged.axes)), name)


def sliced(call: Call, slices: dict[int, slice]) -> Value:
    """The first operand, cropped as the file says."""
    x = call.value()
    if call.original:
        slices = {axis: call.original.slice(axis, part, x.shape) for axis, part in slices.items()}
    return crop(x, slices, call.name)


def split(x: Value, axis: int, sizes: Sequence[int], name: str) -> list[Value]:
    rearranging(x, [axis_of(axis, x.ndim)])
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise Refusal(f"cannot split {x.shape[axis]} values into {tuple(sizes)}")
    ends = np.cumsum(sizes).tolist()
    return [crop(x, {axis: slice(end - size, end)}, name) for size, end in zip(sizes, ends, strict=True)]


def gather(x: Value, indices: Array, axis: int, name: str) -> Value:
    axis = axis_of(axis, x.ndim)
    rearranging(x, [axis])
    extent, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    check_size(shape)
    if not isinstance(x, View):
        return np.asarray(x.take(indices, axis))
    flat = np.arange(extent)[indices.ravel()]
    count = len(flat) // extent
    if count > 1 and np.array_equal(flat, np.arange(extent).repeat(count)):
        return x.reshape((*x.shape[: axis + 1], 1, *x.shape[axis + 1 :])).stretch(axis + 1, count, name).reshape(shape)
    runs = list(islice(even_runs(flat), _MOST_SLICES + 1))
    if len(runs) > _MOST_SLICES:
        raise Refusal(f"its indices make up more than {_MOST_SLICES} slices")
    parts = [crop(x, {axis: slice(run.start, run.stop if run.stop >= 0 else None, run.step)}, name) for run in runs]
    return concat(parts, axis, name).reshape(shape)


def broadcast(x: Value, shape: Sequence[int], name: str) -> Value:
    check_size(shape)
    shape = np.broadcast_shapes(x.shape, tuple(shape))
    check_size(shape)
    if not isinstance(x, View):
        return np.broadcast_to(x, shape)
    x = with_rank(x, len(shape))
    for axis, size in enumerate(shape):
        if x.shape[axis] != size:
            rearranging(x, [axis])
            x = x.stretch(axis, size, name)
    return x


def expand(call: Call) -> Value:
    """Broadcasts to a shape that may count a whole batch."""
    x, shape = call.value(), call.integers(1)
    if isinstance(x, View) and len(shape) == x.ndim and shape[:1] == [full_shape(x)[0]]:
        shape[0] = x.shape[0]
    return broadcast(x, shape, call.name)


def tile(call: Call) -> Value:
    x, counts = call.value(), call.integers(1)
    check_size([size * count for size, count in zip(x.shape, counts, strict=True)])
    for axis, count in enumerate(counts):
        if count != 1:
            x = gather(x, np.tile(np.arange(x.shape[axis]), count), axis, call.name)
    return x


def pad(x: Value, amounts: Sequence[Pair], name: str, value: float = 0) -> Value:
    """Negative amounts crop."""
    if len(amounts) != x.ndim:
        raise Refusal(f"cannot pad {x.shape} by {tuple(amounts)}")
    x = crop(x, {axis: slice(max(-a, 0), min(b, 0) or None) for axis, (a, b) in enumerate(amounts)}, name)
    amounts = [(max(before, 0), max(after, 0)) for before, after in amounts]
    check_size([size + sum(sides) for size, sides in zip(x.shape, amounts, strict=True)])
    touched = [axis for axis, sides in enumerate(amounts) if any(sides)]
    if not touched:
        return x
    if not isinstance(x, View):
        return np.pad(x, amounts, constant_values=value)
    rearranging(x, touched)
    # A sequence keeps its batch axis, as the one row of a map: then a convolution can take over the padding.
    arranged = Arrangement.of([x], [0, *touched] if x.ndim == 3 else touched)
    padding = ops.Pad(tuple(amounts[axis] for axis in arranged.axes))
    node = Node(padding, arranged.nodes, name)
    if value:
        border = np.pad(np.zeros(arranged.nodes[0].shape, np.float32), padding.amounts, constant_values=value)
        node = compose.affine(node, name, shift=View.of(node).spread(border))
    return arranged.view(node)


def pad_from_inside(x: Value, amounts: Sequence[Pair], mode: str, name: str) -> Value:
    """Pads with the tensor's own values, in one of NumPy's modes."""
    for axis, sides in enumerate(amounts):
        if any(sides):
            check_size([x.shape[axis] + sum(sides)])
            x = gather(x, np.pad(np.arange(x.shape[axis]), sides, mode), axis, name)  # type: ignore[call-overload]
    return x


def on_map(x: View, function: Callable[[View], View]) -> View:
    """Hands a sequence (batch, length, channels) over as a map of one row."""
    if x.ndim == 4:
        return function(x)
    result = function(x.reshape((x.shape[0], 1, *x.shape[1:])))
    return result.reshape((result.shape[0], *result.shape[2:]))


def space_to_batch(x: View, block: Pair) -> View:
    batch, height, width, channels = x.shape
    rows, columns = height // block[0], width // block[1]
    blocks = x.reshape((batch, rows, block[0], columns, block[1], channels)).transpose((2, 4, 0, 1, 3, 5))
    return blocks.reshape((math.prod(block) * batch, rows, columns, channels))


def batch_to_space(x: View, block: Pair) -> View:
    batch, rows, columns, channels = x.shape[0] // math.prod(block), *x.shape[1:]
    blocks = x.reshape((*block, batch, rows, columns, channels)).transpose((2, 3, 0, 4, 1, 5))
    return blocks.reshape((batch, rows * block[0], columns * block[1], channels))


def space_to_depth(x: View, block: int, channels_outermost: bool = False) -> View:
    batch, height, width, channels = x.shape
    blocks = x.reshape((batch, height // block, block, width // block, block, channels))
    blocks = blocks.transpose((0, 1, 3, 5, 2, 4) if channels_outermost else (0, 1, 3, 2, 4, 5))
    return blocks.reshape((batch, height // block, width // block, block * block * channels))


def depth_to_space(x: View, block: int, name: str, channels_outermost: bool = False) -> View:
    """PyTorch's pixel shuffle has the channels outermost; the convolution before it can write them in our order."""
    if x.shape[0] != 1:
        return _unfolded(x, block, channels_outermost)
    node = x.as_node(x.shape[1:])
    if channels_outermost:
        if not isinstance(conv := node.op, ops.Conv) or conv.groups > 1:
            return _unfolded(x, block, channels_outermost)
        order = np.arange(x.shape[3]).reshape(-1, block * block).T.ravel()
        node = replace(node, op=with_outputs(conv, order))
    return View.of(Node(ops.DepthToSpace((block, block)), (node,), name))


def _unfolded(x: View, block: int, channels_outermost: bool) -> View:
    batch, height, width, depth = x.shape
    channels = depth // (block * block)
    if channels_outermost:
        blocks = x.reshape((batch, height, width, channels, block, block)).transpose((0, 1, 4, 2, 5, 3))
    else:
        blocks = x.reshape((batch, height, width, block, block, channels)).transpose((0, 1, 3, 2, 4, 5))
    return blocks.reshape((batch, height * block, width * block, channels))


def fill(shape: Sequence[int], value: Array) -> Array:
    check_size(shape)
    return np.broadcast_to(np.reshape(value, ()), shape)


def count(call: Call) -> Array:
    """From a start up to a limit, in steps."""
    start, limit, step = (call.constant(index).item() for index in range(3))
    check_size([max(math.ceil((limit - start) / step), 0)])
    return np.arange(start, limit, step, dtype=call.constant(0).dtype)
