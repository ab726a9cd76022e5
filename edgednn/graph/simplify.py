"""The target-independent clean-up that every graph gets after reading."""

from dataclasses import replace

import numpy as np

from edgednn.graph import folding, idioms
from edgednn.graph.activations import LINEAR
from edgednn.graph.channels import put_gate_second
from edgednn.graph.core import Graph, Node
from edgednn.graph.ops import Activate, Affine, AveragePool, Concat, MaxPool, Op, Pad, Reshape, Resize, Slice, Transpose
from edgednn.graph.rewrite import NO_MATCH, Skip, apply_rewrites, instead, rewrite
from edgednn.graph.shuffles import fold_shuffles


@rewrite(Op)
def drop_no_op(node: Node) -> Node | Skip:
    if len(node.inputs) != 1 or node.inputs[0].shape != node.shape:
        return NO_MATCH
    match node.op:
        case Reshape() | Pad() | Concat() | Resize():
            idle = True
        case Slice(kept):
            idle = kept == tuple(map(range, node.shape))
        case MaxPool(window) | AveragePool(window):
            idle = window.size == (1, 1) and not window.padded
        case Activate(activation):
            idle = activation == LINEAR
        case Affine(scale, shift):
            idle = bool(np.abs(scale - 1).max() < 1e-6) and not shift.any()
        case _:
            idle = False
    if not idle:
        return NO_MATCH
    (source,) = node.inputs
    return replace(source, qparams=node.qparams) if node.qparams and source.inputs and not source.qparams else source


@rewrite(Reshape)
def merge_reshapes(node: Node) -> Node | Skip:
    (first,) = node.inputs
    return replace(node, inputs=first.inputs) if isinstance(first.op, Reshape) else NO_MATCH


@rewrite(Transpose)
def merge_transposes(node: Node) -> Node | Skip:
    (first,) = node.inputs
    order = node.op_as(Transpose).order
    if isinstance(first.op, Transpose):
        return instead(node, Transpose(tuple(first.op.order[axis] for axis in order)), *first.inputs)
    moved = [axis for axis in order if first.shape[axis] > 1]
    return instead(node, Reshape(node.shape), first) if moved == sorted(moved) else Skip("it reorders the values")


REWRITES = (
    drop_no_op,
    merge_reshapes,
    merge_transposes,
    folding.shared_slope_is_leaky,
    idioms.recognise_self_gating,
    idioms.recognise_prelu,
    idioms.broadcast_instead_of_resize,
    put_gate_second,
    idioms.crop_padding_instead,
    folding.merge_affines,
    folding.scale_operand_of_product,
    folding.fold_affine_into_producer,
    folding.fuse_activation,
    folding.hoist_above_move,
    folding.pool_before_affine,
    folding.fold_padding,
    folding.fold_channel_reversal,
    folding.fold_transpose_into_weights,
    folding.fold_affine_into_consumer,
)


def simplify(graph: Graph) -> Graph:
    graph = apply_rewrites(graph, REWRITES)
    unshuffled = fold_shuffles(graph)
    return graph if unshuffled.outputs == graph.outputs else apply_rewrites(unshuffled, REWRITES)
