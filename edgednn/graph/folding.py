"""Rewrites that fold constants, padding and activations into the layers that do the real work."""

from dataclasses import replace

import numpy as np

from edgednn.graph import ops
from edgednn.graph.activations import LINEAR, SIGMOID, TANH, Activation, Clip, Leaky
from edgednn.graph.channels import channel_origins
from edgednn.graph.core import Node
from edgednn.graph.rewrite import NO_MATCH, Skip, instead, rewrite, towards
from firmware_sim.kernels import Array


def per_channel(constant: Array, shape: ops.Shape) -> Array | None:
    """One value per channel, unless the constant also varies along another axis of the shape."""
    rows = np.broadcast_to(constant, np.broadcast_shapes(constant.shape, shape[-1:])).reshape(-1, shape[-1])
    return rows[0] if (rows == rows[0]).all() else None


def channel_constants(op: ops.Affine, shape: ops.Shape) -> tuple[Array, Array] | None:
    scale, shift = per_channel(op.scale, shape), per_channel(op.shift, shape)
    return None if scale is None or shift is None else (scale, shift)


def reshaped_constants(node: Node, shape: ops.Shape) -> tuple[Array, Array] | None:
    """As `channel_constants`, for an affine's values seen in another shape."""
    op = node.op_as(ops.Affine)
    scale, shift = (np.broadcast_to(x, node.shape).reshape(shape) for x in (op.scale, op.shift))
    return channel_constants(ops.Affine(scale, shift), shape)


def _moments_after(affine: ops.Affine, before: ops.Moments | None, shape: ops.Shape) -> ops.Moments | None:
    constants = channel_constants(affine, shape)
    if affine.moments or before is None or constants is None:
        return affine.moments
    scale, shift = constants
    return ops.Moments(before.mean * scale + shift, before.std * np.abs(scale))


@rewrite(ops.Affine, fed_by=ops.Affine)
def merge_affines(node: Node) -> Node:
    (first,) = node.inputs
    inner, outer = first.op_as(ops.Affine), node.op_as(ops.Affine)
    moments = _moments_after(outer, inner.moments, node.shape)
    merged = ops.Affine(inner.scale * outer.scale, inner.shift * outer.scale + outer.shift, moments)
    return instead(node, merged, *first.inputs, absorbing=first)


@rewrite(ops.Affine, fed_by=ops.Weighted)
def fold_affine_into_producer(node: Node) -> Node | Skip:
    """g * (Wx + b) + s = (gW)x + (gb + s). One positive g also passes through a clip, whose bounds it scales."""
    (producer,) = node.inputs
    affine, layer = node.op_as(ops.Affine), producer.op_as(ops.Weighted)
    if (constants := channel_constants(affine, node.shape)) is None:
        return Skip("the affine varies by pixel")
    gain, shift = constants
    activation = layer.activation
    if activation != LINEAR:
        if not isinstance(activation, Clip) or shift.any() or np.ptp(gain) or gain[0] <= 0:
            return Skip("it does not commute with the activation between the two")
        activation = Clip(activation.low * float(gain[0]), activation.high * float(gain[0]))
        affine = replace(affine, moments=None)
    folded = replace(
        layer,
        weights=layer.weights * gain,
        bias=layer.bias * gain + shift,
        activation=activation,
        moments=_moments_after(affine, layer.moments, node.shape),
        weight_scale=layer.weight_scale * np.abs(gain) if layer.weight_scale is not None and gain.all() else None,
    )
    return instead(node, folded, *producer.inputs, absorbing=producer)


@rewrite(ops.Affine, fed_by=ops.MatMul)
def scale_operand_of_product(node: Node) -> Node | Skip:
    """g(AB) = (gA)B. In attention, A is far smaller than the product, which is then rounded once less."""
    (product,), affine = node.inputs, node.op_as(ops.Affine)
    if affine.scale.size > 1 or affine.shift.any():
        return Skip("the affine is more than one factor")
    a, b = product.inputs
    scaled = towards(node, ops.Affine(affine.scale.reshape(())), a)
    return instead(node, product.op, scaled, b, absorbing=product)


@rewrite(ops.Weighted)
def fold_affine_into_consumer(node: Node) -> Node | Skip:
    folded = absorb_affine(node)
    origin = node if isinstance(folded, Skip) else folded.inputs[0].behind(ops.Reshape)
    if isinstance(origin.op, ops.Input) and origin.qparams is None:
        return Skip("raw features may differ by orders of magnitude, so they are normalised before they are rounded")
    return folded


def absorb_affine(node: Node) -> Node | Skip:
    """W(gx + s) + b = (Wg)x + (Ws + b), unless the layer pads: its zeros would then stand for s."""
    (operand,) = node.inputs
    scaled = operand.behind(ops.Reshape)
    if not isinstance(scaled.op, ops.Affine):
        return NO_MATCH
    (source,) = scaled.inputs
    origin = source.behind(ops.Reshape)
    if (constants := reshaped_constants(scaled, operand.shape)) is None:
        return Skip("the affine varies by pixel")
    gain, shift = constants
    layer = node.op_as(ops.Weighted)
    if layer.window.padded:
        # Padding is itself a code, so with a scale that is already fixed half a step is as near as it can get.
        half_step = 0.501 * origin.qparams.scale.min() if origin.qparams and isinstance(origin.op, ops.Input) else 0
        if (np.abs(shift) > half_step * np.abs(gain)).any():
            return Skip("the layer pads with zeros, which would stand for the affine's shift")
    keeps_codes = layer.weight_scale is not None and not np.ptp(gain) and gain[0]
    folded = replace(
        layer,
        weights=layer.weights if (gain == 1).all() else layer.weights * layer.per_weight(gain),
        bias=layer.bias + layer.applied_to_constant(shift),
        weight_scale=layer.weight_scale * abs(gain[0]) if keeps_codes else None,
    )
    if operand is not scaled:
        source = Node(operand.op, (source,), source.name)
    return instead(node, folded, source)


@rewrite((ops.MaxPool, ops.AveragePool), fed_by=ops.Affine)
def pool_before_affine(node: Node) -> Node | Skip:
    """The affine then has less to do, and may reach a layer that absorbs it."""
    (scaled,) = node.inputs
    constants = channel_constants(scaled.op_as(ops.Affine), scaled.shape)
    if constants is None or (isinstance(node.op, ops.MaxPool) and (constants[0] < 0).any()):
        return Skip("the affine varies by pixel, or turns a maximum into a minimum")
    pooled = Node(node.op, scaled.inputs, f"{node.name} (before {scaled.name})", node.layers)
    return instead(node, ops.Affine(*constants), pooled, absorbing=scaled)


@rewrite(ops.Weighted)
def fold_channel_reversal(node: Node) -> Node | Skip:
    """BGR instead of RGB only reorders the first layer's weights."""
    (operand,) = node.inputs
    layer = node.op_as(ops.Weighted)
    if not isinstance(operand.op, ops.Slice):
        return NO_MATCH
    if layer.groups > 1:
        return Skip("the layer's channels are grouped")
    *others, channels = operand.inputs[0].shape
    if operand.op.kept != (*map(range, others), range(channels)[::-1]):
        return Skip("the slice is no plain reversal of the channels")
    return instead(node, replace(layer, weights=layer.weights[..., ::-1, :].copy()), *operand.inputs)


@rewrite((ops.Conv, ops.MaxPool))
def fold_padding(node: Node) -> Node | Skip:
    (padded,) = node.inputs
    assert isinstance(node.op, ops.Conv | ops.MaxPool)
    if not isinstance(padded.op, ops.Pad):
        return NO_MATCH
    if any(padded.op.amounts[2]):
        return Skip("a window cannot pad channels")
    (top, bottom), (left, right) = np.add(padded.op.amounts[:2], node.op.window.padding).tolist()
    window = replace(node.op.window, padding=((top, bottom), (left, right)))
    if isinstance(node.op, ops.MaxPool):
        # A pool skips its padding, which equals zeros only beside values that are never negative.
        activation = padded.inputs[0].activation
        overlaps = max(top, bottom) < window.span[0] and max(left, right) < window.span[1]
        if not (overlaps and isinstance(activation, Clip) and activation.low >= 0):
            return Skip("the padding's zeros could be a window's maximum")
    return instead(node, replace(node.op, window=window), *padded.inputs)


@rewrite(ops.Activate, fed_by=(ops.Weighted, ops.Elementwise, ops.Activate))
def fuse_activation(node: Node) -> Node | Skip:
    (producer,) = node.inputs
    assert isinstance(producer.op, ops.Weighted | ops.Elementwise | ops.Activate)
    first, second = producer.op.activation, node.activation
    if isinstance(first, Clip) and isinstance(second, Clip):
        second = Clip(*(min(max(bound, second.low), second.high) for bound in (first.low, first.high)))
    elif first != LINEAR:
        return Skip("the layer has an activation already")
    return instead(node, replace(producer.op, activation=second), *producer.inputs, absorbing=producer)


@rewrite(
    (ops.Activate, ops.Affine),
    fed_by=(ops.Reshape, ops.Transpose, ops.Slice, ops.DepthToSpace, ops.MaxPool, ops.Concat),
)
def hoist_above_move(node: Node) -> Node | Skip:
    """Move an element-wise op towards a layer that can absorb it."""
    (move,) = node.inputs
    if not all(_leads_to_absorber(source, node.op) for source in move.inputs):
        return Skip("no layer before the move can absorb it")
    if isinstance(node.op, ops.Activate):
        if isinstance(move.op, ops.MaxPool) and not _never_falls(node.op.activation):
            return Skip("an activation that falls does not commute with a maximum")
        hoisted: list[ops.Op] | None = [node.op] * len(move.inputs)
    else:
        hoisted = _affines_before(move, node.op_as(ops.Affine))
    if hoisted is None:
        return Skip("no per-channel affine before the move has the same effect")
    sources = (
        replace(towards(node, op, source), qparams=node.qparams and node.qparams.widest(source.shape[-1]))
        for op, source in zip(hoisted, move.inputs, strict=True)
    )
    return instead(node, move.op, *sources, absorbing=move)


def _leads_to_absorber(node: Node, op: ops.Op) -> bool:
    node = node.behind(ops.Reshape, ops.Transpose, ops.Slice, ops.DepthToSpace, ops.MaxPool)
    if isinstance(node.op, ops.Weighted) or (isinstance(node.op, ops.Elementwise) and isinstance(op, ops.Activate)):
        return node.op.activation == LINEAR
    return isinstance(node.op, ops.Affine) and isinstance(op, ops.Affine)


def _never_falls(activation: Activation) -> bool:
    if isinstance(activation, Leaky):
        return activation.slope >= 0
    return isinstance(activation, Clip) or activation in (SIGMOID, TANH)


def _affines_before(move: Node, affine: ops.Affine) -> list[ops.Op] | None:
    """For each operand of the move, the per-channel affine that has the same effect beforehand."""
    if isinstance(move.op, ops.MaxPool) or (constants := channel_constants(affine, move.shape)) is None:
        return None
    (scale, shift), affines = constants, list[ops.Op]()
    for source, results, operands in channel_origins(move):
        becomes = np.zeros(source.shape[-1], int)
        becomes[operands] = results
        if any((constant[becomes[operands]] != constant[results]).any() for constant in constants):
            return None
        affines.append(ops.Affine(scale[becomes], shift[becomes], affine.moments and affine.moments[becomes]))
    return affines


@rewrite(ops.PRelu)
def shared_slope_is_leaky(node: Node) -> Node | Skip:
    slopes = node.op_as(ops.PRelu).slopes
    if np.ptp(slopes):
        return Skip("the slopes differ")
    return instead(node, ops.Activate(Leaky(float(slopes.flat[0]))), *node.inputs)


@rewrite(ops.Dense)
def fold_transpose_into_weights(node: Node) -> Node | Skip:
    """Flattening in another order only permutes the rows of the weights."""
    (flat,) = node.inputs
    if len(flat.shape) > 1 or not isinstance(flat.op, ops.Reshape) or not isinstance(flat.inputs[0].op, ops.Transpose):
        return NO_MATCH
    (source,) = flat.inputs[0].inputs
    read_order = flat.inputs[0].op.evaluate(np.arange(source.size).reshape(1, *source.shape)).ravel()
    layer = node.op_as(ops.Dense)
    permuted = replace(layer, weights=layer.weights[np.argsort(read_order)])
    return instead(node, permuted, Node(flat.op, (source,), source.name))
