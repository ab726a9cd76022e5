"""The range that each channel needs on data that calibration has not seen."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.graph import Graph, Node
from edgednn.graph.activations import LINEAR, SIGMOID, TANH, Activation, Clip
from edgednn.graph.ops import Activate, Elementwise, Softmax, Weighted
from edgednn.quantize.survey import Survey
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Range:
    """Per channel, with low <= 0 <= high."""

    low: Array
    high: Array


def activation_of(node: Node) -> Activation:
    return node.op.activation if isinstance(node.op, Weighted | Elementwise | Activate) else LINEAR


def estimate_ranges(graph: Graph, seen: Survey, generated: bool) -> Mapping[Node, Range]:
    return {node: _estimate(node, seen.lows[node], seen.highs[node], generated) for node in seen.lows}


def _estimate(node: Node, lows: Array, highs: Array, generated: bool) -> Range:
    if node.grid:
        return Range(node.grid.scale * -node.grid.zero_point, node.grid.scale * (255 - node.grid.zero_point))
    if not (np.isfinite(lows).all() and np.isfinite(highs).all()):
        explanation = "it gives NaN or infinity on the calibration samples. Check its weights and the data."
        raise UnsupportedLayers("The model cannot be quantized", [Problem(node.name, explanation)])
    reach = np.maximum([-lows.min(axis=0), highs.max(axis=0)], 0).astype(np.float64)
    if generated and isinstance(node.op, Weighted) and node.op.moments:
        mean, std = node.op.moments.mean, node.op.moments.std
        reach = np.maximum(reach, [-node.op.activation(mean - 6 * std), node.op.activation(mean + 6 * std)])
    widest = reach.max(axis=1, keepdims=True)
    if node.size == node.shape[-1]:
        reach = np.minimum(3 * reach + widest / 4, widest) * (2 if generated else 1.25)
    else:
        reach = np.maximum(np.sqrt(reach * widest) if generated else reach, widest / 10) * 1.25
    floor, ceiling = _bounds(node)
    return Range(np.maximum(-reach[0], min(floor, 0)), np.minimum(reach[1], max(ceiling, 0)))


def _bounds(node: Node) -> tuple[float, float]:
    activation = activation_of(node)
    if isinstance(node.op, Softmax) or activation == SIGMOID:
        return 0, 1
    if isinstance(activation, Clip):
        return activation.low, activation.high
    return (-1, 1) if activation == TANH else (-math.inf, math.inf)
