"""The range that each channel needs on data that calibration has not seen.

Before the activation, a channel's extremes have a tail that falls off like exp(-excess / spread). Widening its range by
one more spread costs a little rounding noise and cuts the clipping noise to a third. The two balance at a number of
spreads that falls with the logarithm of the number of values seen. The coefficients are empirical, and the same for
every model. A reach is [2, channels]: how far a range goes below zero, and how far above.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from edgednn.errors import Problem, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import HARD_SWISH, SIGMOID, Activation
from edgednn.quantize.calibration import CalibrationStats
from edgednn.quantize.contract import Rule
from edgednn.quantize.sensitivity import NOTICEABLE, noise_gains, rounding_noise
from firmware_sim.kernels import Array

# Generated images, however many, count as this many real samples.
_GENERATED_WORTH = 4
# Scales, and their products with weights' scales, are stored as float32.
_SMALLEST = 1e-25
# The least share of the tensor's widest range that a channel gets.
_FLOOR_SHARE = 0.25
_AFFORDABLE = 4
# With fewer samples, a small range is no evidence that a feature is small.
_TRUSTED_SAMPLES = 5
# A range reaches this many of batch normalisation's standard deviations from its mean, if there are no real samples.
_STORED_STDS = 4.5
# Stored statistics that reach this many times as far as any value seen have not been trained.
_UNTRAINED_RATIO = 8


@dataclass(frozen=True, eq=False)
class Range:
    """Per channel, with low <= 0 <= high."""

    low: Array
    high: Array
    # See `sensitivity`.
    noise_gains: Array


def estimate_ranges(
    graph: Graph, rules: Mapping[Node, Rule], stats: CalibrationStats, real_samples: int
) -> dict[Node, Range]:
    """For every node that makes new values."""
    answers = _behind(
        graph, graph.outputs, (ops.Move, ops.Requantize, ops.Resize, ops.Softmax, ops.Activate, ops.L2Normalize)
    )
    logits = _behind(
        graph, (node for node in graph.nodes if _gives_probabilities(node)), (ops.Move, ops.Softmax, ops.Activate)
    )
    features, gains = _features(graph), noise_gains(graph, stats)
    ranges: dict[Node, Range] = {}
    widest: dict[Node, float] = {}
    for node in graph.nodes:
        operands = max((widest[source] for source in node.inputs), default=1.0)
        if (extremes := stats.extremes.get(node)) is None:
            widest[node] = operands
            continue
        if node.qparams:
            reach = np.outer([node.qparams.zero_point, 255 - node.qparams.zero_point], node.qparams.scale)
        elif not (np.isfinite(extremes).all() and np.isfinite(_activated(node.activation, extremes.max(1))).all()):
            raise _overflow(node)
        elif isinstance(node.op, ops.Softmax):
            reach = np.outer([0, 1], np.ones(node.shape[-1]))
        elif node in answers:
            reach = _answer_reach(node, extremes.astype(np.float64), real_samples)
        else:
            bounds = np.array([[-rules[node].matters.low], [rules[node].matters.high]])
            relevant = np.minimum(extremes.astype(np.float64), bounds[:, None])
            reach = np.minimum(_inner_reach(node, relevant, real_samples, node in features, gains[node]), bounds)
            reach[0] *= rules[node].room_below
            if node is graph.input or (isinstance(node.op, ops.Requantize) and node.inputs == (graph.input,)):
                reach = _on_lattice(reach, extremes.max(axis=(1, 2)), stats.chunks[0])
        if not node.qparams and reach.max() < (
            least := _least_reach(node, bool(reach.any()), node in logits, operands)
        ):
            reach = reach / reach.max() * least if reach.any() else np.outer([0, least], np.ones(node.shape[-1]))
        ranges[node], widest[node] = Range(-reach[0], reach[1], gains[node]), reach.max()
    return ranges


def _least_reach(node: Node, nonzero: bool, is_logit: bool, operands: float) -> float:
    """A lower bound, since multiplier = operand's scale / result's scale, and runtimes refuse very large ones."""
    least = 0.0 if nonzero else operands
    if isinstance(node.op, ops.Add | ops.Subtract | ops.AveragePool):
        least = max(least, operands / 1024)
    elif isinstance(node.op, ops.Activate) and node.op.activation == HARD_SWISH:
        least = max(least, operands / 32)
    # Smaller logits make no difference to a probability.
    return max(least, 1e-3 if is_logit else _SMALLEST)


def _inner_reach(node: Node, extremes: Array, real_samples: int, own_units: bool, gains: Array) -> Array:
    """clip(activation(extreme + spread * spreads), floor, ceiling). Input features have `own_units` in each channel."""
    samples, activation = _effective_samples(extremes, real_samples), node.activation
    area = node.size // node.shape[-1]
    reach = _farthest(node, extremes, real_samples)
    widest, span = _activated(activation, reach).max(axis=1, keepdims=True), reach.sum(axis=0)
    peaks = np.maximum(-activation(-extremes[0]), activation(extremes[1]))
    # unevenness = std / mean of the samples' largest values. The higher it is, the further unseen samples will go.
    tops = peaks.max(axis=1)
    unevenness = min(tops.std() / tops.mean(), 1) if tops.mean() > 0 else 0
    # A channel that stayed small may be as large as the others on new data, if it has their units. So
    # floor = widest * min(_FLOOR_SHARE + silence, 1), with silence the share of samples under a tenth of its peak.
    comparable = (span == 0) | (samples < _TRUSTED_SAMPLES) | (not own_units)
    silence = (peaks <= peaks.max(axis=0) / 10).mean(axis=0)
    comparable = comparable * _affordable_share(_activated(activation, reach).sum(axis=0), gains)
    floor = comparable * widest * np.minimum(_FLOOR_SHARE + silence, 1)

    # The tail's scale, plus terms for its uncertainty that shrink with the number of samples and of pixels.
    spread = np.minimum((0.3 + unevenness) * extremes.std(axis=1), (1 if own_units else 4) * _tail(extremes))
    spread += 0.1 * span / samples**0.75 + comparable * widest.max() * (0.03 + 0.5 / samples) / area**0.5
    spreads = max(7 - math.log(samples * area) / 2, 1)
    ceiling = widest.max() * (1.05 + 1 / samples + min(unevenness * spreads, 1))
    reach = np.clip(_activated(activation, reach + spread * spreads), floor, ceiling)
    # An average or a sum of rectified values stays on its side of zero, and so do counts and intensities.
    one_sided = not isinstance(node.op, ops.Weighted) and samples * node.size >= 64
    return np.where(one_sided & (widest == 0), 0, reach)


def _affordable_share(span: Array, gains: Array) -> Array:
    """How much of the widest span a channel can count on: as much as gives it `_AFFORDABLE` times the mean noise."""
    if rounding_noise(gains, _FLOOR_SHARE * span.max()).sum() < NOTICEABLE:
        return np.ones(len(span))
    amplitudes = np.sqrt(gains) + 1e-30
    share: Array = np.minimum(np.sqrt(_AFFORDABLE * np.mean(gains * span**2)) / (amplitudes * span.max()), 1)
    return share


def _answer_reach(node: Node, extremes: Array, real_samples: int) -> Array:
    """One range for all channels, since any class may win on new data and clipping its score changes the answer.

    reach = extreme + |extreme| / (1 + real samples)^0.75 + span / samples + the spread of the samples' extremes.
    """
    farthest = _farthest(node, extremes, real_samples).max(axis=1, keepdims=True)
    samples = _effective_samples(extremes, real_samples)
    reach = farthest + np.abs(farthest) / (1 + real_samples) ** 0.75 + farthest.sum() / samples
    tops = extremes.max(axis=2, keepdims=True)
    reach += np.minimum(1.2 * tops.std(axis=1), 4 * _tail(tops))
    # After the activation, ceiling = max(growth * activation(extreme), 1): exp must not magnify the margin, and a
    # sigmoid keeps its whole range.
    growth = reach.max() / farthest.max() if farthest.max() > 0 else 1
    ceiling = max(growth * _activated(node.activation, farthest).max(), 1)
    return np.repeat(np.minimum(_activated(node.activation, reach), ceiling), node.shape[-1], axis=1)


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


def _effective_samples(extremes: Array, real_samples: int) -> int:
    return min(real_samples + _GENERATED_WORTH, int(extremes.shape[1]))


def _farthest(node: Node, extremes: Array, real_samples: int) -> Array:
    farthest: Array = extremes.max(axis=1)
    if real_samples == 0 and isinstance(node.op, ops.Weighted) and (moments := node.op.moments):
        stored = _STORED_STDS * moments.std + np.outer([-1, 1], moments.mean)
        if stored.max() < _UNTRAINED_RATIO * farthest.max():
            farthest = np.maximum(farthest, stored)
    return farthest


def _activated(activation: Activation, reach: Array) -> Array:
    low, high = -reach[0], reach[1]
    # Swish and its kin are lowest a little below zero, not at an end.
    dip = np.clip(np.linspace(-2, 0, 9)[:, None], low, high)
    with np.errstate(over="ignore"):
        values = activation(np.vstack([low, dip, high]))
    return np.maximum([-values.min(axis=0), values.max(axis=0)], 0)


def _gives_probabilities(node: Node) -> bool:
    return isinstance(node.op, ops.Softmax) or node.activation == SIGMOID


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
        if not isinstance(node.op, ops.Weighted) and features.issuperset(node.inputs):
            features.add(node)
    return features


def _overflow(node: Node) -> UnsupportedLayers:
    explanation = "it gives NaN or infinity on the calibration samples. Check its weights and the data."
    return UnsupportedLayers("The model cannot be quantized", [Problem(node.name, explanation)])
