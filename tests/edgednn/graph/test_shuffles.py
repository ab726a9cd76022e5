"""Random webs of shuffles keep their values when the shuffles are folded."""

import numpy as np
import pytest

from edgednn.graph import Graph, ops
from edgednn.graph.activations import SIGMOID
from edgednn.graph.shuffles import Take, even_runs
from edgednn.graph.simplify import simplify
from firmware_sim.kernels.windows import Window
from tests.support.micro_graphs import Layers


def shuffle(n, x):
    groups = n.pick(*(count for count in (1, 2, 3, 4) if x.shape[2] % count == 0))
    split = n(ops.Reshape((*x.shape[:2], groups, x.shape[2] // groups)), x)
    # The second order also moves pixels, which is no shuffle.
    return n(ops.Reshape(x.shape), n(ops.Transpose(n.pick((0, 1, 3, 2), (0, 1, 3, 2), (0, 2, 1, 3))), split))


def some_channels(n, x):
    kept = range(x.shape[2])[n.pick(np.s_[::2], np.s_[::-1], np.s_[x.shape[2] // 2 :])]
    return n(ops.Slice((*map(range, x.shape[:2]), kept)), x)


STEPS = (
    *[shuffle] * 4,
    *[some_channels] * 2,
    lambda n, x: n.conv(x, 12),
    lambda n, x: n.conv(x, x.shape[2], groups=x.shape[2]),
    lambda n, x: n.conv(x, 2 * x.shape[2], groups=x.shape[2]),
    lambda n, x: n.dense(x, 6),
    lambda n, x: n(ops.Affine(n.normal(x.shape[2]), n.normal(n.pick(1, 3), 1, 1)), x),
    lambda n, x: n(ops.Activate(SIGMOID), x),
    lambda n, x: n(ops.MaxPool(Window((2, 2)).same(3, 4)), x),
    lambda n, x: n(ops.Pad(((0, 0), (0, 0), (0, 2))), x),
    lambda n, x: n(ops.Add(), x, shuffle(n, x)),
)


@pytest.mark.parametrize("seed", range(150))
def test_values_are_kept(seed):
    n = Layers(seed)
    nodes = [n(ops.Input((3, 4, 12)))]
    for _ in range(10):
        joined = n(ops.Concat(2), nodes[-1], n.pick(*nodes))
        nodes.append(n.pick(*STEPS)(n, n.pick(nodes[-1], joined if joined.shape[2] < 50 else nodes[-1])))
    graph, x = Graph((nodes[-1], n.pick(*nodes[1:]))), n.normal(2, 3, 4, 12)

    simplified = simplify(graph)

    assert not any(isinstance(node.op, Take) for node in simplified.nodes)
    for ours, expected in zip(simplified.evaluate(x), graph.evaluate(x), strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-4)


def test_even_runs():
    assert list(map(list, even_runs(np.array([0, 2, 4, 3, 2, 1, 0, 7, 7])))) == [[0, 2, 4], [3, 2, 1, 0], [7], [7]]
