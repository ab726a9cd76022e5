"""Which scales and zero points a target's rules force to be shared.

Scales have the form scale[channel] = factor[family] * profile[strand[channel]]. A family is a set of nodes that
pass codes among themselves unchanged, and it has one zero point. A strand is a set of channels, of any nodes, that must
be scaled alike. Any choice of factors and profile then keeps the rules.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from edgednn.graph import Graph, Node
from edgednn.graph.ops import MaxPool, Move
from edgednn.quantize.contract import Rule, Scales
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class ScaleGroups:
    families: tuple[tuple[Node, ...], ...]
    # Per channel, for every quantized node.
    strands: Mapping[Node, Array]
    strand_count: int


def group_scales(graph: Graph, rules: Mapping[Node, Rule], uniform: Collection[Node]) -> ScaleGroups:
    nodes = [node for node in graph.nodes if rules[node].scales is not Scales.FLOAT]
    starts = np.cumsum([0, *(node.shape[-1] for node in nodes)])
    channels = {node: np.arange(start, stop) for node, start, stop in zip(nodes, starts, starts[1:], strict=False)}
    position = {node: index for index, node in enumerate(nodes)}

    alike = [(channels[node], channels[node][:1]) for node in nodes if node in uniform]
    related = []
    for node in nodes:
        if rules[node].scales in (Scales.INHERITED, Scales.PROPORTIONAL):
            alike.extend(_origins(node, channels))
        if rules[node].scales is Scales.INHERITED:
            sources = [position[source] for source in node.inputs if source in position]
            related.append((np.array(sources, int), np.array([position[node]])))

    families: dict[int, list[Node]] = {}
    for node, family in zip(nodes, _components(len(nodes), related), strict=True):
        families.setdefault(family, []).append(node)
    strand = _components(starts[-1], alike)
    return ScaleGroups(
        tuple(map(tuple, families.values())), {node: strand[channels[node]] for node in nodes}, starts[-1]
    )


def _origins(node: Node, channels: Mapping[Node, Array]) -> Iterator[tuple[Array, Array]]:
    """Pairs of a result's channel and an operand's channel that feeds it."""
    if not isinstance(node.op, Move) or isinstance(node.op, MaxPool):
        yield from ((channels[node], channels[source]) for source in node.inputs if source in channels)
        return
    # Moving the channels' numbers shows where they go. They count from 1 here, because padding is 0.
    operands = (np.broadcast_to(channels.get(source, -1) + 1, (1, *source.shape)) for source in node.inputs)
    moved = node.op.evaluate(*operands).reshape(-1, node.shape[-1]) - 1
    moved = moved[np.append(True, (moved[1:] != moved[:-1]).any(axis=1))]
    rows, columns = np.nonzero(moved >= 0)
    yield channels[node][columns], moved[rows, columns]


def _components(count: int, links: list[tuple[Array, Array]]) -> Array:
    """For each of `count` items, the lowest item that it is linked with, directly or not."""
    root = np.arange(count)
    ends = np.concatenate([np.empty((2, 0), int), *(np.broadcast_arrays(*link) for link in links)], axis=1)
    while (root[ends[0]] != root[ends[1]]).any():
        np.minimum.at(root, root[ends].max(axis=0), root[ends].min(axis=0))
        while (root != root[root]).any():
            root = root[root]
    return root
