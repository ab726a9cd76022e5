"""Rewrites for the roundabout ways in which exporters spell one layer."""

from dataclasses import replace

import numpy as np

from edgednn.graph.activations import LINEAR, RELU, Curve
from edgednn.graph.core import Node
from edgednn.graph.ops import Activate, Add, Affine, Conv, Elementwise, Multiply, Op, PRelu, Resize, Slice
from edgednn.graph.rewrite import NO_MATCH, Skip, instead, rewrite, towards
from firmware_sim.kernels import Array

_SELF_GATED = tuple(map(Curve, ("swish", "hard_swish", "mish", "gelu", "gelu_tanh")))
_PROBE = np.linspace(-40, 40, 641)
# The most ops on any path through a spelled-out curve. GELU's tanh form has eight.
_LONGEST_SPELLING = 10


@rewrite(Slice, fed_by=Conv)
def crop_padding_instead(node: Node) -> Node | Skip:
    """Dilated and causal convolutions come padded too far and then cropped."""
    (layer,), (*kept, channels) = node.inputs, node.op_as(Slice).kept
    conv = layer.op_as(Conv)
    if channels != range(layer.shape[2]) or any(len(indices) > 1 and indices.step != 1 for indices in kept):
        return Skip("it drops channels or takes steps")
    rows, columns = (
        (before - indices[0] * stride, after - (extent - 1 - indices[-1]) * stride)
        for (before, after), indices, stride, extent in zip(
            conv.window.padding, kept, conv.window.stride, layer.shape, strict=False
        )
    )
    if min(*rows, *columns) < 0:
        return Skip("it crops more than the convolution pads")
    window = replace(conv.window, padding=(rows, columns))
    return instead(node, replace(conv, window=window), *layer.inputs, absorbing=layer)


@rewrite(Multiply)
def recognise_self_gating(node: Node) -> Node | Skip:
    """Exporters spell swish, GELU and their kin as x * gate(x) in many ways, so compare values, not patterns."""
    if node.activation != LINEAR:
        return Skip("the product has an activation")
    # One operand is x itself, or a multiple of it.
    candidates = (*node.inputs, *(operand.inputs[0] for operand in node.inputs if _is_scalar_function(operand.op)))
    for x in candidates:
        with np.errstate(all="ignore"):
            product = _probed(node, x, _LONGEST_SPELLING)
        if product is None or not 0 < (gain := product[-1] / _PROBE[-1]) < np.inf:
            continue
        for curve in _SELF_GATED:
            if np.allclose(product, gain * curve(_PROBE), rtol=1e-5, atol=1e-6):
                if abs(gain - 1) < 1e-5:
                    return instead(node, Activate(curve), x)
                scaled = Affine(np.asarray(gain, np.float32))
                return instead(node, scaled, towards(node, Activate(curve), x))
    return Skip("it equals no known x * gate(x)")


def _is_scalar_function(op: Op) -> bool:
    return isinstance(op, Activate) or (isinstance(op, Affine) and op.scale.size == op.shift.size == 1)


def _probed(node: Node, x: Node, reach: int) -> Array | None:
    """The node's values where x holds the probe, if it is one function of each value of x and of nothing else."""
    if node is x:
        return _PROBE
    if not reach or not (_is_scalar_function(node.op) or isinstance(node.op, Elementwise)):
        return None
    operands = []
    for source in node.inputs:
        if (values := _probed(source, x, reach - 1)) is None:
            return None
        operands.append(values)
    return node.op.evaluate(*operands).ravel()


@rewrite(Add)
def recognise_prelu(node: Node) -> Node | Skip:
    """relu(x) - slopes * relu(-x), which is how Keras computes it."""
    if node.activation != LINEAR or len(node.inputs) != 2:
        return NO_MATCH
    positive, negative = node.inputs
    if not (_is_relu(positive) and isinstance(negative.op, Affine) and _is_relu(negative.inputs[0])):
        return NO_MATCH
    (negated,) = negative.inputs[0].inputs
    if not isinstance(negated.op, Affine) or negated.inputs != positive.inputs or (negated.op.scale != -1).any():
        return Skip("the negative branch does not read -x")
    if negated.op.shift.any() or negative.op.shift.any():
        return Skip("the negative branch has a shift")
    return instead(node, PRelu(-negative.op.scale), *positive.inputs)


def _is_relu(node: Node) -> bool:
    return isinstance(node.op, Activate) and node.op.activation == RELU


@rewrite(Elementwise)
def broadcast_instead_of_resize(node: Node) -> Node | Skip:
    """A squeeze-and-excite gate is often expanded to the whole map before it is applied."""
    operands = tuple(
        source.inputs[0] if isinstance(source.op, Resize) and source.inputs[0].shape[:2] == (1, 1) else source
        for source in node.inputs
    )
    if operands == node.inputs or all(operand.shape != node.shape for operand in operands):
        return NO_MATCH
    return replace(node, inputs=operands)
