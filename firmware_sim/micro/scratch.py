"""The buffers that each library's kernels ask for while an operator runs."""

import math
from collections.abc import Callable
from typing import NamedTuple

from firmware_sim.formats.records import align
from firmware_sim.formats.tflite import ABSENT, Model, Operator
from firmware_sim.micro.geometry import CONVOLUTIONS, window_of

Scratch = Callable[[Model, Operator], tuple[int, ...]]

# The kind that stands for an operator whose kernel the simulator does not know. It gets a word for each value.
UNKNOWN = "UNKNOWN"
_WORD = 4
# Helium's depthwise kernel unfolds four pixels of this many channels at a time.
_HELIUM_BLOCK = 124
# ESP-NN 1.2 goes by rows where a copy of the input would be larger than this.
_S3_MOST_WIDENED = 48 * 1024


class _Convolution(NamedTuple):
    """Pairs are rows and columns."""

    size: tuple[int, ...]
    channels: int
    output_size: tuple[int, ...]
    outputs: int
    window: tuple[int, ...]
    # On the top and on the left.
    padding: tuple[int, ...]
    stride: tuple[int, ...]

    @classmethod
    def of(cls, model: Model, operator: Operator) -> "_Convolution":
        x, y, window = model.tensors[operator.inputs[0]], model.tensors[operator.outputs[0]], window_of(model, operator)
        padding = tuple(before for before, _ in window.padding)
        return cls(x.shape[1:3], x.shape[3], y.shape[1:3], y.shape[3], window.size, padding, window.stride)

    @property
    def taps(self) -> int:
        return math.prod(self.window)

    @property
    def overhang(self) -> list[int]:
        """How far ESP-NN takes the windows to pass the bottom and right edges."""
        axes = zip(self.output_size, self.stride, self.window, self.size, strict=True)
        return [max(count * stride + window - 1 - size, 0) for count, stride, window, size in axes]

    def pixels(self, padded: bool = False, overhanging: bool = False) -> int:
        axes = zip(self.size, self.padding, self.overhang, strict=True)
        return math.prod(size + 2 * padding * padded + overhang * overhanging for size, padding, overhang in axes)


def reference(model: Model, operator: Operator) -> tuple[int, ...]:
    if operator.kind == UNKNOWN:
        operands = (model.tensors[number] for number in operator.inputs + operator.outputs if number != ABSENT)
        return (_WORD * sum(tensor.size for tensor in operands if tensor.data is None),)
    sums = _WORD * sum(model.tensors[number].size for number in operator.outputs)
    if operator.kind == "TRANSPOSE_CONV":
        return (sums,)
    if operator.kind in ("MEAN", "REDUCE_MAX"):
        source, axes = (model.tensors[number] for number in operator.inputs)
        indices = _WORD * len(source.shape), _WORD * axes.size
        return (sums, *indices) if operator.kind == "MEAN" else indices
    return ()


def cmsis_nn(model: Model, operator: Operator) -> tuple[int, ...]:
    """With the DSP extension. Without it, only convolutions and dense layers ask for any."""
    shape = model.tensors[operator.outputs[0]].shape if operator.outputs else ()
    match operator.kind:
        case "CONV_2D":
            # Two unfolded windows in 16 bits. Whether a 1x1 convolution does without depends on release and compiler.
            conv = _Convolution.of(model, operator)
            return (4 * align(conv.taps * conv.channels, 4),)
        case "DEPTHWISE_CONV_2D":
            conv = _Convolution.of(model, operator)
            direct = conv.outputs > conv.channels or (conv.window == (3, 3) and max(conv.padding) <= 1)
            return () if direct else (2 * conv.taps * conv.channels,)
        case "AVERAGE_POOL_2D":
            return (_WORD * shape[-1],)
        case "FULLY_CONNECTED" if len(shape) > 2:
            # It runs as a 1x1 convolution, with a multiplier and a shift for each channel.
            return (2 * _WORD * shape[-1],)
        case "TRANSPOSE_CONV":
            rows = model.tensors[operator.inputs[1]].shape[1] + operator.options.stride_h
            return (*reference(model, operator), _WORD * rows * (shape[2] + operator.options.stride_w) * shape[3])
    return reference(model, operator)


def helium(model: Model, operator: Operator) -> tuple[int, ...]:
    """CMSIS-NN with Arm's vector extension."""
    if operator.kind == "FULLY_CONNECTED":
        return (*cmsis_nn(model, operator), _WORD * model.tensors[operator.inputs[1]].shape[0])
    if operator.kind not in CONVOLUTIONS:
        return cmsis_nn(model, operator)
    conv = _Convolution.of(model, operator)
    if operator.kind == "DEPTHWISE_CONV_2D" and conv.outputs == conv.channels:
        return (4 * _HELIUM_BLOCK * conv.taps,)
    return (4 * align(conv.taps * conv.channels, 16),)


def esp_nn(model: Model, operator: Operator) -> tuple[int, ...]:
    """The portable C. Its softmax takes the second axis for the classes, whichever axis holds them."""
    if operator.kind == "SOFTMAX":
        return (_WORD * model.tensors[operator.inputs[0]].shape[:2][-1],)
    return reference(model, operator)


def esp32_s3(model: Model, operator: Operator) -> tuple[int, ...]:
    """The vector kernels copy weights and inputs. Of ESP-NN 1.1's and 1.2's needs, this is the greater."""
    if operator.kind not in CONVOLUTIONS:
        return esp_nn(model, operator)
    conv = _Convolution.of(model, operator)
    return (_s3_convolution(conv) if operator.kind == "CONV_2D" else _s3_depthwise(conv),)


def _s3_convolution(conv: _Convolution) -> int:
    if conv.window == conv.stride == (1, 1):
        depth = align(conv.channels, 8)
        rows = conv.outputs + 16 * (conv.pixels() >= 8) + conv.pixels() * (depth > conv.channels)
        return depth * rows + 64
    sums, row = _WORD * conv.outputs, conv.window[1] * conv.channels
    weights = conv.taps * align(conv.channels, 16) * conv.outputs
    copied = sums + weights + any(conv.padding) * conv.pixels(padded=True) * conv.channels
    if row < 16 <= conv.taps * conv.channels:
        return max(copied + 32, sums + (conv.outputs + 1) * align(conv.taps * conv.channels, 16) + 96)
    aligned_weights = align(row, 16) * conv.window[0] * conv.outputs
    return copied + aligned_weights + any(conv.overhang) * conv.pixels(overhanging=True) * conv.channels + 64


def _s3_depthwise(conv: _Convolution) -> int:
    channels, multiplier, results = conv.channels, conv.outputs // conv.channels, math.prod(conv.output_size)
    weights = conv.taps * conv.outputs
    widened = 2 * (weights + conv.pixels() * channels)
    if multiplier > 1 or channels < 4:
        return 32 + widened * (multiplier % 4 == 0)
    if channels % 8:
        return (2 * (conv.taps + conv.pixels()) + results + 3 * _WORD) * align(channels, 8) + 32
    if conv.window != (3, 3):
        strip = 2 * (weights + conv.window[0] * conv.size[1] * channels)
        return (widened if widened <= _S3_MOST_WIDENED else strip) + 32
    if channels % 16 == 0:
        padded = any(conv.padding)
        return weights + (padded or any(conv.overhang)) * conv.pixels(padded, not padded) * channels + 16
    rounded_up = (conv.taps + conv.pixels(padded=True, overhanging=True) + results) * align(channels, 16) + 64
    return max(widened + 32, rounded_up * (channels > 8))
