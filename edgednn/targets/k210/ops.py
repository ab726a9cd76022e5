"""Ops that only the K210's lowering makes, and what decides where a convolution runs."""

from dataclasses import dataclass, field

import numpy as np

from edgednn.graph import Graph, Node
from edgednn.graph.activations import SIGMOID, Clip
from edgednn.graph.channels import Rejoin, is_gating
from edgednn.graph.ops import Affine, Conv, Elementwise, MaxPool, Op, Reshape, Slice
from edgednn.targets.k210.maps import as_map
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class WeightedSum(Elementwise):
    """Operands of one shape, each times a gain per channel: a 1x1 layer over maps that lie side by side."""

    gains: Array = field(kw_only=True)

    def evaluate(self, *inputs: Array) -> Array:
        return self.activation(np.sum([x * gain for x, gain in zip(inputs, self.gains, strict=True)], axis=0))


@dataclass(frozen=True, eq=False)
class EvenSum(WeightedSum):
    """A sum that treats the codes of all channels alike. That binds its scales, and makes its layer tiny."""


@dataclass(frozen=True, eq=False)
class Logistic(Op):
    """A sigmoid among the outputs, done in float."""

    def evaluate(self, *inputs: Array) -> Array:
        return SIGMOID(inputs[0])


@dataclass(frozen=True, eq=False)
class Dequantize(Op):
    """Gives a standardised result its own units back, as it becomes floats."""

    units: Affine

    def evaluate(self, *inputs: Array) -> Array:
        return self.units.evaluate(*inputs).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Band(Slice):
    """Rows of a map that are cut out in main memory, so that the KPU gets a smaller map and not a narrower view."""


def is_dense(node: Node) -> bool:
    """A convolution as large as its input."""
    op = node.op
    return (
        isinstance(op, Conv) and op.groups == 1 and op.window.size == node.inputs[0].shape[:2] and not op.window.padded
    )


def pool_after(graph: Graph, node: Node) -> Node | None:
    """The max pool that alone uses the node."""
    pools = (reader for reader in graph.readers[node] if isinstance(reader.op, MaxPool))
    return next(pools, None) if graph.uses(node) == 1 else None


def is_group(graph: Graph, node: Node) -> bool:
    """Whether this is the KPU layer of a group of channels. Its codes are not final until the groups rejoin."""
    rejoined = [type(reader.op) for reader in graph.readers[node]] == [Rejoin]
    return rejoined and isinstance(node.op, Conv) and not runs_on_cpu(node)


def exceeds_kpu(shape: kpu.Map) -> bool:
    return shape.height > kpu.MAX_HEIGHT or shape.width > kpu.MAX_WIDTH


def is_long_signal(node: Node) -> bool:
    shape = as_map(node.shape)
    return exceeds_kpu(shape) and min(shape.height, shape.width) < kpu.MIN_SIDE


def runs_on_cpu(node: Node) -> bool:
    return not is_dense(node) and (is_long_signal(node.inputs[0]) or is_long_signal(node))


def leaves_room(node: Node, maps: int) -> bool:
    """Whether KPU RAM holds so many maps of this shape, and a layer can write each at once."""
    shape = as_map(node.shape)
    writable = not exceeds_kpu(shape) and shape.height * shape.width <= kpu.MAX_OUTPUT_PIXELS
    return writable and maps * shape.lines <= kpu.RAM_LINES


def gates_on_kpu(node: Node) -> bool:
    """The KPU's table has no falling segments, so the gate must never be negative."""
    if not is_gating(node) or not leaves_room(node, 7):
        return False
    activation = node.inputs[1].behind(Reshape).activation
    return activation == SIGMOID or (isinstance(activation, Clip) and activation.low >= 0)
