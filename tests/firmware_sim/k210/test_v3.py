import numpy as np
import pytest

import firmware_sim
from firmware_sim import FirmwareError, k210
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.kpu import Map, Pool
from tests.support.kmodels import copy_layer, floats_in, v3_of
from tests.support.v3_cases import AT, BYTES, CASES, SHAPE, X


def run(layer, x, size):
    first = v3.Conv(copy_layer(SHAPE), 0) if x.dtype == np.uint8 else floats_in(SHAPE.size)
    model = firmware_sim.load(v3_of(first, layer, outputs=[(AT, size)]))
    return model.run(x.reshape(-1, *model.input.shape))[0]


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
