"""Changing which channels a layer gives, and in what order, with the layers after it made to match."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgednn.graph import ops
from edgednn.graph.core import Graph, Node
from edgednn.graph.rewrite import NO_MATCH, Skip, instead, rewrite
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class ChannelGroup(ops.Slice):
    """A run of a layer's channels. Nothing else reads them, so a layer of its own can compute it at no extra cost."""


@dataclass(frozen=True, eq=False)
class Rejoin(ops.Concat):
    """Groups of channels that were parted in order to have different scales."""


def mixes_channels(node: Node) -> bool:
    """Whether every output has a weight for every input."""
    return isinstance(node.op, ops.Weighted) and node.op.groups == 1


def is_gating(node: Node) -> bool:
    """A product whose second operand has one value for each channel, as in squeeze-and-excite."""
    if not isinstance(node.op, ops.Multiply) or len(node.inputs) != 2:
        return False
    x, gate = node.inputs
    return gate.size == gate.shape[-1] == node.shape[-1] < x.size == node.size


def gates_for_weights(graph: Graph, node: Node) -> bool:
    """Gating whose result only weights read, which can undo any scales."""
    weighted = all(isinstance(reader.op, ops.Weighted) for reader in graph.readers[node])
    return is_gating(node) and weighted and node not in graph.outputs and node.qparams is None


def is_channelwise(node: Node) -> bool:
    """Whether each channel depends on only the same channel of the first operand, and on constants or a gate."""
    if not node.inputs or node.shape[-1] != node.inputs[0].shape[-1]:
        return False
    if isinstance(node.op, ops.Conv):
        return node.op.groups == node.shape[-1] > 1
    plain = ops.MaxPool | ops.AveragePool | ops.Resize | ops.Activate | ops.Pad | ops.Reshape
    return isinstance(node.op, plain) or is_gating(node)


def joins_channels(node: Node) -> bool:
    return isinstance(node.op, ops.Concat) and node.op.axis == len(node.shape) - 1


def joined_channels(node: Node) -> list[Array]:
    """Numbers for each operand's channels, counted through all the operands in turn."""
    ends = np.cumsum([source.shape[-1] for source in node.inputs])
    return np.split(np.arange(ends[-1]), ends[:-1])


def channel_origins(node: Node) -> Iterator[tuple[Node, Array, Array]]:
    """Each operand, with pairs of a result's channel and a channel of that operand which feeds it."""
    channels = np.arange(node.shape[-1])
    if isinstance(node.op, ops.Slice):
        yield node.inputs[0], channels, np.array(node.op.kept[-1])
    elif not isinstance(node.op, ops.Move) or isinstance(node.op, ops.MaxPool):
        yield from ((source, channels, channels % source.shape[-1]) for source in node.inputs)
    else:
        # Moving the channels' numbers shows where they go. They count from 1 here, because padding is 0.
        numbers = [own.astype(np.int32) + 1 for own in joined_channels(node)]
        moved = node.op.evaluate(*map(np.broadcast_to, numbers, [(1, *source.shape) for source in node.inputs]))
        moved = moved.reshape(-1, len(channels))
        moved = moved[np.append(True, (moved[1:] != moved[:-1]).any(axis=1))]
        for own, source in zip(numbers, node.inputs, strict=True):
            rows, columns = np.nonzero((moved >= own[0]) & (moved <= own[-1]))
            yield source, columns, moved[rows, columns] - own[0]


def takes_any_order(graph: Graph) -> set[Node]:
    """The nodes whose channels only ever end in weights, which can take them in any order."""
    free: set[Node] = set()

    def accepts(reader: Node, node: Node) -> bool:
        if is_gating(reader):
            return reader in free and reader.inputs[0] is node and _is_private_layer(graph, reader.inputs[1])
        return mixes_channels(reader) or (reader in free and (is_channelwise(reader) or joins_channels(reader)))

    for node in reversed(graph.nodes):
        if node not in graph.outputs and all(accepts(reader, node) for reader in graph.readers[node]):
            free.add(node)
    return free


def _is_private_layer(graph: Graph, gate: Node) -> bool:
    passes = isinstance(gate.op, ops.Activate | ops.Reshape) and is_channelwise(gate)
    return graph.uses(gate) == 1 and (_is_private_layer(graph, gate.inputs[0]) if passes else mixes_channels(gate))


def with_order(
    graph: Graph, orders: Mapping[Node, Array], finish: Callable[[Node, Node, Array], Node] = lambda old, new, _: new
) -> Graph:
    """Each of these layers gives only the listed channels, in that order. They must be among `takes_any_order`.

    `finish` may replace any node by an equal one. It gets the original, the new node, and the channels that it holds.
    """
    held: dict[Node, Array] = {}
    remade: dict[Node, Node] = {}
    for old in graph.nodes:
        op, inputs = old.op, [remade[source] for source in old.inputs]
        arriving = [held.get(source, np.arange(source.shape[-1])) for source in old.inputs]
        if not held.keys().isdisjoint(old.inputs):
            if isinstance(op, ops.Weighted) and mixes_channels(old):
                op = replace(op, weights=op.weights[..., arriving[0], :])
            elif joins_channels(old):
                held[old] = np.concatenate(list(map(np.take, joined_channels(old), arriving)))
            else:
                held[old] = arriving[0]
                inputs[1:] = [_gate_for(gate, arriving[0]) for gate in inputs[1:]]
        if old in orders:
            held[old] = orders[old]
        new = _giving(old, op, inputs, held[old]) if old in held else replace(old, op=op, inputs=tuple(inputs))
        remade[old] = finish(old, new, held.get(old, np.arange(old.shape[-1])))
    return Graph(tuple(remade[node] for node in graph.outputs))


def _gate_for(gate: Node, channels: Array) -> Node:
    inputs = list(gate.inputs) if mixes_channels(gate) else [_gate_for(gate.inputs[0], channels)]
    return _giving(gate, gate.op, inputs, channels)


def _giving(node: Node, op: ops.Op, inputs: list[Node], channels: Array) -> Node:
    if isinstance(op, ops.Weighted):
        op = with_outputs(op, channels)
    elif isinstance(op, ops.Reshape):
        op = ops.Reshape((*op.size[:-1], len(channels)))
    return reordered(node, op, *inputs)


def reordered(node: Node, op: ops.Op, *inputs: Node) -> Node:
    """Under another name, as its values are not the layer's."""
    qparams = node.qparams and node.qparams.widest(op.shape(*(x.shape for x in inputs))[-1])
    return Node(op, inputs, f"{node.name.removesuffix(' (reordered)')} (reordered)", node.layers, qparams)


def with_outputs(layer: ops.Weighted, channels: Array) -> ops.Weighted:
    """For a layer that is not grouped, or a depthwise one, which then also takes only those channels."""
    if isinstance(layer, ops.Conv) and layer.groups > 1:
        layer = replace(layer, groups=len(channels))

    def picked(values: Array) -> Array:
        return np.broadcast_to(values, len(bias))[channels]

    bias, moments, scale = layer.bias, layer.moments, layer.weight_scale
    return replace(
        layer,
        weights=layer.weights[..., channels],
        bias=picked(bias),
        moments=moments and ops.Moments(picked(moments.mean), picked(moments.std)),
        weight_scale=None if scale is None else picked(scale),
    )


@rewrite(ChannelGroup)
def fold_channel_group(node: Node) -> Node | Skip:
    (layer,), channels = node.inputs, node.op_as(ChannelGroup).kept[-1]
    if not isinstance(layer.op, ops.Conv) or not (mixes_channels(layer) or is_channelwise(layer)):
        return Skip("no plain or depthwise convolution gives the channels")
    (x,) = layer.inputs
    if layer.op.groups > 1:
        x = Node(ops.Slice.along(x.shape, -1, channels), (x,), f"{node.name} (input)", node.merged)
    return instead(node, with_outputs(layer.op, np.array(channels)), x)


@rewrite(ops.Multiply)
def put_gate_second(node: Node) -> Node | Skip:
    swapped = replace(node, inputs=node.inputs[::-1])
    return swapped if is_gating(swapped) else NO_MATCH
