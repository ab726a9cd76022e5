"""The scales of a model that came quantized, gathered while it is read as a float graph."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from edgednn import limits
from edgednn.errors import Refusal
from edgednn.graph import Graph, Node, QuantParams, ops
from edgednn.graph.activations import LINEAR, SIGMOID, Clip
from edgednn.graph.layout import View
from edgednn.graph.rewrite import rebuild
from firmware_sim.kernels import Array

# Any value within the limit, divided by this, still fits a float32.
_SMALLEST_SCALE = 1e-22


@dataclass
class SourceScales:
    # Of tensors that were integers, by the file's key for the tensor.
    scales: dict[Hashable, Array] = field(default_factory=dict)
    # Scale and zero point, for codes 0 to 255.
    qparams_of: dict[Node, tuple[float, int]] = field(default_factory=dict)
    # A tensor may be quantized once for each of its readers.
    _clipped: dict[tuple[Node, Clip], Node] = field(default_factory=dict)

    def assign_qparams(self, x: View, scale: Array, zero_point: Array, dtype: np.dtype[np.generic]) -> View:
        """Note that x is stored as `dtype`, and spell out any activation that only its range stood for."""
        if dtype not in (np.int8, np.uint8):
            raise Refusal(f"its result has the type {dtype}", "Use the float model, or one quantized to 8 bits.")
        if scale.size != 1:
            raise Refusal("its result has a scale per channel", "Quantize activations per tensor.")
        step, zero = float(scale.item()), int(zero_point.item()) + 128 * (dtype == np.int8)
        if not (_SMALLEST_SCALE < step < limits.MAGNITUDE and 0 <= zero <= 255):
            raise Refusal(f"its scale {step} or its zero point {zero_point.item()} is impossible")
        node, implied = x.node, _implied_clip(step, zero)
        low, high = self._range(node)
        if node.inputs and (low < implied.low - step or high > implied.high + step):
            node = self._clipped.setdefault((node, implied), Node(ops.Activate(implied), (node,), node.name))
        self.qparams_of.setdefault(node, (step, zero))
        return replace(x, node=node)

    def _range(self, node: Node, depth: int = 8) -> tuple[float, float]:
        """Bounds on the node's values, as far as a glance at the last few nodes tells."""
        activation = node.activation
        low, high = (activation.low, activation.high) if isinstance(activation, Clip) else (-math.inf, math.inf)
        if activation == SIGMOID or isinstance(node.op, ops.Softmax):
            low, high = 0, 1
        elif depth and isinstance(node.op, ops.Move | ops.AveragePool | ops.Resize | ops.Affine):
            ends = np.array([self._range(source, depth // len(node.inputs) // 2) for source in node.inputs])
            if isinstance(node.op, ops.Affine):
                scale, shift = np.broadcast_arrays(node.op.scale, node.op.shift)
                ends = np.multiply.outer(np.nan_to_num(ends), scale) + shift
            low, high = ends.min(), ends.max()
        if node in self.qparams_of:
            step, zero = self.qparams_of[node]
            low, high = max(low, -zero * step), min(high, (255 - zero) * step)
        return low, high

    def annotate(self, graph: Graph) -> Graph:
        """The graph with its quantization parameters set, also on the nodes that only move quantized values."""
        if not self.qparams_of:
            return graph
        qparams_of = dict(self.qparams_of)
        for node in reversed(graph.nodes):
            if node in qparams_of and isinstance(node.op, ops.Move):
                for source in node.inputs:
                    if graph.uses(source) == 1:
                        qparams_of.setdefault(source, qparams_of[node])

        def with_qparams(original: Node, node: Node) -> Node:
            sources = {qparams_of.get(source) for source in original.inputs}
            if isinstance(node.op, ops.Move | ops.Resize) and len(sources) == 1 and (shared := sources.pop()):
                qparams_of.setdefault(original, shared)
            return (
                replace(node, qparams=QuantParams.uniform(*qparams_of[original], node.shape[-1]))
                if original in qparams_of
                else node
            )

        return rebuild(graph, with_qparams)


def _implied_clip(scale: float, zero_point: int) -> Clip:
    """Quantizers drop a ReLU where the range starts at zero, and a clip such as ReLU6 that the range spans exactly."""
    low, span = -zero_point * scale, 255 * scale
    if span < 64 and math.isclose(span, round(span), rel_tol=2e-4) and abs(low - round(low)) < 0.6 * scale:
        return Clip(float(round(low)), float(round(low) + round(span)))
    return Clip(0.0) if zero_point == 0 else LINEAR


def along(parameter: Array, axis: int, rank: int) -> Array:
    """A scale or zero point, one or one per index of `axis`, shaped to broadcast."""
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(-1, *[1] * (rank - 1 - axis % rank))


def dequantize(codes: Array, scale: Array, zero_point: Array, axis: int) -> Array:
    scale, zero_point = (along(parameter, axis, codes.ndim).astype(np.float32) for parameter in (scale, zero_point))
    if np.broadcast_shapes(codes.shape, scale.shape, zero_point.shape) != codes.shape:
        raise Refusal(f"its {scale.size} scales do not match its constant {codes.shape}")
    return np.asarray((codes.astype(np.float32) - zero_point) * scale)


def output_scale(weights: Array, scale: Array | None) -> Array | None:
    """The source's scale for each output channel. The quantizer checks that the weights are multiples of it."""
    if scale is None or scale.size not in (1, weights.shape[-1]) or not (scale > 0).all():
        return None
    return np.broadcast_to(scale.ravel(), weights.shape[-1:]).astype(np.float64)
