"""Channel shuffles cost nothing once the layers around them read and write their channels in another order.

Moves that only pick channels become one `Take`. Its order is handed on until a layer's weights absorb it, and what is
left only selects, which slices can do.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgednn.graph import folding, ops
from edgednn.graph.channels import joined_channels, reordered, with_outputs
from edgednn.graph.core import Graph, Node
from edgednn.graph.rewrite import NO_MATCH, Skip, apply_rewrites, instead, rewrite, towards
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window

# Beyond this, one layer that copies is cheaper.
_MOST_SLICES = 10


@dataclass(frozen=True, eq=False)
class Take(ops.Move):
    """These channels of a map, in this order. No target meets one."""

    channels: Array

    def shape(self, *inputs: ops.Shape) -> ops.Shape:
        return (*inputs[0][:-1], len(self.channels))

    def evaluate(self, *inputs: Array) -> Array:
        return inputs[0][..., self.channels]


_REARRANGING = (ops.Reshape, ops.Transpose, ops.Slice, Take)


def fold_shuffles(graph: Graph) -> Graph:
    rewrites = (recognise_take, recognise_stack, take_from_weights, absorb_order, hand_order_on, concatenate_unordered)
    return apply_rewrites(apply_rewrites(graph, rewrites), (take_as_slices,))


@rewrite(_REARRANGING)
def recognise_take(node: Node) -> Node | Skip:
    """Exporters spell a shuffle in many ways, so send the elements' numbers through the moves."""
    moves, (source,) = [node], node.inputs
    while isinstance(source.op, Take) or source.shape[:-1] != node.shape[:-1]:
        if not isinstance(source.op, _REARRANGING):
            return NO_MATCH
        moves.append(source)
        (source,) = source.inputs
    if len(node.shape) != 3 or len(moves) == 1:
        return NO_MATCH
    numbers = start = np.arange(source.size, dtype=np.int32).reshape(1, *source.shape)
    for move in reversed(moves):
        numbers = move.op.evaluate(numbers)
    channels = numbers[0, 0, 0]
    if channels.max() >= source.shape[-1] or (numbers != start[..., channels]).any():
        return Skip("it moves values between pixels")
    return instead(node, Take(channels), source)


@rewrite(ops.Concat)
def recognise_stack(node: Node) -> Node | Skip:
    """Keras turns RGB into BGR by stacking single channels."""
    parts = [_picked(x) for x in node.inputs]
    if len(node.shape) != 3 or node.op_as(ops.Concat).axis != 2 or len({source for source, _ in parts}) > 1:
        return NO_MATCH
    channels = np.concatenate([channels for _, channels in parts])
    if len(set(channels.tolist())) < len(channels):
        return Skip("it repeats channels")
    return instead(node, Take(channels), parts[0][0])


def _picked(x: Node) -> tuple[Node, Array]:
    """The map of which x holds some channels, and which."""
    if isinstance(x.op, Take):
        return x.inputs[0], x.op.channels
    if isinstance(x.op, ops.Slice) and x.op.kept[:-1] == tuple(map(range, x.inputs[0].shape[:-1])):
        return x.inputs[0], np.array(x.op.kept[-1])
    return x, np.arange(x.shape[-1])


def _ascending(x: Node) -> tuple[Node, Array | None]:
    """The channels of x in the order in which they lie anyway and, if that is another, each one's place in x."""
    if not isinstance(x.op, Take) or (np.diff(x.op.channels) > 0).all():
        return x, None
    order, (source,) = np.argsort(x.op.channels), x.inputs
    if np.array_equal(x.op.channels[order], np.arange(source.shape[-1])):
        return source, order
    return reordered(x, Take(x.op.channels[order]), source), order


@rewrite(Take, fed_by=ops.Conv)
def take_from_weights(node: Node) -> Node | Skip:
    (layer,) = node.inputs
    if (conv := layer.op_as(ops.Conv)).groups > 1:
        return Skip("the layer's channels are grouped")
    return instead(node, with_outputs(conv, node.op_as(Take).channels), *layer.inputs, absorbing=layer)


@rewrite(ops.Weighted)
def absorb_order(node: Node) -> Node | Skip:
    layer, (source, order) = node.op_as(ops.Weighted), _ascending(node.inputs[0])
    if order is None or layer.weights.shape[-2] != len(order):
        return NO_MATCH
    return instead(node, replace(layer, weights=layer.weights[..., order, :]), source)


@rewrite((ops.Conv, ops.Affine, ops.Activate, ops.MaxPool, ops.AveragePool, ops.Resize, ops.Pad))
def hand_order_on(node: Node) -> Node | Skip:
    """What treats each channel on its own takes them in any order."""
    op, (source, order) = node.op, _ascending(node.inputs[0])
    if order is None or node.shape[-1] != len(order):
        return NO_MATCH
    if isinstance(op, ops.Conv):
        if op.groups != len(order):
            return Skip("the layer mixes the channels of each group")
        op = with_outputs(op, order)
    elif isinstance(op, ops.Affine):
        if (constants := folding.channel_constants(op, node.shape)) is None:
            return Skip("the affine varies by pixel")
        op = ops.Affine(constants[0][order], constants[1][order], op.moments and op.moments[order])
    return instead(node, Take(np.argsort(order)), reordered(node, op, source))


@rewrite(ops.Concat)
def concatenate_unordered(node: Node) -> Node | Skip:
    parts = [_ascending(x) for x in node.inputs]
    if node.op_as(ops.Concat).axis != 2 or all(order is None for _, order in parts):
        return NO_MATCH
    numbered = zip(joined_channels(node), parts, strict=True)
    places = [own if order is None else own[np.argsort(order)] for own, (_, order) in numbered]
    return instead(node, Take(np.concatenate(places)), reordered(node, node.op, *(x for x, _ in parts)))


@rewrite(Take)
def take_as_slices(node: Node) -> Node:
    (x,), channels = node.inputs, node.op_as(Take).channels
    slices = [ops.Slice.along(x.shape, -1, run) for run in even_runs(channels)]
    if len(slices) == 1:
        return instead(node, slices[0], x)
    if len(slices) <= _MOST_SLICES:
        return instead(node, ops.Concat(2), *(towards(node, op, x) for op in slices))
    weights = (np.arange(x.shape[-1])[:, None] == channels).astype(np.float32)
    return instead(node, ops.Conv(weights[None, None], np.zeros(len(channels), np.float32), Window()), x)


def even_runs(indices: Array) -> Iterator[range]:
    """The indices as few ranges, each as long as it can be."""
    while len(indices):
        steps = np.diff(indices)
        length = int(np.argmax(np.append(steps != steps[0], True))) + 1 if steps[:1].any() else 1
        step = int(steps[0]) if length > 1 else 1
        yield range(int(indices[0]), int(indices[length - 1]) + int(np.sign(step)), step)
        indices = indices[length:]
