"""The scales of a model that came quantized, gathered while it is read as a float graph."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Graph, Grid, Node, ops
from edgednn.graph.activations import LINEAR, SIGMOID, Clip
from edgednn.graph.layout import View
from firmware_sim.kernels import Array


@dataclass
class Quantization:
    # Of tensors that were integers, by the file's key for the tensor.
    scales: dict[Hashable, Array] = field(default_factory=dict)
    # Scale and zero point, for codes 0 to 255.
    grids: dict[Node, tuple[float, int]] = field(default_factory=dict)

    def put_on_grid(self, x: View, scale: Array, zero_point: Array, dtype: np.dtype[np.generic]) -> View:
        """Note that x is stored as `dtype`, and spell out any activation that only its range stood for."""
        if dtype not in (np.int8, np.uint8):
            raise Refusal(f"its result has the type {dtype}", "Use the float model, or one quantized to 8 bits.")
        if scale.size != 1:
            raise Refusal("its result has a scale per channel", "Quantize activations per tensor.")
        step, zero = float(scale.item()), int(zero_point.item()) + 128 * (dtype == np.int8)
        if not (0 < step < math.inf and 0 <= zero <= 255):
            raise Refusal(f"its scale {step} or its zero point {zero_point.item()} is impossible")
        node, implied = x.node, _implied_clip(step, zero)
        if self._may_leave(node, implied):
            node = Node(ops.Activate(implied), (node,), node.name)
        self.grids.setdefault(node, (step, zero))
        return replace(x, node=node)

    def _may_leave(self, node: Node, bounds: Clip) -> bool:
        """Whether the node's values can lie outside the bounds, as far as a glance tells."""
        while node not in self.grids and isinstance(node.op, _WITHIN_RANGE) and len(node.inputs) == 1:
            (node,) = node.inputs
        if bounds == LINEAR or isinstance(node.op, ops.Input):
            return False
        if node in self.grids:
            known = _implied_clip(*self.grids[node])
        elif isinstance(node.op, ops.Concat) and all(source in self.grids for source in node.inputs):
            return any(self._may_leave(source, bounds) for source in node.inputs)
        else:
            known = getattr(node.op, "activation", LINEAR)
            if known == SIGMOID or isinstance(node.op, ops.Softmax):
                known = Clip(0.0, 1.0)
        return not isinstance(known, Clip) or known.low < bounds.low or known.high > bounds.high

    def annotate(self, graph: Graph) -> Graph:
        """The graph with its grids set, also on the nodes that only move values to or from one."""
        if not self.grids:
            return graph
        grids = dict(self.grids)
        for node in reversed(graph.nodes):
            if node in grids and isinstance(node.op, ops.Move):
                for source in node.inputs:
                    if graph.uses(source) == 1:
                        grids.setdefault(source, grids[node])
        annotated: dict[Node, Node] = {}
        for node in graph.nodes:
            if isinstance(node.op, ops.Move | ops.Resize) and len(node.inputs) == 1 and node.inputs[0] in grids:
                grids.setdefault(node, grids[node.inputs[0]])
            grid = Grid.uniform(*grids[node], node.shape[-1]) if node in grids else None
            annotated[node] = replace(node, inputs=tuple(annotated[source] for source in node.inputs), grid=grid)
        return Graph(tuple(annotated[node] for node in graph.outputs))


_WITHIN_RANGE = (ops.Move, ops.AveragePool, ops.Resize)


def _implied_clip(scale: float, zero_point: int) -> Clip:
    """Quantizers drop a ReLU where the grid starts at zero, and a clip such as ReLU6 where the grid spans it exactly."""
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
        raise Refusal(f"its {scale.size} scales do not fit its constant {codes.shape}")
    return np.asarray((codes.astype(np.float32) - zero_point) * scale)


def output_scale(weights: Array, scale: Array | None) -> Array | None:
    """The source's scale for each output channel. The quantizer checks that the weights are multiples of it."""
    if scale is None or scale.size not in (1, weights.shape[-1]) or not (scale > 0).all():
        return None
    return np.broadcast_to(scale.ravel(), weights.shape[-1:]).astype(np.float64)
