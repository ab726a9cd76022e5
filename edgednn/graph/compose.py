"""Builders for what takes several ops, shared by all readers.

Each takes the node to work on and the layer's name, and returns the node that holds the result. As everywhere in the
graph, axes and constants leave out the batch.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from edgednn import limits
from edgednn.errors import Refusal
from edgednn.graph import ops
from edgednn.graph.activations import LINEAR, Activation, Clip
from edgednn.graph.core import Node
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

Operation = Literal["add", "subtract", "multiply", "divide", "maximum", "minimum"]

# Centring takes the square of this in weights.
_MOST_NORMALISED = 1024

_ELEMENTWISE: dict[Operation, type[ops.Elementwise]] = {
    "add": ops.Add,
    "subtract": ops.Subtract,
    "multiply": ops.Multiply,
    "maximum": ops.Maximum,
    "minimum": ops.Minimum,
}


def reshape(x: Node, name: str, shape: Sequence[int]) -> Node:
    """One size may be -1. No node is added when the shape stays."""
    known = math.prod(size for size in shape if size != -1)
    if list(shape).count(-1) == 1 and known > 0:
        shape = [x.size // known if size == -1 else size for size in shape]
    return x if tuple(shape) == x.shape else Node(ops.Reshape(tuple(shape)), (x,), name)


def transpose(x: Node, name: str, order: Iterable[int]) -> Node:
    """No node is added when the order stays."""
    order = tuple(order)
    return x if order == tuple(range(len(x.shape))) else Node(ops.Transpose(order), (x,), name)


def concat(parts: Sequence[Node], name: str, axis: int) -> Node:
    """No node is added for a single part."""
    return Node(ops.Concat(axis), tuple(parts), name) if len(parts) > 1 else parts[0]


def activate(x: Node, name: str, *activations: Activation) -> Node:
    for activation in activations:
        if activation != LINEAR:
            x = Node(ops.Activate(activation), (x,), name)
    return x


def affine(x: Node, name: str, scale: ArrayLike = 1, shift: ArrayLike = 0, moments: ops.Moments | None = None) -> Node:
    """x * scale + shift. Leading axes of size 1 are dropped, so constants may come with a batch axis."""
    return Node(ops.Affine(_constant(scale), _constant(shift), moments), (x,), name)


def _constant(value: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        constant = np.asarray(value, np.float32)
    if not np.isfinite(constant).all():
        raise Refusal("its constants are NaN or infinite", "Check the layer's values, or train the model again.")
    while constant.shape[:1] == (1,):
        constant = constant[0, ...]
    return constant


def batch_norm(
    x: Node, name: str, gamma: ArrayLike, beta: ArrayLike, mean: ArrayLike, variance: ArrayLike, epsilon: ArrayLike
) -> Node:
    """gamma * (x - mean) / sqrt(variance + epsilon) + beta, with statistics that broadcast to x."""
    gamma, beta, mean, variance = (np.asarray(value, np.float64) for value in (gamma, beta, mean, variance))
    with np.errstate(all="ignore"):
        gain = gamma / np.sqrt(variance + np.asarray(epsilon))
        shift = beta - mean * gain
        spread = np.abs(gain) * np.sqrt(np.maximum(variance, 0))
    moments = None
    if _constant(shift).shape in ((), x.shape[-1:]):
        moments = ops.Moments(*(np.broadcast_to(_constant(value), x.shape[-1:]).copy() for value in (beta, spread)))
    return affine(x, name, gain, shift, moments)


def arithmetic(operation: Operation, left: Node | ArrayLike, right: Node | ArrayLike, name: str) -> Node:
    """Either operand may be a constant, but not both."""
    if isinstance(left, Node) and isinstance(right, Node) and operation != "divide":
        return Node(_ELEMENTWISE[operation](), (left, right), name)
    if isinstance(right, Node):
        if isinstance(left, Node) or operation == "divide":
            raise Refusal("it divides by a computed tensor", "Divide by constants only, or divide after the model.")
        if operation == "subtract":
            return affine(right, name, -1, left)
        return arithmetic(operation, right, left, name)
    if not isinstance(left, Node):
        raise Refusal("none of its operands comes from the model's input")
    constant = np.asarray(right, np.float64)
    match operation:
        case "add":
            return affine(left, name, shift=constant)
        case "subtract":
            return affine(left, name, shift=-constant)
        case "multiply":
            return affine(left, name, constant)
        case "divide":
            with np.errstate(all="ignore"):
                return affine(left, name, 1 / constant)
    return _bound(left, name, constant, from_below=operation == "maximum")


def _bound(x: Node, name: str, bounds: Array, from_below: bool) -> Node:
    if bounds.size == 1 and not np.isnan(bounds).any():
        return Node(ops.Activate(Clip(low=bounds.item()) if from_below else Clip(high=bounds.item())), (x,), name)
    # max(x, c) = max(x - c, 0) + c
    excess = _bound(affine(x, name, shift=-bounds), name, np.zeros(()), from_below)
    return affine(excess, name, shift=bounds)


def hard_sigmoid(x: Node, name: str, slope: float = 1 / 6, offset: float = 0.5) -> Node:
    return Node(ops.Activate(Clip(0.0, 1.0)), (affine(x, name, slope, offset),), name)


def on_rows(op: ops.RowOp | Callable[[Node], Node], x: Node, name: str) -> Node:
    return Node(op, (x,), name) if isinstance(op, ops.Op) else op(x)


def along_axes(op: ops.RowOp | Callable[[Node], Node], x: Node, name: str, axes: Iterable[int]) -> Node:
    """Apply an op or function of the last axis over any axes, taken together."""
    chosen = _resolve_axes(x, axes)
    order = [axis for axis in range(len(x.shape)) if axis not in chosen] + chosen
    moved = transpose(x, name, order)
    result = on_rows(op, reshape(moved, name, (*moved.shape[: -len(chosen)], -1)), name)
    return transpose(reshape(result, name, moved.shape), name, map(order.index, range(len(order))))


def layer_norm(x: Node, name: str, epsilon: float) -> Node:
    """(x - mean) / sqrt(variance + epsilon) along the last axis, from ops that every target has.

    With d = x - mean over n values, that is sqrt(n) * d / |(d, sqrt(n * epsilon))|: an L2 normalisation of one more.
    """
    count = x.shape[-1]
    if count > _MOST_NORMALISED or not epsilon >= 0:
        raise Refusal(
            f"it normalises {count:,} values together with an epsilon of {epsilon:g}; the most is {_MOST_NORMALISED:,}",
            "Normalise over the channels alone, or use BatchNormalization, which costs nothing.",
        )
    centring = np.pad(np.eye(count, dtype=np.float32) - 1 / count, ((0, 0), (0, 1)))
    bias = np.float32(np.sqrt(count * epsilon)) * (np.arange(count + 1) == count)
    unit = Node(ops.L2Normalize(), (Node(ops.Dense(centring, bias), (x,), name),), name)
    return affine(Node(ops.Slice.along(unit.shape, -1, range(count)), (unit,), name), name, math.sqrt(count))


def reduce(
    x: Node, name: str, kind: Literal["mean", "max", "sum"], axes: Iterable[int], keep_axes: bool = False
) -> Node:
    """Over some axes, as a pooling. A result with no axis left gets the shape (1,)."""
    chosen = _resolve_axes(x, axes)
    others = [axis for axis in range(len(x.shape)) if axis not in chosen]
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape) if keep_axes or axis not in chosen]
    if len(x.shape) == 3 and 2 not in chosen:
        size = (x.shape[0] if 0 in chosen else 1, x.shape[1] if 1 in chosen else 1)
    else:
        # Gather the chosen axes into the width of a map, where the first of them stands.
        before, after = others[: chosen[0]], others[chosen[0] :]
        extents = [math.prod(x.shape[axis] for axis in group) for group in (before, chosen, after)]
        x = reshape(transpose(x, name, before + chosen + after), name, extents)
        size = (1, extents[1])
    pool = ops.MaxPool if kind == "max" else ops.AveragePool
    result = reshape(Node(pool(Window(size)), (x,), name), name, shape or [1])
    return affine(result, name, math.prod(size)) if kind == "sum" else result


def _resolve_axes(x: Node, axes: Iterable[int]) -> list[int]:
    axes, rank = list(axes), len(x.shape)
    if not axes or not all(-rank <= axis < rank for axis in axes):
        raise Refusal(f"its axes do not match its input {x.shape}")
    return sorted({axis % rank for axis in axes})


def as_row(x: Node, name: str) -> Node:
    """A sequence (length, channels) as the map (1, length, channels), for a 1-D layer to work on."""
    if len(x.shape) != 2:
        raise Refusal(f"needs length and channels, but gets shape {x.shape}")
    return reshape(x, name, (1, *x.shape))


def as_sequence(row: Node, name: str) -> Node:
    """The inverse of `as_row`."""
    return reshape(row, name, row.shape[1:])


def transposed_conv(
    x: Node,
    name: str,
    weights: Array,
    bias: Array,
    *,
    stride: Pair,
    crop: Pair,
    size: Pair,
    dilation: Pair = (1, 1),
    groups: int = 1,
) -> Node:
    """A transposed convolution, as a plain one that computes each block of `stride` output pixels as channels.

    Weights are [height, width, inputs per group, outputs], not flipped: on each axis, input i reaches output
    i * stride + tap * dilation - crop. The result has `size`; outputs that nothing reaches hold the bias.
    """
    valid = len(x.shape) == 3 and weights.ndim == 4 and weights.size > 0 and weights.shape[2] * groups == x.shape[2]
    if not valid or weights.shape[3:] != bias.shape or len(bias) % groups:
        raise Refusal(f"its weights {weights.shape} do not match its input {x.shape}")
    if min(*stride, *dilation) < 1:
        raise Refusal("its window has a size or stride below 1")
    (rows, row_phases, vertical), (columns, column_phases, horizontal) = (
        _sub_pixel_taps(*axis) for axis in zip(x.shape, weights.shape, stride, dilation, crop, size, strict=False)
    )
    window = Window((max(rows) + 1, max(columns) + 1), padding=(vertical, horizontal))
    shape = (*window.size, x.shape[2], *stride, len(bias))
    if math.prod(shape) > limits.TENSOR_ELEMENTS:
        raise Refusal(f"it would take more than {limits.TENSOR_ELEMENTS:,} weights", "Use a smaller stride.")
    # Groups become blocks of one full matrix, since each phase's outputs have to lie together.
    member = np.arange(x.shape[2])[:, None] // weights.shape[2] == np.arange(len(bias)) // (len(bias) // groups)
    kernel = np.zeros(shape, np.float32)
    for i, j in np.ndindex(weights.shape[:2]):
        kernel[rows[i], columns[j], :, row_phases[i], column_phases[j]] = np.tile(weights[i, j], (groups, 1)) * member
    result = Node(ops.Conv(kernel.reshape(*shape[:3], -1), np.tile(bias, math.prod(stride)), window), (x,), name)
    if stride != (1, 1):
        result = Node(ops.DepthToSpace(stride), (result,), name)
    if result.shape[:2] != size:
        result = Node(ops.Slice((range(size[0]), range(size[1]), range(len(bias)))), (result,), name)
    return result


def _sub_pixel_taps(
    extent: int, taps: int, stride: int, dilation: int, crop: int, size: int
) -> tuple[list[int], list[int], Pair]:
    """On one axis: each tap's place in the plain kernel, the phase that it feeds, and the plain kernel's padding."""
    delays, phases = zip(*(divmod(tap * dilation - crop, stride) for tap in range(taps)), strict=True)
    before = max(delays[-1], 0)
    after = max(-(-size // stride) - extent - delays[0], 0)
    return [before - delay for delay in delays], list(phases), (before, after)
