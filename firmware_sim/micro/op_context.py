"""An operator as its kernel sees it while preparing, and how values are held between kernels.

A value is an array [samples, *the tensor's shape]. An 8-bit tensor is held as float32 `code - zero point`, which BLAS
takes as it is and for which padding is 0. A constant has one sample.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from firmware_sim.formats.tflite import ABSENT, Model, Operator, Tensor
from firmware_sim.kernels import Array, tape

# From the values of the operands that need not be constant to the output's value, or a list if there are several.
Kernel = Callable[..., Array | list[Array]]

CODE_RANGES = {"int8": (-128, 127), "uint8": (0, 255)}
_ACTIVATION_RANGES = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Refusal(Exception):
    """Why an operator cannot run, in words that follow its name."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Refusal(otherwise)


def hold(tensor: Tensor, stored: Array) -> Array:
    """From what the firmware stores to what kernels pass on."""
    if tensor.type not in CODE_RANGES:
        return stored
    value = tape.copy(stored, np.float32)
    tape.do(np.subtract, value, np.array(tensor.zero_point, np.float32), value)
    return value


def store(tensor: Tensor, value: Array) -> Array:
    """The inverse of `hold`, always as a new array. Both are taped."""
    if tensor.type in CODE_RANGES:
        value = tape.copy(value)
        tape.do(np.add, value, np.array(tensor.zero_point, np.float32), value)
    return tape.copy(value, tensor.type)


def recentre(value: Array, source: Tensor, target: Tensor) -> Array:
    """The same codes as a value of the target. Kernels that copy codes pay no heed to scales or zero points."""
    difference = source.zero_point - target.zero_point
    return value + difference if difference and source.type in CODE_RANGES else value


def value_range(tensor: Tensor) -> tuple[int, int]:
    low, high = CODE_RANGES[tensor.type]
    return low - tensor.zero_point, high - tensor.zero_point


def round_half_away(x: Array) -> Array:
    """C's `roundf`. The sum is exact in float64."""
    rounded: Array = np.trunc(x + np.copysign(0.5, x, dtype=np.float64))
    return rounded


def activation_range(tensor: Tensor, activation: str) -> tuple[int, int]:
    """The values of the tensor that a fused activation lets through."""
    require(activation in _ACTIVATION_RANGES, f"has the fused activation {activation}, which TFLite Micro ignores")
    low, high = value_range(tensor)
    steps = round_half_away(np.array(_ACTIVATION_RANGES[activation], np.float32) / np.float32(tensor.scale))
    require(activation in ("NONE", "RELU") or steps[1] <= 2**31, f"has a scale too small for {activation}")
    return int(max(low, steps[0])), int(min(high, steps[1]))


class OpContext:
    """`constants` holds the stored data of every tensor that is known before the model runs."""

    def __init__(self, model: Model, operator: Operator, constants: Mapping[int, Array]) -> None:
        self.model = model
        self.operator = operator
        self.options = operator.options
        self.inputs = [model.tensors[number] for number in operator.inputs if number != ABSENT]
        self.outputs = [model.tensors[number] for number in operator.outputs]
        self.input, self.output = self.inputs[0], self.outputs[0]
        self._constants = constants

    def constant(self, position: int) -> Array:
        return self._constants[self.operator.inputs[position]]

    def integers(self, position: int, count: int | None = None) -> list[int]:
        values: list[int] = self.constant(position).ravel().tolist()
        require(count in (None, len(values)), f"needs {count} values in {self.inputs[position].name!r}")
        return values

    def axis(self, axis: int, rank: int | None = None) -> int:
        """An axis of the first input, or of a tensor of the given rank, counted from the front."""
        rank = len(self.input.shape) if rank is None else rank
        require(-rank <= axis < rank, f"names axis {axis} of a tensor with {rank} axes")
        return axis % rank

    def expect_rank(self, rank: int, *tensors: Tensor) -> None:
        for tensor in tensors:
            require(len(tensor.shape) == rank, f"needs {rank} axes in {tensor.name!r}, not {len(tensor.shape)}")

    def expect_shape(self, shape: Sequence[int], position: int = 0) -> None:
        """The runtime trusts the file's shapes, so axes of size 1 may differ."""
        stated = self.outputs[position].shape
        require(
            [size for size in shape if size != 1] == [size for size in stated if size != 1],
            f"gives shape {list(shape)} where the file says {list(stated)}",
        )

    def expect_same_qparams(self, tensor: Tensor) -> None:
        require(
            tensor.type not in CODE_RANGES
            or (tensor.scale, tensor.zero_point) == (self.output.scale, self.output.zero_point),
            f"needs the scale and zero point of its output in {tensor.name!r}",
        )

    def limits(self) -> tuple[int, int]:
        return activation_range(self.output, self.options.activation)
