"""Rewrites for the roundabout ways in which exporters spell one layer."""

from dataclasses import replace

from edgednn.graph.activations import LINEAR, RELU
from edgednn.graph.core import Node
from edgednn.graph.ops import Activate, Add, Affine, Conv, Elementwise, PRelu, Resize, Slice
from edgednn.graph.rewrite import instead, rewrite


@rewrite(Slice, fed_by=Conv)
def crop_padding_instead(node: Node) -> Node | None:
    """Dilated and causal convolutions come padded too far and then cropped."""
    (layer,), (*kept, channels) = node.inputs, node.op_as(Slice).kept
    conv = layer.op_as(Conv)
    if channels != range(layer.shape[2]) or any(len(indices) > 1 and indices.step != 1 for indices in kept):
        return None
    rows, columns = (
        (before - indices[0] * stride, after - (extent - 1 - indices[-1]) * stride)
        for (before, after), indices, stride, extent in zip(
            conv.window.padding, kept, conv.window.stride, layer.shape, strict=False
        )
    )
    if min(*rows, *columns) < 0:
        return None
    window = replace(conv.window, padding=(rows, columns))
    return instead(node, replace(conv, window=window), *layer.inputs, absorbing=layer)


@rewrite(Add)
def recognise_prelu(node: Node) -> Node | None:
    """relu(x) - slopes * relu(-x), which is how Keras computes it."""
    if node.op_as(Add).activation != LINEAR or len(node.inputs) != 2:
        return None
    positive, negative = node.inputs
    if not (_is_relu(positive) and isinstance(negative.op, Affine) and _is_relu(negative.inputs[0])):
        return None
    (negated,) = negative.inputs[0].inputs
    if not isinstance(negated.op, Affine) or negated.inputs != positive.inputs or (negated.op.scale != -1).any():
        return None
    if negated.op.shift.any() or negative.op.shift.any():
        return None
    return instead(node, PRelu(-negative.op.scale), *positive.inputs)


def _is_relu(node: Node) -> bool:
    return isinstance(node.op, Activate) and node.op.activation == RELU


@rewrite(Elementwise)
def broadcast_instead_of_resize(node: Node) -> Node | None:
    """A squeeze-and-excite gate is often expanded to the whole map before it is applied."""
    operands = tuple(
        source.inputs[0] if isinstance(source.op, Resize) and source.inputs[0].shape[:2] == (1, 1) else source
        for source in node.inputs
    )
    if operands == node.inputs or all(operand.shape != node.shape for operand in operands):
        return None
    return replace(node, inputs=operands)
