"""Dense layers, convolutions and poolings. A 1-D layer is the 2-D one on a map of one row."""

from dataclasses import replace

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.readers.keras.activations import activation
from edgednn.readers.keras.layer import Apply, KerasLayer
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window


def dense(layer: KerasLayer) -> Apply:
    units, activate = layer.integer("units"), activation(layer)
    # It says how `quantize` chose the scales; the dtype says whether it ran.
    layer.ignore("quantization_config")
    arrays = _parameters(layer, "kernel", after=["kernel_scale"] if layer.is_int8 else [])
    kernel, step = arrays["kernel"], None
    if layer.is_int8:
        step = 1 / arrays["kernel_scale"].reshape(units)
        kernel = kernel * step
    op = ops.Dense(kernel, _bias(arrays, kernel, units), weight_scale=step)
    return lambda x: activate(Node(op, (x,), layer.name))


def conv(layer: KerasLayer) -> Apply:
    window, padding = _window(layer, "kernel_size")
    filters, groups = layer.integer("filters"), layer.integer("groups", 1)
    arrays = _parameters(layer, "kernel")
    kernel = _correlating(layer, _planar(layer, arrays["kernel"], window))
    bias = _bias(arrays, kernel, filters)
    return _on_map(
        layer, lambda x: Node(ops.Conv(kernel, bias, _pad(layer, window, padding, x), groups), (x,), layer.name)
    )


def depthwise(layer: KerasLayer) -> Apply:
    arrays = _parameters(layer, "kernel")
    return _on_map(layer, _per_channel(layer, arrays["kernel"], arrays))


def separable(layer: KerasLayer) -> Apply:
    arrays = _parameters(layer, "depthwise_kernel", "pointwise_kernel")
    spread = _per_channel(layer, arrays["depthwise_kernel"], {})
    kernel = _planar(layer, arrays["pointwise_kernel"], Window())
    mix = ops.Conv(kernel, _bias(arrays, kernel, layer.integer("filters")), Window())
    return _on_map(layer, lambda x: Node(mix, (spread(x),), layer.name))


def _per_channel(layer: KerasLayer, stored: Array, arrays: dict[str, Array]) -> Apply:
    window, padding = _window(layer, "kernel_size")
    layer.choice("groups", [1])
    channels = stored.shape[-2]
    kernel = _planar(layer, stored, window).reshape(*window.size, 1, -1)
    bias = _bias(arrays, kernel, channels * layer.integer("depth_multiplier", 1))
    return lambda x: Node(ops.Conv(kernel, bias, _pad(layer, window, padding, x), channels), (x,), layer.name)


def transposed(layer: KerasLayer) -> Apply:
    window, padding = _window(layer, "kernel_size", paddings=("valid", "same"))
    layer.choice("groups", [1])
    extra = None if layer.get("output_padding") is None else _pair(layer, "output_padding", least=0)
    arrays = _parameters(layer, "kernel")
    kernel = _correlating(layer, _planar(layer, arrays["kernel"], window)).swapaxes(2, 3)
    bias = _bias(arrays, kernel, layer.integer("filters"))

    def geometry(axis: int, extent: int) -> Pair:
        """The output's extent, and the padding before it in the convolution that this one transposes."""
        span, stride = window.span[axis], window.stride[axis]
        reach = (extent - 1) * stride + span
        if padding == "valid":
            return reach + (max(stride - span, 0) if extra is None else extra[axis]), 0
        size = extent * stride if extra is None else reach - span // 2 * 2 + extra[axis]
        _require_same_padding(layer, max(reach - size, 0) // 2, span)
        return size, max(reach - size, 0) // 2

    def apply(x: Node) -> Node:
        size, crop = zip(geometry(0, x.shape[0]), geometry(1, x.shape[1]), strict=True)
        return compose.transposed_conv(
            x, layer.name, kernel, bias, stride=window.stride, dilation=window.dilation, crop=crop, size=size
        )

    return _on_map(layer, apply)


def pool(layer: KerasLayer) -> Apply:
    window, padding = _window(layer, "pool_size", paddings=("valid", "same"))
    kind = ops.MaxPool if layer.kind.startswith("Max") else ops.AveragePool
    return _in_rank(layer, lambda x: Node(kind(_pad(layer, window, padding, x)), (x,), layer.name))


def global_pool(layer: KerasLayer) -> Apply:
    layer.channels_last()
    keep, axes = layer.flag("keepdims"), range(layer.rank)
    return lambda x: compose.reduce(x, layer.name, "max" if "Max" in layer.kind else "mean", axes, keep)


def _pair(layer: KerasLayer, key: str, default: object = None, least: int = 1) -> Pair:
    """(vertical, horizontal). The row of a 1-D layer gets the value that does nothing."""
    values = (least, *layer.integers(key, layer.rank, default, least))
    return values[-2], values[-1]


def _window(
    layer: KerasLayer, size_key: str, paddings: tuple[str, ...] = ("valid", "same", "causal")
) -> tuple[Window, str]:
    layer.channels_last()
    size = _pair(layer, size_key)
    if size_key == "pool_size":
        window = Window(size, _pair(layer, "strides", layer.get(size_key)))
    else:
        window = Window(size, _pair(layer, "strides", 1), _pair(layer, "dilation_rate", 1))
    return window, layer.choice("padding", paddings if layer.rank == 1 else paddings[:2])


def _correlating(layer: KerasLayer, kernel: Array) -> Array:
    """Theano flips the kernels of full convolutions, which Keras undid when it loaded them elsewhere."""
    return kernel[::-1, ::-1].copy() if layer.old_backend == "theano" else kernel


def _require_same_padding(layer: KerasLayer, before: int, span: int) -> None:
    """Theano's 'same' padding depends on the window alone, and TensorFlow's also on the size and stride."""
    theano = span // 2
    if "Pooling" in layer.kind:
        theano = span - 2 if span > 2 and span % 2 else span - 1
    if layer.old_backend == "theano" and before != theano:
        raise Refusal(
            "it was trained on Theano, whose 'same' padding differs here from that of any later Keras",
            "Rebuild it with ZeroPadding and padding='valid'.",
        )


def _pad(layer: KerasLayer, window: Window, padding: str, x: Node) -> Window:
    if padding == "same":
        window = window.same(x.shape[0], x.shape[1])
        for (before, _), span in zip(window.padding, window.span, strict=True):
            _require_same_padding(layer, before, span)
    elif padding == "causal":
        window = replace(window, padding=((0, 0), (window.span[1] - 1, 0)))
    return window


def _in_rank(layer: KerasLayer, on_map: Apply) -> Apply:
    if layer.rank == 2:
        return on_map
    return lambda x: compose.as_sequence(on_map(compose.as_row(x, layer.name)), layer.name)


def _on_map(layer: KerasLayer, convolve: Apply) -> Apply:
    """A convolution and its activation, with nothing between them."""
    activate = activation(layer)
    return _in_rank(layer, lambda x: activate(convolve(x)))


def _parameters(layer: KerasLayer, *kernels: str, after: list[str] | None = None) -> dict[str, Array]:
    """The kernels and the bias, with any low-rank adaptation merged in. A .keras file has that merged already."""
    roles = [*kernels, *["bias"] * layer.flag("use_bias", True), *(after or [])]
    rank = layer.number("lora_rank", 0)
    alpha = layer.number("lora_alpha", rank)
    if "lora_kernel_a" not in layer.stored:
        return layer.weights(*roles)
    if layer.is_int8:
        raise Refusal("an .h5 file of a layer with both LoRA and int8 weights is not supported", "Save it as .keras.")
    arrays = layer.weights(*roles, "lora_kernel_a", "lora_kernel_b")
    arrays["kernel"] += alpha / rank * (arrays["lora_kernel_a"] @ arrays["lora_kernel_b"])
    return arrays


def _planar(layer: KerasLayer, kernel: Array, window: Window) -> Array:
    kernel = kernel[None] if layer.rank == 1 else kernel
    if kernel.shape[:-2] != window.size:
        raise Refusal(f"its weights {kernel.shape} do not match its kernel size {window.size}", "Save the model again.")
    return kernel


def _bias(arrays: dict[str, Array], kernel: Array, outputs: int) -> Array:
    if kernel.shape[-1:] != (outputs,):
        raise Refusal(f"its weights {kernel.shape} do not match its {outputs} outputs", "Save the model again.")
    return arrays["bias"] if "bias" in arrays else np.zeros(outputs, np.float32)
