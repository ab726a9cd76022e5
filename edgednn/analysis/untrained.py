"""Making an untrained network fit for a trial compilation."""

from dataclasses import replace

import numpy as np

from edgednn.graph import Graph, Node
from edgednn.graph.ops import Weighted
from edgednn.graph.rewrite import rebuild
from firmware_sim.kernels import Array

_FADED, _EXPLODED = 0.03, 1e6


def revived(graph: Graph, samples: Array) -> Graph:
    """The same layers, with rescaled weights wherever the signal fades or explodes.

    Before training, batch normalisation does nothing, and values shrink with every layer to where no runtime has a
    scale for them. Size and speed do not depend on the weights' values.
    """
    values: dict[Node, Array] = {}

    def remake(original: Node, node: Node) -> Node:
        operands, op = [values[source] for source in original.inputs] or [samples], node.op
        if isinstance(op, Weighted) and op.weight_scale is None:
            level = float(np.abs(replace(op, weights=op.weights.astype(np.float64)).product(operands[0])).mean())
            if 0 < level < _FADED or level > _EXPLODED:
                weights = (op.weights.astype(np.float64) / level).astype(np.float32)
                node = replace(node, op=replace(op, weights=weights, moments=None))
        values[original] = node.op.evaluate(*operands)
        for source in {*original.inputs}:
            if graph.readers[source][-1] is original:
                del values[source]
        return node

    return rebuild(graph, remake)
