import json
import shutil

import numpy as np
import pytest

import edgednn
from edgednn.analysis.figures import count, time_range
from edgednn.analysis.inspection import inspect
from edgednn.errors import EdgeDNNError
from firmware_sim.formats import kfpkg
from firmware_sim.formats.files import swap_words
from firmware_sim.k210 import Milliseconds
from tests.support.converted import cli, colour_classifier, line
from tests.support.onnx_models import Builder


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return colour_classifier(tmp_path_factory.mktemp("colours")).parent


def by_name(file):
    return {layer.name: layer for layer in file.layers}


def test_a_source_needs_no_data_or_input_range_and_predicts_the_converted_files(colours):
    before = set(colours.iterdir())
    trial, real = inspect(colours / "model.onnx"), inspect(colours / "model.edgednn.json")
    assert set(colours.iterdir()) == before
    assert (trial.input_shape, trial.weights, trial.macs) == ((8, 8, 3), 12 + 12 + 144, 64 * (12 + 144) + 12)
    for guessed, written in zip(trial.files, real.files, strict=True):
        assert guessed.file_bytes == pytest.approx(written.path.stat().st_size, rel=0.05)
        assert sum(layer.macs for layer in guessed.layers) == trial.macs
        assert sorted(step for layer in written.layers for step in layer.steps) == list(range(len(written.steps)))
    layers = by_name(real.files[0])
    assert (layers["mix"].unit, layers["mix"].shape, layers["mix"].results[0]) == ("KPU", (8, 8, 4), "relu")
    assert (layers["softmax"].unit, layers["softmax"].reasons) == ("CPU", ("CPU: softmax",))


def test_features_need_no_data_even_when_the_source_is_quantized(tmp_path):
    line(tmp_path)
    (bare := tmp_path / "bare").mkdir()
    for source in (tmp_path / "model.onnx", shutil.copy(tmp_path / "model.tflite", bare)):
        result = inspect(source)
        assert (result.input_kind, {file.target for file in result.files}) == ("features", {"k210", "tflite"})
        assert "camera" not in next(file for file in result.files if file.target == "k210").verdict.budget[0].items


@pytest.mark.parametrize("gain", [0, 1e-12, 1e6])
def test_weights_that_would_collapse_do_not_stop_it(tmp_path, gain):
    model, x = Builder([1, 3, 16, 16]), "x"
    for _ in range(3):
        x = model.Relu(model.Conv(x, gain * model.weights(3, 3, 3, 3)))
    assert len(inspect(model.save(tmp_path, model.Softmax(model.Flatten(x)))).files) == 2


def test_a_refusal_leaves_the_other_targets_table(tmp_path):
    model = Builder([1, 1, 160, 600])
    path = model.save(tmp_path, model.GlobalAveragePool(model.Conv("x", model.weights(2, 1, 3, 3), name="wide")))
    shown = cli("inspect", path, "--ram", "64k")
    assert shown.exit_code == 0
    assert all(text in shown.stdout for text in ("layer 'wide'", "CONV_2D", "does not fit", "Fix: "))
    alone = cli("inspect", path, "--target", "k210", "--json")
    assert (alone.exit_code, list(json.loads(alone.stdout)["refusals"])) == (1, ["k210"])


def test_someone_elses_kmodel_in_every_wrapping(colours, tmp_path):
    data = (colours / "model.kmodel").read_bytes()
    package = kfpkg.dumps([kfpkg.Entry(0x300000, "m.kmodel", data)])
    steps = inspect(colours / "model.kmodel").files[0].steps
    for name, content in {"a.kmodel": data, "b.kfpkg": package, "c.bin": swap_words(data)}.items():
        (tmp_path / name).write_bytes(content)
        (file,) = inspect(tmp_path / name).files
        assert (file.format, file.findings, file.verdict.fits) == ("kmodel v3", (), True)
        assert [layer.milliseconds for layer in file.layers] == [step.milliseconds for step in steps]


@pytest.mark.parametrize(
    ("address", "swapped", "expected"),
    [
        (0x300000, False, ["at 0x300000"]),
        (0x200000, True, ["at 0x200000", "overwrite the firmware", "byte-swapped"]),
        (0xD00000, False, ["at 0xd00000", "overwrites the file system"]),
    ],
)
def test_a_package_is_explained(colours, tmp_path, address, swapped, expected):
    data = (colours / "model.kmodel").read_bytes()
    (tmp_path / "m.kfpkg").write_bytes(kfpkg.dumps([kfpkg.Entry(address, "m", swap_words(data) if swapped else data)]))
    notes = inspect(tmp_path / "m.kfpkg").files[0].notes
    assert all(text in note for text, note in zip(expected, notes, strict=True))


def test_a_tflite_named_kmodel_is_pointed_out(colours, tmp_path):
    shutil.copy(colours / "model.tflite", tmp_path / "m.kmodel")
    assert "is a .tflite under another name" in cli("inspect", tmp_path / "m.kmodel").stdout


def test_the_device_given_to_convert_is_the_default(colours, tmp_path):
    edgednn.convert(colours / "model.onnx", None, tmp_path, input_range=(0, 1), board="bit", firmware="minimum")
    asked = ({}, {"board": "bit"}, {"board": "m5stickv"}, {"firmware": "canmv"})
    firmwares = [inspect(tmp_path, **options).files[0].verdict.firmware for options in asked]
    assert firmwares == ["minimum", "minimum", "m5stickv", "canmv"]


def test_a_narrow_terminal_gets_fewer_columns(colours, monkeypatch):
    monkeypatch.setattr("edgednn.cli.output._PAGE_WIDTH", 60)
    headings = [line for line in cli("inspect", colours).stdout.splitlines() if "est. ms" in line]
    assert [len(line) <= 60 and "MACs" not in line for line in headings] == [True, True]


def test_a_v4_names_its_firmwares_and_a_v5_is_explained(colours, tmp_path):
    edgednn.convert(colours / "model.onnx", None, tmp_path, input_range=(0, 1), target="k210", kmodel_version=4)
    shown = cli("inspect", tmp_path / "model.kmodel", "--firmware", "minimum").stdout
    assert "load a kmodel v4: full, minimum_speech_with_ide_support," in shown
    assert "The minimum firmware does not load a kmodel v4." in shown
    (tmp_path / "new.kmodel").write_bytes(b"LDMK\5\0\0\0" + bytes(64))
    with pytest.raises(EdgeDNNError, match=r"new\.kmodel.*v5"):
        inspect(tmp_path / "new.kmodel")


def test_a_set_without_its_source_is_shown_and_a_stale_one_is_not(colours, tmp_path):
    folder = shutil.copytree(colours, tmp_path / "set")
    (folder / "model.onnx").unlink()
    assert "mix" in by_name(inspect(folder).files[0])
    (folder / "model.kmodel").write_bytes((folder / "model.kmodel").read_bytes() + b"\0")
    with pytest.raises(EdgeDNNError, match="stale"):
        inspect(folder)


@pytest.mark.parametrize("name", ["model.kmodel", "model.tflite"])
def test_damaged_files_end_in_a_table_or_an_explanation(colours, tmp_path, name):
    original, random, endings = (colours / name).read_bytes(), np.random.default_rng(0), set()
    for _ in range(60):
        data = np.frombuffer(original, np.uint8).copy()
        data[random.integers(len(data), size=3)] = random.integers(256, size=3)
        (tmp_path / name).write_bytes(data.tobytes())
        endings.add(cli("inspect", tmp_path / name).exit_code)
    assert endings == {0, 1}


def test_long_and_hostile_names_stay_text_within_100_columns(tmp_path):
    model, x = Builder([1, 3, 32, 32]), "x"
    for number in range(4):
        x = model.Conv(x, model.weights(3, 3, 5, 5), strides=[1 + number % 2] * 2, name=f"{'long/' * 30}\x1b{number}")
    shown = cli("inspect", model.save(tmp_path, x)).stdout
    assert "\x1b" not in shown
    assert max(map(len, shown.splitlines())) <= 100


def test_vendor_files(corpus):
    (face,) = inspect(corpus / "kmodel/facedetect-v3.kmodel").files
    assert face.milliseconds.low < 24 < face.milliseconds.high
    (landmarks,) = inspect(corpus / "kmodel/ulffd_landmark.kmodel").files
    assert {layer.unit for layer in landmarks.layers if layer.costly} == {"CPU"}


def test_figures():
    assert [count(value) for value in (999, 1000, 999_600, 28_901_376)] == ["999", "1k", "1M", "28.9M"]
    times = (0.001, 0.002, 0.004), (0.123, 1, 2.34), (1234, 2000, 5678)
    assert [time_range(Milliseconds(*time)) for time in times] == ["<0.01", "0.12-2.3", "1,200-5,700"]
