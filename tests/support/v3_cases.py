"""A layer of each of kmodel v3's plain CPU types, with its inputs and what NumPy makes of them."""

import numpy as np

from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.kpu import Map

SHAPE, AT = Map(2, 4, 6), 1024
X = np.random.default_rng(0).normal(size=(3, *SHAPE)).astype(np.float32)
BYTES = np.random.default_rng(1).integers(0, 256, (3, *SHAPE), np.uint8)
FLAT, WEIGHTS = X.reshape(3, -1), np.random.default_rng(2).normal(size=(5, 48)).astype(np.float32)
HALF = v3.Rescale(0, 1, 1)

CASES = [
    (v3.Add(0, 96, AT, 24), X, X[:, 0] + X[:, 1]),
    (v3.GlobalAveragePool(0, AT, 24, 2), X, X.mean(axis=(2, 3))),
    (v3.AveragePool(0, AT, SHAPE, Map(2, 1, 6), (9, 1), (1, 1), (2, 0)), X, X.mean(axis=2)),
    (v3.Quantize(0, AT, 48, 1 / 64, -1), X, np.floor((X + 1) * 64).clip(0, 255).astype(np.uint8)),
    (v3.Dequantize(0, AT, 48, 0.5, -3), BYTES, BYTES * np.float32(0.5) - 3),
    (
        v3.ChannelwiseDequantize(0, AT, 2, 24, [[1, 0], [2, 5]]),
        BYTES,
        BYTES * np.float32([[[1]], [[2]]]) + np.float32([[[0]], [[5]]]),
    ),
    (v3.L2Normalization(0, AT, 48), X, FLAT / np.linalg.norm(FLAT, axis=1, keepdims=True)),
    (v3.Softmax(0, AT, 48), X, np.exp(FLAT) / np.exp(FLAT).sum(axis=1, keepdims=True)),
    (v3.Logistic(0, AT, 48), X, 1 / (1 + np.exp(-X))),
    (v3.Concat(AT, (v3.Span(96, 96), v3.Span(0, 96))), X, X[:, ::-1]),
    (v3.QuantizedConcat(AT, (v3.Span(24, 24), v3.Span(0, 24))), BYTES, BYTES[:, ::-1]),
    (v3.QuantizedConcat(AT, tuple(v3.Span(47 - n, 1) for n in range(48))), BYTES, BYTES.reshape(3, -1)[:, ::-1]),
    (v3.FullyConnected(0, AT, 48, 5, 1, WEIGHTS, np.ones(5)), X, FLAT @ WEIGHTS.T + 1),  # MaixPy skips the ReLU
    (v3.Flatten(0, AT, SHAPE), X, X.transpose(0, 2, 3, 1)),
    (v3.QuantizedFlatten(0, AT, SHAPE), BYTES, BYTES.transpose(0, 2, 3, 1)),
    (v3.ResizeNearest(0, AT, SHAPE, (8, 3)), X, X.repeat(2, axis=2)[..., ::2]),
    (v3.QuantizedResizeNearest(0, AT, SHAPE, (4, 12)), BYTES, BYTES.repeat(2, axis=3)),
    (v3.QuantizedAdd(0, 24, AT, 24, HALF, HALF, v3.Rescale(0, 1, 0)), BYTES, (BYTES.sum(axis=1) // 2).astype(np.uint8)),
]
