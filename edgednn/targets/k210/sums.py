"""Sums that cost next to no bytes, for networks in which they would outweigh the layers that they join."""

import numpy as np

from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import LINEAR, RELU, Activation
from edgednn.graph.folding import per_channel
from edgednn.graph.rewrite import NO_MATCH, Skip, apply_rewrites, rewrite, towards
from edgednn.targets.k210.building import finished, scaled
from edgednn.targets.k210.ops import EvenSum, leaves_room

# Sums with free scales are a little more accurate, and may add this share to the weights.
_TOLERATED_GROWTH = 0.25


def with_even_sums(graph: Graph) -> Graph:
    weights = sum(node.op.weights.size for node in graph.nodes if isinstance(node.op, ops.Weighted))
    matrices = sum(2 * node.shape[-1] ** 2 for node in graph.nodes if isinstance(node.op, ops.Add | ops.PRelu))
    return apply_rewrites(graph, (add_evenly, prelu_evenly)) if matrices > _TOLERATED_GROWTH * weights else graph


def _is_map(node: Node) -> bool:
    return len(node.shape) == 3 and node.size > node.shape[-1] and leaves_room(node, 4)


def _even(node: Node, operands: tuple[Node, ...], sign: int, activation: Activation) -> Node:
    gains = np.full((len(operands), node.shape[-1]), sign, np.float32)
    return towards(node, EvenSum(activation, gains=gains), *operands)


@rewrite(ops.Add)
def add_evenly(node: Node) -> Node | Skip:
    if not _is_map(node) or any(x.shape != node.shape for x in node.inputs):
        return NO_MATCH
    return finished(node, _even(node, node.inputs, 1, node.activation))


@rewrite(ops.PRelu)
def prelu_evenly(node: Node) -> Node | Skip:
    """PReLU(x) = x + (1 - slope) * ReLU(-x). Where x is a sum, its operands stand in for it."""
    (x,), slopes = node.inputs, per_channel(node.op_as(ops.PRelu).slopes, node.shape)
    if slopes is None or not _is_map(node):
        return NO_MATCH
    # Three maps side by side are hard to find a place for, unless they are small.
    is_sum = isinstance(x.op, EvenSum) and x.op.activation == LINEAR and leaves_room(node, 8)
    terms = x.inputs if is_sum else (x,)
    below = _even(node, terms, -1, RELU) if is_sum else scaled(node, x, -1, 0, RELU)
    return finished(node, _even(node, (*terms, scaled(node, below, 1 - slopes, 0, LINEAR)), 1, LINEAR))
