"""Splitting a model's last layers by what their channels mean, so that each meaning gets a tensor and a range."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, Node, QuantParams, ops
from edgednn.graph.activations import LINEAR, Clip
from edgednn.graph.folding import fold_affine_into_producer
from edgednn.outputs.base import Output
from edgednn.outputs.maps import Map
from edgednn.readers.source import Source
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window

# Beyond these, a sigmoid is within 0.0004 of 0 or 1.
LOGITS = Clip(-8.0, 8.0)
# MaixPy counts the values of a v3's output in 16 bits.
LONGEST_TENSOR = 65535


@dataclass(frozen=True)
class Group:
    """Channels of a map that mean the same kind of thing."""

    name: str
    channels: Sequence[int]
    # All that their meaning needs. Where it is bounded, it is their range whatever the calibration images show.
    needed: Clip = LINEAR
    # For each, a channel of the same tensor to subtract.
    minus: Sequence[int] = ()
    # So many channels in a row stay in one tensor, for the script to read in one go.
    together: int = 1


def regrouped(
    layout: Map, tensors: Iterator[Node], groups: Sequence[Group], longest: int = LONGEST_TENSOR
) -> list[Node]:
    """Takes the map's tensors off the front, and gives the groups' channels in order, in tensors of their own."""
    heads = [_channels_last(next(tensors), shape) for shape in layout.shapes]
    places = [(head, channel) for head in heads for channel in range(head.shape[-1])]
    most, nodes = longest // layout.area, []
    for group in groups:
        owners = [places[channel][0] for channel in group.channels]
        for head, members in groupby(range(len(owners)), owners.__getitem__):
            indices, unit = list(members), np.eye(head.shape[-1], dtype=np.float32)
            matrix = unit[:, [places[group.channels[at]][1] for at in indices]]
            if group.minus:
                matrix -= unit[:, [places[group.minus[at]][1] for at in indices]]
            width = max(most // group.together, 1) * group.together
            pieces = np.hsplit(matrix, range(width, len(indices), width))
            for number, piece in enumerate(pieces, 1):
                name = f"{head.name} ({group.name}{f' {number}' * (len(pieces) > 1)})"
                nodes.append(_part(head, piece, name, group.needed))
    return nodes


def regrouped_source(source: Source, output: Output) -> tuple[Source, Output]:
    """The model that is compiled, and that verification holds the compiled files against."""
    output, tensors = output.regroup(source.graph.outputs)
    if tensors is source.graph.outputs:
        return source, output
    names = tuple(tensor.name for tensor in tensors)
    return replace(source, graph=Graph(tuple(tensors)), output_names=names, regrouped=True), output


def pointwise(x: Node, matrix: Array, name: str, bias: Array | float = 0.0, groups: int = 1) -> Node:
    """A 1x1 convolution with weights of -1, 0 and 1, which quantizing leaves exact."""
    outputs = matrix.shape[-1]
    weights, bias = matrix.astype(np.float32)[None, None], np.full(outputs, bias, np.float32)
    return Node(ops.Conv(weights, bias, Window(), groups, weight_scale=np.ones(outputs)), (x,), name)


def within(layer: Node, bounds: Clip) -> Node:
    if bounds == LINEAR:
        return layer
    step = (bounds.high - bounds.low) / 255
    qparams = QuantParams.uniform(step, round(-bounds.low / step), layer.shape[-1])
    return replace(layer, op=replace(layer.op_as(ops.Conv), activation=bounds), qparams=qparams)


def _channels_last(tensor: Node, shape: ops.Shape) -> Node:
    """The layer's own result, with a bias or scale that follows it folded in."""
    head = tensor.behind(ops.Reshape, ops.Transpose)
    if head.shape != shape:
        raise EdgeDNNError(f"The output {tensor.name!r} has the shape {head.shape}, but is described as {shape}.")
    if isinstance(head.op, ops.Affine) and isinstance(head.inputs[0].op, ops.Conv):
        folded = fold_affine_into_producer.replacement(head)
        return folded if isinstance(folded, Node) else head
    return head


def _part(head: Node, matrix: Array, name: str, bounds: Clip) -> Node:
    """A pixel shuffle comes last, since its operand would need one range for all meanings."""
    if not isinstance(head.op, ops.DepthToSpace):
        return within(_projected(head, matrix, name), bounds)
    (blocks,) = head.inputs
    each = np.kron(np.eye(blocks.shape[-1] // head.shape[-1], dtype=np.float32), matrix)
    return Node(head.op, (_part(blocks, each, f"{name} in blocks", bounds),), name, head.layers)


def _projected(head: Node, matrix: Array, name: str) -> Node:
    """head @ matrix, as the head's own layer with other weights wherever that can be."""
    op, unchanged = head.op, np.array_equal(matrix, np.eye(len(matrix)))
    if not isinstance(op, ops.Conv) or op.activation != LINEAR or (op.groups > 1 and not unchanged):
        return pointwise(head, matrix, name)
    selects = op.weight_scale is not None and (matrix >= 0).all() and matrix.any(axis=0).all()
    scale = op.weight_scale @ matrix if selects else None
    moments = op.moments if unchanged else None
    layer = replace(op, weights=op.weights @ matrix, bias=op.bias @ matrix, weight_scale=scale, moments=moments)
    return Node(layer, head.inputs, name, head.layers)
