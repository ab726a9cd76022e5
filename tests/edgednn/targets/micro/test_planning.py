from dataclasses import replace

import numpy as np
import pytest

from edgednn.graph import Graph, ops
from edgednn.targets.micro import compiler as micro
from edgednn.targets.micro.planning import with_offline_plan
from firmware_sim.formats import tflite
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.arena import arena, buffers, read_plan
from firmware_sim.micro.runtimes import REFERENCE
from tests.support.micro_graphs import Layers, features_for, quantize_for_micro, random_network
from tests.support.micro_oracle import reported_arena, run_in_tflite_micro


def compiled_model(graph, **options):
    return tflite.loads(micro.encode(quantize_for_micro(graph, features_for(graph, 8)), **options).data)


def test_the_hungry_branch_runs_before_the_one_with_a_large_result():
    n = Layers()
    x = n(ops.Input((8, 8, 2)))
    large = n.conv(x, 16)
    hungry = n.conv(n.conv(x, 32), 1)
    model = compiled_model(Graph((large, hungry)), runtime=REFERENCE)
    assert model.operators[-1].outputs == model.outputs[:1]
    assert reported_arena(tflite.dumps(model))[0] == 64 * (2 + 32 + 1)


def test_reshaping_takes_no_memory():
    n = Layers()
    model = compiled_model(Graph((n.flatten(n.conv(n(ops.Input((8, 8, 1))), 16)),)))
    assert reported_arena(tflite.dumps(model))[0] == 64 * (1 + 16)


def test_overlap_nearly_halves_a_chain():
    n = Layers()
    x = n(ops.Input((16, 16, 8)))
    for _ in range(3):
        x = n.conv(x, 8, window=Window())
    assert arena(compiled_model(Graph((x,)))).head == 2 * 2048
    assert arena(compiled_model(Graph((x,)), overlap=True)).head <= 2048 + 3 * 16


@pytest.mark.parametrize("seed", range(8))
def test_by_default_only_reshapes_share_bytes(seed):
    model = compiled_model(random_network(seed))
    offsets = read_plan(model)
    origin = {}
    for operator in model.operators:
        if operator.kind == "RESHAPE":
            origin[operator.outputs[0]] = origin.get(operator.inputs[0], operator.inputs[0])
    placed = [buffer for buffer in buffers(model) if buffer.tensor in offsets]
    assert placed or arena(model).head == reported_arena(tflite.dumps(model))[0]
    for one in placed:
        for other in placed:
            if one.first <= other.first <= one.last and abs(distance := offsets[other.tensor] - offsets[one.tensor]):
                assert distance >= one.size or -distance >= other.size
            elif one.first <= other.first <= one.last:
                assert origin.get(one.tensor, one.tensor) == origin.get(other.tensor, other.tensor)


@pytest.mark.parametrize(
    ("name", "default_share", "overlap_share"),
    [
        ("vww_96_int8", 0.75, 0.7),
        ("resnet8_int8", 1, 0.7),
        ("kws_int8", 1, 0.7),
        ("ad01_int8", 1, 1),
        ("micro_speech", 1, 1),
        ("mbnet128_0.25_q", 1, 0.7),
    ],
)
def test_published_models_shrink_and_keep_their_outputs(corpus, name, default_share, overlap_share):
    data = (corpus / "tflite" / f"{name}.tflite").read_bytes()
    model = replace(tflite.loads(data), metadata={})
    samples = np.random.default_rng(0).integers(-128, 128, (3, *model.tensors[model.inputs[0]].shape), np.int8)
    for overlap, share in [(False, default_share), (True, overlap_share)]:
        planned = with_offline_plan(model, overlap)
        written = tflite.dumps(planned)
        assert arena(planned).head == reported_arena(written)[0] <= share * reported_arena(data)[0]
        np.testing.assert_array_equal(run_in_tflite_micro(written, samples), run_in_tflite_micro(data, samples))
