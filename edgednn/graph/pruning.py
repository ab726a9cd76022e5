"""Dropping dead channels: those that weight decay has made constant, and those that no later weight reads."""

from dataclasses import replace

import numpy as np

from edgednn.graph import ops
from edgednn.graph.channels import (
    is_channelwise,
    joined_channels,
    joins_channels,
    mixes_channels,
    takes_any_order,
    with_order,
)
from edgednn.graph.core import Graph, Node
from edgednn.graph.rewrite import rebuild
from firmware_sim.formats.records import align
from firmware_sim.kernels import Array

# Beside the layer's largest weight, one this small is far below what float32 can add to a sum.
_NEGLIGIBLE = 1e-12
# The KPU's lines and the Arm kernels' words hold this many channels.
_MULTIPLE = 4


def without_dead_channels(graph: Graph) -> Graph:
    if not any(_has_dead_weights(node.op) for node in graph.nodes if isinstance(node.op, ops.Weighted)):
        return graph
    graph = _with_constants_in_biases(graph)
    free = takes_any_order(graph)
    read = {node: np.full(node.shape[-1], node not in free) for node in graph.nodes}
    for node in reversed(graph.nodes):
        if mixes_channels(node):
            read[node.inputs[0]] |= _alive(node.op_as(ops.Weighted))[:, read[node]].any(axis=1)
        elif joins_channels(node):
            for source, own in zip(node.inputs, joined_channels(node), strict=True):
                read[source] |= read[node][own]
        elif is_channelwise(node):
            read[node.inputs[0]] |= read[node]
    kept = {node: kept_channels(read[node]) for node in filter(mixes_channels, graph.nodes)}
    return with_order(graph, {node: channels for node, channels in kept.items() if len(channels) < node.shape[-1]})


def kept_channels(read: Array) -> Array:
    """The numbers of the channels that are read, and of enough others to make up a multiple of four."""
    count = align(max(read.sum(), 1), _MULTIPLE)
    return np.sort(np.argsort(~read, kind="stable")[:count])


def _alive(layer: ops.Weighted) -> Array:
    """For each [input, output], whether any of its taps counts."""
    taps = layer.weights.reshape(-1, *layer.weights.shape[-2:])
    least = _NEGLIGIBLE * max(taps.max(), -taps.min())
    alive: Array = ((taps > least) | (taps < -least)).any(axis=0)
    return alive


def _has_dead_weights(layer: ops.Weighted) -> bool:
    alive = _alive(layer)
    return not (alive.any(axis=0).all() and alive.any(axis=1).all())


def _with_constants_in_biases(graph: Graph) -> Graph:
    """No layer reads a constant channel any more, unless its padding tells that constant from zero."""
    # Per channel, with NaN for one that varies.
    constants: dict[Node, Array] = {}

    def remake(old: Node, node: Node) -> Node:
        constants[old] = np.full(node.shape[-1], np.nan)
        layer = node.op
        if isinstance(layer, ops.MaxPool | ops.AveragePool | ops.Resize | ops.Reshape) and is_channelwise(node):
            constants[old] = constants[old.inputs[0]]
        if not isinstance(layer, ops.Weighted) or not (mixes_channels(node) or is_channelwise(node)):
            return node
        x = constants[old.inputs[0]].reshape((-1, 1) if mixes_channels(node) else (1, -1))
        known = x == 0 if layer.window.padded else np.isfinite(x)
        folded = layer
        if known.any():
            taps = layer.weights.reshape(-1, *layer.weights.shape[-2:])
            shift = np.einsum("tio,io->o", taps, np.broadcast_to(np.where(known, x, 0), taps.shape[1:]))
            folded = replace(layer, weights=layer.weights * ~known, bias=(layer.bias + shift).astype(np.float32))
        varies = (_alive(layer) & ~known).any(axis=0)
        constants[old] = np.where(varies, np.nan, layer.activation(folded.bias))
        return replace(node, op=folded) if known.any() else node

    return rebuild(graph, remake)
