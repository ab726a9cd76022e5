"""Reshapes and transposes that are remembered instead of done.

ONNX and TFLite files rearrange tensors all the time, mostly to undo it a step later. A `View` is such a tensor, batch
axis and all, told as a node plus the way to walk the node's values. Only an op that needs the values in another order
than they lie in puts a Transpose into the graph, so those that cancel never appear. A view holds a single sample: the
batch is just an axis of length one, and may move or vanish like any other.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import compose
from edgednn.graph.core import Node
from edgednn.graph.ops import Resize, Shape
from firmware_sim.kernels import Array

Axes = tuple[int, ...]


class Loop(NamedTuple):
    """One of the nested loops that walk a node's flat values."""

    length: int
    stride: int


def _fused(loops: Iterable[Loop]) -> tuple[Loop, ...]:
    """The same walk in as few loops as possible."""
    fused: list[Loop] = []
    for length, stride in loops:
        if fused and fused[-1].stride == length * stride:
            fused[-1] = Loop(fused[-1].length * length, stride)
        elif length > 1:
            fused.append(Loop(length, stride))
    return tuple(fused)


def inverse(order: Sequence[int]) -> Axes:
    return tuple(sorted(range(len(order)), key=order.__getitem__))


def channels_last(rank: int) -> Axes:
    """The order that turns (batch, channels, ...) into (batch, ..., channels)."""
    return (0, *range(2, rank), 1) if rank > 2 else tuple(range(rank))


def sample_shape(shape: Shape) -> Shape:
    """The shape without its batch axis, if it still has one in front."""
    return (shape[1:] if shape[:1] == (1,) else shape) or (1,)


@dataclass(frozen=True)
class View:
    """The values of `node`, visited by `loops` (outermost first) and laid out row by row in `shape`."""

    node: Node
    loops: tuple[Loop, ...]
    shape: Shape
    # The layer that last rearranged the values; nodes that carry the rearrangement out take its name.
    name: str
    # The samples that the file has along the first axis for each one here; None if it leaves that open.
    batch: int | None = field(default=1, compare=False)

    @classmethod
    def of(cls, node: Node, shape: Shape | None = None) -> "View":
        return cls(node, _fused([Loop(node.size, 1)]), (1, *node.shape) if shape is None else shape, node.name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self.node.size

    @property
    def in_order(self) -> bool:
        return len(self.loops) < 2

    def reshape(self, shape: Sequence[int]) -> "View":
        if math.prod(shape) != self.size or min(shape, default=1) < 1:
            raise Refusal(f"cannot reshape {self.shape} to {tuple(shape)}")
        return replace(self, shape=tuple(shape))

    def transpose(self, order: Sequence[int]) -> "View":
        if sorted(order) != list(range(self.ndim)):
            raise Refusal(f"{tuple(order)} is no order for {self.shape}")
        shape = tuple(self.shape[axis] for axis in order)
        long_axes = [axis for axis in order if self.shape[axis] > 1]
        if long_axes == sorted(long_axes):
            return self.reshape(shape)
        view, loops = self._by_axis()
        return replace(view, loops=_fused(loop for axis in order for loop in loops[axis]), shape=shape)

    def _by_axis(self) -> tuple["View", list[list[Loop]]]:
        """The loops of each axis. Where axes cut across the loops, they are those of a rearranged copy."""
        waiting = list(reversed(self.loops))
        by_axis: list[list[Loop]] = []
        for left in self.shape:
            by_axis.append([])
            while left > 1:
                length, stride = waiting.pop()
                taken = min(length, left)
                if max(length, left) % taken:
                    return View.of(self.as_node(sample_shape(self.shape)), self.shape)._by_axis()
                if taken < length:
                    waiting.append(Loop(length // taken, stride))
                by_axis[-1].append(Loop(taken, stride * length // taken))
                left //= taken
        return self, by_axis

    def memory_order(self) -> Axes:
        """The order of axes in which the values already lie; failing that, the one closest to it."""
        usual = (tuple(range(self.ndim)), channels_last(self.ndim))
        # Axes of length one may go anywhere, so prefer an order that also gives the node's own shape.
        free = {order: view.shape for order in usual if (view := self.transpose(order)).in_order}
        if free:
            return min(free, key=lambda order: free[order][-len(self.node.shape) :] != self.node.shape)
        strides = [min((loop.stride for loop in loops), default=self.size) for loops in self._by_axis()[1]]
        return tuple(sorted(range(self.ndim), key=lambda axis: -strides[axis]))

    def as_node(self, shape: Shape) -> Node:
        """A node that holds these values in this order, in the given shape."""
        if self.in_order:
            return compose.reshape(self.node, self.name, shape)
        if len(shape) == len(self.node.shape) <= 4:
            for order in permutations(range(len(shape))):
                plain = View.of(self.node, self.node.shape).transpose(order)
                if (plain.loops, plain.shape) == (self.loops, shape):
                    return compose.transpose(self.node, self.name, order)
        # Cutting the loops at the node's own axes often spares the reshapes on either side of the transpose.
        cuts = [math.prod(self.node.shape[axis:]) for axis in range(1, len(self.node.shape))]
        loops: list[Loop] = []
        for length, stride in self.loops:
            for cut in cuts:
                if stride < cut < stride * length and cut % stride == 0 and stride * length % cut == 0:
                    loops.append(Loop(stride * length // cut, cut))
                    length = cut // stride
            loops.append(Loop(length, stride))
        stored = sorted(loops, key=lambda loop: -loop.stride)
        node = compose.reshape(self.node, self.name, [loop.length for loop in stored])
        return compose.reshape(compose.transpose(node, self.name, map(stored.index, loops)), self.name, shape)

    def as_stored(self, array: Array) -> Array:
        """Reorders the first axis of an array, with one entry per value of the view, into the node's order."""
        order = sorted(range(len(self.loops)), key=lambda index: -self.loops[index].stride)
        split = array.reshape(*(loop.length for loop in self.loops), -1)
        return split.transpose(*order, -1).reshape(array.shape)

    def spread(self, constant: Array) -> Array:
        """A constant that broadcasts to the view, as the smallest one that does the same to the node."""
        if constant.size == 1:
            return constant.reshape(())
        long_axes = [axis for axis in range(-constant.ndim, 0) if constant.shape[axis] > 1]
        if len(long_axes) == 1 and constant.size == self.node.shape[-1]:
            # One value per channel, the usual case, needs no copy as large as the tensor.
            view, by_axis = self._by_axis()
            if view is self and by_axis[long_axes[0]] == [Loop(constant.size, 1)]:
                return constant.ravel()
        full = self.as_stored(np.broadcast_to(constant, self.shape).ravel()).reshape(self.node.shape)
        for axis in range(full.ndim):
            first = full.take([0], axis)
            if (full == first).all():
                full = first
        return full

    def stretch(self, axis: int, count: int, name: str) -> "View":
        """Broadcasts an axis of length one. After a spatial axis, that is how exporters spell nearest upsampling."""
        view, by_axis = self._by_axis()
        before, after = ([loop for loops in part for loop in loops] for part in (by_axis[:axis], by_axis[axis:]))
        node = view.node
        run = before[-1].stride if before and node.size > node.shape[-1] else node.size
        if len(node.shape) != 3 or run not in (node.shape[2], node.shape[1] * node.shape[2]):
            node = compose.reshape(node, name, (node.size // run, 1, run))
        height, width, channels = node.shape
        size = (height, width * count) if run == channels < node.size else (height * count, width)
        if isinstance(node.op, Resize) and node.op.method == "nearest" and node.op.alignment != "corners":
            (source,) = node.inputs
            if height % source.shape[0] == 0 and width % source.shape[1] == 0:
                node = source
        before, after = (
            [Loop(length, stride * count if stride >= run else stride) for length, stride in part]
            for part in (before, after)
        )
        shape = (*self.shape[:axis], count, *self.shape[axis + 1 :])
        return View(Node(Resize(size), (node,), name), _fused([*before, Loop(count, run), *after]), shape, name)
