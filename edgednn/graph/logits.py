"""A final log-softmax stays off the device: the logits rank the classes alike, and 8 bits hold them better."""

from dataclasses import replace

import numpy as np

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.graph.core import Graph, Node
from edgednn.graph.ops import LogSoftmax, Reshape, Transpose


def up_to_logits(graph: Graph) -> tuple[Graph, tuple[int | None, ...]]:
    """The graph without its log-softmaxes, and for each output the axis along which one is still to be taken."""
    outputs, axes = zip(*map(_without_log_softmax, graph.outputs), strict=True)
    shortened = Graph(outputs)
    if inner := [node for node in shortened.nodes if isinstance(node.op, LogSoftmax)]:
        explanation = "a log-softmax is supported only at an output. Remove what follows it, or use a softmax."
        raise UnsupportedLayers("The model cannot be compiled", (Problem(node.name, explanation) for node in inner))
    return shortened, axes


def _without_log_softmax(output: Node) -> tuple[Node, int | None]:
    last, moves = output, []
    while isinstance(last.op, Reshape | Transpose):
        moves.append(last)
        (last,) = last.inputs
    if not isinstance(last.op, LogSoftmax):
        return output, None
    (logits,), classes = last.inputs, last.shape[-1]
    # Sending row numbers through the moves shows along which axis each row ends up.
    rows = (np.arange(last.size) // classes).reshape(1, *last.shape)
    for move in reversed(moves):
        logits, rows = replace(move, inputs=(logits,), qparams=None), move.op.evaluate(rows)
    axes = (axis for axis, size in enumerate(output.shape) if size == classes and not np.ptp(rows[0], axis).any())
    return next(((logits, axis) for axis in axes), (output, None))
