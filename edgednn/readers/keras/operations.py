"""Arithmetic written on tensors directly: TFOpLambda and its kin in Keras 2, `keras.ops` in Keras 3.

Both are brought to one spelling. An operation is then a function of the layer and the recorded arguments, so an
argument that it does not know is refused by its signature.
"""

import inspect
import math
from collections.abc import Callable
from functools import partial
from itertools import accumulate, pairwise
from typing import Any, Literal

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.graph.activations import Clip, Curve, Leaky
from edgednn.graph.compose import activate
from edgednn.readers.keras import activations
from edgednn.readers.keras.layer import KerasLayer, tensor_axes
from edgednn.readers.keras.layers import Function, concatenate, unsupported
from edgednn.readers.keras.network import LayerEntry


def _arithmetic(operation: compose.Operation, layer: KerasLayer, x: Any, y: Any) -> Node:
    return compose.arithmetic(operation, x, y, layer.name)


def _bias_add(layer: KerasLayer, x: Node, y: Any, data_format: str = "NHWC") -> Node:
    if not data_format.endswith("C"):
        raise Refusal(f"it adds a bias with data_format={data_format!r:.20}", "Build the model channels-last.")
    return compose.arithmetic("add", x, y, layer.name)


def _reduce(
    kind: Literal["mean", "max", "sum"], layer: KerasLayer, x: Node, axis: Any = None, keepdims: bool = False
) -> Node:
    return compose.reduce(x, layer.name, kind, _axes(axis, x), keepdims)


def _named_activation(function: str, layer: KerasLayer, x: Node) -> Node:
    return activations.named(layer, function)(x)


def _relu(layer: KerasLayer, x: Node, negative_slope: float = 0, max_value: Any = None, threshold: float = 0) -> Node:
    ceiling = math.inf if max_value is None else float(max_value)
    return activate(x, layer.name, *activations.rectifier(float(negative_slope), ceiling, threshold))


def _clip(layer: KerasLayer, x: Node, x_min: Any, x_max: Any) -> Node:
    if isinstance(x_min, int | float) and isinstance(x_max, int | float):
        return activate(x, layer.name, Clip(float(x_min), float(x_max)))
    return compose.arithmetic("minimum", compose.arithmetic("maximum", x, x_min, layer.name), x_max, layer.name)


def _cast(layer: KerasLayer, x: Node, dtype: str) -> Node:
    if "float" not in dtype:
        raise Refusal(f"a cast to {dtype} is not supported", "Cast the model's output instead.")
    return x


def _reshape(layer: KerasLayer, x: Node, shape: list[int]) -> Node:
    if shape[0] not in (-1, 1, None):
        raise Refusal(f"the shape {shape} mixes the samples of a batch", "Use a Reshape layer.")
    return compose.reshape(x, layer.name, shape[1:])


def _transpose(layer: KerasLayer, x: Node, axes: Any = None, conjugate: bool = False) -> Node:
    """Real numbers are their own conjugates."""
    if not axes or axes[0] != 0:
        raise Refusal("it moves the batch axis", "Use a Permute layer.")
    return compose.transpose(x, layer.name, _axes(axes[1:], x))


def _expand_dims(layer: KerasLayer, x: Node, axis: Any) -> Node:
    (place,) = tensor_axes(axis, len(x.shape) + 1)
    return compose.reshape(x, layer.name, (*x.shape[:place], 1, *x.shape[place:]))


def _stack(layer: KerasLayer, x: list[Node], axis: Any = 0) -> Node:
    return concatenate(layer.name, [_expand_dims(layer, part, axis) for part in x], axis)


def _squeeze(layer: KerasLayer, x: Node, axis: Any = None) -> Node:
    dropped = [index for index, size in enumerate(x.shape) if size == 1] if axis is None else _axes(axis, x)
    return compose.reshape(x, layer.name, [size for index, size in enumerate(x.shape) if index not in dropped])


def _pad(layer: KerasLayer, x: Node, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Node:
    if mode.lower() != "constant" or constant_values or any(pad_width[0]):
        raise Refusal("only padding with zeros, within a sample, is supported", "Use ZeroPadding2D.")
    return Node(ops.Pad(tuple((int(before), int(after)) for before, after in pad_width[1:])), (x,), layer.name)


def _get_item(layer: KerasLayer, x: Node, key: Any) -> Node:
    items = list(key) if isinstance(key, list) else [key]
    place = items.index(...) if ... in items else len(items)
    omitted = len(x.shape) + 1 - sum(item not in (None, ...) for item in items)
    items[place : place + 1] = [slice(None)] * omitted
    if omitted < 0 or items[0] != slice(None) or not all(isinstance(item, int | slice | None) for item in items):
        raise Refusal("only plain slices within a sample are supported", "Index as in x[:, 1:5, ::2].")
    extents = iter(x.shape)
    kept, shape = [], []
    for item in items[1:]:
        if item is None:
            shape.append(1)
        elif isinstance(chosen := range(next(extents))[item], range):
            kept.append(chosen)
            shape.append(len(chosen))
        else:
            kept.append(range(chosen, chosen + 1))
    if kept != list(map(range, x.shape)):
        x = Node(ops.Slice(tuple(kept)), (x,), layer.name)
    return compose.reshape(x, layer.name, shape or [1])


def _split(layer: KerasLayer, x: Node, sections: Any, axis: int = 0, num: Any = None) -> list[Node]:
    """`sections` is a count, or else the parts' sizes in TensorFlow and the places of the cuts in Keras 3."""
    (place,) = _axes(axis, x)
    extent = x.shape[place]
    if isinstance(sections, int):
        cuts = list(range(0, extent, extent // sections))[1:]
    elif layer.keras_major == 2:
        cuts = list(accumulate(extent - sum(sections) - 1 if size == -1 else size for size in sections[:-1]))
    else:
        cuts = sections
    return [_get_item(layer, x, [slice(None)] * (place + 1) + [slice(*span)]) for span in pairwise([0, *cuts, extent])]


def _axes(axis: Any, x: Node) -> list[int]:
    return tensor_axes(axis, len(x.shape))


# By name in lower case, without underscores or the module.
OPERATIONS: dict[str, Callable[..., Node | list[Node]]] = {
    **{name.replace("_", ""): partial(_named_activation, name) for name in activations.NAMES},
    **{name: partial(_arithmetic, name) for name in ("add", "subtract", "multiply", "divide", "maximum", "minimum")},
    **{name: partial(_reduce, name) for name in ("mean", "max", "sum")},
    "biasadd": _bias_add,
    "negative": lambda layer, x: compose.affine(x, layer.name, -1),
    "square": lambda layer, x: compose.arithmetic("multiply", x, x, layer.name),
    "abs": lambda layer, x: activate(x, layer.name, Leaky(-1.0)),
    "relu": _relu,
    "leakyrelu": lambda layer, x, alpha=0.2: activate(x, layer.name, Leaky(float(alpha))),
    "elu": lambda layer, x, alpha=1.0: activate(x, layer.name, Curve("elu", float(alpha))),
    "gelu": lambda layer, x, approximate=False: activate(x, layer.name, Curve("gelu_tanh" if approximate else "gelu")),
    "softmax": lambda layer, x, axis=-1: compose.along_axes(ops.Softmax(), x, layer.name, _axes(axis, x)),
    "logsoftmax": lambda layer, x, axis=-1: compose.along_axes(ops.LogSoftmax(), x, layer.name, _axes(axis, x)),
    "l2normalize": lambda layer, x, axis: compose.along_axes(ops.L2Normalize(), x, layer.name, _axes(axis, x)),
    "clip": _clip,
    "cast": _cast,
    "identity": lambda layer, x: x,
    "concatenate": lambda layer, x, axis: concatenate(layer.name, x, axis),
    "reshape": _reshape,
    "transpose": _transpose,
    "expanddims": _expand_dims,
    "squeeze": _squeeze,
    "stack": _stack,
    "pad": _pad,
    "getitem": _get_item,
    "split": _split,
}


def _synonyms(groups: dict[str, str]) -> dict[str, str]:
    return {synonym: name for name, synonyms in groups.items() for synonym in synonyms.split()}


_OPERATION_SYNONYMS = _synonyms(
    {
        "add": "addv2",
        "subtract": "sub",
        "multiply": "mul",
        "divide": "truediv truedivide realdiv",
        "mean": "reducemean",
        "max": "reducemax amax",
        "sum": "reducesum",
        "abs": "absolute",
        "clip": "clipbyvalue",
        "identity": "stopgradient converttotensor",
        "concatenate": "concat",
    }
)
_ARGUMENT_SYNONYMS = _synonyms(
    {
        "x": "x1 xs features logits input input_tensor tensor values value",
        "y": "x2 bias",
        "x_min": "clip_value_min",
        "x_max": "clip_value_max",
        "shape": "newshape",
        "axes": "perm",
        "pad_width": "paddings",
        "key": "slice_spec",
        "sections": "num_or_size_splits indices_or_sections",
    }
)


def is_operation(step: LayerEntry) -> bool:
    return step.is_operation or step.layer.kind in ("TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer")


def prepare(layer: KerasLayer) -> Function:
    """A function of the arguments that the operation was called with."""
    settings = dict(layer.config)
    title = str(settings.pop("function", None) or settings.pop("node_def", {}).get("op", layer.kind))
    spelling = title.rpartition(".")[2].replace("_", "").lower()
    name = _OPERATION_SYNONYMS.get(spelling, spelling)
    if name not in OPERATIONS:
        raise unsupported(title)
    # A layer's dtype is the policy around the operation. Only that of a Keras 3 cast is an argument.
    for key in ("name", "trainable") if layer.kind == "Cast" else ("name", "trainable", "dtype"):
        settings.pop(key, None)
    constants = settings.pop("constants", None)
    synonyms = _ARGUMENT_SYNONYMS | ({"negative_slope": "alpha"} if name == "leakyrelu" else {})

    def apply(*args: Any, **kwargs: Any) -> Node | list[Node]:
        operands = list(args)
        if constants is not None:
            # TensorFlowOpLayer is called with a list of its tensors, and keeps its constant operands by position.
            operands = list(args[0])
            for position in sorted(constants, key=int):
                operands.insert(int(position), constants[position])
        given = {synonyms.get(key, key): value for key, value in (settings | kwargs).items() if value is not None}
        # In Keras 3, as in NumPy, no axis means all axes.
        if layer.keras_major == 3 and "axis" in settings:
            given.setdefault("axis", None)
        given.pop("name", None)
        try:
            inspect.signature(OPERATIONS[name]).bind(layer, *operands, **given)
        except TypeError as error:
            raise Refusal(f"{title} is not supported with these arguments ({error})", "Use a Keras layer.") from error
        return OPERATIONS[name](layer, *operands, **given)

    return apply
