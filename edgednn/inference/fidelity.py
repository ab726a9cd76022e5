"""A compiled model against its float source, layer by layer."""

import math
from collections.abc import Sequence

from edgednn.graph import Graph, Node
from edgednn.graph.evaluation import chunks
from edgednn.graph.logits import up_to_logits
from edgednn.inference.model import CompiledModel
from edgednn.manifest import LayerPlace
from edgednn.outputs.fidelity import ErrorMeter, Fidelity
from firmware_sim.kernels import Array

# Values of all the graph's tensors to work on at once.
_TRACE_VALUES = 2**24


def compare_layers(graph: Graph, model: CompiledModel, samples: Array) -> tuple[Fidelity, ...]:
    """Every layer with a place in the compiled file, against the source's graph as it was read, in that graph's order.

    Error is carried forward, so it enters where the SQNR drops.
    """
    graph, _ = up_to_logits(graph)
    names = _placed_nodes(graph, model.layout.layers)
    meters = {node: ErrorMeter(names[node]) for node in graph.nodes if node in names}
    for chunk in chunks(samples, _TRACE_VALUES // sum(graph_node.size for graph_node in meters or graph.nodes)):
        compiled = model.layer_outputs(chunk)
        for node, exact in graph.values(model.input.to_source(chunk)):
            if node in meters:
                meters[node].add(exact, compiled[names[node]])
    return tuple(meter.result() for meter in meters.values())


def _placed_nodes(graph: Graph, places: Sequence[LayerPlace]) -> dict[Node, str]:
    """A layer's output is the last of its nodes; a reader may have put a change of layout behind it."""
    by_shape = {(node.name, node.shape): node for node in graph.nodes}
    by_size = {(node.name, node.size): node for node in graph.nodes}
    found = (
        by_shape.get((place.name, place.shape)) or by_size.get((place.name, math.prod(place.shape)))
        for place in {place.name: place for place in places}.values()
    )
    return {node: node.name for node in found if node}
