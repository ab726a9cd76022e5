import json
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import edgednn
from edgednn.graph import Graph, Node, ops
from edgednn.inputs.image import ImageInput
from edgednn.options import Options
from tests.support.converted import cli, tinted
from tests.support.onnx_models import Builder

UNIT = {"input_range": (0, 1)}


def classifier(folder, gain=8):
    model = Builder([1, 3, 8, 8])
    means = model.Flatten(model.GlobalAveragePool(model.Relu(model.Conv("x", np.eye(4, 3)[..., None, None]))))
    return model.save(folder, model.Softmax(model.Gemm(means, gain * np.eye(4, 3))))


def only_for_tflite(folder):
    """The KPU takes no map this wide."""
    model = Builder([1, 1, 8, 8])
    wide = model.Resize("x", "", "", [1, 1, 8, 640])
    return model.save(folder, model.Conv(wide, model.weights(2, 1, 3, 3), name="odd"))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_both_files_and_a_manifest_are_written_and_give_the_right_answers(tmp_path):
    build = edgednn.convert(classifier(tmp_path), tinted(30), tmp_path / "out", labels=["r", "g", "b"], **UNIT)
    assert sorted(contents(tmp_path / "out")) == ["model.edgednn.json", "model.kmodel", "model.tflite"]
    assert (build.manifest.labels, build.manifest.outputs[0].kind) == (("r", "g", "b"), "probabilities")
    x, y = tinted(20, seed=1)
    for file in build.files:
        assert file.file_bytes == file.path.stat().st_size
        np.testing.assert_array_equal(edgednn.load(file.path).predict(x)[0].argmax(axis=1), y)


def test_the_same_input_gives_the_same_bytes(tmp_path):
    for folder in ("a", "b"):
        edgednn.convert(classifier(tmp_path), output_dir=tmp_path / folder, **UNIT)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_one_target_is_enough_and_the_others_stale_file_goes(tmp_path):
    edgednn.convert(classifier(tmp_path), output_dir=tmp_path, **UNIT)
    build = edgednn.convert(only_for_tflite(tmp_path), output_dir=tmp_path, **UNIT)
    assert [file.target for file in build.files] == ["tflite"]
    assert "'odd'" in build.notes[0]
    assert not (tmp_path / "model.kmodel").exists()


def test_a_failure_changes_no_file(tmp_path):
    edgednn.convert(classifier(tmp_path), output_dir=tmp_path / "out", **UNIT)
    before = contents(tmp_path / "out")
    result = cli(
        "convert", only_for_tflite(tmp_path), "--target", "k210", "--input-range", "0:1", "-o", tmp_path / "out"
    )
    assert result.exit_code == 1
    assert "'odd'" in result.stderr
    assert contents(tmp_path / "out") == before


def test_targets_converted_one_by_one_form_one_set(tmp_path):
    for target in ("tflite", "k210"):
        build = edgednn.convert(classifier(tmp_path), output_dir=tmp_path, target=target, **UNIT)
    assert [entry.target for entry in build.manifest.compiled] == ["k210", "tflite"]
    build = edgednn.convert(classifier(tmp_path, gain=4), output_dir=tmp_path, target="k210", **UNIT)
    assert [entry.target for entry in build.manifest.compiled] == ["k210"]


def test_files_that_are_not_ours_survive(tmp_path):
    (tmp_path / "model.tflite").write_bytes(b"the user's float model")
    for _ in range(2):
        edgednn.convert(classifier(tmp_path), output_dir=tmp_path, **UNIT)
    assert [path.read_bytes() for path in tmp_path.glob("*.bak*")] == [b"the user's float model"]


def test_a_tflite_source_is_not_written_over(tmp_path):
    edgednn.convert(classifier(tmp_path), output_dir=tmp_path, **UNIT)
    source = tmp_path / "model.tflite"
    before = source.read_bytes()
    build = edgednn.convert(source, tinted(30), tmp_path, **UNIT)
    assert source.read_bytes() == before
    assert build.files[1].path.name == "model_int8.tflite"


def test_a_wild_sample_is_named_and_spoils_no_range(tmp_path):
    model = Builder([1, 4])
    source = model.save(tmp_path, model.Gemm(model.Relu(model.Gemm("x", model.weights(4, 8))), model.weights(8, 2)))
    x = np.random.default_rng(0).normal(size=(100, 4)).astype(np.float32)
    x[7, 2] = -9999
    build = edgednn.convert(source, x, tmp_path)
    assert "[7]: left out" in build.notes[0]
    assert all(file.sqnr_db > 25 for file in edgednn.verify(build.manifest_path, x[8:], native=False).files)


def test_a_collapsed_model_is_refused_at_its_first_bad_layer(tmp_path):
    # The answer is the small difference of two large values, which 8 bits cannot hold.
    model = Builder([1, 2])
    large = model.Relu(model.Gemm("x", [[1000, 1000], [0, 1]], [5000, 5000]))
    small = model.Relu(model.Gemm(large, [[-1], [1]], [3], name="difference"), name="difference_relu")
    source = model.save(tmp_path, model.Gemm(small, [[1]], [-3], name="last"))
    x = np.random.default_rng(0).normal(size=(100, 2)).astype(np.float32)
    with pytest.raises(edgednn.EdgeDNNError, match=r"(?s)collapsed.*first bad layer is 'difference"):
        edgednn.convert(source, x, tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "--data"),
        ({"data": np.zeros((4, 5), np.float32), **UNIT}, "--input-kind image"),
        ({"data": np.zeros((4, 5), np.float32), "input_kind": "image"}, "no grey or RGB image"),
        ({"data": np.zeros((4, 5), np.float32), "labels": ["a", "b"]}, "2 labels, but the model has 3"),
        ({"data": np.zeros((4, 5), np.float32), "target": "esp32"}, "no target"),
    ],
)
def test_options_that_do_not_suit_the_model_are_explained(tmp_path, options, message):
    model = Builder([1, 5])
    with pytest.raises(edgednn.EdgeDNNError, match=message):
        edgednn.convert(model.save(tmp_path, model.Gemm("x", model.weights(5, 3))), output_dir=tmp_path, **options)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [((28, 28, 1), (28, 28, 1)), ((28, 28), (28, 28, 1)), ((49, 10, 1), None), ((784,), None), ((32, 32, 5), None)],
)
def test_without_data_the_shape_tells_images_from_features(shape, expected):
    graph, source = Graph((Node(ops.Input(shape), (), "x"),)), SimpleNamespace(channels_first=False)
    found = ImageInput.recognise(
        SimpleNamespace(graph=graph, source=source, dataset=None, options=Options(), recorded=None), False
    )
    assert (found and found.image_shape) == expected


def test_a_flat_model_takes_images_when_its_data_are_images(tmp_path):
    model = Builder([1, 192])
    source = model.save(tmp_path, model.Gemm("x", np.tile(np.eye(3), (64, 1)) / 64))
    build = edgednn.convert(source, tinted(30), tmp_path, **UNIT)
    assert build.manifest.input.image_shape == (8, 8, 3)
    x, y = tinted(9, seed=1)
    np.testing.assert_array_equal(edgednn.load(build.manifest_path).predict(x)[0].argmax(axis=1), y)


def test_the_summary_ends_with_the_next_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = cli("convert", classifier(tmp_path), "--input-range", "-1:1").stdout.splitlines()
    assert "-1:1" in lines[1]
    assert "generated images" in lines[2]
    assert lines[-1] == "Next: edgednn run IMAGE"


def test_json_is_one_document(tmp_path):
    document = json.loads(cli("convert", classifier(tmp_path), "--input-range", "0:1", "-o", tmp_path, "--json").stdout)
    assert [file["format"] for file in document["files"]] == ["kmodel v3", "tflite"]


@pytest.mark.parametrize("option", ["--input-range=1", "--mean=a", "--input-size=0x4", "--ram=lots"])
def test_unreadable_options_are_usage_errors(tmp_path, option):
    result = cli("convert", classifier(tmp_path), option)
    assert result.exit_code == 2
    assert "write it as in" in result.stderr


def test_help_imports_no_numpy():
    script = "import sys; from edgednn.cli import main; main(['--help'], standalone_mode=False)"
    script += "; print('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.endswith("False\n")


def test_a_file_name_is_not_taken_for_the_output_folder(tmp_path):
    with pytest.raises(edgednn.EdgeDNNError, match="takes a folder"):
        edgednn.convert(classifier(tmp_path), output_dir=tmp_path / "mine.kmodel", **UNIT)


def test_a_limit_for_the_target_left_out_is_not_passed_over_in_silence(tmp_path):
    build = edgednn.convert(classifier(tmp_path), tinted(30), tmp_path, target="k210", ram=10, **UNIT)
    assert [note.partition(".")[0] for note in build.notes] == ["Not checked: --ram"]


def test_what_maixpy_cannot_do_for_a_detector_is_noted(tmp_path):
    model = Builder([1, 1, 248, 8])
    source = model.save(tmp_path, model.Conv("x", model.weights(6, 1, 1, 1)))
    camera, anchors = edgednn.convert(source, output_dir=tmp_path, anchors=(1, 1), input_kind="image", **UNIT).notes
    assert "240 high" in camera
    assert "only with 5 anchors" in anchors
    assert edgednn.inspect(source, anchors=(1, 1), input_kind="image").files[0].notes == (camera, anchors)


def test_raw_pixels_are_refused_by_a_model_converted_from_floats(tmp_path):
    pixels = tinted(30)[0].transpose(0, 3, 1, 2)
    model = edgednn.load(
        edgednn.convert(classifier(tmp_path), pixels / np.float32(255), tmp_path, input_kind="features")
    )
    assert model.predict(pixels / np.float32(255))[0].argmax(axis=1).tolist() == tinted(30)[1].tolist()
    with pytest.raises(edgednn.EdgeDNNError, match="bytes up to 254, but this model takes features"):
        model.predict(pixels)


def test_the_bytes_do_not_depend_on_the_number_of_blas_threads(tmp_path):
    model = Builder([1, 3, 32, 32])
    features = model.Relu(model.Conv("x", model.weights(64, 3, 3, 3)))
    source = model.save(tmp_path, model.GlobalAveragePool(model.Conv(features, model.weights(64, 64, 3, 3))))
    for threads in (1, 2):
        with threadpool_limits(threads):
            edgednn.convert(source, output_dir=tmp_path / str(threads), **UNIT)
    assert contents(tmp_path / "1") == contents(tmp_path / "2")
