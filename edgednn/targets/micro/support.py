"""What the target makes of each op and activation, and what it refuses."""

from collections.abc import Iterator
from dataclasses import dataclass

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import CURVES, Curve
from edgednn.targets.base import Section
from edgednn.targets.op_names import op_name
from firmware_sim.micro.geometry import bilinear_places

CONCATENATION_INPUTS = 10


@dataclass(frozen=True)
class Support:
    operators: str
    note: str = ""
    # The most that TFLite Micro's kernel takes, not counting the batch.
    axes: int = 5


_PADDED = "PAD goes first where the padding is neither 'same' nor 'valid'"
OPS: dict[type[ops.Op], Support] = {
    ops.Conv: Support("CONV_2D, DEPTHWISE_CONV_2D", f"any size, stride, dilation and groups; {_PADDED}"),
    ops.Dense: Support("FULLY_CONNECTED"),
    ops.MatMul: Support("BATCH_MATMUL", "of two tensors, as in attention; needs a runtime from 2024 on", axes=3),
    ops.Affine: Support("DEPTHWISE_CONV_2D", "1x1, where no neighbour can absorb it"),
    ops.Activate: Support("by activation"),
    ops.PRelu: Support("PRELU", axes=3),
    ops.Add: Support("ADD"),
    ops.Subtract: Support("SUB", axes=4),
    ops.Multiply: Support("MUL"),
    ops.Maximum: Support("MAXIMUM", axes=4),
    ops.Minimum: Support("MINIMUM", axes=4),
    ops.MaxPool: Support("MAX_POOL_2D", f"not dilated; {_PADDED}"),
    ops.AveragePool: Support("AVERAGE_POOL_2D, DEPTHWISE_CONV_2D", "the second when global, or for unusual padding"),
    ops.Softmax: Support("SOFTMAX"),
    ops.L2Normalize: Support("L2_NORMALIZATION", axes=3),
    ops.Requantize: Support("QUANTIZE"),
    ops.Reshape: Support("RESHAPE", "left out before a dense layer"),
    ops.Transpose: Support("TRANSPOSE", axes=4),
    ops.Concat: Support("CONCATENATION", f"in stages beyond {CONCATENATION_INPUTS} inputs"),
    ops.Pad: Support("PAD", axes=4),
    ops.Slice: Support("SLICE, STRIDED_SLICE", axes=3),
    ops.DepthToSpace: Support("DEPTH_TO_SPACE", "TRANSPOSE for blocks that are not square"),
    ops.Resize: Support("RESIZE_NEAREST_NEIGHBOR, RESIZE_BILINEAR"),
}

_GELU = Support("LOGISTIC, MUL", "as x * sigmoid(1.702 x), which is within 0.021 of it")
# "clip" and "leaky" are `Clip` and `Leaky`; the others are named as in `CURVES`. A curve that is absent is refused.
ACTIVATIONS: dict[str, Support] = {
    "clip": Support("fused, or RELU", "ReLU, ReLU6 or any bounds; MINIMUM or MAXIMUM where saturation cannot serve"),
    "leaky": Support("LEAKY_RELU"),
    "sigmoid": Support("LOGISTIC"),
    "tanh": Support("TANH"),
    "swish": Support("LOGISTIC, MUL"),
    "hard_swish": Support("HARD_SWISH"),
    "elu": Support("ELU", "and LEAKY_RELU if alpha is not 1"),
    "selu": Support("ELU, LEAKY_RELU"),
    "gelu": _GELU,
    "gelu_tanh": _GELU,
    "mish": Support("LOGISTIC, MUL", "as x * sigmoid(1.26 x + 0.57), which is within 0.032 of it"),
}


def check_support(graph: Graph) -> None:
    problems = [Problem(node.layers[0], reason) for node in graph.nodes for reason in _objections(node)]
    if problems:
        raise UnsupportedLayers("TFLite Micro cannot run this model", problems)


def _objections(node: Node) -> Iterator[str]:
    activation = node.activation
    if isinstance(activation, Curve) and activation.name not in ACTIVATIONS:
        yield f"there is no int8 operator for {activation.name}. Use ReLU, swish or tanh, or apply it after the model."
    if isinstance(node.op, ops.MaxPool) and node.op.window.span != node.op.window.size:
        yield "max pooling cannot be dilated. Use a dilation of 1."
    if isinstance(node.op, ops.Resize) and node.op.method == "bilinear":
        corners, centres = node.op.alignment == "corners", node.op.alignment == "half_pixel"
        for before, after in zip(node.inputs[0].shape, node.op.size, strict=False):
            if bilinear_places(before, after, corners, centres)[-1] >= before:
                yield (
                    f"a bilinear enlargement from {before} to {after} makes TFLite Micro read beyond its input. "
                    "Enlarge in two steps, or by a power of two."
                )
    most = OPS.get(type(node.op), OPS[ops.Reshape]).axes
    if len(node.shape) > most:
        yield f"its shape {node.shape} has more than {most} axes beside the batch. Merge some with a Reshape."


def tables(topic: str, title: str) -> tuple[Section, Section]:
    """Without `Requantize`, which no source has."""
    layers = (
        (op_name(op), row.operators, str(row.axes), row.note) for op, row in OPS.items() if op is not ops.Requantize
    )
    note = "Axes is the most that the operator takes, beside the batch."
    names = {"clip": "relu, relu6, clip", "leaky": "leaky_relu"}
    curves = [(names.get(name, name), row.operators, row.note) for name, row in ACTIVATIONS.items()]
    curves.append((", ".join(name for name in CURVES if name not in ACTIVATIONS), "refused", "no int8 operator"))
    return (
        Section(topic, title, ("Layer", "Operators", "Axes", "Note"), tuple(layers), (note,)),
        Section(topic, f"{title} activations", ("Activation", "Operators", "Note"), tuple(curves)),
    )
