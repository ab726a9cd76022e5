import numpy as np
import pytest

import firmware_sim
from firmware_sim import FirmwareError, k210
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.kpu import Map, Pool
from tests.support.kmodels import copy_layer, floats_in, v3_of

SHAPE, AT = Map(2, 4, 6), 1024
X = np.random.default_rng(0).normal(size=(3, *SHAPE)).astype(np.float32)
BYTES = np.random.default_rng(1).integers(0, 256, (3, *SHAPE), np.uint8)
FLAT, WEIGHTS = X.reshape(3, -1), np.random.default_rng(2).normal(size=(5, 48)).astype(np.float32)
HALF = v3.Rescale(0, 1, 1)


def run(layer, x, size):
    first = v3.Conv(copy_layer(SHAPE), 0) if x.dtype == np.uint8 else floats_in(SHAPE.size)
    model = firmware_sim.load(v3_of(first, layer, outputs=[(AT, size)]))
    return model.run(x.reshape(-1, *model.input.shape))[0]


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


@pytest.mark.parametrize(("layer", "x", "expected"), CASES, ids=[type(case[0]).__name__ for case in CASES])
def test_a_cpu_layer_means_what_its_name_says(layer, x, expected):
    np.testing.assert_allclose(run(layer, x, expected[0].nbytes), expected.reshape(3, -1), atol=1e-5, strict=True)


def test_a_negative_quantized_sum_is_rounded_the_wrong_way():
    layer = v3.QuantizedAdd(0, 0, AT, 8, v3.Rescale(-4, 1, 0), v3.Rescale(0, 0, 0), v3.Rescale(100, 1, 2))

    output = run(layer, np.arange(48, dtype=np.uint8), 8)

    # -4/4, -3/4, -2/4, -1/4, 0, 1/4, 2/4, 3/4
    assert (output[0].astype(int) - 100).tolist() == [-1, -1, -2, -2, 0, 0, 1, 1]


def test_softmax_does_not_shift_negative_logits():
    assert np.isnan(run(v3.Softmax(0, AT, 48), np.full(48, -200, np.float32), 192)).all()


def test_a_crop_may_work_in_place():
    crop = v3.QuantizedMaxPool(0, 0, SHAPE, Map(2, 2, 4), (1, 1), (1, 1), (-1, -1))

    (output,) = firmware_sim.load(v3_of(v3.Conv(copy_layer(SHAPE), 0), crop, outputs=[(0, 16)])).run(BYTES)

    np.testing.assert_array_equal(output, BYTES[..., 1:3, 1:5].reshape(3, -1))


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        ([v3.Softmax(0, 0, 4)], "layer 0 is neither"),
        ([v3.Conv(copy_layer(SHAPE))], "runs off the end"),
        ([v3.Conv(copy_layer(SHAPE, 0, 2), 0)], "layer 0: .* over input"),
        ([v3.Conv(copy_layer(SHAPE, 0, 32766), 0)], "of KPU RAM, which has 2,097,152"),
        ([floats_in(4), v3.Softmax(0, 2**14 - 8, 4)], "layer 1: .* main memory, which has 16,384"),
        ([floats_in(4), v3.Softmax(0, 34, 4)], "multiple of 4"),
        ([floats_in(4), v3.Dequantize(0, 0, 4, 1, 0)], "yet to read"),
        ([floats_in(4), v3.QuantizedMaxPool(0, AT, SHAPE, Map(2, 4, 8), (1, 1), (1, 1), (0, 0))], "beyond the map"),
    ],
)
def test_what_a_board_would_not_survive_is_refused(layers, cause):
    with pytest.raises(FirmwareError, match=cause):
        firmware_sim.load(v3_of(*layers, outputs=[(0, 4)]))


def test_a_model_in_flash_knows_its_length_and_can_stop_early():
    wide = Map(2, 8, 8)
    layers = v3.Conv(copy_layer(wide, pool=Pool.TOP_LEFT_2)), v3.Conv(copy_layer(Map(2, 4, 4), 1000, 0, picks=[1]), 0)
    data = v3_of(*layers, v3.Dequantize(0, AT, 16, 1, 0), outputs=[(AT, 64)])
    x = np.arange(128, dtype=np.uint8).reshape(1, *wide)

    whole, first = k210.load(data + b"\xff" * 5000), k210.load(data, layers=1)

    assert (whole.file_bytes, whole.last_kpu_map, whole.maixpy_type) == (len(data), (1, 4, 4), np.float32)
    assert (first.last_kpu_map, first.maixpy_type) == ((2, 4, 4), np.uint8)
    np.testing.assert_array_equal(first.run(x)[0], x[..., ::2, ::2].reshape(1, -1))


def test_a_batch_has_to_be_what_the_firmware_takes():
    model = firmware_sim.load(v3_of(v3.Conv(copy_layer(SHAPE), 0), outputs=[(0, 48)]))

    assert model.run(BYTES[:0])[0].shape == model.trace(BYTES[:0])[0].reshape(0, 48).shape == (0, 48)
    with pytest.raises(FirmwareError, match=r"\(N, 2, 4, 6\), channels first"):
        model.run(BYTES.transpose(0, 2, 3, 1))
    with pytest.raises(FirmwareError, match="uint8 values, not float32"):
        model.run(X)
