"""Data that could be read in more than one way is read rightly, or refused."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from PIL import Image

import edgednn
from edgednn import EdgeDNNError
from edgednn.data import open_dataset
from edgednn.data.recordings.collection import read_recordings
from edgednn.data.sources import located
from edgednn.inference.drawing import ImageWriter
from edgednn.inference.results import open_inputs, results
from edgednn.training.defaults import image_shape
from tests.support.onnx_models import Builder

X = np.random.default_rng(0).normal(size=(60, 3))
WEIGHTS = np.array([[1.0], [-2.0], [0.5]])
Y = (X @ WEIGHTS)[:, 0]
FEATURES = dict(zip("abc", X.T, strict=True))


@pytest.fixture(autouse=True)
def _in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def linear(tmp_path):
    m = Builder(["n", 3])
    return m.save(tmp_path, m.Gemm("x", WEIGHTS, [0.0]))


@pytest.fixture
def brightness(tmp_path):
    m = Builder(["n", 1, 8, 8])
    return m.save(tmp_path, m.Gemm(m.Flatten("x"), np.full((64, 1), 1 / 64), [0.0]))


def table(**columns):
    with Path("table.csv").open("w") as file:
        print(*columns, sep=",", file=file)
        for row in zip(*columns.values(), strict=True):
            print(*row, sep=",", file=file)
    return "table.csv"


def convert(model, data=None, **options):
    return edgednn.convert(model, data, target="tflite", **options)


def save_grey(path, level, dtype=np.uint8):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.full((8, 8), level, dtype)).save(path)
    return path


@pytest.mark.parametrize("order", ["price a b c", "a price b c"])
def test_answers_that_are_not_last_do_not_become_a_feature(linear, order):
    data = table(**{name: (FEATURES | {"price": Y})[name] for name in order.split()})
    build = convert(linear, X)
    for command in (convert, edgednn.verify, lambda model, data: edgednn.run(data, model)):
        with pytest.raises(EdgeDNNError, match="predicts column 'price'"):
            command(build, data)


def test_classes_that_are_not_last_do_not_become_a_feature(linear, tmp_path):
    with pytest.raises(EdgeDNNError, match="predicts column 'outcome'"):
        convert(linear, table(outcome=(Y > 0) * 1, **FEATURES))
    m = Builder(["n", 3])
    build = convert(m.save(tmp_path, m.Softmax(m.Gemm("x", 3 * np.eye(3), np.zeros(3)))), X)
    with pytest.raises(EdgeDNNError, match="predicts column 'kind'"):
        edgednn.run(table(a=X[:, 0], kind=X.argmax(axis=1), b=X[:, 1], c=X[:, 2]), build)


def test_a_last_column_that_the_model_does_not_predict_is_no_error(linear):
    data = table(**FEATURES, price=1000 * Y + 5000)
    values = [result.outputs[0].values.item() for result in edgednn.run(data, convert(linear, data))]
    np.testing.assert_allclose(values, Y, atol=0.2)


def test_renamed_answers_are_not_dropped(linear):
    build = convert(linear, table(**FEATURES, price=Y))
    assert len(edgednn.run(table(**FEATURES, cost=Y), build)) == len(Y)
    with pytest.raises(EdgeDNNError, match="no column 'price' for the answers, but has 'cost'"):
        edgednn.verify(build, table(**FEATURES, cost=Y))


def test_verify_does_not_choose_among_spare_columns(linear):
    build = convert(linear, table(**FEATURES))
    with pytest.raises(EdgeDNNError, match="any of 'price', 'battery'"):
        edgednn.verify(build, table(**FEATURES, price=Y, battery=X[::-1, 0]))


def test_converting_again_does_not_reorder_the_features(linear):
    build = convert(linear, table(**FEATURES, price=Y))
    reordered = table(**dict(reversed(FEATURES.items())), price=Y)
    with pytest.raises(EdgeDNNError, match="in the order a, b, c"):
        convert(linear, reordered)
    assert convert(build, reordered).float_scores.rms_error < 1e-4
    assert convert(linear, reordered, force=True).manifest.input.columns.features == ("c", "b", "a")


def test_one_logit_whose_positive_class_sorts_first(linear):
    build = convert(linear, table(**FEATURES, label=np.where(Y > 0, "fault", "ok")))
    assert (build.manifest.labels, build.float_scores.top1) == (("ok", "fault"), 100)


def test_labels_that_were_carried_over_give_way_to_the_datas(linear, tmp_path):
    convert(linear, table(**FEATURES, label=np.where(Y > 0, "2", "1")))
    assert convert(linear, X).manifest.labels == ("1", "2")
    assert convert(linear, table(**FEATURES, label=np.where(Y > 0, "yes", "no"))).manifest.labels == ("no", "yes")
    assert not list(tmp_path.glob("*.bak"))


@pytest.mark.parametrize(
    "options",
    [{"bgr": True, "fit": "crop"}, {"anchors": [1, 1, 2, 2]}, {"outputs": "first"}, {"input_size": (16, 16)}],
)
def test_a_build_is_converted_as_it_was_before(tmp_path, options):
    m = Builder(["n", 3, 8, 8])
    x = m.Conv("x", m.weights(14, 3, 3, 3), strides=[2, 2], name="first")
    first = convert(m.save(tmp_path, m.Conv(m.Relu(x), m.weights(14, 14, 1, 1))), input_range=(-1, 1), **options)
    again = convert(first, output_dir="again")
    assert (again.manifest.input, again.manifest.outputs) == (first.manifest.input, first.manifest.outputs)
    assert again.files[0].path.read_bytes() == first.files[0].path.read_bytes()


def test_a_dark_frame_of_unknown_depth_is_refused(brightness, tmp_path):
    build = convert(brightness, input_range=(0, 1))
    dark, bright = (save_grey(tmp_path / f"{level}.png", level, np.uint16) for level in (400, 4000))
    with pytest.raises(EdgeDNNError, match="could have 10 bits or be a dark image of more"):
        edgednn.run(dark, build)
    assert edgednn.run([dark, bright], build)[0].outputs[0].values.item() == pytest.approx(400 / 4095, abs=0.01)


def test_messages_name_the_zip_and_not_where_it_was_unpacked(brightness, tmp_path):
    for name in ("a/1", "b/2", "loose"):
        save_grey(tmp_path / "photos" / f"{name}.png", 99)
    shutil.make_archive("photos", "zip", "photos")
    assert open_dataset("photos.zip").warnings[0].startswith("photos.zip: ")
    model = edgednn.load(convert(brightness, input_range=(0, 1)))
    datasets = open_inputs(["photos.zip"], model)
    saved = ImageWriter(tmp_path / "drawn", datasets, model.input).saving(results(model, datasets), print)
    assert [result.input.startswith("photos.zip") for result in saved] == [True] * 3


def test_files_in_a_zip_are_still_found(tmp_path):
    for name in "ab":
        save_grey(tmp_path / "photos" / name / "1.png", 99)
        (tmp_path / "sounds" / name).mkdir(parents=True)
        soundfile.write(tmp_path / "sounds" / name / "1.wav", np.sin(np.arange(1600)) / 2, 16000)
    photos, sounds = (shutil.make_archive(name, "zip", name) for name in ("photos", "sounds"))
    assert image_shape(open_dataset(photos), "classify", None) == image_shape(open_dataset("photos"), "classify", None)
    assert [each.label for each in read_recordings(located(sounds)).items] == ["a", "b"]


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        ("train/a train/b eval/a eval/b", {"train": 2, "val": 2}),
        ("train/a train/b dev/a dev/b", {"train": 2, "val": 2}),
        ("petsTrain/a petsTrain/b petsTest/a", {"train": 2, "test": 1}),
        ("train/a/images train/b/images val/images", {"train": 2}),
    ],
)
def test_no_folder_of_a_split_is_a_class(tmp_path, folders, splits):
    for folder in folders.split():
        save_grey(tmp_path / folder / "1.png", 99)
    dataset = open_dataset(tmp_path)
    assert dataset.classes == ("a", "b")
    assert {name: len(rows) for name, rows in dataset.splits.items()} == splits
