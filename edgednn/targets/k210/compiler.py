"""The compiler for the K210.

Lowering rewrites the float graph into convolutions, sums and moves. After quantization, placement turns those into KPU
layers and CPU steps by exact copies, so the quantizer never sees the KPU's margins and strides. Only `gating` rounds.
"""

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, QuantParams
from edgednn.graph.ops import Weighted
from edgednn.graph.rewrite import apply_rewrites
from edgednn.inputs.base import Feed
from edgednn.outputs.base import Output
from edgednn.quantize import quantize
from edgednn.quantize.contract import IntegerWeights, Quantized, Scales
from edgednn.targets.base import Compiled
from edgednn.targets.k210 import lowering, precision
from edgednn.targets.k210.encoding import encode
from edgednn.targets.k210.front_end import with_front_end
from edgednn.targets.k210.precision import rules
from edgednn.targets.k210.sums import with_even_sums
from firmware_sim.k210 import check

# Calibrating anything larger is slow enough to find out first whether it can be compiled at all.
_QUICK_MACS = 10**8


def compile_kmodel(feed: Feed, outputs: tuple[Output, ...], version: int | None) -> Compiled:
    graph, version = lower_feed(feed, outputs), version or (4 if feed.input.prelude else None)
    if sum(node.op.macs(node.shape) for node in graph.nodes) > _QUICK_MACS:
        rehearse(graph, version)
    compiled = encode(quantize(graph, rules(graph), feed.calibration), version)
    if findings := check(compiled.data, strict=True):
        headline = "The kmodel would not be safe on a board. This is a bug in edgednn; please report it:"
        raise EdgeDNNError("\n  ".join((headline, *map(str, findings))))
    return compiled


def lower_feed(feed: Feed, outputs: tuple[Output, ...]) -> Graph:
    graph = with_front_end(precision.with_own_scales(feed.graph, feed.units), feed.input.prelude)
    gated = Graph((*graph.outputs, *outputs[0].gates(graph.outputs)))
    return lower(gated, feed.input.image_shape is not None)


def lower(graph: Graph, image: bool) -> Graph:
    if not image:
        graph = precision.quantize_features_on_entry(graph)
    graph = with_even_sums(apply_rewrites(precision.free_the_tail(graph), [lowering.convolve_before_enlarging]))
    return precision.mark_quantization(apply_rewrites(graph, lowering.REWRITES))


def rehearse(graph: Graph, version: int | None = None) -> Compiled:
    """As `encode`, with made-up scales and weights, so without the wait for calibration."""
    floats = {node for node, rule in rules(graph).items() if rule.scales is Scales.FLOAT}
    layers = {node: node.op for node in graph.nodes if isinstance(node.op, Weighted)}
    qparams_of = {node: QuantParams.uniform(1.0, 0, node.shape[-1]) for node in graph.nodes if node not in floats}
    weights = {
        node: IntegerWeights(np.ones(op.weights.shape, np.int8), np.ones(len(op.bias)), op.bias)
        for node, op in layers.items()
        if node not in floats
    }
    float_weights = {node: (op.weights, op.bias) for node, op in layers.items() if node in floats}
    return encode(Quantized(graph, qparams_of, weights, float_weights), version)
