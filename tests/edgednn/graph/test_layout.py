import numpy as np
import pytest

from edgednn.graph import Graph, Node, ops
from edgednn.graph.layout import View


def values_of(view, x):
    return Graph((view.as_node(view.shape),)).evaluate(x[None])[0][0]


def random_shape(random, size):
    shape = []
    for _ in range(random.integers(1, 5)):
        shape.append(int(random.choice([factor for factor in range(1, size + 1) if size % factor == 0])))
        size //= shape[-1]
    return tuple(random.permutation([*shape, size]).tolist())


@pytest.mark.parametrize("seed", range(10))
def test_any_chain_of_rearrangements_does_what_numpy_does(seed):
    random = np.random.default_rng(seed)
    for _ in range(40):
        x = np.arange(72, dtype=np.float32).reshape(random_shape(random, 72))
        view, expected = View.of(Node(ops.Input(x.shape), (), "x")), x[None]
        for _ in range(random.integers(1, 5)):
            order = random.permutation(view.ndim).tolist()
            view, expected = view.transpose(order), expected.transpose(order)
            if random.random() < 0.3 and 1 in view.shape:
                axis = view.shape.index(1)
                view, expected = view.stretch(axis, 2, "repeat"), expected.repeat(2, axis)
            if random.random() < 0.7:
                shape = random_shape(random, view.size)
                view, expected = view.reshape(shape), expected.reshape(shape)
        np.testing.assert_array_equal(values_of(view, x), expected, strict=True)

        constant = random.normal(size=[size if random.random() < 0.5 else 1 for size in view.shape])
        shifted = Node(ops.Affine(np.ones(()), view.spread(constant)), (view.node,), "shift")
        np.testing.assert_allclose(values_of(View(shifted, view.loops, view.shape, ""), x), expected + constant)


def test_rearrangements_that_cancel_make_no_node():
    node = Node(ops.Input((4, 6, 3)), (), "x")
    flat = View.of(node).transpose((0, 3, 1, 2)).reshape((1, 3, 24)).transpose((0, 2, 1))
    assert flat.as_node((4, 6, 3)) is node


def test_a_real_transpose_is_one_node():
    node = Node(ops.Input((4, 6, 3)), (), "x")
    result = View.of(node).transpose((0, 3, 1, 2)).as_node((3, 4, 6))
    assert (result.op.order, result.inputs) == ((2, 0, 1), (node,))
