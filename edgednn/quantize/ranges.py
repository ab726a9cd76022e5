"""The range that each channel needs on data that calibration has not seen.

Before the activation, a channel's extremes have a tail that falls off like exp(-excess / spread). Widening its range by
one more spread costs a little rounding noise and cuts the clipping noise to a third. The two balance at a number of
spreads that falls with the logarithm of the number of values seen. The coefficients are empirical, and the same for
every model.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.graph import Graph, Node
from edgednn.graph.activations import HARD_SWISH, SIGMOID, Activation
from edgednn.graph.ops import (
    Activate,
    Add,
    AveragePool,
    L2Normalize,
    Move,
    Requantize,
    Resize,
    Softmax,
    Subtract,
    Weighted,
)
from edgednn.quantize.calibration import CalibrationStats, activation_of
from firmware_sim.kernels import Array

# Any number of made-up images tell about as much as this many real ones.
_MADE_UP_WORTH = 4
# Scales, and their products with weights' scales, are stored as float32.
_SMALLEST = 1e-25


@dataclass(frozen=True, eq=False)
class Range:
    """Per channel, with low <= 0 <= high."""

    low: Array
    high: Array


def estimate_ranges(graph: Graph, stats: CalibrationStats, real_samples: int) -> dict[Node, Range]:
    """For every node that makes new values. Extremes are held as [2, ...]: how far below zero, and how far above."""
    answers = _behind(graph, graph.outputs, (Move, Requantize, Resize, Softmax, Activate, L2Normalize))
    logits = _behind(graph, (node for node in graph.nodes if _gives_probabilities(node)), (Move, Softmax, Activate))
    features = _features(graph)
    ranges: dict[Node, Range] = {}
    widest: dict[Node, float] = {}
    for node in graph.nodes:
        operands = max((widest[source] for source in node.inputs), default=1.0)
        if (extremes := stats.extremes.get(node)) is None:
            widest[node] = operands
            continue
        if node.qparams:
            reach = np.outer([node.qparams.zero_point, 255 - node.qparams.zero_point], node.qparams.scale)
        elif not (np.isfinite(extremes).all() and np.isfinite(_activated(activation_of(node), extremes.max(1))).all()):
            raise _overflow(node)
        elif isinstance(node.op, Softmax):
            reach = np.outer([0, 1], np.ones(node.shape[-1]))
        elif node in answers:
            reach = _answer_reach(node, extremes.astype(np.float64), real_samples)
        else:
            reach = _inner_reach(node, extremes.astype(np.float64), real_samples, node in features)
            if node is graph.input or (isinstance(node.op, Requantize) and node.inputs == (graph.input,)):
                reach = _on_lattice(reach, extremes.max(axis=(1, 2)), stats.chunks[0])
        if not node.qparams and reach.max() < (
            least := _least_reach(node, bool(reach.any()), node in logits, operands)
        ):
            reach = reach / reach.max() * least if reach.any() else np.outer([0, least], np.ones(node.shape[-1]))
        ranges[node], widest[node] = Range(-reach[0], reach[1]), reach.max()
    return ranges


def _least_reach(node: Node, fires: bool, is_logit: bool, operands: float) -> float:
    """Runtimes refuse extreme multipliers, which a tensor that is zero or next to it would call for."""
    least = 0.0 if fires else operands
    if isinstance(node.op, Add | Subtract | AveragePool):
        least = max(least, operands / 1024)
    elif isinstance(node.op, Activate) and node.op.activation == HARD_SWISH:
        least = max(least, operands / 32)
    # Smaller logits make no difference to a probability.
    return max(least, 1e-3 if is_logit else _SMALLEST)


def _inner_reach(node: Node, extremes: Array, real_samples: int, own_units: bool) -> Array:
    samples, area, activation = _worth(extremes, real_samples), node.size // node.shape[-1], activation_of(node)
    reach = _farthest(node, extremes, real_samples)
    widest, span = _activated(activation, reach).max(axis=1, keepdims=True), reach.sum(axis=0)
    peaks = np.maximum(-activation(-extremes[0]), activation(extremes[1]))
    # Where some samples excite the tensor far more than others, rare ones will go further still.
    tops = peaks.max(axis=1)
    unevenness = min(tops.std() / tops.mean(), 1) if tops.mean() > 0 else 0
    # A channel that showed little may only not have met its cue, unless it is a feature in units of its own.
    akin = (span == 0) | (samples < 5) | (not own_units)
    silence = (peaks <= peaks.max(axis=0) / 10).mean(axis=0)
    floor = akin * widest * np.minimum(0.25 + silence, 1)

    spread = np.minimum((0.3 + unevenness) * extremes.std(axis=1), (1 if own_units else 4) * _tail(extremes))
    spread += 0.1 * span / samples**0.75 + akin * widest.max() * (0.03 + 0.5 / samples) / area**0.5
    spreads = max(7 - math.log(samples * area) / 2, 1)
    ceiling = widest.max() * (1.05 + 1 / samples + min(unevenness * spreads, 1))
    reach = np.clip(_activated(activation, reach + spread * spreads), floor, ceiling)
    # An average or a sum of rectified values stays on its side of zero, and so do counts and intensities.
    one_sided = not isinstance(node.op, Weighted) and samples * node.size >= 64
    return np.where(one_sided & (widest == 0), 0, reach)


def _answer_reach(node: Node, extremes: Array, real_samples: int) -> Array:
    """A clipped answer is a wrong one, and any class may win. So all channels get one range, with room to spare."""
    farthest = _farthest(node, extremes, real_samples).max(axis=1, keepdims=True)
    reach = farthest + np.abs(farthest) / (1 + real_samples) ** 0.75 + farthest.sum() / _worth(extremes, real_samples)
    tops = extremes.max(axis=2, keepdims=True)
    reach += np.minimum(1.2 * tops.std(axis=1), 4 * _tail(tops))
    # An exponential would blow the room up. A sigmoid that has not fired yet still may.
    growth = reach.max() / farthest.max() if farthest.max() > 0 else 1
    ceiling = max(growth * _activated(activation_of(node), farthest).max(), 1)
    return np.repeat(np.minimum(_activated(activation_of(node), reach), ceiling), node.shape[-1], axis=1)


def _on_lattice(reach: Array, seen: Array, values: Array) -> Array:
    """Features that are whole multiples of one step, such as counts or bytes, get a range that holds them exactly."""
    levels = np.unique(np.append(values.ravel()[: 2**16], 0.0))
    if not 2 <= len(levels) <= 256:
        return reach
    step = np.ptp(levels) / np.rint(np.ptp(levels) / np.diff(levels).min())
    wanted = reach.max(axis=1)
    finer = step / max(255 * step // wanted.sum(), 1)
    below, above = np.rint(np.maximum(seen, 0) / finer)
    if below + above > 255 or np.abs(levels / step - np.rint(levels / step)).max() > 0.01:
        return reach
    zero_point = np.clip(np.rint(255 * wanted[0] / wanted.sum()), below, 255 - above)
    return np.outer([zero_point, 255 - zero_point], np.full(reach.shape[1], finer))


def _tail(extremes: Array) -> Array:
    """How far the top tenth of the samples exceed the rest on average. Next to nothing for values with a hard limit."""
    count = max(extremes.shape[1] // 10, 6)
    top = np.sort(extremes, axis=1)[:, -count - 1 :]
    excess: Array = (top - top[:, :1]).sum(axis=1) / max(top.shape[1] - 1, 1)
    return excess


def _worth(extremes: Array, real_samples: int) -> int:
    return min(real_samples + _MADE_UP_WORTH, int(extremes.shape[1]))


def _farthest(node: Node, extremes: Array, real_samples: int) -> Array:
    farthest: Array = extremes.max(axis=1)
    if real_samples == 0 and isinstance(node.op, Weighted) and (moments := node.op.moments):
        remembered = 4.5 * moments.std + np.outer([-1, 1], moments.mean)
        # Statistics far beyond all that was seen have not been trained.
        if remembered.max() < 8 * farthest.max():
            farthest = np.maximum(farthest, remembered)
    return farthest


def _activated(activation: Activation, reach: Array) -> Array:
    low, high = -reach[0], reach[1]
    # Swish and its kin are lowest a little below zero, not at an end.
    dip = np.clip(np.linspace(-2, 0, 9)[:, None], low, high)
    with np.errstate(over="ignore"):
        values = activation(np.vstack([low, dip, high]))
    return np.maximum([-values.min(axis=0), values.max(axis=0)], 0)


def _gives_probabilities(node: Node) -> bool:
    return isinstance(node.op, Softmax) or activation_of(node) == SIGMOID


def _behind(graph: Graph, ends: Iterable[Node], through: tuple[type, ...]) -> set[Node]:
    """These nodes, and those that reach them through only such ops."""
    found = set(ends)
    for node in reversed(graph.nodes):
        if node in found and isinstance(node.op, through):
            found.update(node.inputs)
    return found


def _features(graph: Graph) -> set[Node]:
    """The nodes whose channels no weights have mixed yet."""
    features: set[Node] = set()
    for node in graph.nodes:
        if not isinstance(node.op, Weighted) and features.issuperset(node.inputs):
            features.add(node)
    return features


def _overflow(node: Node) -> UnsupportedLayers:
    explanation = "it gives NaN or infinity on the calibration samples. Check its weights and the data."
    return UnsupportedLayers("The model cannot be quantized", [Problem(node.name, explanation)])
