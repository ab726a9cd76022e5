"""Gathers the tensors and operators of a file, remembering which layer each operator serves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgednn.graph import Node
from firmware_sim.formats.tflite import Operator, Options, Quantization, Tensor

# Any weight would do; a power of two keeps the multiplier exact and below 1.
_UNIT_WEIGHT = 64


class Builder:
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []
        self.operators: list[Operator] = []
        # By the number of an operator's output: the source layer, and why the operator is there, unless that is plain.
        self.purposes: dict[int, tuple[str, str]] = {}

    def tensor(self, tensor: Tensor) -> int:
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, values: ArrayLike, dtype: str = "int32", quantization: Quantization | None = None) -> int:
        data = np.asarray(values).astype(dtype)
        return self.tensor(Tensor("", data.shape, dtype, quantization, data))

    def operator(
        self, kind: str, inputs: Sequence[int], output: Tensor, node: Node, reason: str = "", **options: Any
    ) -> int:
        """Adds an operator and its output, and returns the output's number."""
        number = self.tensor(output)
        self.operators.append(Operator(kind, tuple(inputs), (number,), Options(**options)))
        self.purposes[number] = node.layers[0], f"{kind}: {reason}" if reason else ""
        return number

    def relabel(self, operand: int, output: Tensor, node: Node, reason: str) -> int:
        """Its output has its input's bytes under another scale and zero point, so it can work in place."""
        source, channels = self.tensors[operand], output.shape[-1]
        scales = np.full(channels, output.scale / source.scale / _UNIT_WEIGHT, np.float32)
        weights = self.constant(np.full((1, 1, 1, channels), _UNIT_WEIGHT), "int8", Quantization.of(scales, axis=3))
        offsets = np.full(channels, (source.zero_point - output.zero_point) * _UNIT_WEIGHT)
        bias = self.constant(offsets, "int32", Quantization.of(scales * source.scale))
        return self.operator("DEPTHWISE_CONV_2D", (operand, weights, bias), output, node, reason)
