import itertools

import numpy as np
import pytest

from edgednn.graph import Graph, Node, compose, ops


@pytest.mark.parametrize("seed", range(60))
def test_transposed_conv_equals_scattering_each_input(seed):
    rng = np.random.default_rng(seed)
    extent, taps, stride, dilation, crop, size = (tuple(map(int, rng.integers(1, n, 2))) for n in (6, 6, 5, 4, 4, 15))
    groups = int(rng.integers(1, 3))
    x, weights, bias = (rng.standard_normal(s, np.float32) for s in ((2, *extent, 2 * groups), (*taps, 2, 4), 4))
    full = np.zeros((2, 40, 40, 4), np.float32) + bias
    for (i, j), (u, v), output in itertools.product(np.ndindex(extent), np.ndindex(taps), range(4)):
        first = output * groups // 4 * 2
        place = i * stride[0] + u * dilation[0], j * stride[1] + v * dilation[1]
        full[:, *place, output] += x[:, i, j, first : first + 2] @ weights[u, v, :, output]

    source = Node(ops.Input(x.shape[1:]), (), "x")
    geometry = {"stride": stride, "crop": crop, "size": size, "dilation": dilation, "groups": groups}
    (ours,) = Graph((compose.transposed_conv(source, "up", weights, bias, **geometry),)).evaluate(x)

    np.testing.assert_allclose(ours, full[:, crop[0] :, crop[1] :][:, : size[0], : size[1]], atol=1e-5, strict=True)


@pytest.mark.parametrize("shape", [(5, 3), (2, 3, 4), (2, 3, 4, 5)])
def test_reductions_and_softmax_over_any_axes(shape):
    x = np.random.default_rng(0).standard_normal((2, *shape), np.float32)
    source = Node(ops.Input(shape), (), "x")
    for axes in (axes for count in range(1, len(shape)) for axes in itertools.combinations(range(len(shape)), count)):
        batched = tuple(axis + 1 for axis in axes)
        nodes = (
            compose.reduce(source, "mean", "mean", axes),
            compose.reduce(source, "max", "max", axes, keep_axes=True),
            compose.along_axes(ops.Softmax(), source, "softmax", axes),
        )
        expected = x.mean(batched), x.max(batched, keepdims=True), np.exp(x) / np.exp(x).sum(batched, keepdims=True)
        for ours, theirs in zip(Graph(nodes).evaluate(x), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)
