from dataclasses import replace

import numpy as np
import pytest

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, Node, QuantParams, ops
from edgednn.graph.activations import CURVES, LINEAR, RELU, RELU6, SIGMOID, SWISH, TANH, Clip, Curve, Leaky
from edgednn.quantize import Calibration, Rule, Scales, quantize
from edgednn.quantize.regression import Regression
from firmware_sim.kernels.windows import Window
from tests.support.integer_values import simulate

ACTIVATIONS = (LINEAR, RELU, RELU6, Leaky(0.1), Clip(-1.0, 1.0), SWISH, TANH)
IMAGE = (8, 8, 4)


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
    x = conv(random, Node(ops.Input(IMAGE), (), "input"), 4)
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
                return Rule(Scales.UNIFORM, True, QuantParams.uniform(1 / 256, 0, node.shape[-1]))
            case ops.Input() | ops.Requantize():
                return Rule(Scales.FREE)
        return Rule(Scales.UNIFORM, uniform_inputs=True)

    return {node: rule(node) for node in graph.nodes}


def samples(random, count, shape=IMAGE):
    return random.normal(size=(count, *shape)).astype(np.float32)


def sqnr(quantized, batch):
    output = quantized.graph.outputs[0]
    reference = quantized.graph.evaluate(batch)[0]
    error = dict(simulate(quantized, batch))[output] - reference
    return 10 * np.log10(np.square(reference).sum() / np.square(error).sum())


def assert_keeps_contract(quantized, rules, batch):
    qparams_of = quantized.qparams_of
    assert set(qparams_of) == {node for node, rule in rules.items() if rule.scales is not Scales.FLOAT}
    codes = {}
    for node, value in simulate(quantized, batch):
        if node not in qparams_of:
            continue
        rule, qparams, sources = rules[node], qparams_of[node], [qparams_of.get(source) for source in node.inputs]
        assert qparams.scale.shape == node.shape[-1:] and (qparams.scale > 0).all() and 0 <= qparams.zero_point <= 255
        codes[node] = np.rint(value / qparams.scale)
        np.testing.assert_allclose(value / qparams.scale, codes[node], atol=1e-3)
        assert -qparams.zero_point <= codes[node].min() and codes[node].max() <= 255 - qparams.zero_point
        assert qparams.is_uniform or rule.scales is not Scales.UNIFORM
        assert not rule.uniform_inputs or all(source.is_uniform for source in sources)
        if rule.fixed:
            assert (qparams.scale == rule.fixed.scale).all() and qparams.zero_point == rule.fixed.zero_point
        if rule.scales is Scales.INHERITED:
            assert {source.zero_point for source in sources} == {qparams.zero_point}
        if rule.scales is Scales.INHERITED and isinstance(node.op, ops.Move):
            np.testing.assert_array_equal(codes[node], node.op.evaluate(*map(codes.get, node.inputs)))
        if rule.scales is Scales.PROPORTIONAL:
            for ratio in (source.scale / qparams.scale for source in sources):
                np.testing.assert_allclose(ratio, ratio[0], rtol=1e-12)
        if isinstance(node.op, ops.Weighted):
            integer = quantized.weights[node]
            assert integer.codes.dtype == np.int8 and integer.codes.shape == node.op.weights.shape
            assert integer.codes.min() >= -127 and np.abs(integer.bias / integer.scale).max() <= 2**30
            if rule.single_multiplier:
                np.testing.assert_allclose(
                    integer.scale / qparams.scale, integer.scale[0] / qparams.scale[0], rtol=1e-12
                )
            if node.op.activation == RELU6 and not qparams.is_uniform:
                assert qparams.scale.max() * (255 - qparams.zero_point) <= 6 + 1e-6
            elif node.op.activation not in (LINEAR, RELU, Leaky(0.1)):
                assert qparams.is_uniform


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs_keep_the_rules_and_their_values(seed):
    random = np.random.default_rng(seed)
    graph = random_graph(random)
    rules = rules_for(graph, single_multiplier=seed % 2 == 0)

    quantized = quantize(graph, rules, Calibration(samples(random, 40)))

    assert_keeps_contract(quantized, rules, samples(random, 4))
    assert sqnr(quantized, samples(random, 40)) > 20


def chain(random, edit=lambda op: op):
    first = conv(random, Node(ops.Input(IMAGE), (), "input"), 8)
    first = replace(first, op=edit(first.op))
    x = conv(random, conv(random, first, 8, groups=8), 8, size=1)
    return Graph((dense(random, apply(ops.Reshape((x.size,)), x), 10),))


def scaled(op, weights, bias):
    return replace(op, weights=op.weights * np.float32(weights), bias=np.broadcast_to(np.float32(bias), 8))


@pytest.mark.parametrize(
    "edit",
    [
        lambda op: scaled(op, [0, 0, 1e-12, 1e-30, 1, 1, 1, 1], [0, 1, 1, -1, 0, 0, 0, 0]),
        lambda op: scaled(op, 1, [-1e9, -1e30, 0, 0, 0, 0, 0, 0]),
        lambda op: scaled(op, 1, [1e6, 0, 0, 0, 0, 0, 0, 0]),
        lambda op: scaled(op, 0, 0),
        lambda op: scaled(op, 0, 3),
        lambda op: scaled(op, 1, -100),
        lambda op: scaled(op, 1e-15, 0),
        lambda op: scaled(op, 1e12, 0),
    ],
    ids=["dead channels", "huge negative bias", "huge bias", "zero", "constant", "never fires", "tiny", "vast"],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_layers_are_safe(edit):
    random = np.random.default_rng(0)
    graph = chain(random, edit)
    rules = rules_for(graph)

    quantized = quantize(graph, rules, Calibration(samples(random, 30)))

    assert_keeps_contract(quantized, rules, samples(random, 4))
    assert all(
        (weights.scale / quantized.qparams_of[node].scale).max() < 256 for node, weights in quantized.weights.items()
    )
    assert sqnr(quantized, samples(random, 30)) > 25


@pytest.mark.parametrize("count", [1, 5, 25, 200])
def test_outputs_are_not_clipped_on_unseen_data(count):
    random = np.random.default_rng(count)
    graph = chain(random)

    qparams = quantize(graph, rules_for(graph), Calibration(samples(random, count))).qparams_of[graph.outputs[0]]

    codes = graph.evaluate(samples(random, 500))[0] / qparams.scale + qparams.zero_point
    assert ((codes < -0.5) | (codes > 255.5)).mean() <= {1: 0.005, 5: 0.0005}.get(count, 0)


def test_channels_of_unequal_size_gain_from_their_own_scales():
    random = np.random.default_rng(0)
    gains = np.float32([1, 1, 1, 1, 1, 1, 1, 12])
    first = conv(random, Node(ops.Input(IMAGE), (), "input"), 8)
    first = replace(first, op=scaled(first.op, gains / first.op.weights.std(axis=(0, 1, 2)), 0))
    second = conv(random, first, 8, groups=8)
    graph = Graph((replace(second, op=scaled(second.op, 1 / gains, 0)),))
    free = rules_for(graph) | {graph.input: Rule(Scales.FREE)}
    calibration, unseen = Calibration(samples(random, 100)), samples(random, 100)

    uniform = quantize(graph, free | {first: Rule(Scales.UNIFORM)}, calibration)

    assert sqnr(quantize(graph, free, calibration), unseen) > sqnr(uniform, unseen) + 6


def test_fitted_codes_beat_the_nearest_codes_on_correlated_inputs():
    random = np.random.default_rng(0)
    mixing = random.normal(size=(6, 700))
    data = (random.normal(size=(400, 6)) @ mixing + 5).astype(np.float32)
    layer = dense(random, Node(ops.Input((700,)), (), "input"), 16)
    graph = Graph((layer,))

    quantized = quantize(graph, rules_for(graph), Calibration(data[:200]))

    integer = quantized.weights[layer]
    step = integer.scale / quantized.qparams_of[graph.input].scale[:, None]
    exact = data[200:] @ layer.op.weights
    fitted = data[200:] @ (integer.codes * step) + integer.bias - exact
    nearest = data[200:] @ (np.rint(layer.op.weights / step) * step) - exact
    assert np.square(fitted).mean() < np.square(nearest).mean() / 4


def test_float_nodes_get_no_qparams():
    random = np.random.default_rng(0)
    source = Node(ops.Input(IMAGE), (), "input")
    centred = apply(ops.Affine(np.float32([1, 2, 3, 4]), np.float32([0.5])), source)
    pooled = apply(ops.AveragePool(Window(IMAGE[:2])), conv(random, apply(ops.Requantize(), centred), 8))
    last = dense(random, pooled, 3)
    graph = Graph((apply(ops.L2Normalize(), last),))
    rules = rules_for(graph) | dict.fromkeys((source, centred, pooled, last, *graph.outputs), Rule(Scales.FLOAT))

    quantized = quantize(graph, rules, Calibration(samples(random, 30)))

    assert_keeps_contract(quantized, rules, samples(random, 4))
    assert list(quantized.float_weights) == [last]
    assert sqnr(quantized, samples(random, 30)) > 45


@pytest.mark.parametrize("float_input", [False, True])
def test_a_quantized_source_keeps_its_scales_and_codes_without_data(float_input):
    random = np.random.default_rng(0)
    codes = random.integers(-127, 128, (3, 3, 4, 5))
    weight_scale = random.uniform(0.001, 0.01, 5).astype(np.float32)
    bias = random.integers(-5000, 5000, 5)
    source = Node(ops.Input(IMAGE), (), "input", qparams=QuantParams.uniform(0.02, 100, 4))
    if float_input:
        source = Node(ops.Requantize(), (replace(source, qparams=None),), "input", qparams=source.qparams)
    weights, offsets = (codes * weight_scale).astype(np.float32), (bias * 0.02 * weight_scale).astype(np.float32)
    op = ops.Conv(weights, offsets, Window((3, 3)), activation=RELU, weight_scale=weight_scale)
    layer = Node(op, (source,), "conv", qparams=QuantParams.uniform(0.05, 3, 5))
    graph = Graph((apply(ops.Reshape((layer.size,)), layer),))
    rules = rules_for(graph) | {graph.input: Rule(Scales.FLOAT if float_input else Scales.UNIFORM)}

    quantized = quantize(graph, rules, Calibration(samples(random, 4), generated=True))

    assert {
        (qparams.scale.min(), qparams.scale.max(), qparams.zero_point) for qparams in quantized.qparams_of.values()
    } == {
        (0.02, 0.02, 100),
        (0.05, 0.05, 3),
    }
    np.testing.assert_array_equal(quantized.weights[layer].codes, codes)
    np.testing.assert_allclose(quantized.weights[layer].bias / quantized.weights[layer].scale, bias)


def test_fixed_qparams_bind_what_is_joined_with_them():
    random = np.random.default_rng(0)
    source = Node(ops.Input(IMAGE), (), "input")
    gate, plain = conv(random, source, 3, SIGMOID), conv(random, source, 3)
    graph = Graph((apply(ops.Concat(2), gate, plain),))
    rules = rules_for(graph) | {gate: Rule(Scales.UNIFORM, fixed=QuantParams.uniform(1 / 256, 0, 3))}
    calibration = Calibration(samples(random, 30))

    quantized = quantize(graph, rules, calibration)

    assert_keeps_contract(quantized, rules, samples(random, 4))
    assert sqnr(quantized, samples(random, 30)) > 30
    with pytest.raises(EdgeDNNError, match="fixed range"):
        quantize(graph, rules | {plain: Rule(Scales.UNIFORM, fixed=QuantParams.uniform(1 / 128, 128, 3))}, calibration)


@pytest.mark.filterwarnings("error")
def test_a_layer_that_overflows_is_named():
    random = np.random.default_rng(0)
    layer = conv(random, Node(ops.Input(IMAGE), (), "input"), 8, Curve("exp"))
    graph = Graph((conv(random, replace(layer, name="explodes"), 2),))

    with pytest.raises(EdgeDNNError, match="'explodes': it gives NaN or infinity"):
        quantize(graph, rules_for(graph), Calibration(samples(random, 5) * 1000))


@pytest.mark.parametrize(("step", "low", "high"), [(1, 0, 1), (1, -3, 40), (1 / 255, 0, 255), (0.5847, -211, 40)])
def test_features_in_whole_steps_are_not_rounded(step, low, high):
    random = np.random.default_rng(0)
    data = (random.integers(low, high + 1, (80, *IMAGE)) * step).astype(np.float32)
    graph = chain(random)

    quantized = quantize(graph, rules_for(graph), Calibration(data[:40]))

    np.testing.assert_allclose(dict(simulate(quantized, data[40:]))[graph.input], data[40:], atol=step * 1e-3)


def test_features_in_different_units_each_keep_their_precision():
    random = np.random.default_rng(0)
    units = np.float32([1e-3, 1, 1e5])
    layer = dense(random, Node(ops.Input((3,)), (), "input"), 4)
    graph = Graph((replace(layer, op=replace(layer.op, weights=layer.op.weights / units[:, None])),))

    quantized = quantize(graph, rules_for(graph), Calibration(samples(random, 100, (3,)) * units))

    assert sqnr(quantized, samples(random, 100, (3,)) * units) > 30


def test_an_average_of_rectified_values_spends_no_codes_below_zero():
    random = np.random.default_rng(0)
    pooled = apply(ops.AveragePool(Window(IMAGE[:2])), conv(random, Node(ops.Input(IMAGE), (), "input"), 8))
    graph = Graph((dense(random, pooled, 3),))

    assert quantize(graph, rules_for(graph), Calibration(samples(random, 20))).qparams_of[pooled].zero_point == 0


@pytest.mark.parametrize("activation", [*map(Curve, CURVES), *ACTIVATIONS[:5]], ids=str)
@pytest.mark.parametrize("last", [True, False])
def test_ranges_hold_what_was_seen_and_not_much_more(activation, last):
    random = np.random.default_rng(0)
    layer = conv(random, Node(ops.Input(IMAGE), (), "input"), 8, activation)
    graph = Graph((layer if last else conv(random, layer, 2),))
    data = samples(random, 50)

    qparams = quantize(graph, rules_for(graph), Calibration(data)).qparams_of[layer]

    codes = layer.op.evaluate(data) / qparams.scale + qparams.zero_point
    assert codes.min() > -1 and codes.max() < 256
    assert np.ptp(codes) > 100


@pytest.mark.parametrize("gain", [0, 1e-10, 1e-20, 1e-38])
def test_vanishing_values_get_scales_that_runtimes_accept(gain):
    random = np.random.default_rng(0)
    first = conv(random, Node(ops.Input(IMAGE), (), "input"), 8)
    faint = replace(first, op=scaled(first.op, gain, 0))
    silent = conv(random, faint, 8)
    silent = replace(silent, op=scaled(silent.op, 1, -1))
    total = apply(ops.Add(), faint, silent)
    logits = dense(random, apply(ops.Reshape((total.size,)), total), 4)
    graph = Graph((apply(ops.Softmax(), logits),))

    qparams_of = quantize(graph, rules_for(graph), Calibration(samples(random, 10))).qparams_of

    assert min(qparams.scale.min() for qparams in qparams_of.values()) > 1e-30
    assert qparams_of[logits].scale[0] > 2**-26
    assert all((qparams_of[source].scale / qparams_of[total].scale).max() < 2**19 for source in total.inputs)


def test_values_with_a_hard_limit_get_little_headroom():
    line = Node(ops.Dense(np.float32([[3]]), np.float32([10])), (Node(ops.Input((1,)), (), "input"),), "line")
    graph = Graph((line,))
    data = np.random.default_rng(0).uniform(-10, 30, (200, 1)).astype(np.float32)

    qparams_of = quantize(graph, rules_for(graph), Calibration(data)).qparams_of

    assert 40 < qparams_of[graph.input].scale[0] * 255 < 1.8 * 40
    assert 120 < qparams_of[line].scale[0] * 255 < 1.6 * 120


def test_a_feature_that_the_samples_lack_is_not_shrunk():
    """Two inputs differ only on rare occasions. Least squares would learn that their difference is noise."""
    random = np.random.default_rng(0)
    clean = np.repeat(samples(random, 4000, (1,)), 2, axis=1)
    noisy = clean + 0.1 * samples(random, 4000, (2,))
    layer = ops.Dense(np.float32([[2], [-1]]), np.zeros(1, np.float32))

    fitted = Regression(layer, [noisy[:, None]], layer.evaluate(clean), real_samples=100)

    assert (np.float32([1, -1]) @ fitted.weights).item() == pytest.approx(3, rel=0.01)
