"""What follows a model's last convolutions, as a function of their results."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import SIGMOID, Clip
from edgednn.graph.folding import channel_constants
from firmware_sim.kernels import Array

# What reaches the outputs of a channel: nothing but what is decoded from it, itself, its sigmoid, or its softmax.
DECODED, RAW, SIGMOID_OF, SOFTMAX_OF = _FATES = "drsm"


@dataclass(frozen=True, eq=False)
class Tail:
    graph: Graph
    # The last convolutions' results, in the order in which the outputs take them.
    heads: Sequence[Node]

    @classmethod
    def of(cls, graph: Graph) -> "Tail | None":
        """None unless the model takes an image, and all its last layers with weights give maps."""
        needed, heads = set(graph.outputs), set()
        for node in reversed(graph.nodes):
            if node in needed and (_is_trained(node) or not node.inputs):
                heads.add(node)
            elif node in needed:
                needed.update(node.inputs)
        if len(graph.input.shape) != 3 or not all(isinstance(head.op, ops.Conv) for head in heads):
            return None
        return cls(graph, [_scaled(graph, node) for node in graph.nodes if node in heads])

    @cached_property
    def levels(self) -> list[list[Node]]:
        """The heads that share each grid."""
        grids: dict[ops.Shape, list[Node]] = {}
        for head in self.heads:
            grids.setdefault(head.shape[:2], []).append(head)
        return list(grids.values())

    @property
    def is_rectified(self) -> bool:
        """Every head goes through a ReLU, as a backbone's feature maps do and no head of logits does."""

        def rectified(head: Node) -> bool:
            activations = (getattr(node.op, "activation", None) for node in (head, *self.graph.readers[head]))
            return any(isinstance(activation, Clip) and activation.low == 0 for activation in activations)

        return all(map(rectified, self.heads))

    @cached_property
    def fates(self) -> dict[Node, str]:
        """For each head, a letter for each channel. Every value is tagged with its channel and what befell it."""

        def follow(node: Node, tags: list[Array]) -> Array:
            activation = node.op.activation if isinstance(node.op, ops.Activate) else None
            if isinstance(node.op, ops.Move):
                return node.op.evaluate(*tags)
            if isinstance(activation, Clip):
                return tags[0]
            if activation == SIGMOID or isinstance(node.op, ops.Softmax):
                fate = _FATES.index(SIGMOID_OF if activation else SOFTMAX_OF)
                return np.where(tags[0] % 4 == 1, tags[0] - 1 + fate, 0)
            return np.zeros((1, *node.shape), np.int32)

        starts = list(accumulate((head.shape[-1] for head in self.heads), initial=0))
        channels = [np.arange(start, stop, dtype=np.int32) for start, stop in pairwise(starts)]
        tagged = [
            np.broadcast_to(4 * own + 1, (1, *head.shape)) for head, own in zip(self.heads, channels, strict=True)
        ]
        seen = np.flatnonzero(np.bincount(np.concatenate([tags.ravel() for tags in self._run(tagged, follow)])))
        fates = np.zeros(starts[-1], int)
        np.maximum.at(fates, seen // 4, seen % 4)
        return {
            head: "".join(_FATES[fate] for fate in fates[own]) for head, own in zip(self.heads, channels, strict=True)
        }

    def evaluate(self, heads: Sequence[Array]) -> list[Array]:
        """The model's outputs if its last convolutions gave these."""
        with np.errstate(all="ignore"):
            return self._run(heads, lambda node, operands: node.op.evaluate(*operands))

    def _run(self, heads: Sequence[Array], compute: Callable[[Node, list[Array]], Array]) -> list[Array]:
        values = dict(zip(self.heads, heads, strict=True))
        for node in self.graph.nodes:
            if node not in values and node.inputs and all(x in values for x in node.inputs) and not _is_trained(node):
                values[node] = compute(node, [values[x] for x in node.inputs])
        return [values[node] for node in self.graph.outputs]


def _is_trained(node: Node) -> bool:
    """The mean of a distribution over bins is written as a layer with fixed weights, after a softmax."""
    if not isinstance(node.op, ops.Weighted):
        return False
    return not isinstance(node.inputs[0].behind(ops.Reshape, ops.Transpose, ops.Activate).op, ops.Softmax)


def _scaled(graph: Graph, node: Node) -> Node:
    """Past the bias, normalisation or scale that belongs to the layer, and a pixel shuffle that gives it its grid."""
    while graph.uses(node) == 1 and graph.readers[node]:
        (reader,) = graph.readers[node]
        scales = isinstance(reader.op, ops.Affine) and channel_constants(reader.op, reader.shape)
        if not (scales or isinstance(reader.op, ops.DepthToSpace)):
            break
        node = reader
    return node
