"""Operators that compute, on views. Maps are (batch, height, width, channels) here, whatever the file's layout."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.graph.activations import Activation, Leaky
from edgednn.graph.layout import View, inverse, sample_shape
from edgednn.readers.dataflow import moves
from edgednn.readers.dataflow.batch import combining, rearranging
from edgednn.readers.dataflow.call import Call, Translation, Value, axis_of, check_size
from edgednn.readers.dataflow.moves import Arrangement
from edgednn.readers.dataflow.quantization import output_scale
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window


def finite(weights: Array) -> Array:
    weights = np.array(weights, np.float32, order="C")
    if not weights.size:
        raise Refusal("its weights are empty")
    if not np.isfinite(weights).all():
        raise Refusal("its weights are NaN or infinite", "Training diverged: train again with a lower learning rate.")
    return weights


def bias_of(call: Call, index: int, outputs: int) -> Array:
    return finite(np.broadcast_to(call.constant(index, 0).ravel(), outputs))


def map_of(x: View) -> Node:
    if x.ndim != 4 or x.shape[0] != 1:
        hint = "Export the model for one image, with a batch size of 1."
        raise Refusal(f"needs one map of height, width and channels for each sample, but gets shape {x.shape}", hint)
    return x.as_node(x.shape[1:])


def conv(call: Call, x: View, weights: Array, window: Window) -> View:
    """Weights are [height, width, inputs per group, outputs]; the bias is the third operand."""
    if x.ndim == 4 and x.shape[0] > 1 and window.stride == (1, 1) and not window.padded:
        # TensorFlow dilates by dealing the pixels out over the batch. Take them back, and deal out the result.
        count = x.shape[0]
        factors = [factor for factor in range(1, math.isqrt(count) + 1) if count % factor == 0]
        blocks = [block for factor in factors for block in ((factor, count // factor), (count // factor, factor))]
        # Any block gives the right values; the one that was used also leaves the pixels in order.
        block = min(blocks, key=lambda block: len(moves.batch_to_space(x, block).loops))
        dilation = (window.dilation[0] * block[0], window.dilation[1] * block[1])
        whole = conv(call, moves.batch_to_space(x, block), weights, replace(window, dilation=dilation))
        return moves.space_to_batch(whole, block)
    node, weights = map_of(x), finite(weights)
    bias, scale = bias_of(call, 2, weights.shape[3]), output_scale(weights, call.weight_scale())
    op = ops.Conv(weights, bias, window, node.shape[2] // weights.shape[2], weight_scale=scale)
    return View.of(Node(op, (node,), call.name))


def transposed_conv(call: Call, x: View, weights: Array, bias_index: int, window: Window, size: Pair) -> View:
    """The window's padding before is what gets cropped."""
    node, weights = map_of(x), finite(weights)
    result = compose.transposed_conv(
        node,
        call.name,
        weights,
        bias_of(call, bias_index, weights.shape[3]),
        stride=window.stride,
        crop=(window.padding[0][0], window.padding[1][0]),
        size=size,
        dilation=window.dilation,
        groups=node.shape[2] // weights.shape[2],
    )
    scale = output_scale(weights, call.weight_scale())
    return View.of(result if scale is None else _with_weight_scale(result, np.tile(scale, math.prod(window.stride))))


def _with_weight_scale(node: Node, scale: Array) -> Node:
    if isinstance(node.op, ops.Conv):
        return replace(node, op=replace(node.op, weight_scale=scale))
    return replace(node, inputs=(_with_weight_scale(node.inputs[0], scale),))


def dense(call: Call, x: View, weights: Array, bias: Array | None = None) -> View:
    """Weights are [inputs, outputs]. Any reordering of a flattened map goes into their rows."""
    weights = finite(weights)
    rearranging(x, [x.ndim - 1])
    if weights.ndim != 2 or x.shape[-1] != len(weights):
        raise Refusal(f"its weights {weights.shape} do not match its input {x.shape}")
    inputs, outputs = weights.shape
    order = tuple(range(x.ndim))
    if x.size == inputs:
        node, weights = compose.reshape(x.node, x.name, [inputs]), x.as_stored(weights)
    elif x.in_order and x.node.shape[-1] == inputs:
        node = x.node
    else:
        order = (*(axis for axis in x.memory_order() if axis != x.ndim - 1), x.ndim - 1)
        x = x.transpose(order)
        node = x.as_node(sample_shape(x.shape))
    bias = np.zeros(outputs, np.float32) if bias is None else bias
    op = ops.Dense(weights, bias, weight_scale=output_scale(weights, call.weight_scale()))
    result = View.of(Node(op, (node,), call.name), (*x.shape[:-1], outputs))
    return replace(result, batch=x.batch).transpose(inverse(order))


def matmul(call: Call, a: View, b: View) -> View:
    """Of two computed tensors."""
    if min(a.ndim, b.ndim) < 2:
        raise Refusal("it multiplies a computed vector", "Give both operands at least two axes.")
    if a.ndim == b.ndim > 2 and a.shape[0] == b.shape[-1] == 1 < b.shape[0]:
        # onnx2tf may write a matrix as a stack of its columns.
        swap = (b.ndim - 1, *range(1, b.ndim - 1), 0)
        return moves.transpose(matmul(call, a, moves.transpose(b, swap)), swap)
    for x in (a, b):
        rearranging(x, [x.ndim - 2, *range(max(a.ndim, b.ndim) - x.ndim)])
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if any(math.prod(x.shape[:-2]) != math.prod(stack) for x in (a, b)):
        raise Refusal(f"its operands' stacks of matrices differ: {a.shape} and {b.shape}")
    operands = tuple(x.as_node((math.prod(stack), *x.shape[-2:])) for x in (a, moves.swap_last_axes(b)))
    return View.of(Node(ops.MatMul(a.shape[-1]), operands, call.name), (*stack, a.shape[-2], b.shape[-1]))


def pool(call: Call, op: ops.MaxPool | ops.AveragePool, x: View) -> View:
    if call.original and not op.window.padded and call.original.maps.get(op.window.size) == x.shape[1:3]:
        # A window that was all of the map is so at any size.
        op = type(op)(Window((x.shape[1], x.shape[2])))
    if any(max(sides) >= span for sides, span in zip(op.window.padding, op.window.span, strict=True)):
        raise Refusal("its padding is as large as its window")
    return View.of(Node(op, (map_of(x),), call.name))


def pointwise(x: View, build: Callable[[Node], Node]) -> View:
    """What treats each value on its own needs them in no particular order."""
    return replace(x, node=build(x.node))


def activate(x: View, activation: Activation, name: str) -> View:
    if np.isnan([value for value in vars(activation).values() if not isinstance(value, str)]).any():
        raise Refusal("its activation has NaN for a parameter")
    return pointwise(x, lambda node: compose.activate(node, name, activation))


def activation(function: Activation) -> Translation:
    return lambda call: activate(call.view(), function, call.name)


def prelu(call: Call) -> View:
    x = call.view()
    slopes = x.spread(_for_each_sample(x, finite(call.constant(1))))
    if slopes.size == 1:
        return activate(x, Leaky(slopes.item()), call.name)
    if slopes.size == slopes.shape[-1]:
        slopes = slopes.ravel()
    return pointwise(x, lambda node: Node(ops.PRelu(slopes), (node,), call.name))


def _for_each_sample(x: Value, operand: moves.SomeValue) -> moves.SomeValue:
    """A constant that is spelled out for a whole batch, cut down to one sample."""
    if isinstance(operand, View) or not isinstance(x, View) or x.batch in (1, None) or operand.ndim != x.ndim:
        return operand
    first = operand[: x.shape[0]]
    if len(operand) > 1 and not np.array_equal(np.concatenate([first] * (x.batch or 1)), operand):
        rearranging(x, [0])
    return first


def _divide(left: Array, right: Array) -> Array:
    quotient: Array = left / right
    return quotient if left.dtype.kind == "f" else np.trunc(quotient).astype(left.dtype)


_ON_CONSTANTS: dict[compose.Operation, Callable[[Array, Array], Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": _divide,
    "maximum": np.maximum,
    "minimum": np.minimum,
}


def combine(operation: compose.Operation, left: Value, right: Value, name: str) -> Value:
    left, right = _for_each_sample(right, left), _for_each_sample(left, right)
    shape = np.broadcast_shapes(left.shape, right.shape)
    check_size(shape)
    if isinstance(left, View) and isinstance(right, View):
        if (left.shape, left.loops, left.node.shape) == (right.shape, right.loops, right.node.shape):
            other = right.node
            return pointwise(left, lambda node: compose.arithmetic(operation, node, other, name))
        arranged = Arrangement.of([moves.with_rank(left, len(shape)), moves.with_rank(right, len(shape))])
        return arranged.view(compose.arithmetic(operation, arranged.nodes[0], arranged.nodes[1], name))
    if isinstance(left, View) and not isinstance(right, View):
        return _with_constant(left, right, name, lambda node, c: compose.arithmetic(operation, node, c, name))
    if isinstance(right, View) and not isinstance(left, View):
        return _with_constant(right, left, name, lambda node, c: compose.arithmetic(operation, c, node, name))
    return _ON_CONSTANTS[operation](np.asarray(left), np.asarray(right))


def _with_constant(x: View, constant: Array, name: str, build: Callable[[Node, Array], Node]) -> View:
    stretched = moves.broadcast(x, constant.shape, name)
    assert isinstance(stretched, View)
    spread = stretched.spread(constant)
    return pointwise(stretched, lambda node: build(node, spread))


def arithmetic(operation: compose.Operation) -> Translation:
    """Over any number of operands, from the left."""

    def translate(call: Call) -> Value:
        result, *others = call.values()
        for other in others:
            result = combine(operation, result, other, call.name)
        return result

    return translate


def negate(call: Call) -> Value:
    return combine("multiply", call.value(), np.array(-1, np.int8), call.name)


def power(call: Call) -> Value:
    """Of a computed tensor, only the square, and the cube that GELU's approximation has."""
    x, exponent = call.value(), call.constant(1, 2)
    if not isinstance(x, View):
        return folded(np.power)(call)
    if exponent.size != 1 or exponent.item() not in (2, 3):
        raise Refusal("of powers, only the square and the cube are supported")
    square = combine("multiply", x, x, call.name)
    return square if exponent == 2 else combine("multiply", square, x, call.name)


def folded(function: Callable[..., Array]) -> Callable[[Call], Array]:
    """An operator that is supported in shape arithmetic and on weights, but not on what comes from the input."""

    def translate(call: Call) -> Array:
        constants = [value for value in call.values() if not isinstance(value, View)]
        if len(constants) < len(call.inputs):
            raise Refusal(f"{call.step.operator} is supported on constants only", "Apply it outside the model.")
        check_size(np.broadcast_shapes(*(constant.shape for constant in constants)))
        return function(*constants[: getattr(function, "nin", None)])

    return translate


def cast(x: Value, dtype: np.dtype[np.generic]) -> Value:
    if not isinstance(x, View):
        return x.astype(dtype)
    if dtype.kind != "f":
        raise Refusal(f"it casts a computed tensor to {dtype}", "Keep the model in floating point.")
    return x


Reduction = Literal["mean", "max", "sum", "prod"]


def reduce(kind: Reduction, x: Value, axes: Sequence[int], keep_axes: bool, name: str) -> Value:
    chosen = sorted({axis_of(axis, x.ndim) for axis in axes})
    if not isinstance(x, View):
        return np.asarray(getattr(x, kind)(tuple(chosen), keepdims=keep_axes))
    combining(x, chosen)
    if kind == "prod":
        raise Refusal("a product over an axis is supported on constants only")
    shape = [1 if axis in chosen else size for axis, size in enumerate(x.shape) if keep_axes or axis not in chosen]
    if not (chosen := [axis for axis in chosen if x.shape[axis] > 1]):
        return x.reshape(shape)
    arranged = Arrangement.of([x], chosen)
    node = compose.reduce(arranged.nodes[0], name, kind, map(arranged.axes.index, chosen), keep_axes=True)
    return arranged.view(node).reshape(shape)


def along_axis(op: ops.RowOp | Callable[[Node], Node], x: View, axis: int, name: str) -> View:
    axis = axis_of(axis, x.ndim)
    combining(x, [axis])
    order = (*(other for other in x.memory_order() if other != axis), axis)
    x = x.transpose(order)
    node = x.as_node(x.shape[-1:] if x.size == x.shape[-1] else sample_shape(x.shape))
    return View.of(compose.on_rows(op, node, name), x.shape).transpose(inverse(order))
