"""Which scales and zero points a target's rules force to be shared.

Scales have the form scale[channel] = factor[family] * profile[strand[channel]]. A family is a set of nodes that
pass codes among themselves unchanged, and it has one zero point. A strand is a set of channels, of any nodes, that must
be scaled alike. Any choice of factors and profile then keeps the rules.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from edgednn.graph import Graph, Node
from edgednn.graph.channels import channel_origins
from edgednn.quantize.contract import Rule, Scales
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class ScaleGroups:
    families: tuple[tuple[Node, ...], ...]
    # Per channel, for every quantized node.
    strands: Mapping[Node, Array]
    strand_count: int
    # The numbers of the families that share strands, directly or not.
    linked: tuple[tuple[int, ...], ...]


def group_scales(graph: Graph, rules: Mapping[Node, Rule], uniform: Collection[Node]) -> ScaleGroups:
    nodes = [node for node in graph.nodes if rules[node].scales is not Scales.FLOAT]
    starts = np.cumsum([0, *(node.shape[-1] for node in nodes)])
    channels = {node: np.arange(start, stop) for node, start, stop in zip(nodes, starts, starts[1:], strict=False)}
    position = {node: index for index, node in enumerate(nodes)}

    alike = [(channels[node], channels[node][:1]) for node in nodes if node in uniform]
    related: list[tuple[Array, Array]] = []
    proportional: list[tuple[Array, Array]] = []
    for node in nodes:
        if rules[node].scales in (Scales.INHERITED, Scales.PROPORTIONAL):
            alike += [(channels[node][to], channels[x][of]) for x, to, of in channel_origins(node) if x in channels]
            sources = [position[source] for source in node.inputs if source in position]
            link = np.array(sources, int), np.array([position[node]])
            (related if rules[node].scales is Scales.INHERITED else proportional).append(link)

    families: dict[int, list[Node]] = {}
    for node, family in zip(nodes, _components(len(nodes), related), strict=True):
        families.setdefault(family, []).append(node)
    linked: dict[int, list[int]] = {}
    for number, root in enumerate(_components(len(nodes), related + proportional)[list(families)]):
        linked.setdefault(root, []).append(number)
    strand = _components(starts[-1], alike)
    strands = {node: strand[channels[node]] for node in nodes}
    return ScaleGroups(tuple(map(tuple, families.values())), strands, starts[-1], tuple(map(tuple, linked.values())))


def _components(count: int, links: list[tuple[Array, Array]]) -> Array:
    """For each of `count` items, the lowest item that it is linked with, directly or not."""
    root = np.arange(count)
    ends = np.concatenate([np.empty((2, 0), int), *(np.broadcast_arrays(*link) for link in links)], axis=1)
    while (root[ends[0]] != root[ends[1]]).any():
        np.minimum.at(root, root[ends].max(axis=0), root[ends].min(axis=0))
        while (root != root[root]).any():
            root = root[root]
    return root
