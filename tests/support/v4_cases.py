"""A one-node kmodel v4 for every opcode, with its input and what plain NumPy makes of it."""

from typing import NamedTuple

import numpy as np

from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats.kpu import Map
from tests.support.kmodels import copy_layer, place, v4_of

_rng = np.random.default_rng(0)
SHAPE = (1, 4, 5, 6)
X = _rng.normal(size=SHAPE).astype(np.float32)
Q = _rng.integers(0, 256, SHAPE, np.uint8)
WINDOW = v4.Window((1, 0), (0, 2), (2, 3), (2, 1), (1, 2))
NUMBERS = v4.Requantization(-100, -120, 3, 10, 128)


class Case(NamedTuple):
    node: v4.Node
    data: bytes
    x: np.ndarray
    expected: np.ndarray


def _case(x, expected, build, constant=Q[:0], before=()):
    """`build` is given the source, the target, and the constant's range."""
    expected = expected if expected.dtype == np.uint8 else expected.astype(np.float32)
    source, target = place(0, x), place(4096, expected)
    node = build(source, target, place(0, constant, v4.Memory.CONSTANT))
    data = v4_of(*before, node, source=source, shape=x.shape, outputs=[target], constants=constant.tobytes())
    return Case(node, data, x, expected)


def _taps(x, fill=0.0):
    """[channels, rows, columns, 2, 3] under WINDOW."""
    padded = np.pad(x[0].astype(float), [(0, 0), (1, 0), (0, 2)], constant_values=fill)
    return np.lib.stride_tricks.sliding_window_view(padded, (2, 5), axis=(1, 2))[:, ::2, :, :, ::2]


def _convolve(x, weights, bias):
    groups = x.shape[1] // weights.shape[1]
    pairs = zip(np.split(_taps(x), groups), np.split(weights, groups), strict=True)
    return np.concatenate([np.einsum("cyxij,ocij->oyx", taps, w) for taps, w in pairs])[None] + bias[:, None, None]


def _bytes(x):
    return np.floor(x + 0.5).clip(0, 255).astype(np.uint8)


def _last(x):
    return np.ascontiguousarray(np.moveaxis(x, 1, -1))


def _convolutions():
    w, b = _rng.normal(size=(4, 4, 2, 3)).astype(np.float32), np.arange(4)
    q, last, negated = _rng.integers(0, 256, w.shape, np.uint8), _last(X).shape, v4.Requantization(100, 120, 3, 10, 128)

    def quantized(weights):
        return _bytes(_convolve(Q - 100.0, weights - 120.0, b) * 3 / 1024 + 128)

    yield _case(
        X,
        _convolve(X, w[:, :2], b).clip(0, 3),
        lambda s, t, c: v4.Conv2D(
            s, t, SHAPE, groups=2, out_channels=4, window=WINDOW, clamp=(0, 3), weights=w[:, :2], bias=b
        ),
    )
    yield _case(
        Q,
        quantized(q[:, :2]),
        lambda s, t, c: v4.QuantizedConv2D(
            s, t, SHAPE, groups=2, out_channels=4, window=WINDOW, requantization=NUMBERS, bias=b, weights=q[:, :2]
        ),
    )
    yield _case(
        _last(X),
        _last(_convolve(X, w, b)),
        lambda s, t, c: v4.CpuConv2D(
            s, t, last, out_channels=4, window=WINDOW, clamp=v4.NO_CLAMP, weights=_last(w), bias=b
        ),
    )
    yield _case(
        _last(X),
        _last(_convolve(X, w[:, :1], b)),
        lambda s, t, c: v4.CpuDepthwiseConv2D(s, t, last, WINDOW, v4.NO_CLAMP, w[:, 0], b),
    )
    yield _case(
        _last(Q),
        _last(quantized(q)),
        lambda s, t, c: v4.CpuQuantizedConv2D(
            s, t, last, out_channels=4, window=WINDOW, requantization=negated, weights=_last(q), bias=b
        ),
    )
    yield _case(
        _last(Q),
        _last(quantized(q[:, :1])),
        lambda s, t, c: v4.CpuQuantizedDepthwiseConv2D(s, t, last, WINDOW, negated, q[:, 0], b),
    )
    blocks, window = (
        np.einsum("ncyx,ocij->noyixj", X, w).reshape(1, 4, 10, 18),
        v4.Window((0, 0), (0, 0), (2, 3), (2, 3)),
    )
    # The firmware never adds the bias.
    yield _case(
        X,
        blocks,
        lambda s, t, c: v4.Conv2DTranspose(
            s, t, SHAPE, out_shape=blocks.shape, groups=1, window=window, clamp=v4.NO_CLAMP, weights=w, bias=b
        ),
    )
    m, k = w.reshape(6, 16), q.reshape(6, 16)
    yield _case(
        X,
        X @ m + 1,
        lambda s, t, c: v4.MatMul(s, c, t, a_rows=20, a_cols=6, b_cols=16, clamp=v4.NO_CLAMP, bias=np.ones(16)),
        m,
    )
    product = _bytes(((Q - 100.0) @ (k - 120.0) + 1) * 3 / 1024 + 128)
    yield _case(
        Q,
        product,
        lambda s, t, c: v4.QuantizedMatMul(
            s, c, t, a_rows=20, a_cols=6, b_cols=16, requantization=NUMBERS, bias=np.ones(16)
        ),
        k,
    )


def _elementwise():
    row, codes, table, same = X[:, :1, :1], Q[:, :, :1, :1], _rng.permutation(256).astype(np.uint8), v4.Rescale(0, 1, 0)
    yield _case(
        X,
        (X - row).clip(-1, 1),
        lambda s, t, c: v4.Binary(
            s, c, t, op=v4.BinaryOp.SUB, a_shape=SHAPE, b_shape=row.shape, out_shape=SHAPE, clamp=(-1, 1)
        ),
        row,
    )
    for op, function in [(v4.BinaryOp.MUL, np.multiply), (v4.BinaryOp.MAX, np.maximum)]:
        fields = op, SHAPE, codes.shape, SHAPE, v4.Rescale(-9, 1, 0), same, v4.Rescale(5, 1, 4)
        yield _case(
            Q,
            _bytes(function(Q - 9.0, codes) / 16 + 5),
            lambda s, t, c, f=fields: v4.QuantizedBinary(s, c, t, *f),
            codes,
        )
    yield _case(X, _bytes(X * 64 + 100), lambda s, t, c: v4.Quantize(s, t, 100, 64))
    yield _case(Q, (Q - 100.0) / 64, lambda s, t, c: v4.Dequantize(s, t, 100, 64))
    yield _case(Q, table[Q], lambda s, t, c: v4.TableLookup1D(s, c, t), table)
    yield _case(X, np.sin(X), lambda s, t, c: v4.Unary(s, t, v4.UnaryOp.SIN))
    yield _case(X, np.exp(2 * X) / np.exp(2 * X).sum(-1, keepdims=True), lambda s, t, c: v4.Softmax(s, t, 6, 20, 2))
    hard_swish = bytes([3, 1, 6, *np.float32(0.5).tobytes(), 0x40, 4, 5, 0x80, 0x42, 0xA0])
    yield _case(X, X * (X + 0.5).clip(0, 1), lambda s, t, c: v4.NnilUnaryMethod(s, t, hard_swish))


def _reductions():
    mean, largest, low = v4.ReduceOp.MEAN, v4.ReduceOp.MAX, -v4.FLOAT_MAX
    yield _case(X, X.mean((1, 3)), lambda s, t, c: v4.Reduce(s, t, mean, SHAPE, (1, 1, 5, 1), 0))
    yield _case(X, X.max(2), lambda s, t, c: v4.Reduce(s, t, largest, SHAPE, (1, 4, 1, 6), low))
    yield _case(
        X, np.nanmean(_taps(X, np.nan), (3, 4)), lambda s, t, c: v4.ReduceWindow2D(s, t, mean, SHAPE, WINDOW, 0)
    )
    pooled = _last(_taps(X, low).max((3, 4))[None])
    yield _case(_last(X), pooled, lambda s, t, c: v4.CpuReduceWindow2D(s, t, largest, _last(X).shape, WINDOW, low))


def _movement():
    padded = np.pad(Q[..., 1:], [(0, 0), (0, 0), (2, 1), (0, 1)], constant_values=9)
    yield _case(Q, padded, lambda s, t, c: v4.Pad(s, t, SHAPE, [[0, 0], [0, 0], [2, 1], [-1, 1]], b"\x09"))
    yield _case(X, X.transpose(0, 2, 3, 1), lambda s, t, c: v4.Transpose(s, t, SHAPE, (0, 2, 3, 1)))
    bounds = (0, 1, 4, 0), (1, 3, -1, 6), (1, 1, -2, 4)
    yield _case(X, X[:, 1:3, ::-2, ::4], lambda s, t, c: v4.StridedSlice(s, t, SHAPE, *bounds))
    yield _case(X, X, lambda s, t, c: v4.MemoryCopy(s, t))
    yield _case(X, np.concatenate([X, -X], 2), lambda s, t, c: v4.Concat(t, 24, 4, (s, c), [5, 5]), -X)
    yield _case(X, np.concatenate([X, -X], 1), lambda s, t, c: v4.Concat(t, 120, 1, (s, c), [4, 4]), -X)
    yield _case(Q, Q.repeat(2, 2), lambda s, t, c: v4.ResizeImage(s, t, SHAPE, (10, 6), 1))
    between = np.apply_along_axis(lambda row: np.interp(np.arange(11) / 2, range(6), row), 3, X)
    yield _case(X, between, lambda s, t, c: v4.ResizeImage(s, t, SHAPE, (5, 11), 0, True))
    upload = v4.KpuUpload(place(0, Q), place(0, Q, v4.Memory.KPU), (2, 2, 5, 6))
    layer = copy_layer(Map(2, 5, 6), picks=[1, 0])
    yield _case(Q, Q[:, [1, 0, 3, 2]], lambda s, t, c: v4.KpuConv2D(layer, t, batches=2), before=[upload])


CASES = [*_convolutions(), *_elementwise(), *_reductions(), *_movement()]
