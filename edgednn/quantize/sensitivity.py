"""How much the rounding noise of each channel matters.

A channel's noise gain is the share of error power that noise of variance 1 in it causes in the next layer with weights.
That layer's outputs count by their own gains in turn. A depthwise layer with batch normalisation can amplify one
channel a thousand times more than another, so the one with the smallest range may be the one that matters most.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import LINEAR
from edgednn.graph.channels import channel_origins, is_gating
from edgednn.quantize.calibration import CalibrationStats
from firmware_sim.kernels import Array

# A share of error power, here -30 dB, below which a tensor needs no special care.
NOTICEABLE = 1e-3
_TINY = 1e-60


@np.errstate(all="ignore")
def noise_gains(graph: Graph, stats: CalibrationStats) -> dict[Node, Array]:
    """For every node, per channel. An output has none of its own, as its range does not depend on them."""
    gains = {node: np.zeros(node.shape[-1]) for node in graph.nodes}
    for node in reversed(graph.nodes):
        for source, gain in _passed_back(node, gains[node], stats):
            gains[source] += np.nan_to_num(gain, posinf=0)
    return gains


def rounding_noise(gains: Array, span: Array) -> Array:
    """The share of error power from 255 steps over this span."""
    noise: Array = gains * np.square(span / 255) / 12
    return noise


def _passed_back(node: Node, gains: Array, stats: CalibrationStats) -> Iterator[tuple[Node, Array]]:
    match node.op:
        case ops.Weighted():
            yield node.inputs[0], _through_weights(node, gains, stats.probes[node].results)
        case ops.Multiply() if is_gating(node):
            # Peaks, not typical values: the product's own step grows with the range of either operand.
            for x, other in (node.inputs, node.inputs[::-1]):
                yield x, gains * _peaks(other, stats) ** 2
        case ops.Elementwise() if all(x.shape[-1] == node.shape[-1] for x in node.inputs):
            linear, ones = replace(node.op, activation=LINEAR), np.ones(node.shape[-1])
            for x, nudges in zip(node.inputs, np.eye(len(node.inputs)), strict=True):
                slope = linear.evaluate(*np.outer(1 + nudges, ones)) - linear.evaluate(*[ones] * len(nudges))
                yield x, gains * slope**2
        case ops.Move():
            for x, results, operands in channel_origins(node):
                yield x, np.bincount(operands, gains[results], x.shape[-1])
        case _:
            yield from ((x, gains * node.size / x.size) for x in node.inputs if x.shape[-1] == node.shape[-1])


def _through_weights(node: Node, gains: Array, results: Array) -> Array:
    op = node.op_as(ops.Weighted)
    results = results.reshape(-1, len(gains))
    results = results[:: len(results) // 512 + 1].astype(np.float64)
    variance = results.var(axis=0)
    nudge = 0.25 * np.sqrt(variance) + 1e-6 * np.abs(results).max(axis=0) + _TINY
    slope = (op.activation(results + nudge) - op.activation(results - nudge)) / (2 * nudge)
    shares = (gains if gains.any() else 1) * np.square(slope).mean(axis=0)
    # The estimate would drift from layer to layer. But a gate, which is a vector, should keep its small share.
    total = shares @ variance + _TINY
    shares /= total if node.size > len(gains) or not gains.any() else max(total, 1)
    # The sum of weight^2 * share over taps and a group's outputs, with no temporary array of the weights' size.
    weights = op.weights.reshape(-1, op.weights.shape[-2], op.groups, len(gains) // op.groups)
    per_input: Array = np.einsum("tigo,tigo,go->gi", weights, weights, shares.reshape(op.groups, -1)).ravel()
    return per_input


def _peaks(node: Node, stats: CalibrationStats) -> Array:
    peaks = np.zeros(node.shape[-1])
    if isinstance(node.op, ops.Move):
        for x, results, operands in channel_origins(node):
            np.maximum.at(peaks, results, _peaks(x, stats)[operands])
    else:
        peaks = np.abs(node.activation(stats.extremes[node].max(axis=1) * [[-1], [1]])).max(axis=0)
    return peaks
