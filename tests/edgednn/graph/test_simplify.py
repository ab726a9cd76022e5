import logging

import numpy as np
import pytest

from edgednn.errors import Refusal
from edgednn.graph import Graph, Node, activations, ops
from edgednn.graph.pixels import feed_pixels
from edgednn.graph.simplify import simplify
from edgednn.inputs.image.preprocessing import Preprocessing
from firmware_sim.kernels.windows import Window
from tests.support.random_graphs import GraphMaker, random_graph


def kinds(graph):
    return [type(node.op).__name__ for node in graph.nodes[1:]]


def assert_same_values(before, after):
    x = np.random.default_rng(0).normal(size=(3, *before.input.shape)).astype(np.float32)
    for expected, actual in zip(before.evaluate(x), after.evaluate(x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def simplified(*chain, shape=(6, 6, 3)):
    node = Node(ops.Input(shape), (), "input")
    for number, op in enumerate(chain):
        node = op(node) if callable(op) else Node(op, (node,), f"layer{number}")
    before = Graph((node,))
    after = simplify(before)
    assert_same_values(before, after)
    return after


def conv(inputs=3, outputs=3, padding=0, **extras):
    make = GraphMaker(inputs + outputs)
    window = Window((3, 3), padding=((padding, padding),) * 2)
    return ops.Conv(make.normal(3, 3, inputs, outputs, std=0.3), make.normal(outputs), window, **extras)


def affine(scale, shift):
    return ops.Affine(np.float32(scale), np.float32(shift))


RELU = ops.Activate(activations.RELU)


def test_generated_graphs_keep_their_values():
    for seed in range(300):
        graph = random_graph(seed)
        assert_same_values(graph, simplify(graph))


def test_padding_normalisation_and_activation_become_one_layer():
    graph = simplified(ops.Pad(((0, 1), (2, 0), (0, 0))), conv(), affine([1, -2, 3], [0, 1, 2]), RELU)
    assert kinds(graph) == ["Conv"]
    assert graph.outputs[0].layers == ("layer1", "layer2", "layer3")


@pytest.mark.parametrize(("padding", "expected"), [(0, ["Conv", "Conv"]), (1, ["Conv", "Affine", "Conv"])])
def test_a_shift_folds_forward_only_into_a_layer_that_does_not_pad(padding, expected):
    assert kinds(simplified(conv(), RELU, affine([1, 2, 3], [1, 1, 2]), conv(padding=padding))) == expected


def test_an_activation_after_pooling_reaches_its_layer_only_if_it_never_falls():
    pool = ops.MaxPool(Window((2, 2), (2, 2)))
    assert kinds(simplified(conv(), pool, RELU)) == ["Conv", "MaxPool"]
    assert kinds(simplified(conv(), pool, ops.Activate(activations.SWISH))) == ["Conv", "MaxPool", "Activate"]


def test_zero_padding_joins_a_max_pool_only_after_a_relu():
    tail = ops.Pad(((1, 1), (1, 1), (0, 0))), ops.MaxPool(Window((3, 3), (2, 2)))
    assert kinds(simplified(conv(), RELU, *tail)) == ["Conv", "MaxPool"]
    assert kinds(simplified(conv(), *tail)) == ["Conv", "Pad", "MaxPool"]


def test_hard_swish_is_recognised_when_spelled_out():
    def gated(x):
        gate = Node(ops.Activate(activations.RELU6), (Node(affine(1, 3), (x,), "add"),), "relu6")
        return Node(ops.Multiply(), (gate, x), "multiply")

    graph = simplified(conv(), gated, affine(1 / 6, 0))
    assert kinds(graph) == ["Conv"]
    assert graph.outputs[0].op.activation == activations.HARD_SWISH


def test_a_transpose_before_flattening_goes_into_the_weights():
    dense = ops.Dense(GraphMaker(0).normal(48, 2), np.zeros(2, np.float32))
    assert kinds(simplified(conv(), ops.Transpose((2, 0, 1)), ops.Reshape((48,)), dense)) == [
        "Conv",
        "Reshape",
        "Dense",
    ]


def test_normalisation_of_raw_features_stays_ahead_of_the_first_layer():
    dense = ops.Dense(np.ones((2, 1), np.float32), np.zeros(1, np.float32))
    assert kinds(simplified(affine([1, 1e-3], [0, -1]), dense, shape=(2,))) == ["Affine", "Dense"]


def test_a_value_that_is_needed_twice_is_not_fused_away():
    layer = Node(conv(), (Node(ops.Input((5, 5, 3)), (), "input"),), "conv")
    graph = Graph((layer, Node(RELU, (layer,), "relu")))
    assert kinds(simplify(graph)) == ["Conv", "Activate"]


IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@pytest.mark.parametrize(
    ("preprocessing", "expected", "tolerance"),
    [
        (Preprocessing(), ["Conv"], 1e-5),
        (Preprocessing(bgr=True), ["Conv"], 1e-5),
        # Zero lies between two pixel values, so the padding is half a step off.
        (Preprocessing(input_range=(-1, 1)), ["Conv"], 0.02),
        (Preprocessing(**IMAGENET), ["Affine", "Conv"], 1e-4),
        (Preprocessing(**IMAGENET, bgr=True), ["Affine", "Conv"], 1e-4),
    ],
)
def test_folded_preprocessing_is_right_at_the_border(preprocessing, expected, tolerance):
    source = simplified(conv(padding=1))
    fed = feed_pixels(source, (6, 6, 3), *preprocessing.scale_and_shift(3), preprocessing.bgr)
    pixels = np.random.default_rng(0).integers(0, 256, (4, 6, 6, 3), np.uint8)
    actual = fed.evaluate(pixels.astype(np.float32) - fed.input.qparams.zero_point)
    np.testing.assert_allclose(actual, source.evaluate(preprocessing.apply(pixels)), atol=tolerance)
    assert kinds(fed) == expected


@pytest.mark.parametrize(
    ("op", "message"),
    [(conv(inputs=2), "do not match"), (ops.MaxPool(Window((9, 9))), "empty"), (ops.Reshape((5,)), "cannot reshape")],
)
def test_shapes_that_do_not_fit_are_refused(op, message):
    with pytest.raises(Refusal, match=message):
        simplified(op)


def test_a_declined_rewrite_logs_its_reason_once(caplog):
    caplog.set_level(logging.DEBUG, "edgednn.graph.rewrite")
    simplified(conv(activation=activations.RELU), affine(2, 1), affine(2, 1), conv(padding=1))
    assert caplog.messages == [
        "fold_affine_into_producer skips 'layer2': it does not commute with the activation between the two",
        "fold_affine_into_consumer skips 'layer3': the layer pads with zeros, which would stand for the affine's shift",
    ]


def test_an_operand_with_another_reader_is_a_reason_too(caplog):
    caplog.set_level(logging.DEBUG, "edgednn.graph.rewrite")
    layer = Node(conv(), (Node(ops.Input((6, 6, 3)), (), "input"),), "conv")
    simplify(Graph((layer, Node(affine(2, 1), (layer,), "norm"))))
    assert caplog.messages == ["fold_affine_into_producer skips 'norm': its operand is needed elsewhere"]
