"""The table of supported layers.

A row's function reads a layer's settings and weights, and returns what the layer does to its inputs.
"""

from collections.abc import Callable
from functools import reduce
from typing import Any

from edgednn.errors import Refusal
from edgednn.graph import Node, compose
from edgednn.readers.hints import WITHOUT_ARG_MAX, WITHOUT_SAMPLE_STATISTICS, WITHOUT_UNKNOWN_LAYER
from edgednn.readers.keras import activations, geometry, recurrent, scaling, weighted
from edgednn.readers.keras.layer import Apply, KerasLayer, tensor_axes
from edgednn.readers.keras.network import flatten

Function = Callable[..., Node | list[Node]]

_MERGES: dict[str, compose.Operation] = {
    "Add": "add",
    "Subtract": "subtract",
    "Multiply": "multiply",
    "Average": "add",
    "Maximum": "maximum",
    "Minimum": "minimum",
}


def _merge(layer: KerasLayer) -> Function:
    def apply(*inputs: Any) -> Node:
        rank = max(len(x.shape) for x in inputs if isinstance(x, Node))
        # Keras lines up operands of lower rank by inserting axes after the batch.
        operands = [
            compose.reshape(x, layer.name, (1,) * (rank - len(x.shape)) + x.shape) if isinstance(x, Node) else x
            for x in inputs
        ]
        result: Node = reduce(lambda a, b: compose.arithmetic(_MERGES[layer.kind], a, b, layer.name), operands)
        return compose.affine(result, layer.name, 1 / len(inputs)) if layer.kind == "Average" else result

    return apply


def _concatenate(layer: KerasLayer) -> Function:
    axis = layer.get("axis", -1)
    return lambda *inputs: concatenate(layer.name, list(inputs), axis)


def concatenate(name: str, inputs: list[Node], axis: Any) -> Node:
    (joined,) = tensor_axes(axis, len(inputs[0].shape))
    return compose.concat(inputs, name, joined)


def _identity(layer: KerasLayer) -> Apply:
    return lambda x: x


def _training_only(layer: KerasLayer) -> Apply:
    layer.ignore(*layer.config)
    return _identity(layer)


def _rows(kinds: str, prepare: Callable[[KerasLayer], Function]) -> dict[str, Callable[[KerasLayer], Function]]:
    return dict.fromkeys(kinds.split(), prepare)


# By topic, then by Keras's class name.
LAYERS: dict[str, dict[str, Callable[[KerasLayer], Function]]] = {
    "Dense and convolution": {
        "Dense": weighted.dense,
        **_rows("Conv1D Conv2D", weighted.conv),
        **_rows("DepthwiseConv1D DepthwiseConv2D", weighted.depthwise),
        **_rows("SeparableConv1D SeparableConv2D", weighted.separable),
        **_rows("Conv1DTranspose Conv2DTranspose", weighted.transposed),
    },
    "Recurrent": {**dict.fromkeys(recurrent.GATES, recurrent.recurrent), "Bidirectional": recurrent.bidirectional},
    "Pooling": {
        **_rows("MaxPooling1D MaxPooling2D AveragePooling1D AveragePooling2D", weighted.pool),
        **_rows("GlobalMaxPooling1D GlobalMaxPooling2D", weighted.global_pool),
        **_rows("GlobalAveragePooling1D GlobalAveragePooling2D", weighted.global_pool),
    },
    "Activation": {**activations.ACTIVATION_LAYERS, "PReLU": activations.prelu},
    "Normalization": {
        **_rows("BatchNormalization BatchNormalizationV1 SyncBatchNormalization", scaling.batch_normalization),
        "LayerNormalization": scaling.layer_normalization,
        "Normalization": scaling.normalization,
        "Rescaling": scaling.rescaling,
        "UnitNormalization": scaling.unit_normalization,
    },
    "Merging": {**dict.fromkeys(_MERGES, _merge), "Concatenate": _concatenate},
    "Shape and size": {
        "Identity": _identity,
        "Flatten": geometry.flatten,
        "Reshape": geometry.reshape,
        "Permute": geometry.permute,
        **_rows("ZeroPadding1D ZeroPadding2D", geometry.zero_padding),
        **_rows("Cropping1D Cropping2D", geometry.cropping),
        "UpSampling1D": geometry.up_sampling_1d,
        "UpSampling2D": geometry.up_sampling_2d,
        "Resizing": geometry.resizing,
        "CenterCrop": geometry.center_crop,
        "RandomCrop": geometry.random_crop,
    },
    "Training only (dropped)": _rows(
        """Dropout SpatialDropout1D SpatialDropout2D AlphaDropout GaussianDropout GaussianNoise ActivityRegularization
        RandomBrightness RandomColorDegeneration RandomColorJitter RandomContrast RandomElasticTransform RandomErasing
        RandomFlip RandomGaussianBlur RandomGrayscale RandomHeight RandomHue RandomInvert RandomPerspective
        RandomPosterization RandomRotation RandomSaturation RandomSharpness RandomShear RandomTranslation RandomWidth
        RandomZoom RandAugment AugMix CutMix MixUp Solarization""",
        _training_only,
    ),
}

_PREPARERS = {kind: prepare for rows in LAYERS.values() for kind, prepare in rows.items()}

_HINTS = {
    ("Lambda",): "It holds Python code, which is never run. Write it with Rescaling, another layer or plain arithmetic "
    "on the tensor (x / 255), and copy the weights over with set_weights().",
    ("RNN", "ConvLSTM1D", "ConvLSTM2D"): "Use LSTM, GRU or SimpleRNN.",
    ("Masking",): "Train on windows of one length, without a mask.",
    ("Argmax", "ArgMax", "math.argmax"): WITHOUT_ARG_MAX,
    ("GroupNormalization", "RMSNormalization"): WITHOUT_SAMPLE_STATISTICS,
    ("TimeDistributed",): "Dense applies along the last axis without it.",
    ("QuantizeLayer", "QuantizeWrapper", "QuantizeWrapperV2"): "Give the .tflite file of a quantization-aware model.",
    ("PruneLowMagnitude",): "Save the result of strip_pruning().",
}


def unsupported(what: str) -> Refusal:
    hint = next((way for kinds, way in _HINTS.items() if what in kinds), WITHOUT_UNKNOWN_LAYER)
    return Refusal(f"{what} is not supported", hint)


def prepare(layer: KerasLayer) -> Function:
    """A function from the layer's input, or list of inputs, to its output."""
    if layer.kind == "InputLayer":
        return _input_layer(layer)
    if layer.kind not in _PREPARERS:
        raise unsupported(layer.kind)
    layer.require_float()
    apply = _PREPARERS[layer.kind](layer)
    layer.finish()
    return lambda inputs: apply(*(inputs if isinstance(inputs, list) else [inputs]))


def _input_layer(layer: KerasLayer) -> Function:
    layer.choice("dtype", ("float32", "float16", "float64", "bfloat16", "uint8", "int8", "int16", "int32", "int64"))
    layer.choice("ragged", [False])
    # The first is read with the wiring. The others say how the input may be passed, not what it means.
    layer.ignore("batch_shape", "sparse", "optional")
    layer.finish()
    return flatten
