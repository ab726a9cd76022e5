"""The layers of a stand-alone program. Each becomes one C function, made from the template that `kernel` names."""

import math
from collections import defaultdict
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from edgednn.targets.micro.standalone.loops import Loop, Shape, turns
from firmware_sim.formats.tflite import Tensor
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.fixed_point import Multiplier

# A convolution works on this many pixels at once, so that each weight is loaded once for all of them.
TILE_PIXELS = 4
# Bytes in a 32-bit word.
LANES = 4
_FEW_CHANNELS = 8
# Limits on what kernels keep on the stack: a row of a window, and a pointer for each tap.
_LONGEST_STAGED_RUN = 64
_MOST_LISTED_TAPS = 25


class Map(NamedTuple):
    height: int
    width: int
    channels: int


class Gain(NamedTuple):
    """mantissa * 2 ** (exponent - 31)"""

    mantissa: int
    exponent: int

    @property
    def is_fast(self) -> bool:
        """Whether it is two rounded products: by twice the mantissa less 2 ** 32, and by 2 ** (32 + exponent)."""
        return self.mantissa >= IDLE_GAIN.mantissa and -32 < self.exponent <= IDLE_GAIN.exponent


# For a channel whose sum is always 0.
IDLE_GAIN = Gain(2**30, -2)


class Codes(NamedTuple):
    """The zero point of a result, and the codes that its activation lets through."""

    zero_point: int
    low: int
    high: int


class Formula(NamedTuple):
    """What gives one result from one value of each input. The macro of this name in formulas.jinja writes it."""

    name: str
    zero_points: tuple[int, ...] = ()
    gains: tuple[Gain, ...] = ()
    codes: Codes | None = None
    scale: float = 0.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Layer:
    kernel: ClassVar[str]

    # The file's operator that it is named after, and those that were folded into it.
    operators: tuple[int, ...]
    # Tensors, by number.
    inputs: tuple[int, ...]
    output: int
    # It runs once for each of these equal parts of its tensors.
    batch: int = 1

    @property
    def scratch_bytes(self) -> int:
        return 0


@dataclass(frozen=True, eq=False, kw_only=True)
class RowLayer(Layer):
    """Computes any band of its output's rows, so it can take turns with its neighbours."""

    @property
    def rows(self) -> int:
        raise NotImplementedError

    @property
    def band(self) -> int:
        """The rows that it computes in one turn."""
        return 1

    @property
    def row_sizes(self) -> tuple[int, ...]:
        """The values in a row of each input, and of the output. An input that every row reads in full has 0."""
        raise NotImplementedError

    def reads(self, position: int, top: int, bottom: int) -> range:
        """The rows of an input that a band needs."""
        return range(top, bottom)

    def is_pointwise(self, position: int) -> bool:
        """Whether it reads each pixel of an input in order, once, and before it writes that pixel's results."""
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class Windowed(RowLayer):
    source: Map
    target: Map
    window: Window
    codes: Codes

    @property
    def rows(self) -> int:
        return self.target.height

    @property
    def row_sizes(self) -> tuple[int, ...]:
        row = self.target.width * self.target.channels
        return self.source.width * self.source.channels, *(row,) * len(self.inputs)

    @property
    def taps(self) -> int:
        return math.prod(self.window.size)

    @property
    def pixels(self) -> int:
        return self.target.height * self.target.width

    def reads(self, position: int, top: int, bottom: int) -> range:
        if position:
            return range(top, bottom)
        first, last = (row * self.window.stride[0] - self.window.padding[0][0] for row in (top, bottom - 1))
        return range(max(first, 0), min(last + self.window.span[0], self.source.height))


@dataclass(frozen=True, eq=False, kw_only=True)
class Pool(Windowed):
    kernel = "pool"

    average: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Windowed):
    # int8 [output channels, height, width, input channels of one group].
    weights: Array
    # One bias and one gain for each output channel.
    bias: Array
    gains: Multiplier
    input_zero_point: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Convolution(Weighted):
    """Gathers the windows of a tile of pixels as 16-bit values, and runs pairs of filters over them."""

    kernel = "convolution"

    # Combines each result with the second input.
    then: Formula | None = None

    @property
    def groups(self) -> int:
        return self.source.channels // int(self.weights.shape[3])

    @property
    def band(self) -> int:
        return self.rows if self.groups > 1 else TILE_PIXELS // math.gcd(self.target.width, TILE_PIXELS)

    @property
    def gathers_rows(self) -> bool:
        """Whether a window is gathered a row at a time, since its pixels are too short to fill words."""
        _, _, width, channels = map(int, self.weights.shape)
        contiguous = self.groups == 1 and self.window.dilation[1] == 1
        short = channels < _FEW_CHANNELS and channels % LANES != 0
        return contiguous and short and channels < width * channels <= _LONGEST_STAGED_RUN

    @property
    def run(self) -> int:
        """How many neighbouring bytes of a window are gathered in one go."""
        return math.prod(self.weights.shape[2 if self.gathers_rows else 3 :])

    @property
    def runs(self) -> int:
        return int(self.weights[0].size) // self.run

    @property
    def run_steps(self) -> int:
        """A step multiplies two values of each window."""
        return -(-self.run // 2)

    @property
    def steps(self) -> int:
        return self.runs * self.run_steps

    @property
    def scratch_bytes(self) -> int:
        return self.steps * TILE_PIXELS * LANES

    def is_pointwise(self, position: int) -> bool:
        return not position and self.groups == 1 and self.window == Window()


@dataclass(frozen=True, eq=False, kw_only=True)
class Dense(Weighted):
    """Too few pixels to share a weight between them: each runs past four filters at a time."""

    kernel = "dense"

    weight_zero_point: int = 0


@dataclass(frozen=True, eq=False, kw_only=True)
class Depthwise(Weighted):
    """Four channels of a pixel at a time."""

    kernel = "depthwise"

    @property
    def lists_taps(self) -> bool:
        """Whether the window is small enough to find all its pixels first, and to unroll."""
        return self.taps <= _MOST_LISTED_TAPS


@dataclass(frozen=True, eq=False, kw_only=True)
class Transposed(Weighted):
    """A transposed convolution. The window is that of its inverse, which lies on the output."""

    kernel = "transposed"

    def reads(self, position: int, top: int, bottom: int) -> range:
        before, stride = self.window.padding[0][0], self.window.stride[0]
        first, last = (top + before - self.window.size[0]) // stride + 1, (bottom - 1 + before) // stride
        return range(max(first, 0), min(last + 1, self.source.height))


@dataclass(frozen=True, eq=False, kw_only=True)
class Elementwise(RowLayer):
    kernel = "elementwise"

    formula: Formula
    # The strides are those of the inputs and then of the output. The first loop is over rows.
    loops: tuple[Loop, ...]
    # For a formula that looks its result up, by the input's byte.
    table: Array | None = None

    @property
    def rows(self) -> int:
        return self.loops[0].turns

    @property
    def row_sizes(self) -> tuple[int, ...]:
        return self.loops[0].strides

    def is_pointwise(self, position: int) -> bool:
        return all(loop.strides[position] == loop.strides[-1] for loop in self.loops)


class StridedCopy(NamedTuple):
    """The strides are those of the input at `position` and of the output."""

    position: int
    source_offset: int
    target_offset: int
    loops: tuple[Loop, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Copy(Layer):
    kernel = "copy"

    moves: tuple[StridedCopy, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Pad(Copy):
    # The byte that fills the output first.
    fill: int
    # Of the input, and what comes before and after it on each axis.
    shape: Shape
    margins: tuple[tuple[int, int], ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Reduction(Layer):
    kernel = "reduction"

    formula: Formula
    # Over the results, with the strides of inputs and output; and over the values behind one result.
    kept: tuple[Loop, ...]
    reduced: tuple[Loop, ...]

    @property
    def count(self) -> int:
        return turns(self.reduced)


@dataclass(frozen=True, eq=False, kw_only=True)
class Softmax(Layer):
    kernel = "softmax"

    depth: int
    # By the distance to the largest code. Those beyond the table are 0.
    exponentials: Array


@dataclass(frozen=True, eq=False, kw_only=True)
class UnitLength(Layer):
    kernel = "unit_length"

    depth: int
    input_zero_point: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Resize(Layer):
    kernel = "resize"

    source: Map
    target: Map
    # For each row and column of the output, [the input's] or [the first, the second, the second's share of 1024].
    row_places: Array
    column_places: Array

    @property
    def bilinear(self) -> bool:
        return bool(self.row_places.shape[1] > 1)


@dataclass(frozen=True, eq=False)
class Network:
    """A tensor that merely gives another's bytes a new shape has been replaced by that one."""

    tensors: tuple[Tensor, ...]
    layers: tuple[Layer, ...]
    input: int
    outputs: tuple[int, ...]

    def readers(self) -> dict[int, list[int]]:
        """For each tensor, the numbers of the layers that read it. The caller reads the outputs, after all layers."""
        found = defaultdict(list)
        for number, inputs in enumerate([*(layer.inputs for layer in self.layers), self.outputs]):
            for tensor in inputs:
                found[tensor].append(number)
        return found

    def row_bytes(self, layer: RowLayer) -> tuple[int, ...]:
        """Of each input, and of the output."""
        types = (np.dtype(self.tensors[number].type) for number in (*layer.inputs, layer.output))
        return tuple(size * dtype.itemsize for size, dtype in zip(layer.row_sizes, types, strict=True))
