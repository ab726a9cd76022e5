"""Results in units of their own, such as a temperature beside a pressure, which one 8-bit scale cannot hold.

The layers that make them give (value - shift) / scale instead, and each target restores the units in its own way.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from edgednn.graph import ops
from edgednn.graph.activations import LINEAR, RELU, Leaky
from edgednn.graph.core import Graph, Node
from edgednn.graph.evaluation import evaluate
from edgednn.graph.rewrite import rebuild
from firmware_sim.kernels import Array

# For each such layer, the map from its standardised result back to its own.
Units = Mapping[Node, ops.Affine]

# The quantizer's margin suits the widest value. The others get this much more, as their tails may be longer.
_HEADROOM = 2
# Relative to its size, a value's range is not made narrower than this.
_FINEST = 1e-4


def own_units(graph: Graph, outputs: Collection[Node], samples: Array, centred: bool) -> Units:
    """For the layers behind these outputs. Unless `centred`, the samples tell only how large each value is."""
    tail = graph.tail(lambda node: isinstance(node.op, ops.Rearrangement))
    layers = [node for node in Graph(tuple(outputs)).nodes if node in tail and _can_rescale(node)]
    if not layers:
        return {}
    ranges = {}
    for node, values in zip(layers, evaluate(Graph(tuple(layers)), samples), strict=True):
        rows = values.reshape(-1, node.shape[-1]).astype(np.float64)
        shiftable = centred and node.activation == LINEAR
        centre = (rows.min(axis=0) + rows.max(axis=0)) / 2 * shiftable
        ranges[node] = centre, np.maximum(np.abs(rows - centre).max(axis=0), _FINEST * np.abs(centre))
    widest = max(reach.max() for _, reach in ranges.values()) or 1.0
    return {
        node: ops.Affine(np.where(reach > 0, np.minimum(_HEADROOM * reach, widest), widest), centre)
        for node, (centre, reach) in ranges.items()
    }


def _can_rescale(node: Node) -> bool:
    if isinstance(node.op, ops.Weighted):
        return not node.qparams and (node.op.activation in (LINEAR, RELU) or isinstance(node.op.activation, Leaky))
    return not node.qparams and isinstance(node.op, ops.Affine)


def standardised(graph: Graph, units: Units, restore: Callable[[ops.Affine], ops.Op] | None = None) -> Graph:
    """With `restore`, the op that it makes follows each of those layers. Without, the outputs stay standardised."""

    def remake(original: Node, node: Node) -> Node:
        # The names tell layer-by-layer comparisons that these are no longer the source's values.
        renamed = replace(node, name=f"{node.name} (standardised)", merged=node.layers)
        if unit := units.get(original):
            layer = replace(renamed, op=_divided(node.op, unit))
            return Node(restore(unit), (layer,), node.name, node.merged) if restore else layer
        return renamed if not restore and not units.keys().isdisjoint(_behind_moves(original)) else node

    return rebuild(graph, remake) if units else graph


def _behind_moves(node: Node) -> list[Node]:
    return (
        [end for source in node.inputs for end in _behind_moves(source)]
        if isinstance(node.op, ops.Rearrangement)
        else [node]
    )


def _divided(op: ops.Op, unit: ops.Affine) -> ops.Op:
    def linear(factor: Array, constant: Array) -> tuple[Array, Array]:
        return (factor / unit.scale).astype(np.float32), ((constant - unit.shift) / unit.scale).astype(np.float32)

    if isinstance(op, ops.Affine):
        return ops.Affine(*linear(op.scale, op.shift))
    assert isinstance(op, ops.Weighted)
    weights, bias = linear(op.weights, op.bias)
    return replace(op, weights=weights, bias=bias, moments=None, weight_scale=None)


def restoration(output: Node, units: Units) -> ops.Affine | None:
    """From a standardised output to the real one, by channel if that will do, else by value. None if they are equal."""
    if units.keys().isdisjoint(_behind_moves(output)):
        return None

    def constants(node: Node) -> Array:
        """A batch of two: the scales and the shifts."""
        if isinstance(node.op, ops.Rearrangement):
            return node.op.evaluate(*map(constants, node.inputs))
        unit = units.get(node) or ops.Affine(np.ones(()), np.zeros(()))
        return np.array([np.broadcast_to(x, node.shape) for x in (unit.scale, unit.shift)])

    rows = constants(output).reshape(2, -1, output.shape[-1])
    scale, shift = rows[:, 0] if (rows == rows[:, :1]).all() else rows.reshape(2, -1)
    return ops.Affine(scale, shift)
