"""The Python API, as a notebook uses it."""

import inspect
import itertools
import shutil
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import edgednn
from edgednn import EdgeDNNError, limits, readers
from edgednn.data import open_dataset
from edgednn.deploy.deployment import deploy
from tests.support.converted import COLOURS, cli, colour_classifier, tinted

X, Y = tinted(30)


def keras_classifier(gain=8):
    layers = [keras.Input((8, 8, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(3, "softmax")]
    model = keras.Sequential(layers, name="colours")
    model.set_weights([gain * np.eye(3), np.zeros(3)])
    return model


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    return edgednn.convert(keras_classifier(), X, tmp_path_factory.mktemp("api"), input_range=(0, 1), labels=COLOURS)


def test_a_build_serves_wherever_a_path_does(build, tmp_path):
    assert [result.label for result in edgednn.run(X[:3], build)] == list(COLOURS)
    assert edgednn.load(build).labels == COLOURS
    assert edgednn.verify(build, (X, Y)).files[0].scores.top1 == 100
    assert [file.path for file in edgednn.inspect(build).files] == [file.path for file in build.files]
    assert edgednn.export(build, tmp_path).header.is_file()
    assert deploy(build, sd=tmp_path, dry_run=True).steps


def test_a_keras_model_gives_the_bytes_of_its_saved_file(build, tmp_path):
    keras_classifier().save(tmp_path / "saved.keras")
    saved = edgednn.convert(tmp_path / "saved.keras", X, tmp_path, input_range=(0, 1))
    assert saved.files[0].path.read_bytes() == build.files[0].path.read_bytes()
    assert edgednn.inspect(keras_classifier()).name == "colours"


def test_a_keras_model_replaces_its_own_copy_and_no_other_file(tmp_path):
    (tmp_path / "colours.source.keras").write_text("mine")
    for gain in (8, 9):
        edgednn.convert(keras_classifier(gain), X, tmp_path, input_range=(0, 1))
    assert [path.read_text() for path in tmp_path.glob("*.bak")] == ["mine"]


@pytest.mark.parametrize(
    ("data", "labelled"),
    [
        (lambda: tf.data.Dataset.from_tensor_slices((X, Y)), True),
        (lambda: tf.data.Dataset.from_tensor_slices((X, Y)).batch(7), True),
        (lambda: tf.data.Dataset.from_tensor_slices(({"in": X}, np.eye(3)[Y], Y)).batch(1), True),
        (lambda: tf.data.Dataset.from_tensor_slices(X).batch(4), False),
        (lambda: lambda: ([sample[None]] for sample in X), False),
        (lambda: lambda: ({"in": sample[None]} for sample in X), False),
        (lambda: tf.data.Dataset.from_tensor_slices((X, Y)).filter(lambda x, y: y >= 0).batch(7), True),
        (lambda: tf.data.Dataset.from_tensor_slices((X, {"class": Y, "size": Y / 2})).batch(7), False),
        (lambda: tf.data.Dataset.from_tensor_slices((X, (Y, np.eye(3)[Y]))).batch(2), False),
        (lambda: (X, {"class": Y, "size": Y / 2}), False),
        (lambda: zip(X, Y, strict=True), True),
        (lambda: [X[:10], X[10:]], False),
        (lambda: iter(X), False),
        (lambda: (tf.constant(X), list(Y)), True),
    ],
)
def test_every_form_of_data_gives_the_same_samples(build, data, labelled):
    dataset = open_dataset(data(), input_size=X[0].size)
    np.testing.assert_array_equal(dataset.load(build.manifest.input), X)
    np.testing.assert_array_equal(dataset.labels, Y if labelled else None)


def test_image_paths_may_come_as_any_iterable(build, tmp_path):
    for number in range(3):
        Image.fromarray(X[number]).save(tmp_path / f"{number}.png")
    paths = sorted(tmp_path.glob("*.png"))
    assert [result.label for result in edgednn.run(iter(paths), build)] == list(COLOURS)
    dataset = open_dataset([str(path) for path in paths], input_size=X[0].size)
    np.testing.assert_array_equal(dataset.load(build.manifest.input), X[:3])


def test_answers_in_a_reused_buffer_are_kept():
    def refilled():
        answer = np.zeros(1, int)
        for sample, answer[0] in zip(X, Y, strict=True):
            yield sample[None], answer

    np.testing.assert_array_equal(open_dataset(refilled, input_size=X[0].size).labels, Y)


@pytest.mark.parametrize("endless", [itertools.cycle, lambda x: tf.data.Dataset.from_tensor_slices(x).repeat()])
def test_endless_data_is_cut_off_and_says_so(monkeypatch, endless):
    monkeypatch.setattr(limits, "ITERATED_SAMPLES", 50)
    dataset = open_dataset(endless(X), input_size=X[0].size)
    assert (len(dataset), dataset.warnings) == (50, ("Only the data's first 50 samples are used.",))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda b: edgednn.convert(42), "model takes a path or a Keras model"),
        (lambda b: edgednn.convert(keras.Sequential()), "keras.Input"),
        (lambda b: edgednn.convert(keras_classifier(), 42), "The data is a path, an array"),
        (lambda b: edgednn.convert(keras_classifier(), iter(())), "no samples"),
        (lambda b: edgednn.run(lambda count: X[:count], b), "function without arguments"),
        (lambda b: edgednn.run(keras_classifier(), b), "cannot be of type Sequential"),
        (lambda b: edgednn.run([{"image": X[0], "label": 0}], b), "keys image, label"),
        (lambda b: edgednn.convert("m.h5", input_range="0:1"), "input_range should be a list of 2"),
        (lambda b: edgednn.convert("m.h5", ram="64k"), "ram should be a whole number"),
        (lambda b: edgednn.convert("m.h5", labels="abc"), "list of class names"),
        (lambda b: edgednn.load(b, labels="abc"), "list of class names"),
        (lambda b: edgednn.load(b, "esp32"), "Choose 'k210' or 'tflite'"),
        (lambda b: edgednn.verify(keras_classifier(), X), "the Build that convert returns"),
        (lambda b: edgednn.run(X, b, threshold="high"), "threshold should be a finite number"),
        (lambda b: edgednn.export(b, 42), "output_dir takes a path"),
    ],
)
def test_a_wrong_argument_is_told_what_is_taken(build, call, message):
    with pytest.raises(EdgeDNNError, match=message):
        call(build)


def test_results_are_short_to_look_at(build, tmp_path):
    page = edgednn.report(build, (X, Y), tmp_path, native=False)
    for result in (build, edgednn.load(build), page, page.verification, page.inspection):
        assert len(repr(result)) < 1000
    assert repr(edgednn.run(X[0], build)).startswith("[The array[0]: red (9")
    assert "100.0%" in page._repr_html_() and "fits" in page._repr_html_()


def test_the_package_lists_its_calls_and_their_keywords():
    assert {"convert", "run", "train"} < set(dir(edgednn))
    for call in (edgednn.convert, edgednn.inspect):
        assert "board" in inspect.signature(call).parameters


def test_every_command_resolves_a_model_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    colour_classifier(Path())
    np.savez("data.npz", x=X, y=Y)
    deploy(kfpkg="package.kfpkg")
    shutil.copy("model.kmodel", "renamed.kmodel")
    for model in ([], ["."], ["model.edgednn.json"], ["renamed.kmodel"], ["package.kfpkg"], ["model.onnx"]):
        assert edgednn.load(*model).labels == COLOURS
        for command in ("verify", "report"):
            assert cli(command, *model, "--data", "data.npz", "--no-native").exit_code == 0
        assert cli("inspect", *model).exit_code == 0


def test_a_report_reads_its_source_once(build, tmp_path, monkeypatch):
    read, calls = readers.read, []
    monkeypatch.setattr(readers, "read", lambda *arguments, **part: calls.append(arguments) or read(*arguments, **part))
    edgednn.report(build, X, tmp_path, native=False)
    assert len(calls) == 1
