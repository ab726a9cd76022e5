"""Float-to-float rewrites after which every node is one operator of TFLite Micro, give or take padding and bounds."""

import math
from dataclasses import replace

import numpy as np

from edgednn.graph import Graph, Node, compose, folding, ops
from edgednn.graph.activations import LINEAR, SELU_ALPHA, SELU_GAIN, SIGMOID, Clip, Curve, Leaky
from edgednn.graph.channels import Rejoin, fold_channel_group
from edgednn.graph.rewrite import NO_MATCH, Skip, apply_rewrites, instead, rewrite, towards
from edgednn.graph.simplify import drop_no_op, merge_reshapes, merge_transposes
from edgednn.targets.micro.features import settle_normalisation
from edgednn.targets.micro.padding import padding_mode
from edgednn.targets.micro.scales import JOINS, Relabel, fixed_qparams, keeps_codes
from edgednn.targets.micro.support import CONCATENATION_INPUTS, check_support
from firmware_sim.kernels.pooling import taps_inside
from firmware_sim.kernels.windows import Window

# Curves of the form x * sigmoid(gain * x + offset). The first is exact; `support.ACTIVATIONS` has the others' errors.
_GATES = {"swish": (1.0, 0.0), "gelu": (1.702, 0.0), "gelu_tanh": (1.702, 0.0), "mish": (1.26, 0.57)}
# Beyond this an int8 sigmoid no longer changes.
_SIGMOID_REACH = 8.0


def lower(graph: Graph) -> Graph:
    """Takes a simplified graph. Raises `UnsupportedLayers` with everything that int8 operators cannot express."""
    check_support(graph)
    graph, entry = settle_normalisation(graph)

    @rewrite(ops.Affine)
    def affine_as_depthwise(node: Node) -> Node | Skip:
        return Skip("the caller normalises the features") if node is entry else _as_depthwise(node)

    rewrites = (
        drop_no_op,
        merge_reshapes,
        merge_transposes,
        fold_channel_group,
        relabel_groups,
        split_activation,
        compose_curve,
        fuse_clip,
        average_by_convolution,
        unfold_by_transposing,
        free_fixed_operands,
        concatenate_in_stages,
        affine_as_depthwise,
    )
    return apply_rewrites(graph, rewrites)


@rewrite((ops.Weighted, ops.Elementwise))
def split_activation(node: Node) -> Node | Skip:
    """Operators can only clip their own result, and MAXIMUM and MINIMUM not even that."""
    op = node.op
    assert isinstance(op, ops.Weighted | ops.Elementwise)
    clips = not isinstance(op, ops.Maximum | ops.Minimum)
    if op.activation == LINEAR or (clips and isinstance(op.activation, Clip)):
        return NO_MATCH
    return instead(node, ops.Activate(op.activation), towards(node, replace(op, activation=LINEAR), *node.inputs))


@rewrite(ops.Activate, fed_by=ops.Weighted)
def fuse_clip(node: Node) -> Node | Skip:
    if not isinstance(node.activation, Clip):
        return Skip("an operator can only clip its result")
    return folding.fuse_activation.replacement(node)


@rewrite(ops.Activate)
def compose_curve(node: Node) -> Node | Skip:
    (x,), curve = node.inputs, node.activation
    if not isinstance(curve, Curve):
        return NO_MATCH
    if curve.name in _GATES:
        gate = x
        if curve.name != "swish":
            scaled = compose.affine(x, node.name, *_GATES[curve.name])
            gate = towards(node, ops.Activate(Clip(-_SIGMOID_REACH, _SIGMOID_REACH)), scaled)
        return instead(node, ops.Multiply(), x, towards(node, ops.Activate(SIGMOID), gate))
    if curve.name == "selu":
        unscaled = towards(node, ops.Activate(Curve("elu", SELU_ALPHA)), x)
        return instead(node, ops.Affine(np.array(SELU_GAIN, np.float32)), unscaled)
    if curve.name == "elu" and curve.alpha != 1:
        # ELU is negative exactly where its input is, so alpha is a slope on its result.
        return instead(node, ops.Activate(Leaky(curve.alpha)), towards(node, ops.Activate(Curve("elu")), x))
    return NO_MATCH


def _as_depthwise(node: Node) -> Node:
    """One multiplier per channel loses nothing to rounding, where MUL and ADD would round constants and product."""
    affine = node.op_as(ops.Affine)
    constants, moments = folding.channel_constants(affine, node.shape), affine.moments
    if constants:
        shape = node.shape if len(node.shape) == 3 else (1, math.prod(node.shape[:-1]), node.shape[-1])
    else:
        shape, moments = (1, 1, node.size), None
    gain, shift = constants or (np.broadcast_to(x, node.shape).ravel() for x in (affine.scale, affine.shift))
    weights = gain.reshape(1, 1, 1, -1).astype(np.float32)
    conv = ops.Conv(weights, shift.astype(np.float32), Window(), len(gain), moments=moments)
    if shape == node.shape:
        return instead(node, conv, *node.inputs)
    flat = towards(node, ops.Reshape(shape), *node.inputs)
    return instead(node, ops.Reshape(node.shape), towards(node, conv, flat))


@rewrite(ops.AveragePool)
def average_by_convolution(node: Node) -> Node | Skip:
    """Zeros that PAD adds would be averaged in. A convolution sums them, and each position gets its own divisor."""
    (x,), window = node.inputs, node.op_as(ops.AveragePool).window
    if padding_mode(window, x.shape) and window.span == window.size:
        return Skip("AVERAGE_POOL_2D has this window")
    height, width, channels = x.shape
    area = math.prod(window.size)
    weights = np.full((*window.size, 1, channels), 1 / area, np.float32)
    diluted = towards(node, ops.Conv(weights, np.zeros(channels, np.float32), window, channels), x)
    correction = (area / taps_inside(height, width, window)).astype(np.float32).reshape(*node.shape[:2], 1)
    return instead(node, ops.Affine(correction), diluted)


@rewrite(ops.DepthToSpace)
def unfold_by_transposing(node: Node) -> Node | Skip:
    (x,), (rows, columns) = node.inputs, node.op_as(ops.DepthToSpace).block
    if rows == columns:
        return Skip("DEPTH_TO_SPACE has square blocks")
    blocks = towards(node, ops.Reshape((*x.shape[:2], rows, x.shape[2] // rows)), x)
    return instead(node, ops.Reshape(node.shape), towards(node, ops.Transpose((0, 2, 1, 3)), blocks))


@rewrite(Rejoin)
def relabel_groups(node: Node) -> Node:
    """A curve's result has to declare its true scale, and the operands of CONCATENATION all the same one."""
    relabelled = (Node(Relabel(), (x,), f"{x.name} (relabelled)", x.layers) for x in node.inputs)
    return instead(node, ops.Concat(node.op_as(Rejoin).axis), *relabelled)


@rewrite(JOINS)
def free_fixed_operands(node: Node) -> Node | Skip:
    """A join's operands share their quantization parameters. Those whose own are fixed go through QUANTIZE."""
    bonds = [_bond(source) for source in node.inputs]
    if len(set(bonds)) == 1:
        return NO_MATCH
    pairs = zip(node.inputs, bonds, strict=True)
    return replace(node, inputs=tuple(towards(node, ops.Requantize(), x) if bond else x for x, bond in pairs))


def _bond(node: Node) -> object:
    """What decides a node's quantization before any range is known: the model's input, fixed parameters, or nothing."""
    while keeps_codes(node):
        node = node.inputs[0]
    if qparams := fixed_qparams(node):
        return qparams.scale[0], qparams.zero_point
    return None if node.inputs else node


@rewrite(ops.Concat)
def concatenate_in_stages(node: Node) -> Node | Skip:
    if len(node.inputs) <= CONCATENATION_INPUTS:
        return NO_MATCH
    starts = range(0, len(node.inputs), CONCATENATION_INPUTS)
    parts = (towards(node, node.op, *node.inputs[start : start + CONCATENATION_INPUTS]) for start in starts)
    return replace(node, inputs=tuple(parts))
