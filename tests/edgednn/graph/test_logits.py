"""Models that end in a log-softmax, from the file to what the user gets."""

import json

import numpy as np
import pytest

import edgednn
from edgednn.analysis.verification import verify
from edgednn.errors import UnsupportedLayers
from tests.support import tflite_models
from tests.support.converted import cli
from tests.support.onnx_models import Builder, run_onnx


def features(shape):
    return np.random.default_rng(0).normal(size=(32, *shape)).astype(np.float32)


@pytest.mark.parametrize("axis", [1, 2, 3])
def test_predict_gives_log_probabilities_along_any_axis(tmp_path, axis):
    m = Builder(["n", 2, 5, 5])
    logits = m.Conv("x", m.weights(5, 2, 1, 1), name="conv")
    path, x = m.save(tmp_path, m.LogSoftmax(logits, axis=axis, name="head"), logits), features((2, 5, 5))
    for file in edgednn.convert(path, x, tmp_path).files:
        for ours, theirs in zip(edgednn.load(file.path).predict(x), run_onnx(path, x), strict=True):
            assert ours.shape == theirs.shape
            assert np.abs(ours - theirs).mean() < 0.03
    for file in verify(path, x).files:
        assert min(part.sqnr_db for part in (*file.outputs, *file.layers)) > 25


def test_run_prints_probabilities(tmp_path):
    m = Builder([1, 4])
    path = m.save(tmp_path, m.LogSoftmax(m.Gemm("x", np.eye(4, 2), [0, np.log(3)])))
    manifest = edgednn.convert(path, features((4,)), tmp_path).manifest_path
    np.save(tmp_path / "zeros.npy", np.zeros((1, 4), np.float32))
    assert "class 1 (7" in cli("run", tmp_path / "zeros.npy", "-m", manifest).output
    (answer,) = json.loads(cli("run", tmp_path / "zeros.npy", "-m", manifest, "--json").output)["results"][0]["outputs"]
    assert answer["kind"] == "probabilities"
    np.testing.assert_allclose(answer["values"], [0.25, 0.75], atol=0.01)


def test_tflite_has_it_too():
    m = tflite_models.Builder([1, 3, 4])
    m.check(m.LOG_SOFTMAX(m.x))


def test_one_that_is_not_at_the_end_is_named(tmp_path):
    m = Builder([1, 4])
    path = m.save(tmp_path, m.Gemm(m.LogSoftmax("x", name="early"), np.eye(4)))
    with pytest.raises(UnsupportedLayers, match="'early': a log-softmax is supported only at an output"):
        edgednn.convert(path, features((4,)), tmp_path)
