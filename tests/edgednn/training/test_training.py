"""Whole runs, from the data to the simulator."""

import json
import runpy
import shutil
import subprocess
import sys
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image

import edgednn
from edgednn.cli import main
from edgednn.errors import EdgeDNNError
from edgednn.training import train
from edgednn.training.backend import keras
from tests.support.datasets import table, write
from tests.support.training import MODELS, arrays, rings, shapes, stripes

TINY = {"widths": [4, 8]}


@pytest.fixture
def points(tmp_path):
    runpy.run_path(str(MODELS / "make_data.py"))["write_points"](tmp_path)
    return tmp_path


def test_a_folder_of_images_needs_nothing_else(tmp_path):
    stripes(tmp_path / "my photos")
    command = [sys.executable, "-m", "edgednn", "train", "my photos", "--epochs", "25", "--json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    result = json.loads(done.stdout)
    assert [file["scores"]["top1"] for file in result["verification"]["files"]] == [100, 100]
    assert all(
        line.startswith(("Task", "Data", "Network", "It compiles", "  epoch")) for line in done.stderr.splitlines()
    )
    written = {path.name.removeprefix("my photos") for path in tmp_path.iterdir()}
    assert written == {
        "",
        ".keras",
        ".toml",
        ".training.png",
        ".calibration.npy",
        ".kmodel",
        ".tflite",
        ".edgednn.json",
    }

    # The Keras file knows all that convert needs, and plain Keras loads it.
    build = edgednn.convert(tmp_path / "my photos.keras", output_dir=tmp_path / "again")
    assert build.manifest.labels == ("across", "down")
    assert build.files[0].path.read_bytes() == (tmp_path / "my photos.kmodel").read_bytes()
    assert keras.models.load_model(tmp_path / "my photos.keras").output_shape == (None, 2)

    # The images lie beside it, not in it, and it converts without them too.
    samples = np.load(tmp_path / "my photos.calibration.npy")
    with zipfile.ZipFile(tmp_path / "my photos.keras") as archive:
        assert not any(samples[0].tobytes() in archive.read(name) for name in archive.namelist())
    shared = shutil.copy(tmp_path / "my photos.keras", tmp_path / "again")
    np.save(tmp_path / "again/my photos.calibration.npy", samples[:3])
    alone = edgednn.convert(shared, output_dir=tmp_path / "again", target="tflite")
    assert build.has_data and not alone.has_data and "is not beside the model" in alone.notes[0]

    refused = CliRunner().invoke(main, ["train", str(tmp_path / "my photos.toml"), "-o", str(tmp_path)])
    assert refused.exit_code == 1 and "exists already" in refused.output


def test_the_line_gives_70_for_20(points):
    trained = train(MODELS / "line", points, data=points / "line.csv")
    for file in trained.build.files:
        assert edgednn.load(file.path).predict(np.float32([[20]]))[0].item() == pytest.approx(70, abs=0.6)


@pytest.mark.parametrize(
    ("name", "table"), [("and", [0, 0, 0, 1]), ("or", [0, 1, 1, 1]), ("xor", [0, 1, 1, 0]), ("xor_perceptron", None)]
)
def test_logic_gates(tmp_path, name, table):
    trained = train(MODELS / "logic" / f"{name}.toml", tmp_path, target="k210")
    answers = edgednn.load(trained.build.manifest_path).predict(np.float32([[0, 0], [0, 1], [1, 0], [1, 1]]))[0]
    assert [diagnosis.fault for diagnosis in trained.diagnoses] == ([] if table else ["too little capacity"])
    assert table is None or answers.ravel().round().tolist() == table


def test_the_command_reports_float_and_integer_scores(points):
    arguments = ["train", str(MODELS / "points" / "moons.toml"), "--data", str(points / "moons.csv"), "-o", str(points)]
    result = CliRunner().invoke(main, arguments)
    assert result.exit_code == 0, result.output
    rows = [line.split()[:2] for line in result.output.partition("90 test samples")[2].splitlines()]
    assert ["float", "100.0%"] in rows and ["moons.kmodel", "100.0%"] in rows


def test_a_detector_finds_its_objects(tmp_path):
    settings = {"network": {"widths": [8, 16, 24, 24]}, "training": {"epochs": 40, "learning_rate": 0.01}}
    trained = train(shapes(tmp_path / "blocks"), tmp_path, target="k210", **settings)
    assert len(trained.build.manifest.outputs[0].anchors) == 5
    assert trained.verification.files[0].scores.mean_average_precision > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"network": {"kind": "mobilenet", "activation": "relu6", "initializer": "bilinear", **TINY}, "format": "h5"},
        {
            "network": {"activation": "tanh", "head": "flatten", "output": "linear", **TINY},
            "input": {"normalize": "whiten"},
        },
        {
            "network": {"kind": "mlp", "output": "sigmoid", **TINY},
            "input": {"normalize": "pca", "components": 6, "size": [8, 8]},
        },
    ],
    ids=["mobilenet", "cnn", "mlp"],
)
def test_compiled_networks_follow_keras(tmp_path, settings):
    trained = train(stripes(tmp_path / "data"), tmp_path, training={"epochs": 3}, **settings)
    spec = trained.build.manifest.input
    pixels = edgednn.data.open_dataset(tmp_path / "data").load(spec)
    expected = keras.models.load_model(trained.model_path)(spec.preprocessing.apply(pixels)).numpy()
    for file in trained.build.files:
        np.testing.assert_allclose(
            edgednn.load(file.path).predict(pixels)[0], expected, atol=0.05 * np.abs(expected).max()
        )


def interrupt_at(number):
    def on_epoch(epoch):
        if epoch.number == number:
            raise KeyboardInterrupt

    return on_epoch


def test_an_interrupted_run_resumes_exactly_and_only_with_its_own_recipe(tmp_path):
    data, settings = rings(tmp_path), {"training": {"epochs": 6}, "augment": {"noise": 0.1}, "target": "k210"}
    unbroken = train(data, tmp_path / "unbroken", **settings)
    with pytest.raises(EdgeDNNError, match="Interrupted after epoch 3"):
        train(data, tmp_path, on_epoch=interrupt_at(3), **settings)
    with pytest.raises(EdgeDNNError, match="other settings or data"):
        train(data, tmp_path, seed=1, **settings)
    resumed = train(data, tmp_path, **settings)
    assert resumed.plan.resumed_after == 3
    assert resumed.history == unbroken.history
    assert not list(tmp_path.glob("*checkpoint*"))


def test_training_stops_early_and_keeps_its_best_epoch(tmp_path):
    x = np.random.default_rng(0).normal(size=(100, 20))
    settings = {"data": {"test": 0, "validation": 0.4}, "training": {"epochs": 200, "patience": 4}}
    trained = train(arrays(tmp_path, x[:, 1:], x[:, 0]), tmp_path, target="k210", **settings)
    epochs, best = trained.history.epochs, trained.history.best
    assert len(epochs) - 1 == best + 4
    spread = keras.models.load_model(trained.model_path).layers[-1].scale[0]
    assert (trained.verification.float_scores.rms_error / spread) ** 2 == pytest.approx(
        epochs[best].validation_loss, 1e-4
    )
    assert epochs[best].validation_loss < epochs[-1].validation_loss


def test_a_network_too_large_for_the_board_is_never_trained(tmp_path):
    with pytest.raises(EdgeDNNError, match=r"Nothing was trained.*does not fit"):
        train(
            stripes(tmp_path / "data"), tmp_path / "out", network={"widths": [4, 384, 384, 384]}, on_epoch=pytest.fail
        )
    assert not (tmp_path / "out").exists()


def test_a_diverged_run_writes_no_model(points):
    with pytest.raises(EdgeDNNError, match=r"(?s)no model was written.*Lower training.learning_rate"):
        train(MODELS / "line", points, data=points / "line.csv", training={"learning_rate": 1000})
    assert not (points / "line.keras").exists()


def test_an_edited_recipe_is_not_replaced(tmp_path):
    edited = write(tmp_path / "data.toml", "# mine\n")
    trained = train(rings(tmp_path), tmp_path, force=True, target="tflite", training={"epochs": 1})
    assert edited.read_text() == "# mine\n" and "neither used nor changed" in trained.plan.warnings[-1]


def test_force_keeps_the_users_model_but_not_its_own(tmp_path):
    for name in ("data.keras", "data.training.png"):
        write(tmp_path / name, "mine")
    for seed in (0, 1):
        train(rings(tmp_path), tmp_path, force=True, target="tflite", training={"epochs": 5}, seed=seed)
    kept = {path.name: path.read_text() for path in tmp_path.glob("*.bak")}
    assert kept == {"data.keras.1.bak": "mine", "data.training.png.1.bak": "mine"}


def test_columns_are_matched_by_name_ever_after(tmp_path):
    a, b = np.random.default_rng(0).normal(size=(2, 200))
    log = {"timestamp": 16 * np.arange(200), "a": a, "b": b, "target_sum": a + b, "target_double": 2 * a}
    trained = train(table(tmp_path / "log.csv", log), tmp_path, target="k210", training={"epochs": 20})
    later = table(tmp_path / "later.csv", {"B": [0.5], "battery": [3.7], "a": [-1]})
    np.testing.assert_allclose(edgednn.load(trained.build).predict(later)[0], [[-0.5, -2]], atol=0.2)
    backwards = table(tmp_path / "backwards.csv", dict(reversed(log.items())))
    assert edgednn.verify(trained.build, backwards, native=False).float_scores.rms_error < 0.2


def test_force_does_not_replace_the_base(tmp_path):
    keras.Sequential([keras.Input((2,)), keras.layers.Dense(4), keras.layers.Dense(2)]).save(tmp_path / "data.keras")
    with pytest.raises(EdgeDNNError, match="its own base"):
        train(rings(tmp_path), tmp_path, force=True, base={"model": str(tmp_path / "data.keras")})


def test_an_interrupted_conversion_says_how_to_finish(tmp_path, monkeypatch):
    monkeypatch.setattr("edgednn.training.session.convert", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(EdgeDNNError, match=r"edgednn convert .*data\.keras"):
        train(rings(tmp_path), tmp_path, training={"epochs": 1})
    assert (tmp_path / "data.keras").exists()


def test_without_the_extra_it_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    with pytest.raises(EdgeDNNError, match=r'pip install "\.\[train\]"'):
        train("photos")


def test_the_bundled_models_work(tmp_path):
    build = edgednn.convert(MODELS / "digits" / "digits.h5", output_dir=tmp_path, target="k210")
    seven = np.asarray(Image.open(MODELS / "digits" / "digit.png"))[None, ..., None]
    assert edgednn.load(build.manifest_path).predict(seven)[0].argmax() == 7
    assert build.files[0].file_bytes < 64 * 1024

    detector = edgednn.load(MODELS / "blood_cells" / "blood_cells.kmodel")
    assert (detector.labels, len(detector.outputs[0].anchors)) == (("Platelets", "RBC", "WBC"), 5)
    assert detector.predict(np.zeros((1, 240, 320, 3), np.uint8))[0].shape == (1, 15, 20, 40)
