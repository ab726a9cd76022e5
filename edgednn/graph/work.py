"""Refusing a network that asks for far more than any microcontroller has, before any of it is computed."""

import math
from collections.abc import Callable

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.graph.core import Graph, Node
from edgednn.graph.ops import AveragePool, Conv, Input, MaxPool, Weighted, padded_size


def check_work(graph: Graph, title: str) -> None:
    """`title` is what the message calls the model."""
    measures: list[tuple[str, Callable[[list[int]], int], Callable[[Node], int], int]] = [
        ("input values", sum, lambda node: node.size * isinstance(node.op, Input), limits.INPUT_ELEMENTS),
        ("values in one layer", max, _values, limits.LAYER_ELEMENTS),
        ("values in all layers", sum, _values, limits.TOTAL_ELEMENTS),
        ("weights", sum, _weights, limits.TOTAL_WEIGHTS),
        ("operations", sum, _operations, limits.TOTAL_OPERATIONS),
    ]
    excesses = [
        f"  {amount:,} {what}, most at {max(graph.nodes, key=measure).name!r}; the limit is {limit:,}."
        for what, combine, measure, limit in measures
        if (amount := combine(list(map(measure, graph.nodes)))) > limit
    ]
    if excesses:
        headline = f"{title} is far too large for a microcontroller. For each sample it has:"
        raise EdgeDNNError("\n".join((headline, *excesses, "  Use a smaller input or a smaller network.")))


def _values(node: Node) -> int:
    """A window works on a padded copy of its input, which may be far larger than what comes out."""
    if isinstance(node.op, Conv | MaxPool | AveragePool):
        return max(node.size, padded_size(node.op.window, node.inputs[0].shape))
    return node.size


def _weights(node: Node) -> int:
    return node.op.weights.size if isinstance(node.op, Weighted) else 0


def _operations(node: Node) -> int:
    if isinstance(node.op, MaxPool | AveragePool):
        return node.size * math.prod(node.op.window.size)
    return node.op.macs(node.shape)
