"""Chooses all quantization parameters from one float pass, then each layer's weights for its already rounded inputs."""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np

from edgednn import progress
from edgednn.graph import Graph, Node
from edgednn.graph.ops import Conv, Dense, Weighted
from edgednn.quantize.calibration import calibrate
from edgednn.quantize.contract import Calibration, IntegerWeights, Quantized, Rule
from edgednn.quantize.generated import supplemented
from edgednn.quantize.qparams import choose_qparams
from edgednn.quantize.ranges import estimate_ranges
from edgednn.quantize.regression import Regression
from edgednn.quantize.rounding import integer_weights, rounded_to_nearest, source_weights
from edgednn.quantize.simulation import kernel
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import patches


def quantize(graph: Graph, rules: Mapping[Node, Rule], calibration: Calibration) -> Quantized:
    real_samples = 0 if calibration.generated else len(calibration.samples)
    stats = calibrate(graph, supplemented(graph, calibration.samples) if real_samples else calibration.samples)
    qparams_of = choose_qparams(graph, rules, estimate_ranges(graph, rules, stats, real_samples))
    weights: dict[Node, IntegerWeights] = {}
    float_weights: dict[Node, tuple[Array, Array]] = {}
    quantized = Quantized(graph, qparams_of, weights, float_weights)
    # The steps of a recurrent layer. A file stores equal codes once, so these are not fitted step by step.
    uses = Counter(id(node.op.weights) for node in graph.nodes if isinstance(node.op, Dense))

    def choose_weights(node: Node, op: Weighted, chunks: list[Array]) -> None:
        def regression() -> Regression:
            probe = stats.probes[node]
            results = probe.results.reshape(-1, node.shape[-1])
            return Regression(op, _inputs_at(op, chunks, probe.pixels), results, real_samples)

        if node in qparams_of:
            constraints = qparams_of[node.inputs[0]], qparams_of[node], rules[node].single_multiplier
            shared = uses[id(op.weights)] > 1 and op.weight_scale is None
            given = rounded_to_nearest(op, rules[node].single_multiplier) if shared else op
            weights[node] = source_weights(given, *constraints) or integer_weights(regression(), *constraints)
        elif node.qparams:
            float_weights[node] = op.weights, op.bias
        else:
            problem = regression()
            float_weights[node] = problem.weights, problem.bias.astype(np.float32)

    def advance(node: Node, operands: list[list[Array]]) -> list[Array]:
        if isinstance(node.op, Weighted):
            choose_weights(node, node.op, operands[0])
        return list(map(kernel(quantized, node, rules[node]), *operands))

    with progress.task("Quantizing", len(graph.nodes)) as done:
        for _ in graph.walk(stats.chunks, advance):
            done(1)
    return quantized


def _inputs_at(op: Weighted, chunks: list[Array], pixels: Array) -> Iterator[Array]:
    """What the weights are applied to at these pixels, as [rows, taps, channels] for each chunk."""
    for x, chosen in zip(chunks, np.split(pixels, np.cumsum([len(x) for x in chunks[:-1]], dtype=int)), strict=True):
        taps = patches(x, op.window) if isinstance(op, Conv) else x.reshape(len(x), 1, -1, x.shape[-1])
        rows = taps[np.arange(len(x))[:, None], *np.divmod(chosen, taps.shape[2])]
        yield rows.reshape(chosen.size, -1, x.shape[-1])
