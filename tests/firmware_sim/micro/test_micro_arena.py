"""The arena and offline plans, against what TFLite Micro reports and computes."""

from dataclasses import replace

import numpy as np
import pytest

from firmware_sim import FirmwareError
from firmware_sim.formats import tflite
from firmware_sim.formats.tflite import Quantization
from firmware_sim.micro import MicroModel
from firmware_sim.micro.arena import PLAN_METADATA, arena, plan_metadata
from firmware_sim.micro.overlap import safe_distance
from firmware_sim.micro.persistent import persistent_bytes
from tests.support.micro_cases import BUILDERS, CORPUS_MODELS, Case, random_model, residual_model, samples_for
from tests.support.micro_oracle import reported_arena, run_in_tflite_micro

QPARAMS = Quantization.of(0.125)


def with_plan(model, offsets):
    return replace(model, metadata=plan_metadata(model, offsets))


def random_graph(seed):
    """Branches, several outputs, scratch buffers and an unused tensor."""
    case = Case(seed)
    made = [case.tensor((1, 40), QPARAMS)]
    case.tensor((1, case.between(1, 300)), QPARAMS)
    for _ in range(case.between(2, 14)):
        left, right = case.pick(*made[-4:]), case.pick(*made)
        size, other = case.tensors[left].size, case.tensors[right].size
        part = case.between(1, size)
        match case.between(0, 2):
            case 0:
                made.append(case.add("CONCATENATION", [left, right], (1, size + other), QPARAMS, axis=1))
            case 1:
                made.append(
                    case.add("SLICE", [left, case.numbers([0, 0]), case.numbers([1, part])], (1, part), QPARAMS)
                )
            case 2:
                made.append(case.add("MEAN", [left, case.numbers([0])], (1, size), QPARAMS, keep_dims=True))
    return case.model((made[-1], case.pick(*made[1:-1])))


@pytest.mark.parametrize("name", CORPUS_MODELS)
def test_corpus_head_is_exact_and_the_tail_close(corpus, name):
    data = (corpus / "tflite" / f"{name}.tflite").read_bytes()
    model, (head, tail) = tflite.loads(data), reported_arena(data)

    assert arena(model).head == head
    assert abs(persistent_bytes(model, pointer_bytes=8) - tail) < 256


@pytest.mark.parametrize("kind", BUILDERS)
def test_each_operators_scratch_and_state(kind):
    for seed in range(4):
        model = random_model(kind, seed)
        head, tail = reported_arena(tflite.dumps(model))

        assert arena(model).head == head
        assert abs(persistent_bytes(model, pointer_bytes=8) - tail) < 256


def test_head_is_exact_for_random_graphs_with_and_without_a_partial_plan():
    for seed in range(100):
        model = random_graph(seed)
        stock = arena(model)
        chosen = [buffer.tensor for buffer in stock.buffers[seed % 3 :: 3]]
        planned = with_plan(model, {number: 4096 * place + 48 for place, number in enumerate(chosen)})

        assert stock.head == arena(planned, use_plan=False).head == reported_arena(tflite.dumps(model))[0]
        assert arena(planned).head == reported_arena(tflite.dumps(planned))[0]


@pytest.mark.parametrize("kind", BUILDERS)
def test_overlap_is_harmless_at_the_safe_distance_and_refused_below_it(kind):
    for seed in range(25):
        model = random_model(kind, seed)
        source, target, samples = model.inputs[0], model.outputs[0], samples_for(model)
        distance = safe_distance(model, model.operators[0], source)
        if distance is not None:
            data = tflite.dumps(with_plan(model, {source: 16 + distance, target: 16}))
            ours = MicroModel(data).run(samples)[0]
            np.testing.assert_array_equal(run_in_tflite_micro(data, samples)[0].reshape(ours.shape), ours)
        too_close = 0 if distance is None else distance - 1
        if model.tensors[source].nbytes + too_close > 0 and too_close < model.tensors[target].nbytes:
            with pytest.raises(FirmwareError, match="offline memory plan"):
                MicroModel(tflite.dumps(with_plan(model, {source: 16 + too_close, target: 16})))


def test_the_safe_distance_is_the_least_that_works():
    network = residual_model()
    first = network.operators[0]
    model, samples = replace(network, operators=(first,), outputs=first.outputs), samples_for(network)
    distance = safe_distance(model, first, model.inputs[0])

    safe, corrupted = (
        run_in_tflite_micro(tflite.dumps(with_plan(model, {model.inputs[0]: gap, model.outputs[0]: 0})), samples)[0]
        for gap in (distance, distance - 1)
    )

    assert not np.array_equal(safe, corrupted)


def test_overwriting_a_tensor_that_is_needed_later_is_refused():
    model = residual_model()
    shortcut, branch = model.operators[2].inputs

    with pytest.raises(FirmwareError, match=f"'t{branch}' overlaps 't{shortcut}', which is still needed"):
        MicroModel(tflite.dumps(with_plan(model, {shortcut: 512, branch: 0})))


def test_a_reshape_may_share_a_live_tensor_until_something_overwrites_it():
    case = Case(0)
    source = case.tensor((1, 32), QPARAMS)
    alias = case.add("RESHAPE", [source], (32,), QPARAMS)
    rectified = case.add("RELU", [alias], (32,), QPARAMS)
    case.add("ADD", [source, rectified], (1, 32), QPARAMS)

    MicroModel(tflite.dumps(with_plan(case.model(), {source: 0, alias: 0})))
    with pytest.raises(FirmwareError, match="still needed"):
        MicroModel(tflite.dumps(with_plan(case.model(), {source: 0, alias: 0, rectified: 0})))


@pytest.mark.parametrize("words", [[], [0, 1, 2, 0, 0], [0, 1, 99] + [0] * 99])
def test_a_plan_for_another_number_of_tensors_is_refused(words):
    model = replace(residual_model(), metadata={PLAN_METADATA: np.array(words, "<i4").tobytes()})

    with pytest.raises(FirmwareError, match="one offset for each"):
        MicroModel(tflite.dumps(model))
