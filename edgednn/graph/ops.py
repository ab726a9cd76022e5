"""The operations of a graph: frozen attributes, a shape rule, a cost and a float meaning.

Shapes and axis numbers leave out the batch; the arrays that `evaluate` takes have it in front. The last axis holds
the channels. A shape rule raises `Refusal` when its operands do not match.
"""

import math
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import ClassVar, Literal, Self

import numpy as np

from edgednn import limits
from edgednn.errors import Refusal
from edgednn.graph.activations import LINEAR, Activation
from firmware_sim.kernels import Array
from firmware_sim.kernels.convolution import Convolution
from firmware_sim.kernels.pooling import max_pool, sum_pool, taps_inside
from firmware_sim.kernels.windows import Pair, Window

Shape = tuple[int, ...]


def _require(condition: bool, rule: str) -> None:
    if not condition:
        raise Refusal(rule)


def padded_size(window: Window, x: Shape) -> int:
    return (x[0] + sum(window.padding[0])) * (x[1] + sum(window.padding[1])) * x[2]


def _slide(window: Window, x: Shape) -> Pair:
    _require(len(x) == 3, f"needs height, width and channels, but gets shape {x}")
    _require(min(*window.size, *window.stride, *window.dilation) > 0, "its window has a size or stride below 1")
    _require(min(min(sides) for sides in window.padding) >= 0, "its padding is negative")
    # Global pooling is one reduction, however large the map.
    too_large = math.prod(window.size) > limits.WINDOW_POSITIONS and (window.size != x[:2] or window.padded)
    _require(not too_large, f"its window {window.size} has more than {limits.WINDOW_POSITIONS:,} positions")
    too_far = max(padded_size(window, x), *window.stride, *window.dilation) > limits.TENSOR_ELEMENTS
    _require(not too_far, f"its padding, stride or dilation reaches over more than {limits.TENSOR_ELEMENTS:,} elements")
    return window.output_size(x[0], x[1])


def _broadcast(*shapes: Shape) -> Shape:
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError as error:
        raise Refusal(f"its operands' shapes {shapes} do not match") from error


def along_rows(constant: Array, x: Array) -> Array:
    """Values for each channel, repeated for a whole row of x: NumPy is slow to broadcast over a few channels."""
    return (
        np.ascontiguousarray(np.broadcast_to(constant, x.shape[-2:])) if constant.ndim == 1 and x.ndim > 2 else constant
    )


class Op:
    def shape(self, *inputs: Shape) -> Shape:
        return inputs[0]

    def macs(self, output: Shape) -> int:
        return 0

    def evaluate(self, *inputs: Array) -> Array:
        raise NotImplementedError


class Move(Op):
    """An op that only selects and rearranges values, so it can work on codes without rounding them again."""


@dataclass(frozen=True, eq=False)
class Input(Op):
    size: Shape

    def shape(self, *inputs: Shape) -> Shape:
        return self.size

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Moments:
    """Per-channel mean and standard deviation over the training data, as batch normalisation recorded them."""

    mean: Array
    std: Array

    def __getitem__(self, channels: Array) -> "Moments":
        return Moments(self.mean[channels], self.std[channels])


@dataclass(frozen=True, eq=False)
class Weighted(Op):
    """activation(weights applied to x, plus bias[outputs]). The last axis of the weights is the output channel."""

    weights: Array
    bias: Array
    activation: Activation = field(default=LINEAR, kw_only=True)
    # Of the result before the activation.
    moments: Moments | None = field(default=None, kw_only=True)
    # Per output channel, when the source's weights were already integers.
    weight_scale: Array | None = field(default=None, kw_only=True)

    # As a convolution, a dense layer has these.
    window, groups = Window(), 1

    def product(self, x: Array) -> Array:
        raise NotImplementedError

    def per_weight(self, values: Array) -> Array:
        """One value for each input channel, shaped so that each meets that channel's weights."""
        columns = values.reshape(self.groups, -1).T
        return columns.repeat(len(self.bias) // self.groups, axis=1) if self.groups > 1 else columns

    def applied_to_constant(self, values: Array) -> Array:
        """What the weights give, away from any padding, for an input that has one value in each channel."""
        taps = self.weights.reshape(-1, *self.weights.shape[-2:])
        # NumPy sums a float32 column term by term, which loses digits in a wide layer.
        sums: Array = np.einsum("tio,io->o", taps, self.per_weight(values), dtype=np.float64)
        return sums.astype(np.float32)

    def macs(self, output: Shape) -> int:
        return math.prod(output[:-1]) * self.weights.size

    def evaluate(self, *inputs: Array) -> Array:
        result = self.product(inputs[0])
        result += along_rows(self.bias, result)
        return self.activation(result)


@dataclass(frozen=True, eq=False)
class Conv(Weighted):
    """Weights are [height, width, inputs per group, outputs]. Depthwise is one input per group."""

    window: Window
    groups: int = 1

    def shape(self, *inputs: Shape) -> Shape:
        size = _slide(self.window, inputs[0])
        expected = (*self.window.size, inputs[0][2] / max(self.groups, 1), *self.bias.shape)
        valid = self.weights.shape == expected and self.groups > 0 and len(self.bias) % self.groups == 0
        _require(valid, f"its weights {self.weights.shape} do not match its input {inputs[0]}")
        return (*size, len(self.bias))

    @cached_property
    def _kernel(self) -> Convolution:
        return Convolution(self.weights, self.window, self.groups)

    def product(self, x: Array) -> Array:
        return self._kernel(x)


@dataclass(frozen=True, eq=False)
class Dense(Weighted):
    """Weights are [inputs, outputs], applied along the last axis."""

    def shape(self, *inputs: Shape) -> Shape:
        valid = self.weights.shape == (*inputs[0][-1:], *self.bias.shape)
        _require(valid, f"its weights {self.weights.shape} do not match its input {inputs[0]}")
        return (*inputs[0][:-1], len(self.bias))

    def product(self, x: Array) -> Array:
        result: Array = x @ self.weights
        return result


@dataclass(frozen=True, eq=False)
class MatMul(Op):
    """Of two computed tensors, as in attention: [stack, rows, inner] times [stack, columns, inner] transposed."""

    inner: int

    def shape(self, *inputs: Shape) -> Shape:
        a, b = inputs
        valid = len(a) == len(b) == 3 and a[0] == b[0] and a[2] == b[2] == self.inner
        _require(valid, f"cannot multiply matrices of the shapes {a} and {b}")
        return a[0], a[1], b[1]

    def macs(self, output: Shape) -> int:
        return math.prod(output) * self.inner

    def evaluate(self, *inputs: Array) -> Array:
        result: Array = inputs[0] @ inputs[1].mT
        return result


@dataclass(frozen=True, eq=False)
class Affine(Op):
    """x * scale + shift, with constants that broadcast to x: batch normalisation, rescaling, plain arithmetic."""

    scale: Array
    shift: Array = field(default_factory=lambda: np.zeros((), np.float32))
    # Of the result.
    moments: Moments | None = None

    def shape(self, *inputs: Shape) -> Shape:
        valid = _broadcast(inputs[0], self.scale.shape, self.shift.shape) == inputs[0]
        _require(valid, f"its constants are larger than its input {inputs[0]}")
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        result: Array = x * along_rows(self.scale, x) + along_rows(self.shift, x)
        return result


@dataclass(frozen=True, eq=False)
class Activate(Op):
    activation: Activation

    def evaluate(self, *inputs: Array) -> Array:
        return self.activation(inputs[0])


@dataclass(frozen=True, eq=False)
class PRelu(Op):
    """Leaky ReLU with slopes that broadcast to x."""

    slopes: Array

    def shape(self, *inputs: Shape) -> Shape:
        _require(_broadcast(inputs[0], self.slopes.shape) == inputs[0], "its slopes are larger than its input")
        return inputs[0]

    def evaluate(self, *inputs: Array) -> Array:
        return np.where(inputs[0] < 0, inputs[0] * self.slopes, inputs[0])


@dataclass(frozen=True, eq=False)
class Elementwise(Op):
    """Combines tensors of one rank, with broadcasting. Readers give it two; a target's lowering may give it more."""

    combine: ClassVar[np.ufunc]
    activation: Activation = LINEAR

    def shape(self, *inputs: Shape) -> Shape:
        _require(len(set(map(len, inputs))) == 1, f"its operands' shapes {inputs} differ in rank")
        return _broadcast(*inputs)

    def evaluate(self, *inputs: Array) -> Array:
        return self.activation(reduce(type(self).combine, inputs))


class Add(Elementwise):
    combine = np.add


class Subtract(Elementwise):
    combine = np.subtract


class Multiply(Elementwise):
    combine = np.multiply


class Maximum(Elementwise):
    combine = np.maximum


class Minimum(Elementwise):
    combine = np.minimum


@dataclass(frozen=True, eq=False)
class MaxPool(Move):
    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        return (*_slide(self.window, inputs[0]), inputs[0][2])

    def evaluate(self, *inputs: Array) -> Array:
        return max_pool(inputs[0], self.window)


@dataclass(frozen=True, eq=False)
class AveragePool(Op):
    """Padding is not counted. Global pooling is a window as large as the map."""

    window: Window

    def shape(self, *inputs: Shape) -> Shape:
        return (*_slide(self.window, inputs[0]), inputs[0][2])

    def is_global(self, x: Shape) -> bool:
        return self.window.size == x[:2] and not self.window.padded

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        if self.is_global(x.shape[1:]):
            return np.asarray(x.mean(axis=(1, 2), keepdims=True))
        return np.asarray(sum_pool(x, self.window) / taps_inside(x.shape[1], x.shape[2], self.window).astype(x.dtype))


@dataclass(frozen=True, eq=False)
class Softmax(Op):
    """Along the last axis."""

    def evaluate(self, *inputs: Array) -> Array:
        powers = np.exp(inputs[0] - inputs[0].max(axis=-1, keepdims=True))
        result: Array = powers / powers.sum(axis=-1, keepdims=True)
        return result


@dataclass(frozen=True, eq=False)
class LogSoftmax(Op):
    """Along the last axis. No target meets one: see `logits`."""

    def evaluate(self, *inputs: Array) -> Array:
        shifted = inputs[0] - inputs[0].max(axis=-1, keepdims=True)
        result: Array = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
        return result


@dataclass(frozen=True, eq=False)
class L2Normalize(Op):
    """Along the last axis."""

    def evaluate(self, *inputs: Array) -> Array:
        result: Array = inputs[0] / np.sqrt(np.maximum(np.square(inputs[0]).sum(axis=-1, keepdims=True), 1e-12))
        return result


# The ops that work on each row of the last axis as a whole.
RowOp = Softmax | LogSoftmax | L2Normalize


@dataclass(frozen=True, eq=False)
class Requantize(Op):
    """The identity. A target inserts it where a value needs quantization parameters of its own."""

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0]


@dataclass(frozen=True, eq=False)
class Reshape(Move):
    size: Shape

    def shape(self, *inputs: Shape) -> Shape:
        _require(math.prod(self.size) == math.prod(inputs[0]), f"cannot reshape {inputs[0]} to {self.size}")
        return self.size

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].reshape(len(inputs[0]), *self.size)


@dataclass(frozen=True, eq=False)
class Transpose(Move):
    """Output axis k is input axis order[k]."""

    order: tuple[int, ...]

    def shape(self, *inputs: Shape) -> Shape:
        _require(sorted(self.order) == list(range(len(inputs[0]))), f"{self.order} is no order for {inputs[0]}")
        return tuple(inputs[0][axis] for axis in self.order)

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0].transpose(0, *(axis + 1 for axis in self.order))


@dataclass(frozen=True, eq=False)
class Concat(Move):
    """The axis is never negative."""

    axis: int

    def shape(self, *inputs: Shape) -> Shape:
        _require(all(0 <= self.axis < len(shape) for shape in inputs), f"its inputs have no axis {self.axis + 1}")
        others = {(shape[: self.axis], shape[self.axis + 1 :]) for shape in inputs}
        _require(len(others) == 1, f"cannot join shapes {inputs} along axis {self.axis + 1}")
        before, after = others.pop()
        return (*before, sum(shape[self.axis] for shape in inputs), *after)

    def evaluate(self, *inputs: Array) -> Array:
        return np.concatenate(inputs, axis=self.axis + 1)


@dataclass(frozen=True, eq=False)
class Pad(Move):
    """Zeros (before, after) on every axis."""

    amounts: tuple[Pair, ...]

    def shape(self, *inputs: Shape) -> Shape:
        valid = len(self.amounts) == len(inputs[0]) and min(map(min, self.amounts)) >= 0
        _require(valid, f"cannot pad {inputs[0]} by {self.amounts}")
        return tuple(size + sum(sides) for size, sides in zip(inputs[0], self.amounts, strict=True))

    def evaluate(self, *inputs: Array) -> Array:
        return np.pad(inputs[0], ((0, 0), *self.amounts))


@dataclass(frozen=True, eq=False)
class Slice(Move):
    """The indices to keep on every axis. Steps may be negative."""

    kept: tuple[range, ...]

    @classmethod
    def along(cls, x: Shape, axis: int, kept: range) -> Self:
        """With all of the other axes."""
        return cls(tuple(kept if at == axis % len(x) else range(size) for at, size in enumerate(x)))

    def shape(self, *inputs: Shape) -> Shape:
        valid = len(self.kept) == len(inputs[0]) and all(
            kept and 0 <= kept[0] < size and 0 <= kept[-1] < size
            for kept, size in zip(self.kept, inputs[0], strict=True)
        )
        _require(valid, f"its slice of {inputs[0]} is empty or out of bounds")
        return tuple(map(len, self.kept))

    def evaluate(self, *inputs: Array) -> Array:
        slices = (slice(kept.start, kept.stop if kept.stop >= 0 else None, kept.step) for kept in self.kept)
        return inputs[0][(slice(None), *slices)]


# The moves that need no notion of a map or of a zero point, so they work on floats as they do on codes.
Rearrangement = Reshape | Transpose | Concat | Slice


@dataclass(frozen=True, eq=False)
class DepthToSpace(Move):
    """Channel (i * block[1] + j) * C + c becomes channel c of the pixel at (i, j) within each block."""

    block: Pair

    def shape(self, *inputs: Shape) -> Shape:
        (x,) = inputs
        _require(len(x) == 3 and min(self.block) > 0 and x[2] % math.prod(self.block) == 0, f"cannot unfold {x}")
        return x[0] * self.block[0], x[1] * self.block[1], x[2] // math.prod(self.block)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        blocks = x.reshape(*x.shape[:3], *self.block, -1).transpose(0, 1, 3, 2, 4, 5)
        return blocks.reshape(len(x), *self.shape(x.shape[1:]))


@dataclass(frozen=True, eq=False)
class Resize(Op):
    """Pixel centres are where `alignment` puts them; nearest rounds down, or to nearest with aligned corners."""

    size: Pair
    method: Literal["nearest", "bilinear"] = "nearest"
    alignment: Literal["half_pixel", "corners", "origin"] = "half_pixel"

    def shape(self, *inputs: Shape) -> Shape:
        _require(len(inputs[0]) == 3, f"needs height, width and channels, but gets shape {inputs[0]}")
        return (*self.size, inputs[0][2])

    def positions(self, axis: int, extent: int) -> Array:
        """Where each output pixel along an axis samples the input: whole numbers for nearest."""
        count = self.size[axis]
        index = np.arange(count)
        if self.alignment == "corners":
            exact = index * (extent - 1) / max(count - 1, 1)
        elif self.alignment == "half_pixel":
            exact = (index + 0.5) * extent / count - 0.5
        else:
            exact = index * extent / count
        if self.method == "nearest":
            exact = np.floor(exact if self.alignment == "origin" else exact + 0.5)
        return np.clip(exact, 0, extent - 1)

    def evaluate(self, *inputs: Array) -> Array:
        (x,) = inputs
        for axis in (1, 2):
            positions = self.positions(axis - 1, x.shape[axis])
            below = x.take(positions.astype(int), axis)
            if self.method == "bilinear":
                fraction = (positions % 1).astype(x.dtype).reshape(-1, *[1] * (3 - axis))
                below += (x.take(np.ceil(positions).astype(int), axis) - below) * fraction
            x = below
        return x
