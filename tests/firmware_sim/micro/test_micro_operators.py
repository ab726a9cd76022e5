"""Each operator against TFLite Micro itself, bit for bit."""

import numpy as np
import pytest

from firmware_sim.formats import tflite
from firmware_sim.formats.tflite import Quantization
from firmware_sim.kernels.rescaling import MANY_SUMS
from firmware_sim.micro import MicroModel
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.operators import DEFINITIONS
from firmware_sim.micro.requantize import Requantizer
from tests.support.micro_cases import BUILDERS, Case, random_model, samples_for
from tests.support.micro_oracle import run_in_tflite_micro

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def assert_matches(model, samples):
    data = tflite.dumps(model)
    ours = MicroModel(data)
    expected = run_in_tflite_micro(data, samples, len(model.outputs))
    # The first single sample is computed, the second recorded, and the others replayed.
    singles = zip(*(ours.run(sample[None]) for sample in samples), strict=True)
    for batch, single, wanted in zip(ours.run(samples), singles, expected, strict=True):
        np.testing.assert_array_equal(batch, wanted.reshape(batch.shape), strict=True)
        np.testing.assert_array_equal(np.concatenate(single), batch, strict=True)


@pytest.mark.parametrize("kind", DEFINITIONS)
def test_operator_matches_tflite_micro(kind):
    for seed in range(60):
        model = random_model(kind, seed)
        assert_matches(model, samples_for(model))


@pytest.mark.parametrize("kind", ["CONV_2D", "FULLY_CONNECTED"])
def test_a_layer_too_large_to_hold_as_floats_matches_too(kind, monkeypatch):
    monkeypatch.setattr("firmware_sim.micro.operators.weighted._FLOAT_WEIGHTS", 16)
    for seed in range(15):
        model = random_model(kind, seed)
        assert_matches(model, samples_for(model))


def test_every_operator_with_cases_is_defined():
    assert set(BUILDERS) == set(DEFINITIONS)


@pytest.mark.parametrize(("depth", "bias", "gain"), [(3000, 0, 2**-20), (8, 2**31 - 9, 2**-24), (8, 2**27, 64)])
def test_sums_beyond_float32_and_beyond_32_bits(depth, bias, gain):
    case = Case(0)
    weights = case.rng.integers(100, 128, (6, depth), np.int8)
    inputs = [
        case.tensor((1, depth), Quantization.of(1, -128)),
        case.tensor((6, depth), Quantization.of(1, -3), data=weights),
        case.tensor((6,), Quantization.of(1), "int32", np.full(6, bias, np.int32)),
    ]
    case.add("FULLY_CONNECTED", inputs, (1, 6), Quantization.of(1 / gain, -5))

    assert_matches(case.model(), samples_for(case.model()))


def test_a_shape_computed_from_the_input_reshapes_it():
    case, qparams = Case(0), Quantization.of(0.1)
    source = case.tensor((1, 2, 3), qparams)
    shape = case.add("SHAPE", [source], (3,), type="int32")
    bounds = [case.numbers([value]) for value in (0, 1, 1)]
    batch = case.add("STRIDED_SLICE", [shape, *bounds], (), type="int32", shrink_axis_mask=1)
    flat = case.add("PACK", [batch, case.numbers(6)], (2,), type="int32", count=2)
    case.add("RESHAPE", [source, flat], (1, 6), qparams)

    assert_matches(case.model(), samples_for(case.model()))


def test_softmax_of_many_equal_logits_is_zero_where_the_runtime_aborts():
    case = Case(0)
    case.add("SOFTMAX", [case.tensor((1, 1000), Quantization.of(0.1))], (1, 1000), Quantization.of(1 / 256, -128))

    assert (MicroModel(tflite.dumps(case.model())).run(np.zeros((1, 1000), np.int8))[0] == -128).all()


def rounded_twice(total, mantissa, shift):
    high = (total * mantissa + 2**30) // 2**31
    return (abs(high) + 2**shift // 2) // 2**shift * (1 if high >= 0 else -1)


@pytest.mark.parametrize("low", [0, -128])
def test_folded_rounding_is_exact_on_both_sides_of_every_step(low):
    rng = np.random.default_rng(3)
    for shift in range(23):
        for mantissa in (2**30, 3 * 2**29, 2**31 - 1, int(rng.integers(2**30, 2**31))):
            gain, bias = mantissa / 2 ** (31 + shift), int(rng.integers(-(2**shift) * 50, 2**shift * 50))
            sums = (np.rint((np.arange(-130, 130) + 0.5) / gain) - bias).astype(np.int64) + np.arange(-3, 4)[:, None]
            sums = sums[np.abs(sums) + abs(bias) < 2**31]
            requantize = Requantizer(Multiplier.of(gain), (low, 127), np.abs(sums).max(), bias)
            expected = [rounded_twice(total + bias, mantissa, shift) for total in sums.tolist()]

            np.testing.assert_array_equal(requantize(sums.astype(np.float64)), np.clip(expected, low, 127))
            many = np.resize(sums, MANY_SUMS).astype(np.float64)
            np.testing.assert_array_equal(requantize(many), np.resize(np.clip(expected, low, 127), MANY_SUMS))
            assert requantize.folded or shift > 12
