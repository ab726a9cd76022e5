"""The v4 nodes that multiply and add on the CPU. Float sums follow the firmware's order."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.k210 import steps
from firmware_sim.k210.arithmetic import fma, fused_dot, saturate
from firmware_sim.k210.memory import BYTE, FLOAT
from firmware_sim.k210.program import LoadedLayer
from firmware_sim.k210.sliding import Sliding
from firmware_sim.k210.v4.arithmetic import checked_shift, clamp, rescale
from firmware_sim.k210.v4.operands import Image, axes, layer_of, tensor
from firmware_sim.kernels import Array

_ChannelsLast = v4.CpuConv2D | v4.CpuDepthwiseConv2D | v4.CpuQuantizedConv2D | v4.CpuQuantizedDepthwiseConv2D


class _Integers:
    """The arithmetic of a quantized node."""

    def __init__(self, numbers: v4.Requantization, sign: int = 1) -> None:
        checked_shift(numbers.shift)
        self.input_offset, self.filter_offset = sign * numbers.input_offset, sign * numbers.filter_offset
        self._numbers = numbers
        # float64 gets BLAS, and holds every sum exactly unless the offsets are no zero points at all.
        self.dtype = np.float64 if max(abs(self.input_offset), abs(self.filter_offset)) < 2**12 else np.int64

    def finish(self, sums: Array, bias: Array) -> Array:
        numbers = self._numbers
        return saturate(rescale(sums.astype(np.int64) + bias, numbers.mul, numbers.shift) + numbers.output_offset)


@layer_of.register
def _matmul(node: v4.MatMul | v4.QuantizedMatMul) -> LoadedLayer:
    a_shape, b_shape, shape = (node.a_rows, node.a_cols), (node.a_cols, node.b_cols), (node.a_rows, node.b_cols)
    integers = _Integers(node.requantization) if isinstance(node, v4.QuantizedMatMul) else None

    def compute(a: Array, b: Array) -> Array:
        a, b = a.reshape(-1, *a_shape), b.reshape(-1, *b_shape)
        if integers is None:
            assert isinstance(node, v4.MatMul)
            return clamp(
                fused_dot(a.transpose(2, 0, 1)[..., None], b.swapaxes(0, 1)[:, :, None], node.bias), *node.clamp
            )
        a, b = (
            np.add(a, integers.input_offset, dtype=integers.dtype),
            np.add(b, integers.filter_offset, dtype=integers.dtype),
        )
        return integers.finish(a.reshape(-1, node.a_cols) @ b[0] if len(b) == 1 else a @ b, node.bias)

    def needs(mask: Array, a: Array | None = None, b: Array | None = None) -> list[Array]:
        """Given an operand that is constant, its zeros hide the other's elements."""
        zeros = (-integers.input_offset, -integers.filter_offset) if integers else (0, 0)
        wanted = mask.reshape(shape).astype(np.float32)
        return [
            np.broadcast_to(wanted.any(axis=1, keepdims=True), a_shape)
            if b is None
            else wanted @ (b.reshape(b_shape) != zeros[1]).T > 0,
            np.broadcast_to(wanted.any(axis=0), b_shape)
            if a is None
            else (a.reshape(a_shape) != zeros[0]).T @ wanted > 0,
        ]

    dtype = BYTE if integers else FLOAT
    operands = [tensor(node.a, a_shape, dtype), tensor(node.b, b_shape, dtype)]
    step = steps.computed(operands, tensor(node.target, shape, dtype), compute, needs)
    macs = math.prod(shape) * node.a_cols
    weight_bytes = sum(place.size for place in (node.a, node.b) if place.memory is v4.Memory.CONSTANT)
    return LoadedLayer([step._replace(needs_constants=True)], shape, (11 if integers else 8) * macs, macs, weight_bytes)


@layer_of.register
def _convolution(node: v4.Conv2D | v4.QuantizedConv2D | _ChannelsLast) -> LoadedLayer:
    channels_last = isinstance(node, _ChannelsLast)
    image, weights = Image(node.in_shape, node.window, channels_last), _grouped_weights(node)
    window, shape, groups = image.window, image.output_shape(len(node.weights)), len(weights)
    bias = node.bias.reshape(groups, -1, 1, 1)
    source_type = BYTE if node.weights.dtype == BYTE else FLOAT
    source, target = tensor(node.source, node.in_shape, source_type), tensor(node.target, shape, source_type)
    convolve: Callable[[Array], Array]
    if isinstance(node, v4.QuantizedConv2D | v4.CpuQuantizedConv2D | v4.CpuQuantizedDepthwiseConv2D):
        integers = _Integers(node.requantization, -1 if channels_last else 1)
        zero = -integers.filter_offset

        def convolve(x: Array) -> Array:
            x = np.add(x, integers.input_offset, dtype=integers.dtype)
            sums = np.zeros((len(x), *weights.shape[:2], *window.output_size), x.dtype)
            for tap, written, read in window.taps():
                sums[written] += _mix(np.subtract(weights[..., *tap], zero, dtype=x.dtype), x[read])
            return integers.finish(sums, bias)

    else:
        zero, limits = 0, node.clamp

        def convolve(x: Array) -> Array:
            y = np.broadcast_to(bias, (len(x), *weights.shape[:2], *window.output_size)).copy()
            terms = [(channel, *tap) for channel in range(weights.shape[2]) for tap in window.taps()]
            if channels_last:
                terms.sort(key=lambda term: term[1])
            for channel, tap, written, read in terms:
                y[written] = fma(x[:, :, channel, None][read], weights[:, :, channel, *tap, None, None], y[written])
            return clamp(y, *limits)

    def compute(x: Array) -> Array:
        y = convolve(_split(image.planes(x), groups))
        return image.stored(y.reshape(-1, len(node.weights), *window.output_size))

    def needs(mask: Array) -> list[Array]:
        wanted = _split(image.planes(mask, shape), groups).astype(np.float32)
        needed = np.zeros((len(wanted), groups, weights.shape[2], *window.input_size), bool)
        for tap, written, read in window.taps():
            needed[read] |= _mix((weights[..., *tap] != zero).swapaxes(1, 2), wanted[written]) > 0
        return [image.stored(needed.reshape(-1, image.channels, *window.input_size))]

    macs = target.elements * weights[0, 0].size
    # Each is a cost per multiply-add, and one for starting on the taps of a channel.
    per_mac, per_kernel = (
        ((9, 6) if source_type == FLOAT else (20, 5)) if channels_last else (19 if source_type == FLOAT else 24, 36)
    )
    instructions = per_mac * macs + per_kernel * macs // window.tap_count
    return LoadedLayer(
        [steps.computed([source], target, compute, needs)], shape, instructions, macs, node.weights.nbytes
    )


@layer_of.register
def _transposed_convolution(node: v4.Conv2DTranspose) -> LoadedLayer:
    source, target = tensor(node.source, node.in_shape, FLOAT), tensor(node.target, node.out_shape, FLOAT)
    weights, size = _grouped_weights(node), node.out_shape[2:]
    # The window of the ordinary convolution that leads from the output back to the input.
    backwards = zip(axes(node.window, size), node.in_shape[2:], strict=True)
    window = Sliding(*(axis._replace(outputs=inputs) for axis, inputs in backwards))
    if node.in_shape[0] != node.out_shape[0]:
        raise FirmwareError(f"its input {node.in_shape} and output {node.out_shape} differ in their first axis")

    def compute(flat: Array) -> Array:
        x = _split(flat.reshape(-1, *node.in_shape), node.groups)
        y = np.zeros((len(x), *weights.shape[:2], *size), np.float32)
        # Inputs come in memory order, so an output meets its taps from last to first. The bias is never added.
        for channel in range(weights.shape[2]):
            for tap, read, written in reversed(list(window.taps())):
                y[written] = fma(x[:, :, channel, None][read], weights[:, :, channel, *tap, None, None], y[written])
        return y if node.clamp == v4.NO_CLAMP else clamp(y, *node.clamp)

    def needs(mask: Array) -> list[Array]:
        wanted = _split(mask.reshape(node.out_shape), node.groups).astype(np.float32)
        needed = _split(np.zeros(node.in_shape, bool), node.groups)
        for tap, read, written in window.taps():
            needed[read] |= _mix((weights[..., *tap] != 0).swapaxes(1, 2), wanted[written]) > 0
        return [needed]

    macs = source.elements * weights.shape[1] * window.tap_count
    return LoadedLayer(
        [steps.computed([source], target, compute, needs)], node.out_shape, 24 * macs, macs, weights.nbytes
    )


def _grouped_weights(node: Any) -> Array:
    """As [groups, outputs per group, inputs per group, height, width]."""
    weights: Array = node.weights
    if weights.ndim == 3:
        return weights[:, None, None]
    if isinstance(node, _ChannelsLast):
        return weights.transpose(0, 3, 1, 2)[None]
    return weights.reshape(node.groups, len(weights) // node.groups, *weights.shape[1:])


def _split(planes: Array, groups: int) -> Array:
    """[..., channels, height, width] as [items, groups, channels per group, height, width]."""
    return planes.reshape(-1, groups, planes.shape[-3] // groups, *planes.shape[-2:])


def _mix(matrices: Array, x: Array) -> Array:
    """Each group's matrix [outputs, inputs], applied at every pixel."""
    result: Array = (matrices @ x.reshape(*x.shape[:3], -1)).reshape(*x.shape[:2], -1, *x.shape[3:])
    return result
