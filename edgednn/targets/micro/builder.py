"""Gathers the tensors and operators of a file, remembering which layer each operator serves."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from edgednn.graph import Node
from firmware_sim.formats.tflite import Operator, Options, Quantization, Tensor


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
