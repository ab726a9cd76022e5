"""Recurrent layers over a fixed window, unrolled into ops that every target has.

A state is one row, (1, units). It starts at zero, which is None here, since a graph has no constant nodes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from edgednn import limits
from edgednn.errors import Refusal
from edgednn.graph import compose, ops
from edgednn.graph.activations import LINEAR, Clip
from edgednn.graph.core import Graph, Node
from firmware_sim.kernels import Array

Apply = Callable[[Node], Node]
# The output, and for an LSTM also the cell state.
State = tuple[Node, ...]


class Gate(NamedTuple):
    """What a gate makes of the input and of the state. All steps share these ops, and so their weights."""

    of_input: ops.Dense
    of_state: ops.Dense

    def with_one_bias(self) -> "Gate":
        x, h = self
        return Gate(replace(x, bias=x.bias + h.bias), replace(h, bias=np.zeros_like(h.bias)))


def split_gates(count: int, kernel: Array, recurrent: Array, biases: Array) -> list[Gate]:
    """Weights are [inputs or units, count * units]. The input's biases may be followed by the state's."""
    width = count * len(recurrent)
    if {kernel.shape[1:], recurrent.shape[1:]} != {(width,)} or biases.size not in (width, 2 * width):
        raise Refusal(f"its weights {kernel.shape} and {recurrent.shape} and biases {biases.shape} do not match")
    bias, state_bias = np.pad(biases.ravel(), (0, 2 * width - biases.size)).reshape(2, width)
    parts = (map(np.array, np.split(array, count, axis=-1)) for array in (kernel, bias, recurrent, state_bias))
    return [Gate(ops.Dense(w, b), ops.Dense(r, c)) for w, b, r, c in zip(*parts, strict=True)]


@dataclass
class Cell:
    """The plain cell, with one gate: h = activate(W x + R h)."""

    name: str
    gates: list[Gate]
    activate: Apply

    def __post_init__(self) -> None:
        self.gates = [gate.with_one_bias() for gate in self.gates]

    def step(self, shares: Sequence[Node], h: Node | None = None, c: Node | None = None) -> State:
        """`shares` are what each gate makes of this step's input."""
        return (self.activate(self._sum(shares, 0, h)),)

    def _sum(self, shares: Sequence[Node], gate: int, h: Node | None) -> Node:
        return self._node(ops.Add(), shares[gate], self._node(self.gates[gate].of_state, h)) if h else shares[gate]

    def _node(self, op: ops.Op, *inputs: Node) -> Node:
        return Node(op, inputs, self.name)

    def _product(self, left: Node, right: Node) -> Node:
        return self._node(ops.Multiply(), left, right)


@dataclass
class LstmCell(Cell):
    """The gates are input, forget, candidate and output: c = f * c + i * g, and h = o * activate(c)."""

    squash: Apply
    cell_clip: Clip = LINEAR

    def step(self, shares: Sequence[Node], h: Node | None = None, c: Node | None = None) -> State:
        i, f, o = (self.squash(self._sum(shares, gate, h)) for gate in (0, 1, 3))
        added = self._product(i, self.activate(self._sum(shares, 2, h)))
        c = self._node(ops.Add(), self._product(f, c), added) if c else added
        if self.cell_clip != LINEAR:
            c = self._node(ops.Activate(self.cell_clip), c)
        return self._product(o, self.activate(c)), c


@dataclass
class GruCell(Cell):
    """The gates are update, reset and candidate: h = n + z * (h - n). The reset applies after or before n's weights."""

    squash: Apply
    reset_after: bool

    def __post_init__(self) -> None:
        candidate = self.gates[2]
        super().__post_init__()
        if self.reset_after:
            self.gates[2] = candidate

    def step(self, shares: Sequence[Node], h: Node | None = None, c: Node | None = None) -> State:
        z, r = (self.squash(self._sum(shares, gate, h)) for gate in (0, 1))
        dense = self.gates[2].of_state
        if self.reset_after:
            recalled = self._product(r, self._node(dense, h)) if h else compose.affine(r, self.name, dense.bias)
            n = self.activate(self._node(ops.Add(), shares[2], recalled))
        else:
            n = self.activate(self._sum(shares, 2, h and self._product(r, h)))
        if not h:
            return (self._node(ops.Subtract(), n, self._product(z, n)),)
        return (self._node(ops.Add(), n, self._product(z, self._node(ops.Subtract(), h, n))),)


def unroll(cell: Cell, x: Node, backwards: bool = False) -> tuple[list[Node], State]:
    """Each step's output, in the order of the rows of x (steps, features), and the final state."""
    if len(x.shape) != 2:
        raise Refusal(f"needs steps and features, but gets shape {x.shape}")
    if x.shape[0] > limits.RECURRENT_STEPS:
        raise Refusal(
            f"it has {x.shape[0]:,} steps; the limit is {limits.RECURRENT_STEPS}",
            "Use a shorter window, or shorten it first with a strided Conv1D or a pooling.",
        )
    if len(Graph((x,)).nodes) > limits.LAYERS:
        raise Refusal(f"unrolled, the model has more than {limits.LAYERS:,} layers", "Use fewer recurrent layers.")
    # The input's share needs no state, so it is one layer over all steps.
    projected = [Node(gate.of_input, (x,), cell.name) for gate in cell.gates]
    order = slice(None, None, -1 if backwards else 1)
    state: State = ()
    outputs = []
    for row in range(x.shape[0])[order]:
        pick = ops.Slice((range(row, row + 1), range(projected[0].shape[1])))
        state = cell.step([Node(pick, (whole,), cell.name) for whole in projected], *state)
        outputs.append(state[0])
    return outputs[order], state
