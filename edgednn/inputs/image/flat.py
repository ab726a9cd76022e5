"""A colour image laid flat: as interleaved pixels by Keras, and as one plane after another by PyTorch."""

import numpy as np

from edgednn.graph import Graph, Node, ops
from edgednn.graph.rewrite import substitute
from edgednn.readers.source import Source

_STANDARD_ERRORS = 5


def takes_planes(source: Source, image: ops.Shape) -> bool:
    """Training makes the weights of neighbouring pixels alike, which shows how far apart the rows lie."""
    graph, (_, width, channels) = source.graph, image
    first = next((node.op for node in graph.nodes if isinstance(node.op, ops.Weighted)), None)
    if isinstance(first, ops.Dense) and len(weights := first.weights) == graph.input.size > 2 * width * channels:
        centred, last = weights - weights.mean(axis=0), len(weights) - width * channels
        votes = np.sign(centred[:last] * centred[width : last + width]) - np.sign(centred[:last] * centred[-last:])
        if abs(votes.sum()) > _STANDARD_ERRORS * np.sqrt(np.square(votes).sum()):
            return bool(votes.sum() > 0)
    return source.format == "onnx"


def from_planes(graph: Graph, image: ops.Shape) -> Graph:
    """The same network, for an image whose channels come last."""
    name = graph.input.name
    pixels = Node(ops.Input(image), (), name)
    planes = Node(ops.Transpose((2, 0, 1)), (pixels,), name)
    return substitute(graph, graph.input, Node(ops.Reshape(graph.input.shape), (planes,), name))
