"""What `convert` concludes from the user's samples and answers, and what it keeps of earlier conversions."""

import json

import numpy as np
import pytest

import edgednn
from edgednn import readers
from edgednn.cli import convert as convert_command
from edgednn.errors import EdgeDNNError
from edgednn.inputs.image.input_range.conventions import BYTES, IMAGENET, SIGNED, UNIT, describe
from edgednn.options import Options
from edgednn.pipeline.preparation import prepare
from tests.support.converted import COLOURS, cli, tinted
from tests.support.image_models import scenes
from tests.support.onnx_models import Builder

IMAGES, TINTS = tinted(60)
RANGE = {"input_range": (0, 1)}


def colours(folder):
    model = Builder([1, 3, 8, 8])
    return model.save(folder, model.Softmax(model.Gemm(model.Flatten(model.GlobalAveragePool("x")), 8 * np.eye(3))))


def two_features(folder):
    model = Builder([1, 2])
    return model.save(folder, model.Gemm(model.Relu(model.Gemm("x", [[1, 0.2], [0.1, 1]])), [[3.0], [1.0]]))


def converted(source, data=None, **options):
    return edgednn.convert(source, data, source.parent, **{"target": "tflite"} | options)


@pytest.mark.parametrize("count", [40, 100, 3000])
def test_the_check_s_samples_are_not_calibration_s(tmp_path, count):
    x = np.random.default_rng(0).normal(size=(count, 2)).astype(np.float32)
    prepared = prepare(readers.read(two_features(tmp_path)), x, Options())
    calibrated, checked = (set(map(bytes, rows)) for rows in (prepared.feed.calibration.samples, prepared.check.x))
    assert len(checked) >= 8 and len(calibrated) >= 32 and not calibrated & checked


@pytest.mark.parametrize("seed", range(3))
def test_no_row_of_a_long_table_is_clipped(tmp_path, seed):
    x = np.random.default_rng(seed).lognormal(size=(10_000, 2)).astype(np.float32)
    wanted = x @ [3.2, 1.3]
    for file in converted(two_features(tmp_path), x, target=None).files:
        assert np.abs(edgednn.load(file.path).predict(x)[0][:, 0] - wanted).max() < wanted.max() / 40


def test_rare_events_are_no_glitches(tmp_path):
    x = np.random.default_rng(0).uniform(0, 1, (2000, 2)).astype(np.float32)
    x[100:105, 0] = 12, 13, 14, 15, 16
    loaded = edgednn.load(converted(two_features(tmp_path), x))
    np.testing.assert_allclose(loaded.predict(x[100:105])[0][:, 0], x[100:105] @ [3.2, 1.3], rtol=0.03)


def test_accuracy_is_measured_where_there_are_labels(tmp_path):
    y = np.where(np.arange(60) < 15, (TINTS + 1) % 3, TINTS)
    build = converted(colours(tmp_path), (IMAGES, y), **RANGE)
    right = build.calibration_scores.top1 * build.scored_samples + build.float_scores.top1 * (60 - build.scored_samples)
    assert (right / 60, build.files[0].scores.top1) == (pytest.approx(75), build.float_scores.top1)


def test_a_float_model_near_chance_stops_the_conversion(tmp_path):
    data = IMAGES, np.arange(60) // 20
    with pytest.raises(EdgeDNNError, match=r"(?s)float model itself gets 3\d% of 52 .* --force"):
        converted(colours(tmp_path), data, **RANGE)
    assert not list(tmp_path.glob("*.tflite"))
    assert converted(colours(tmp_path), data, force=True, **RANGE).files


def test_the_data_s_class_names_are_put_in_the_model_s_order(tmp_path):
    build = converted(colours(tmp_path), (IMAGES, np.array(COLOURS)[TINTS]), **RANGE)
    assert (build.manifest.labels, build.calibration_scores.top1) == (COLOURS, 100)


def test_one_scene_of_each_class_is_too_little_to_order_them_by(tmp_path):
    frames = np.arange(60) % 3
    with pytest.raises(EdgeDNNError, match="in this order: red, green, blue"):
        converted(colours(tmp_path), (IMAGES[frames], np.array(COLOURS)[frames]), **RANGE)


def test_labels_in_the_wrong_order_are_not_written(tmp_path):
    with pytest.raises(EdgeDNNError, match="in this order: red, green, blue"):
        converted(colours(tmp_path), (IMAGES, np.array(COLOURS)[TINTS]), labels=["green", "red", "blue"], **RANGE)


@pytest.mark.parametrize("planes", [False, True])
def test_a_flat_input_gets_its_pixels_in_the_order_of_training(tmp_path, planes):
    templates, images = scenes((12, 12, 3), 4) / 255 - 0.45, scenes((12, 12, 3), 20, seed=1)
    model = Builder([1, 432])
    weights = (np.moveaxis(templates, -1, 1) if planes else templates).reshape(4, -1).T
    wanted = (images / 255).reshape(20, -1) @ templates.reshape(4, -1).T
    for file in converted(model.save(tmp_path, model.Gemm("x", weights)), images, target=None, **RANGE).files:
        loaded = edgednn.load(file.path)
        np.testing.assert_allclose(loaded.predict(images)[0], wanted, atol=0.3)
        np.testing.assert_array_equal(loaded.predict(loaded.input.to_source(images))[0], loaded.predict(images)[0])


@pytest.mark.parametrize("resized", [False, True])
@pytest.mark.parametrize("convention", [UNIT, BYTES, SIGNED, IMAGENET], ids=describe)
def test_floats_that_were_images_give_their_range(tmp_path, convention, resized):
    floats = convention.apply(IMAGES).transpose(0, 3, 1, 2)
    floats = 0.99 * floats + 0.01 * floats[:, :, ::-1] if resized else floats
    build = converted(colours(tmp_path), lambda: ([x[None]] for x in floats))
    assert build.manifest.input.preprocessing == convention
    np.testing.assert_array_equal(edgednn.load(build).predict(IMAGES)[0].argmax(axis=1), TINTS)


@pytest.mark.parametrize(("draw", "channels"), [("normal", 3), ("uniform", 1)])
def test_other_floats_stay_features(tmp_path, draw, channels):
    model = Builder([1, channels, 8, 8])
    x = getattr(np.random.default_rng(0), draw)(size=(30, channels, 8, 8)).astype(np.float32)
    source = model.save(tmp_path, model.Conv("x", model.weights(2, channels, 3, 3)))
    assert converted(source, x).manifest.input.kind == "features"


def test_a_terminal_is_asked_for_the_range(tmp_path, monkeypatch):
    model = Builder([1, 1, 8, 8])
    arguments = "convert", model.save(tmp_path, model.Conv("x", model.weights(2, 1, 3, 3))), "-o", tmp_path
    assert "--input-range -1:1  " in cli(*arguments).stderr
    monkeypatch.setattr(convert_command, "_on_terminal", lambda: True)
    monkeypatch.setattr("click.prompt", lambda *arguments, **settings: 3)
    assert "Input range: -1:1" in cli(*arguments).stdout


def test_a_quantized_source_whose_scales_clip_is_calibrated_anew(tmp_path):
    x = np.random.default_rng(0).uniform(0, 1, (100, 2)).astype(np.float32)
    source = converted(two_features(tmp_path), x / 2).files[0].path
    kept, anew = (edgednn.convert(source, data, tmp_path / name) for name, data in (("kept", x / 2), ("anew", x)))
    assert not any("anew" in note for note in kept.notes)
    for file in anew.files:
        np.testing.assert_allclose(edgednn.load(file.path).predict(x)[0][:, 0], x @ [3.2, 1.3], atol=0.06)


def edited(folder, **options):
    path = converted(colours(folder), target=None, **RANGE | options).manifest_path
    path.write_text(json.dumps(json.loads(path.read_text()) | {"labels": ["rot", "grün", "blau"]}))


@pytest.mark.parametrize("data", [None, (IMAGES, np.array(COLOURS)[TINTS])], ids=["unnamed", "named"])
def test_edited_labels_survive_new_conversions(tmp_path, data):
    edited(tmp_path, data=data)
    for _ in range(2):
        manifest = converted(colours(tmp_path), data, **RANGE).manifest
        assert (manifest.labels, len(manifest.compiled)) == (("rot", "grün", "blau"), 2)
    assert not list(tmp_path.glob("*.bak"))


def test_edited_labels_that_are_replaced_are_kept_in_a_backup(tmp_path):
    edited(tmp_path)
    assert converted(colours(tmp_path), labels=COLOURS, **RANGE).manifest.labels == COLOURS
    assert [json.loads(path.read_text())["labels"][0] for path in tmp_path.glob("*.bak")] == ["rot"]
