"""The operators that compute each node of a lowered, quantized graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from edgednn.graph import Node, ops
from edgednn.graph.activations import LINEAR, RELU, TFLITE_CLIPS, Activation, Clip, Curve, Leaky
from edgednn.quantize.contract import Quantized
from edgednn.targets.micro.builder import Builder
from edgednn.targets.micro.padding import is_depthwise, padding_mode, written_window
from edgednn.targets.micro.scales import Relabel
from firmware_sim.formats.tflite import Quantization, Tensor
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

# QuantParams count codes from 0, and int8 from here.
LOWEST = -128
HIGHEST = 127

_CURVES = {"sigmoid": "LOGISTIC", "tanh": "TANH", "hard_swish": "HARD_SWISH", "elu": "ELU"}
_ARITHMETIC: dict[type[ops.Op], str] = {ops.Add: "ADD", ops.Subtract: "SUB", ops.Multiply: "MUL"}
_PLAIN: dict[type[ops.Op], str] = {
    ops.Maximum: "MAXIMUM",
    ops.Minimum: "MINIMUM",
    ops.Softmax: "SOFTMAX",
    ops.L2Normalize: "L2_NORMALIZATION",
    ops.Requantize: "QUANTIZE",
}


@dataclass(frozen=True)
class NodeWriter:
    """Writes one node. `operands` are its inputs' tensor numbers, and `output` is the tensor that it is to fill."""

    builder: Builder
    quantized: Quantized
    node: Node
    operands: Sequence[int]
    output: Tensor

    def write(self) -> int:
        """Returns the number of the tensor that holds the node's value."""
        constant = self.builder.constant
        match op := self.node.op:
            case ops.Conv():
                return self._convolution(op)
            case ops.Dense():
                return self._dense(op)
            case ops.MatMul():
                # Otherwise the runtime keeps a transposed copy of the second operand for good.
                return self._simple("BATCH_MATMUL", adj_y=True)
            case ops.Activate(activation):
                return self._activation(activation)
            case ops.PRelu(slopes):
                step = float(np.abs(slopes).max()) / HIGHEST or 1.0
                codes = np.rint(slopes / step).reshape((1,) * (len(self.node.shape) - slopes.ndim) + slopes.shape)
                return self._simple("PRELU", constant(codes, "int8", Quantization.of(step)))
            case ops.Add(Clip() as clip) | ops.Subtract(Clip() as clip) | ops.Multiply(Clip() as clip):
                return self._clipping(_ARITHMETIC[type(op)], self.operands, clip)
            case ops.AveragePool() if op.is_global(self.node.inputs[0].shape):
                return self._simple("MEAN", constant([1, 2]), keep_dims=True)
            case ops.AveragePool(window):
                return self._pool("AVERAGE_POOL_2D", window)
            case ops.MaxPool(window):
                return self._pool("MAX_POOL_2D", window)
            case Relabel():
                reason = "lets a group of channels keep a scale of its own"
                return self.builder.relabel(self.operands[0], self.output, self.node, reason)
            case ops.Reshape():
                return self.reshape()
            case ops.Transpose(order):
                return self._simple("TRANSPOSE", constant([0, *(axis + 1 for axis in order)]))
            case ops.Concat(axis):
                return self._simple("CONCATENATION", axis=axis + 1)
            case ops.Pad(amounts):
                return self._pad(amounts, self._code_of_zero(), self.output.name)
            case ops.Slice(kept):
                return self._slice((range(1), *kept))
            case ops.DepthToSpace(block):
                return self._simple("DEPTH_TO_SPACE", block_size=block[0])
            case ops.Resize(size, method, alignment):
                kind = "RESIZE_BILINEAR" if method == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
                corners, centres = alignment == "corners", alignment == "half_pixel"
                return self._simple(kind, constant(size), align_corners=corners, half_pixel_centers=centres)
        return self._simple(_PLAIN[type(op)])

    def reshape(self) -> int:
        return self._simple("RESHAPE", self.builder.constant(self.output.shape), new_shape=self.output.shape)

    def _simple(self, kind: str, *constants: int, **options: Any) -> int:
        return self.builder.operator(kind, (*self.operands, *constants), self.output, self.node, **options)

    @property
    def _source(self) -> Tensor:
        return self.builder.tensors[self.operands[0]]

    def _code_of_zero(self) -> int:
        """In the first operand. Only an image may declare another zero point than this."""
        return self.quantized.qparams_of[self.node.inputs[0]].zero_point + LOWEST

    def _convolution(self, op: ops.Conv) -> int:
        window = written_window(op, self.node.inputs[0].shape)
        added = [(0, taps) for taps in np.subtract(window.size, op.window.size)]
        codes = np.pad(self.quantized.weights[self.node].codes, (*added, (0, 0), (0, 0)))
        x, options = self._window(window, self._code_of_zero())
        options |= {"dilation_h": op.window.dilation[0], "dilation_w": op.window.dilation[1]}
        if is_depthwise(op):
            kind, constants = "DEPTHWISE_CONV_2D", self._weights(codes.transpose(2, 0, 1, 3), axis=3)
            options["depth_multiplier"] = len(op.bias) // op.groups
        else:
            kind, constants = "CONV_2D", self._weights(codes.transpose(3, 0, 1, 2))
        return self._clipping(kind, (x, *constants), op.activation, **options)

    def _dense(self, op: ops.Dense) -> int:
        constants = self._weights(self.quantized.weights[self.node].codes.T, merge_scales=True)
        inputs = (*self.operands, *constants)
        return self._clipping("FULLY_CONNECTED", inputs, op.activation, keep_dims=len(self.node.shape) > 1)

    def _weights(self, codes: Array, axis: int = 0, merge_scales: bool = False) -> tuple[int, int]:
        """Weight scales that give each channel its true multiplier, whatever scales the tensors around declare."""
        weights, source = self.quantized.weights[self.node], self._source
        multipliers = weights.scale / self.quantized.qparams_of[self.node].scale
        if merge_scales and np.allclose(multipliers, multipliers[0], rtol=1e-6, atol=0):
            multipliers = multipliers[:1]
        scales = (multipliers * self.output.scale / source.scale).astype(np.float32)
        sums = weights.codes.reshape(-1, len(weights.bias)).sum(axis=0, dtype=np.int64)
        bias = np.rint(weights.bias / weights.scale) + (source.zero_point - self._code_of_zero()) * sums
        return (
            self.builder.constant(codes, "int8", Quantization.of(scales, axis=axis)),
            self.builder.constant(bias, "int32", Quantization.of(scales * source.scale)),
        )

    def _pool(self, kind: str, window: Window) -> int:
        x, options = self._window(window, LOWEST)
        options |= {"filter_h": window.size[0], "filter_w": window.size[1]}
        return self.builder.operator(kind, (x,), self.output, self.node, **options)

    def _window(self, window: Window, fill: int) -> tuple[int, dict[str, Any]]:
        """The tensor to slide over, and the options that say how."""
        mode = padding_mode(window, self.node.inputs[0].shape)
        x = self.operands[0]
        if mode is None:
            reason = "the padding is neither 'same' nor 'valid'"
            x = self._pad((*window.padding, (0, 0)), fill, f"{self.output.name}/padded", reason)
        return x, {"padding": mode or "VALID", "stride_h": window.stride[0], "stride_w": window.stride[1]}

    def _pad(self, amounts: Sequence[Pair], fill: int, name: str, reason: str = "") -> int:
        source, sides = self._source, np.array([(0, 0), *amounts])
        kind, inputs = "PAD", [self.operands[0], self.builder.constant(sides)]
        if fill != source.zero_point:
            kind, inputs = "PADV2", [*inputs, self.builder.constant([fill], "int8", source.quantization)]
        padded = replace(source, name=name, shape=tuple((source.shape + sides.sum(axis=1)).tolist()))
        return self.builder.operator(kind, inputs, padded, self.node, reason)

    def _slice(self, kept: Sequence[range]) -> int:
        starts = self.builder.constant([axis.start for axis in kept])
        if all(axis.step == 1 for axis in kept):
            return self._simple("SLICE", starts, self.builder.constant(self.output.shape))
        # A stop of -1 would count from the end, so a slice that runs back through index 0 says "to the end".
        to_the_end = sum(1 << index for index, axis in enumerate(kept) if axis.stop < 0)
        stops = self.builder.constant([max(axis.stop, 0) for axis in kept])
        steps = self.builder.constant([axis.step for axis in kept])
        return self._simple("STRIDED_SLICE", starts, stops, steps, end_mask=to_the_end)

    def _activation(self, activation: Activation) -> int:
        match activation:
            case Curve(name):
                return self._simple(_CURVES[name])
            case Leaky(slope):
                return self._simple("LEAKY_RELU", alpha=slope)
        # The RELU6 operator cannot change the scale, so it is never used on its own.
        kind, built_in = ("RELU", RELU) if activation.low >= 0 else ("QUANTIZE", LINEAR)
        return self._bounded(kind, self.operands, activation, built_in)

    def _clipping(self, kind: str, inputs: Sequence[int], clip: Activation, **options: Any) -> int:
        """An operator with the tightest fused activation that cuts off nothing that `clip` keeps."""
        assert isinstance(clip, Clip)
        low, high = self._true_bounds(clip)

        def lenient(fused: Clip) -> bool:
            floor, ceiling = _bounds(fused, self.output.scale, self.output.zero_point)
            encloses = fused.low <= clip.low and fused.high >= clip.high
            # The runtime works out the ceiling in 32 bits.
            computable = np.isinf(fused.high) or fused.high / self.output.scale < 2**30
            return bool(encloses and computable and floor <= low.min() and ceiling >= high.max())

        name = next(name for name, fused in TFLITE_CLIPS.items() if lenient(fused))
        return self._bounded(kind, inputs, clip, TFLITE_CLIPS[name], activation=name, **options)

    def _bounded(self, kind: str, inputs: Sequence[int], clip: Clip, built_in: Clip, **options: Any) -> int:
        """An operator that clips to `built_in`, then MAXIMUM and MINIMUM for whatever of `clip` is left."""
        held = _bounds(built_in, self.output.scale, self.output.zero_point)
        needed = zip(("MAXIMUM", "MINIMUM"), self._true_bounds(clip), held, strict=True)
        limits = [(limiter, codes) for limiter, codes, reached in needed if (codes != reached).any()]
        results = [*(replace(self.output, name=f"{self.output.name}/before {op}") for op, _ in limits), self.output]
        result = self.builder.operator(kind, inputs, results[0], self.node, **options)
        for (limiter, codes), output in zip(limits, results[1:], strict=True):
            limit = self.builder.constant(codes if np.ptp(codes) else codes[:1], "int8", output.quantization)
            result = self.builder.operator(limiter, (result, limit), output, self.node, "a bound of its activation")
        return result

    def _true_bounds(self, clip: Clip) -> tuple[Array, Array]:
        """Per channel. A bound within a step of where int8 saturates is not worth an operator."""
        low, high = _bounds(clip, self.quantized.qparams_of[self.node].scale, self.output.zero_point)
        if clip.low:
            low = np.where(low <= LOWEST + 1, LOWEST, low)
        return low, np.where(high >= HIGHEST - 1, HIGHEST, high)


def _bounds(clip: Clip, scale: float | Array, zero_point: int) -> tuple[Array, Array]:
    low, high = (
        np.clip(np.rint(bound / np.asarray(scale)) + zero_point, LOWEST, HIGHEST) for bound in (clip.low, clip.high)
    )
    return low, high
