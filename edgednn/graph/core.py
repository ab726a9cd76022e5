"""Nodes and graphs. Both are immutable: a rewrite builds a new graph."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import numpy as np

from edgednn import limits
from edgednn.errors import Refusal
from edgednn.graph.activations import LINEAR, Activation
from edgednn.graph.ops import Input, Op, Shape
from edgednn.graph.qparams import QuantParams
from firmware_sim.kernels import Array

SomeOp = TypeVar("SomeOp", bound=Op)
Value = TypeVar("Value")


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """An op applied to other nodes, and the tensor that results.

    `name` is the user's name for the layer. A layer may take several nodes: the last of them in the graph's order holds
    the layer's own output. `merged` names the earlier layers that were folded into this node.
    """

    op: Op
    inputs: tuple["Node", ...]
    name: str
    merged: tuple[str, ...] = ()
    # Set where they are already decided: on raw pixels, and throughout a source that came quantized.
    qparams: QuantParams | None = None
    shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        shape = tuple(map(int, self.op.shape(*(source.shape for source in self.inputs))))
        if min(shape, default=0) < 1:
            raise Refusal(f"its output would have the empty shape {shape}", "Use a larger input.")
        if math.prod(shape) > limits.TENSOR_ELEMENTS:
            raise Refusal(f"its output {shape} has more than {limits.TENSOR_ELEMENTS:,} elements")
        object.__setattr__(self, "shape", shape)

    def __repr__(self) -> str:
        return f"<{type(self.op).__name__} {self.name!r} {self.shape}>"

    def op_as(self, kind: type[SomeOp]) -> SomeOp:
        """The op, where the caller already knows its kind."""
        assert isinstance(self.op, kind)
        return self.op

    def behind(self, *kinds: type[Op]) -> "Node":
        """This node, or the first one upstream of it whose op is none of these one-operand kinds."""
        node = self
        while isinstance(node.op, kinds):
            (node,) = node.inputs
        return node

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def activation(self) -> Activation:
        return getattr(self.op, "activation", LINEAR)

    @property
    def layers(self) -> tuple[str, ...]:
        """The source layers that this node computes. The first does the work, so messages name that one."""
        return tuple(dict.fromkeys((*self.merged, self.name)))


@dataclass(frozen=True, eq=False)
class Graph:
    """Everything that the outputs depend on. There is one input."""

    outputs: tuple[Node, ...]

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """Each node after those it reads, depth first."""
        ordered: dict[Node, None] = {}
        stack = list(reversed(self.outputs))
        while stack:
            waiting = [source for source in stack[-1].inputs if source not in ordered]
            if waiting:
                stack.append(waiting[0])
            else:
                ordered[stack.pop()] = None
        return tuple(ordered)

    @cached_property
    def input(self) -> Node:
        (node,) = (node for node in self.nodes if isinstance(node.op, Input))
        return node

    @cached_property
    def readers(self) -> dict[Node, list[Node]]:
        """For each node, those that take it as an operand, once per use."""
        readers: dict[Node, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for source in node.inputs:
                readers[source].append(node)
        return readers

    def uses(self, node: Node) -> int:
        return len(self.readers[node]) + self.outputs.count(node)

    def tail(self, passes: Callable[[Node], bool]) -> set[Node]:
        """The nodes from which every way to the outputs leads only through nodes that pass the test."""
        tail: set[Node] = set()
        for node in reversed(self.nodes):
            if all(reader in tail and passes(reader) for reader in self.readers[node]):
                tail.add(node)
        return tail

    def walk(self, start: Value, compute: Callable[[Node, list[Value]], Value]) -> Iterator[tuple[Node, Value]]:
        """`compute(node, operands)` for each node in order, keeping only live values. The input gets `start`."""
        live: dict[Node, Value] = {}
        for node in self.nodes:
            live[node] = compute(node, [live[source] for source in node.inputs] or [start])
            yield node, live[node]
            for source in {node, *node.inputs}:
                if self.readers[source][-1:] in ([], [node]):
                    del live[source]

    def values(self, batch: Array) -> Iterator[tuple[Node, Array]]:
        """Every node's float result."""
        return self.walk(np.asarray(batch, np.float32), lambda node, operands: node.op.evaluate(*operands))

    def evaluate(self, batch: Array) -> list[Array]:
        results = {node: value for node, value in self.values(batch) if node in self.outputs}
        return [results[node] for node in self.outputs]
