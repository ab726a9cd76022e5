"""Networks like MobileNetV3, whose channels differ a hundredfold, through both targets."""

from dataclasses import replace

import numpy as np
import pytest

import firmware_sim
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import HARD_SWISH, LINEAR, RELU, SWISH, Clip
from edgednn.graph.channels import Rejoin, takes_any_order, with_order
from edgednn.graph.pruning import without_dead_channels
from edgednn.inference.model import CompiledModel
from edgednn.inputs.features import FeatureInput
from edgednn.outputs.values import Values
from edgednn.quantize import Calibration, quantize, with_channel_groups
from edgednn.targets.k210 import compiler as k210
from edgednn.targets.micro import compiler as micro
from firmware_sim.kernels.windows import Window
from tests.support.random_graphs import random_graph, sqnr

SAMPLES = np.random.default_rng(0).normal(size=(48, 8, 8, 4)).astype(np.float32)


def layer(x, outputs, activation=LINEAR, size=1, depthwise=False, stds=1.0, means=0.0):
    """With results of this mean and spread, as after batch normalisation."""
    weights = np.random.default_rng(outputs + size).normal(size=(size, size, 1 if depthwise else x.shape[-1], outputs))
    window, groups = Window((size, size)).same(*x.shape[:2]), outputs if depthwise else 1
    raw = ops.Conv(weights.astype(np.float32), np.zeros(outputs, np.float32), window, groups)
    results = raw.evaluate(*Graph((x,)).evaluate(SAMPLES)).reshape(-1, outputs)
    gain = stds / np.maximum(results.std(axis=0), 1e-9)
    weights, bias = (values.astype(np.float32) for values in (weights * gain, means - results.mean(axis=0) * gain))
    return Node(replace(raw, weights=weights, bias=bias, activation=activation), (x,), f"layer {outputs} {size}")


def mobile_block(curve, size, spread=100, means=0.0):
    stds = np.random.default_rng(0).permutation(np.geomspace(10 / spread, 10, 48))
    x = layer(Node(ops.Input(SAMPLES.shape[1:]), (), "input"), 48, curve, stds=stds, means=means)
    x = layer(x, 48, curve, size, depthwise=True)
    mean = Node(ops.AveragePool(Window((8, 8))), (x,), "mean")
    gate = layer(layer(mean, 8, RELU), 48, Clip(0.0, 1.0), stds=0.1, means=0.5)
    return Graph((layer(Node(ops.Multiply(), (x, gate), "excite"), 6),))


def on_k210(graph):
    lowered = k210.lower(graph, image=False)
    compiled = k210.encode(quantize(lowered, k210.rules(lowered), Calibration(SAMPLES)))
    assert compiled.layout.format == "kmodel v3"
    assert not firmware_sim.k210.check(compiled.data, strict=True)
    return compiled


def on_micro(graph):
    lowered = micro.lower(graph)
    return micro.encode(quantize(lowered, micro.rules(lowered), Calibration(SAMPLES)))


def results(graph, compiled):
    spec, outputs = FeatureInput(graph.input.shape), (Values("output", graph.outputs[0].shape),)
    model = CompiledModel(firmware_sim.load(compiled.data), spec, outputs, compiled.layout)
    return model.run(SAMPLES)[0]


def fidelity(graph, compiled):
    return sqnr(graph.evaluate(SAMPLES)[0], results(graph, compiled))


@pytest.mark.parametrize("target", [on_k210, on_micro])
@pytest.mark.parametrize(("curve", "size", "means"), [(HARD_SWISH, 3, 0), (HARD_SWISH, 5, -0.5), (SWISH, 3, -0.5)])
def test_groups_keep_the_small_channels(target, curve, size, means):
    graph = mobile_block(curve, size, means=means)
    grouped = with_channel_groups(graph, Calibration(SAMPLES))
    assert sqnr(graph.evaluate(SAMPLES)[0], grouped.evaluate(SAMPLES)[0]) > 80
    assert fidelity(graph, target(grouped)) > max(fidelity(graph, target(graph)) + 6, 20)


@pytest.mark.parametrize("curve", [HARD_SWISH, SWISH])
def test_the_next_layer_is_fitted_to_the_curve_as_the_kpu_has_it(curve):
    """A channel that hardly varies stays on one stair of the table, whose error is then an offset."""
    stds = np.random.default_rng(0).permutation(np.geomspace(0.02, 10, 48))
    x = layer(Node(ops.Input(SAMPLES.shape[1:]), (), "input"), 48, curve, stds=stds, means=np.linspace(-2.5, 0, 48))
    graph = Graph((layer(x, 48, size=3, depthwise=True),))
    error = results(graph, on_k210(with_channel_groups(graph, Calibration(SAMPLES)))) - graph.evaluate(SAMPLES)[0]
    assert np.abs(error.mean(axis=(0, 1, 2))).max() < 0.05


def test_channels_that_are_alike_stay_together():
    graph = mobile_block(HARD_SWISH, 3, spread=1)
    assert not any(isinstance(node.op, Rejoin) for node in with_channel_groups(graph, Calibration(SAMPLES)).nodes)


def test_any_order_gives_the_same_results():
    reordered = 0
    for seed in range(60):
        graph, random = random_graph(seed), np.random.default_rng(seed)
        layers = (node for node in graph.nodes if node in takes_any_order(graph) and isinstance(node.op, ops.Weighted))
        orders = {node: random.permutation(node.shape[-1]) for node in layers if getattr(node.op, "groups", 1) == 1}
        reordered += bool(orders)
        x = random.normal(size=(2, *graph.input.shape))
        for before, after in zip(graph.evaluate(x), with_order(graph, orders).evaluate(x), strict=True):
            np.testing.assert_allclose(after, before, rtol=1e-3, atol=1e-4, err_msg=str(seed))
    assert reordered > 15


@pytest.mark.parametrize(("constant", "size", "kept"), [(-1, 3, 8), (2, 1, 8), (2, 3, 32)])
def test_dead_channels_go_unless_padding_tells_them_from_zero(constant, size, kept):
    stds = np.where(np.arange(32) % 5, 1e-30, 1)
    first = layer(Node(ops.Input(SAMPLES.shape[1:]), (), "input"), 32, RELU, stds=stds, means=constant)
    graph = Graph((layer(layer(first, 32, RELU, size, depthwise=True, stds=1e-9 + stds, means=1), 6),))
    pruned = without_dead_channels(graph)
    assert [node.shape[-1] for node in pruned.nodes] == [4, kept, kept, 6]
    np.testing.assert_allclose(pruned.evaluate(SAMPLES)[0], graph.evaluate(SAMPLES)[0], atol=1e-3)
