import json
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.support.converted import cell_detector, cli, colour_classifier, line, lit_cell, tinted
from tests.support.datasets import plain_image, write


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return colour_classifier(tmp_path_factory.mktemp("colours"))


@pytest.fixture
def green(tmp_path):
    return plain_image(tmp_path / "in" / "a.JPG", (0, 200, 0), (300, 200))


def test_the_model_in_the_current_folder_runs_and_is_named(colours, green, monkeypatch):
    monkeypatch.chdir(colours.parent)
    lines = cli("run", green).stdout.splitlines()
    assert lines[0].startswith("Model: model.kmodel (kmodel v")
    assert ": green (9" in lines[1]
    assert cli("run", green, "--target", "tflite").stdout.startswith("Model: model.tflite (tflite)")


def test_mixed_inputs_keep_their_order_and_an_unreadable_one_stops_nothing(colours, green, tmp_path):
    np.save(tmp_path / "x.npy", tinted(3)[0])
    broken = write(tmp_path / "broken.png", "")
    result = cli("run", green.parent, broken, tmp_path / "x.npy", green, "-m", colours, "--json")
    document = json.loads(result.stdout)
    assert [entry["label"] for entry in document["results"]] == ["green", "red", "green", "blue", "green"]
    assert (result.exit_code, "broken.png" in result.stderr, len(document["unreadable"])) == (1, True, 1)


def test_plain_values_are_never_percentages(tmp_path):
    printed = cli("run", write(tmp_path / "x.csv", "x\n20\n"), "-m", line(tmp_path)).stdout
    assert float(printed.rpartition(": ")[2]) == pytest.approx(70, abs=0.6)


def test_one_sigmoid_unit_is_two_classes(tmp_path):
    table, labels = write(tmp_path / "x.csv", "-9\n20\n"), write(tmp_path / "names.txt", "low\nhigh\n")
    printed = cli("run", table, "-m", line(tmp_path, sigmoid=True), "--labels", labels).stdout.splitlines()
    assert [text.rpartition(": ")[2].split()[0] for text in printed[1:]] == ["low", "high"]


def test_a_wrong_label_count_is_refused(colours, green, tmp_path):
    result = cli("run", green, "-m", colours, "--labels", write(tmp_path / "two.txt", "a\nb\n"))
    assert (result.exit_code, "There are 2 labels" in result.stderr, "has 3 classes" in result.stderr) == (
        1,
        True,
        True,
    )


@pytest.mark.parametrize("target", ["k210", "tflite"])
def test_a_detectors_boxes_are_decoded_and_drawn(tmp_path, target):
    lit_cell(2, 1).resize((480, 320), Image.Resampling.NEAREST).save(image := tmp_path / "a.png")
    arguments = ("run", image, "-m", cell_detector(tmp_path), "--target", target, "--threshold", 0.9)
    (entry,) = json.loads(cli(*arguments, "--json", "--save", tmp_path / "b.png").stdout)["results"]
    (found,) = entry["outputs"][0]["objects"]
    assert (found["label"], found["box"]) == ("lamp", pytest.approx([1 / 6, 2 / 4, 2 / 6, 3 / 4], abs=0.01))
    with Image.open(tmp_path / "b.png") as drawn:
        assert (0, 0x72, 0xB2) in [drawn.getpixel((x, 200)) for x in range(77, 84)]
    assert "no YOLOv2 head for 2 anchors" in cli(*arguments, "--anchors", "1,1,2,2").stderr
    assert "no objects" in cli(*arguments, "--threshold", 1).stdout


def test_saving_never_replaces_an_input(colours, green, tmp_path):
    twin = plain_image(green.with_suffix(".png"))
    before = green.read_bytes(), twin.read_bytes()
    for place in (green, green.parent):
        assert "would replace" in cli("run", green, "-m", colours, "--save", place).stderr
    assert (green.read_bytes(), twin.read_bytes()) == before
    cli("run", green.parent, "-m", colours, "--save", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["a-1.png", "a.png"]


def test_running_an_image_imports_nothing_heavy(colours, green):
    command = [sys.executable, "-X", "importtime", "-m", "edgednn", "run", green, "-m", colours]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {text.rpartition("|")[2].strip() for text in lines}
    assert "numpy" in imported
    assert not imported & {"rich.console", "h5py", "onnx", "edgednn.graph", "edgednn.readers", "edgednn.data.tables"}


def test_a_vendors_detector_with_anchors_pasted_from_its_script(corpus, tmp_path):
    planes = np.load(corpus / "kmodel/facedetect-v3.npz")["inputs"][0]
    Image.fromarray(planes.transpose(1, 2, 0)).save(tmp_path / "a.png")
    anchors = "anchor = (1.889, 2.5245, 2.9465, 3.94056, 3.99987, 5.3658, 5.155437, 6.92275, 6.718375, 9.01025)"
    model, labels = corpus / "kmodel/facedetect-v3.kmodel", write(tmp_path / "labels.txt", "face")
    printed = cli("run", tmp_path / "a.png", "-m", model, "--anchors", anchors, "--labels", labels).stdout
    assert "face  93.8%  x 34% to 54%, y 13% to 49%" in printed
