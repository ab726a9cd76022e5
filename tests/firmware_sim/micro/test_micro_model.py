"""Whole files: the corpus, the shapes of batches, and what is refused."""

import random
from dataclasses import replace

import numpy as np
import pytest
from tflite_micro import runtime

import firmware_sim
from firmware_sim import FirmwareError
from firmware_sim.formats import tflite
from firmware_sim.formats.tflite import Quantization
from firmware_sim.micro import MicroModel
from firmware_sim.micro.arena import arena, plan_metadata
from firmware_sim.micro.description import describe
from firmware_sim.model import Port
from tests.support.damage import damage
from tests.support.micro_cases import BUILDERS, CORPUS_MODELS, Case, random_model, residual_model, samples_for
from tests.support.micro_oracle import ARENA_BYTES, run_in_tflite_micro

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QPARAMS = Quantization.of(0.125, 3)


@pytest.mark.parametrize("name", CORPUS_MODELS)
def test_corpus_outputs_are_bit_exact(corpus, name):
    path, stored = corpus / "tflite" / f"{name}.tflite", np.load(corpus / "tflite" / f"{name}.npz")
    model = firmware_sim.load(path)
    noisy = stored["inputs"].repeat(5, axis=0)
    noisy ^= np.random.default_rng(0).integers(0, 8, noisy.shape, np.int8)

    np.testing.assert_array_equal(model.run(stored["inputs"])[0], stored["output_0"], strict=True)
    np.testing.assert_array_equal(model.run(noisy)[0], run_in_tflite_micro(path.read_bytes(), noisy)[0][:, 0])


def test_a_hybrid_file_lists_its_operators(corpus):
    with pytest.raises(FirmwareError, match=r"(?s)CONV_2D is not supported on float32.*SOFTMAX.*edgednn convert"):
        firmware_sim.load(corpus / "tflite" / "kws_float32.tflite")


def test_trace_gives_every_tensor_as_the_runtime_has_it():
    model = residual_model()
    data, samples = tflite.dumps(model), samples_for(model)[-1:]
    config = runtime.InterpreterConfig.kPreserveAllTensors
    oracle = runtime.Interpreter.from_bytes(data, arena_size=ARENA_BYTES, intrepreter_config=config)
    oracle.set_input(samples[0], 0)
    oracle.invoke()

    trace = MicroModel(data).trace(samples)

    assert set(trace) == {number for number, tensor in enumerate(model.tensors) if tensor.data is None}
    for number, values in trace.items():
        np.testing.assert_array_equal(values, oracle.GetTensor(number, 0)["tensor_data"], strict=True)


def test_batches_of_any_length_with_or_without_the_leading_one():
    file = residual_model()
    model, samples = MicroModel(tflite.dumps(file)), samples_for(file)
    (expected,) = model.run(samples)

    assert model.input == Port((12, 12, 3), np.dtype(np.int8), 0.125, 3)
    assert expected.shape == (6, *model.outputs[0].shape) == (6, 8)
    np.testing.assert_array_equal(model.run(samples[:, 0])[0], expected)
    np.testing.assert_array_equal(model.run(samples.repeat(150, axis=0))[0], expected.repeat(150, axis=0))
    np.testing.assert_array_equal(model.run(samples[:0])[0], expected[:0], strict=True)


@pytest.mark.parametrize(
    ("batch", "cause"),
    [
        (np.zeros((12, 12, 3), np.int8), r"shape \(N, 12, 12, 3\), not \(12, 12, 3\)"),
        (np.zeros((1, 12, 12, 3), np.uint8), r"int8 values, not uint8. Quantize them as round\(x / 0.125\) \+3"),
    ],
)
def test_a_wrong_batch_is_explained(batch, cause):
    with pytest.raises(FirmwareError, match=cause):
        MicroModel(tflite.dumps(residual_model())).run(batch)


def test_floats_beyond_every_range_saturate():
    case = Case(0)
    case.add("QUANTIZE", [case.tensor((1, 4), type="float32")], (1, 4), QPARAMS)

    result = MicroModel(tflite.dumps(case.model())).run(np.array([[np.inf, -3e38, np.nan, 1]]))

    assert result[0].tolist() == [[127, -128, 3, 11]]


def test_everything_unsupported_is_listed_at_once():
    case = Case(0)
    x = case.tensor((1, 4), QPARAMS)
    for kind in ("TILE", "CUSTOM:Mine", "TILE", "RELU"):
        x = case.add(kind, [x], (1, 4), QPARAMS)
    case.add("TANH", [case.add("QUANTIZE", [x], (1, 4), QPARAMS, "int16")], (1, 4), QPARAMS, "int16")

    with pytest.raises(FirmwareError) as error:
        MicroModel(tflite.dumps(case.model()))

    assert str(error.value).splitlines()[1:-1] == [
        "  TILE is not supported ('t1', 't3')",
        "  CUSTOM:Mine is not supported ('t2')",
        "  QUANTIZE is not supported on int16 ('t5')",
        "  TANH is not supported on int16 ('t6')",
    ]


def test_a_resize_for_which_the_runtime_reads_beyond_its_input_is_refused():
    case = Case(0)
    case.add("RESIZE_BILINEAR", [case.tensor((1, 3, 1, 1), QPARAMS), case.numbers([290, 1])], (1, 290, 1, 1), QPARAMS)

    with pytest.raises(FirmwareError, match="enlarges 3 to 290"):
        MicroModel(tflite.dumps(case.model()))


def test_an_input_that_no_operator_reads_is_checked_too():
    case = Case(0)
    case.add("SHAPE", [case.tensor((2, 3), type="string")], (2,), type="int32")

    with pytest.raises(FirmwareError, match="input or output is not supported on string"):
        MicroModel(tflite.dumps(case.model()))


def test_operators_out_of_order_are_refused():
    model = residual_model()

    with pytest.raises(FirmwareError, match="read before any operator writes it"):
        MicroModel(tflite.dumps(replace(model, operators=model.operators[::-1])))


def test_description_counts_work_and_lists_live_buffers():
    description = describe(tflite.dumps(residual_model()))
    convolution, depthwise, add, mean, _ = description.operators

    assert (convolution.kind, convolution.shape) == ("CONV_2D", (1, 12, 12, 8))
    assert (convolution.macs, convolution.weight_bytes) == (144 * 27 * 8, 27 * 8)
    assert (depthwise.macs, add.macs) == (144 * 9 * 8, 0)
    assert [(buffer.offset, buffer.size) for buffer in add.live] == [(0, 1152), (1152, 1152), (2304, 1152)]
    assert sum(buffer.tensor is None for buffer in mean.live) == 3
    assert description.arena.head == 3456


def planned(model):
    layout = arena(model)
    offsets = {buffer.tensor: offset for buffer, offset in zip(layout.buffers, layout.offsets, strict=True)}
    return replace(model, metadata=plan_metadata(model, offsets))


@pytest.mark.parametrize("kind", [*BUILDERS, "network"])
def test_a_damaged_file_runs_or_is_explained(kind):
    rng, refused, trials = random.Random(kind), 0, 150
    for trial in range(trials):
        if trial % 50 == 0:
            original = tflite.dumps(planned(residual_model() if kind == "network" else random_model(kind, trial)))
        data = damage(original, rng)
        try:
            model = MicroModel(data)
            describe(data)
        except FirmwareError:
            refused += 1
            continue
        if np.prod(model.input.shape) < 2**20:
            results = model.run(np.ones((2, *model.input.shape), model.input.dtype))
            assert [(r.shape[1:], r.dtype) for r in results] == [(port.shape, port.dtype) for port in model.outputs]
    assert 0 < refused < trials
