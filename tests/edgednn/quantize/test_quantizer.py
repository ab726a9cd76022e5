from dataclasses import replace

import numpy as np
import pytest

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, Grid, Node, ops
from edgednn.graph.activations import LINEAR, RELU, RELU6, SIGMOID, SWISH, TANH, Clip, Leaky
from edgednn.quantize import Calibration, Rule, Scales, quantize, simulate
from firmware_sim.kernels.windows import Window

ACTIVATIONS = (LINEAR, RELU, RELU6, Leaky(0.1), Clip(-1.0, 1.0), SWISH, TANH)
PICTURE = (8, 8, 4)


def conv(random, x, outputs, activation=RELU, groups=1, size=3):
    weights = random.normal(size=(size, size, x.shape[2] // groups, outputs))
    weights *= random.lognormal(0, 0.7, outputs) / np.sqrt(weights[..., 0].size)
    window = Window((size, size)).same(*x.shape[:2])
    bias = random.normal(0, 0.2, outputs)
    op = ops.Conv(weights.astype(np.float32), bias.astype(np.float32), window, groups, activation=activation)
    return Node(op, (x,), "conv")


def dense(random, x, outputs, activation=LINEAR):
    weights = random.normal(0, x.shape[-1] ** -0.5, (x.shape[-1], outputs)).astype(np.float32)
    return Node(ops.Dense(weights, np.zeros(outputs, np.float32), activation=activation), (x,), "dense")


def apply(op, *inputs):
    return Node(op, inputs, type(op).__name__)


def random_graph(random):
    def branch(x, **options):
        return conv(random, x, x.shape[2], ACTIVATIONS[random.integers(len(ACTIVATIONS))], **options)

    def pooled(x):
        return apply(ops.AveragePool(Window(x.shape[:2])), x)

    steps = (
        lambda x: branch(x, groups=x.shape[2]),
        lambda x: conv(random, x, 2 * x.shape[2], groups=x.shape[2]),
        lambda x: apply(ops.Add(RELU), x, branch(x)),
        lambda x: apply(ops.Subtract(), x, conv(random, x, 1, LINEAR)),
        lambda x: apply(ops.Multiply(), x, conv(random, pooled(x), x.shape[2], SIGMOID, size=1)),
        lambda x: apply(ops.Maximum(), x, branch(x)),
        lambda x: apply(ops.Concat(2), x, branch(x)),
        lambda x: apply(ops.Concat(0), branch(x), x),
        lambda x: apply(ops.MaxPool(Window((2, 2)).same(*x.shape[:2])), x),
        lambda x: apply(ops.AveragePool(Window((2, 2)).same(*x.shape[:2])), x),
        lambda x: apply(ops.Pad(((1, 0), (0, 1), (1, 2))), x),
        lambda x: apply(ops.Slice((*map(range, x.shape[:2]), range(x.shape[2])[::-1])), x),
        lambda x: apply(ops.Transpose(tuple(random.permutation(3))), x),
        lambda x: apply(ops.DepthToSpace((2, 1)), conv(random, x, 6)),
        lambda x: apply(ops.Resize((9, 7), "bilinear"), x),
        lambda x: apply(ops.PRelu(random.uniform(0, 1, x.shape[2]).astype(np.float32)), x),
        lambda x: apply(ops.Activate(SWISH), x),
        lambda x: apply(ops.Requantize(), x),
    )
    x = conv(random, Node(ops.Input(PICTURE), (), "input"), 4)
    for index in random.integers(len(steps), size=4):
        x = steps[index](x)
    logits = dense(random, apply(ops.Reshape((x.size,)), x), 10)
    return Graph((logits, apply(ops.Softmax(), logits)))


def rules_for(graph, single_multiplier=False):
    def rule(node):
        match node.op:
            case ops.Weighted():
                return Rule(Scales.FREE, single_multiplier=single_multiplier and isinstance(node.op, ops.Dense))
            case ops.Move() | ops.Resize():
                return Rule(Scales.INHERITED)
            case ops.Add() | ops.Subtract() | ops.AveragePool():
                return Rule(Scales.PROPORTIONAL)
            case ops.Softmax():
                return Rule(Scales.UNIFORM, True, Grid.uniform(1 / 256, 0, node.shape[-1]))
            case ops.Input() | ops.Requantize():
                return Rule(Scales.FREE)
        return Rule(Scales.UNIFORM, uniform_inputs=True)

    return {node: rule(node) for node in graph.nodes}


def samples(random, count, shape=PICTURE):
    return random.normal(size=(count, *shape)).astype(np.float32)


def sqnr(quantized, batch):
    output = quantized.graph.outputs[0]
    reference = quantized.graph.evaluate(batch)[0]
    error = dict(simulate(quantized, batch))[output] - reference
    return 10 * np.log10(np.square(reference).sum() / np.square(error).sum())


def assert_keeps_contract(quantized, rules, batch):
    grids = quantized.grids
    assert set(grids) == {node for node, rule in rules.items() if rule.scales is not Scales.FLOAT}
    codes = {}
    for node, value in simulate(quantized, batch):
        if node not in grids:
            continue
        rule, grid, sources = rules[node], grids[node], [grids.get(source) for source in node.inputs]
        assert grid.scale.shape == node.shape[-1:] and (grid.scale > 0).all() and 0 <= grid.zero_point <= 255
        codes[node] = np.rint(value / grid.scale)
        np.testing.assert_allclose(value / grid.scale, codes[node], atol=1e-3)
        assert -grid.zero_point <= codes[node].min() and codes[node].max() <= 255 - grid.zero_point
        assert grid.is_uniform or rule.scales is not Scales.UNIFORM
        assert not rule.uniform_inputs or all(source.is_uniform for source in sources)
        if rule.fixed:
            assert (grid.scale == rule.fixed.scale).all() and grid.zero_point == rule.fixed.zero_point
        if rule.scales is Scales.INHERITED:
            assert {source.zero_point for source in sources} == {grid.zero_point}
        if rule.scales is Scales.INHERITED and isinstance(node.op, ops.Move):
            np.testing.assert_array_equal(codes[node], node.op.evaluate(*map(codes.get, node.inputs)))
        if rule.scales is Scales.PROPORTIONAL:
            for ratio in (source.scale / grid.scale for source in sources):
                np.testing.assert_allclose(ratio, ratio[0], rtol=1e-12)
        if isinstance(node.op, ops.Weighted):
            integer = quantized.weights[node]
            assert integer.codes.dtype == np.int8 and integer.codes.shape == node.op.weights.shape
            assert integer.codes.min() >= -127 and np.abs(integer.bias / integer.scale).max() <= 2**30
            if rule.single_multiplier:
                np.testing.assert_allclose(integer.scale / grid.scale, integer.scale[0] / grid.scale[0], rtol=1e-12)
            if node.op.activation == RELU6 and not grid.is_uniform:
                assert grid.scale.max() * (255 - grid.zero_point) <= 6 + 1e-6
            elif node.op.activation not in (LINEAR, RELU, Leaky(0.1)):
                assert grid.is_uniform


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_the_rules_and_their_values(seed):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    rules = rules_for(graph, single_multiplier=seed % 2 == 0)

    quantized = quantize(graph, rules, Calibration(samples(random, 40)))

    assert_keeps_contract(quantized, rules, samples(random, 4))
    assert sqnr(quantized, samples(random, 40)) > 20
