"""One operator of a file, and what its translation gets to see."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgednn import limits
from edgednn.errors import Refusal
from edgednn.graph.layout import View
from edgednn.readers.dataflow.quantization import SourceScales
from edgednn.readers.dataflow.resizing import OriginalSizes
from edgednn.readers.outline import SourceOp
from firmware_sim.kernels import Array

# A tensor either depends on the model's input or is known already.
Value = View | Array

_MOST_AXES = 12


@dataclass(frozen=True)
class Call:
    step: SourceOp
    inputs: Sequence[Value | None]
    quantization: SourceScales
    # Set where the model is read at another size than the file fixes.
    original: OriginalSizes | None = None

    @property
    def name(self) -> str:
        return self.step.name

    @property
    def options(self) -> Mapping[str, Any]:
        return self.step.options

    def has(self, index: int) -> bool:
        return index < len(self.inputs) and self.inputs[index] is not None

    def value(self, index: int = 0) -> Value:
        value = self.inputs[index] if self.has(index) else None
        if value is None:
            raise Refusal(f"{self.step.operator} lacks its operand {index + 1}")
        return value

    def values(self) -> list[Value]:
        return [self.value(index) for index in range(len(self.inputs))]

    def view(self, index: int = 0) -> View:
        value = self.value(index)
        if not isinstance(value, View):
            raise Refusal(f"operand {index + 1} of {self.step.operator} is a constant", "Export with constants folded.")
        return value

    def constant(self, index: int, default: float | None = None) -> Array:
        value = self.value(index) if default is None or self.has(index) else np.asarray(default)
        if isinstance(value, View):
            raise Refusal(f"operand {index + 1} of {self.step.operator} is computed, and has to be a constant")
        return value

    def integers(self, index: int, option: str = "") -> list[int]:
        """An operand, or the option that older files have in its place; empty without either."""
        if not self.has(index):
            return list(self.options.get(option, ()))
        return [int(number) for number in self.constant(index).ravel()]

    def weight_scale(self) -> Array | None:
        return self.quantization.scales.get(self.step.inputs[1])


Translation = Callable[[Call], Value | list[Value]]


def check_size(shape: Sequence[int]) -> None:
    if len(shape) > _MOST_AXES:
        raise Refusal(f"its tensor has {len(shape)} axes; the limit is {_MOST_AXES}")
    if min(shape, default=0) < 0 or math.prod(max(size, 1) for size in shape) > limits.TENSOR_ELEMENTS:
        raise Refusal(f"its tensor {tuple(shape)} has a negative size or over {limits.TENSOR_ELEMENTS:,} elements")


def axis_of(axis: int, rank: int) -> int:
    """Counted from the front."""
    if not -rank <= axis < rank:
        raise Refusal(f"a tensor of {rank} axes has no axis {axis}")
    return axis % rank
