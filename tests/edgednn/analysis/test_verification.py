import hashlib
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import edgednn
from edgednn import manifest, readers
from edgednn.analysis.float_runtimes import best_runtime
from edgednn.analysis.verification import verify
from edgednn.errors import EdgeDNNError
from tests.support.converted import COLOURS, cell_detector, cli, colour_classifier, line, lit_cell, tinted
from tests.support.datasets import plain_image, voc, write

IMAGES, TINTS = tinted(12, seed=1)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return colour_classifier(tmp_path_factory.mktemp("colours"))


def test_a_classifier_on_a_folder_with_a_misfiled_and_a_broken_image(colours, tmp_path):
    for number, (pixels, tint) in enumerate(zip(IMAGES, [2, *TINTS[1:]], strict=True)):
        (tmp_path / COLOURS[tint]).mkdir(exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / COLOURS[tint] / f"{number}.png")
    write(tmp_path / "red/broken.png", "")
    result = verify(colours, tmp_path)
    assert (result.samples, result.classes, result.float_runtime[:11]) == (12, COLOURS, "onnxruntime")
    assert ["broken.png" in warning for warning in result.warnings] == [True]
    assert result.float_scores.confusion == ((0, 0, 3), (1, 1, 4), (2, 0, 1), (2, 2, 4))
    assert [file.target for file in result.files] == ["k210", "tflite"]
    for file in result.files:
        assert (file.scores.top1, file.agreement, file.changed) == (pytest.approx(100 * 11 / 12), 100, ())
        assert [score.score for score in file.scores.classes] == [100, 100, 80]
        assert "relu" in [layer.name for layer in file.layers]
        assert min(part.sqnr_db for part in file.layers + file.outputs) > 25


def test_a_wrong_layer_is_pointed_at_and_fails_the_thresholds(colours, tmp_path):
    """The source's last weights are rolled after conversion, so float now names the next colour."""
    folder = shutil.copytree(colours.parent, tmp_path / "set")
    weights = (8 * np.eye(4, 3)).astype(np.float32)
    source = (folder / "model.onnx").read_bytes().replace(weights.tobytes(), np.roll(weights, 1, axis=1).tobytes())
    write(folder / "model.onnx", source)
    described = manifest.read(colours)
    described = replace(described, source=replace(described.source, sha256=hashlib.sha256(source).hexdigest()))
    path = write(folder / colours.name, described.to_bytes())
    np.savez(data := tmp_path / "data.npz", x=IMAGES, y=TINTS)

    for file in verify(path, data).files:
        assert (file.agreement, len(file.changed), file.steepest_drop.name) == (0, 12, "logits")
        assert (file.changed[0].truth, file.changed[0].float_answer, file.changed[0].answer) == ("red", "green", "red")
    assert "changed 12 answers" in cli("verify", path, "--data", data).stdout
    assert cli("verify", path, "--data", data, "--min-top1", 100, "--max-drop", 0).exit_code == 0
    failed = cli("verify", path, "--data", data, "--min-agreement", 99, "--min-map", 0.5, "--json")
    assert (failed.exit_code, json.loads(failed.stdout)["passed"]) == (1, False)
    assert "agreement is 0, below the limit of 99" in failed.stderr
    assert "mAP cannot be measured" in failed.stderr


def test_a_compiled_file_is_checked_alone_and_a_source_finds_its_manifest(colours, tmp_path, monkeypatch):
    assert [file.target for file in verify(colours.parent / "model.tflite", IMAGES).files] == ["tflite"]
    monkeypatch.chdir(shutil.copytree(colours.parent, tmp_path / "set"))
    moved = shutil.move("model.onnx", tmp_path / "renamed.onnx")
    with pytest.raises(EdgeDNNError, match=r"model\.onnx, from which model was converted, is missing"):
        verify(colours.name, IMAGES)
    result = verify(moved, IMAGES, native=False)
    assert (len(result.files), result.float_scores.top1, result.float_runtime[:7]) == (2, None, "edgednn")


@pytest.mark.parametrize(("y", "message"), [(TINTS.clip(1) + 1, "has the label 3"), (TINTS / 2, "not class numbers")])
def test_labels_that_the_model_does_not_have_are_refused(colours, y, message):
    with pytest.raises(EdgeDNNError, match=message):
        verify(colours, (IMAGES, y))


def test_numbered_folders_need_no_labels(colours, tmp_path):
    path = shutil.copytree(colours.parent, tmp_path / "set") / colours.name
    write(path, replace(manifest.read(path), labels=()).to_bytes())
    plain_image(tmp_path / "data/1/a.png", (0, 200, 0))
    plain_image(tmp_path / "data/2/a.png", (0, 0, 200))
    assert verify(path, tmp_path / "data").float_scores.top1 == 100
    (tmp_path / "data/2").rename(tmp_path / "data/blue")
    with pytest.raises(EdgeDNNError, match=r"has 2 classes .* but the model has 3"):
        verify(path, tmp_path / "data")


def test_regression(tmp_path):
    result = verify(line(tmp_path), write(tmp_path / "a.csv", "x;y\n20;72\n0,5;9,5\n"))
    assert (result.float_scores.rms_error, result.float_scores.top1) == (pytest.approx(2), None)
    assert [file.scores.rms_error for file in result.files] == pytest.approx([2, 2], abs=0.5)


def test_a_detector_that_misses_one_object_in_four(tmp_path):
    (photos := tmp_path / "photos").mkdir()
    for row in range(3):
        lit_cell(row, 4).save(photos / f"{row}.png")
        unlit = [("lamp", 0, 0, 8, 8)] * (row == 0)
        write(photos / f"{row}.xml", voc(("lamp", 32, 8 * row, 40, 8 * row + 8), *unlit, size=(48, 32)))
    result = verify(path := cell_detector(tmp_path), photos)
    scores = [result.float_scores, *(file.scores for file in result.files)]
    assert [score.mean_average_precision for score in scores] == pytest.approx([0.75] * 3)
    assert "0.750" in cli("verify", path, "--data", photos).stdout


@pytest.mark.filterwarnings("ignore:You are saving")
@pytest.mark.parametrize(("library", "name"), [("keras", "a.keras"), ("keras", "a.h5"), ("tf_keras", "a.h5")])
def test_keras_runs_its_own_files(tmp_path, library, name):
    keras = __import__(library)
    x = keras.Input((5,))
    keras.Model(x, {"z": keras.layers.Dense(2)(x), "a": keras.layers.Dense(3, "tanh")(x)}).save(tmp_path / name)
    source, probe = readers.read(tmp_path / name), np.random.default_rng(0).normal(size=(3, 5)).astype(np.float32)
    runtime = best_runtime(tmp_path / name, source, probe)
    assert (runtime.name, runtime.warnings) == (f"Keras {keras.__version__}", ())
    for theirs, ours in zip(runtime.run(probe), source.graph.evaluate(probe), strict=True):
        np.testing.assert_allclose(theirs, ours, atol=1e-5)


def test_litert_runs_a_tflite_source(colours, tmp_path):
    source = shutil.copy(colours.parent / "model.tflite", tmp_path / "source.tflite")
    edgednn.convert(source, data=tinted(30), output_dir=tmp_path / "out", target="k210")
    result = verify(tmp_path / "out", (IMAGES, TINTS))
    assert (result.float_runtime[:6], result.float_scores.top1, result.files[0].agreement) == ("LiteRT", 100, 100)
