import numpy as np
import pytest

from edgednn.graph import Graph, Node, compose, ops
from edgednn.graph.activations import RELU, TANH, Curve
from edgednn.graph.simplify import simplify
from firmware_sim.kernels.windows import Window

X = Node(ops.Input((8, 9, 2)), (), "x")


def simplified_kinds(output):
    graph = Graph((output,))
    simple, x = simplify(graph), np.random.default_rng(0).normal(size=(2, *X.shape))
    np.testing.assert_allclose(simple.evaluate(x), graph.evaluate(x), atol=1e-5)
    return [type(node.op) for node in simple.nodes[1:]]


@pytest.mark.parametrize(
    ("rows", "kinds"),
    [(range(1, 5), [ops.Conv]), (range(2, 6), [ops.Conv, ops.Slice]), (range(0, 6, 2), [ops.Conv, ops.Slice])],
)
def test_a_crop_within_the_padding_goes_into_the_convolution(rows, kinds):
    weights = np.random.default_rng(0).normal(size=(3, 3, 2, 4)).astype(np.float32)
    window = Window((3, 3), (2, 1), padding=((3, 2), (2, 2)))
    conv = Node(ops.Conv(weights, np.ones(4, np.float32), window), (X,), "conv")
    assert simplified_kinds(Node(ops.Slice((rows, range(9), range(4))), (conv,), "crop")) == kinds


@pytest.mark.parametrize(("sign", "recognised"), [(-1, True), (2, False)])
def test_prelu_from_two_relus(sign, recognised):
    positive, negative = (Node(ops.Activate(RELU), (x,), "p") for x in (X, compose.affine(X, "p", sign)))
    total = Node(ops.Add(), (positive, compose.affine(negative, "p", [-0.1, 0.3])), "p")
    assert (simplified_kinds(total) == [ops.PRelu]) == recognised


def spelled_out(gate):
    """0.5 * x * (1 + gate)"""
    return compose.affine(Node(ops.Multiply(), (X, compose.affine(gate, "g", shift=1)), "g"), "g", 0.5)


def tanh_gate(weight):
    cube = Node(ops.Multiply(), (Node(ops.Multiply(), (X, X), "g"), X), "g")
    inner = Node(ops.Add(), (X, compose.affine(cube, "g", weight)), "g")
    return Node(ops.Activate(TANH), (compose.affine(inner, "g", np.sqrt(2 / np.pi)),), "g")


@pytest.mark.parametrize(
    ("gate", "recognised"),
    [
        (Node(ops.Activate(Curve("erf")), (compose.affine(X, "g", 0.5**0.5),), "g"), True),
        (Node(ops.Activate(Curve("erf")), (X,), "g"), False),
        (tanh_gate(0.044715), True),
        (tanh_gate(0.05), False),
    ],
)
def test_gelu_spelled_out(gate, recognised):
    assert (simplified_kinds(spelled_out(gate)) == [ops.Activate]) == recognised


def test_a_gate_is_not_expanded():
    gate = Node(ops.Resize((8, 9)), (Node(ops.AveragePool(Window((8, 9))), (X,), "mean"),), "expand")
    assert simplified_kinds(Node(ops.Multiply(), (X, gate), "scale")) == [ops.AveragePool, ops.Multiply]
    assert ops.Resize in simplified_kinds(Node(ops.Add(), (gate, gate), "twice"))
