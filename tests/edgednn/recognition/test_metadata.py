"""What exports say of themselves."""

import json
import zipfile
from functools import partial

import numpy as np
import pytest

import edgednn
from edgednn import recognition
from edgednn.options import Options
from tests.support import families
from tests.support.families import Detector
from tests.support.fuzz_seeds import teachable_onnx

NAMES = {0: "ant", 1: "bee", 2: "l'été", 3: "fly", 4: "wasp"}
IMAGES = families.images(4)


def ultralytics(folder, names=NAMES):
    m = Detector()
    return m.write(folder, families.yolov8(m), stride="32", task="detect", names=str(names))


def test_an_ultralytics_export_needs_no_option(tmp_path):
    manifest = edgednn.convert(ultralytics(tmp_path), IMAGES, tmp_path, target="tflite").manifest
    preprocessing = manifest.input.preprocessing
    assert (manifest.labels, preprocessing.input_range, preprocessing.fit) == ((*NAMES.values(),), (0, 1), "letterbox")
    with pytest.raises(edgednn.EdgeDNNError, match="Ultralytics metadata"):
        edgednn.convert(ultralytics(tmp_path), IMAGES, tmp_path, input_range=(-1, 1))


def test_names_go_by_their_numbers(tmp_path):
    known = recognition.read(ultralytics(tmp_path, dict(reversed(NAMES.items()))), Options())[1]
    assert known.labels == (*NAMES.values(),)


@pytest.mark.parametrize("names", ["{0: 'ant'", "__import__('os').getcwd()", "(" * 500, "7", {0: "only"}])
def test_damaged_names_are_passed_over(names, tmp_path):
    assert edgednn.convert(ultralytics(tmp_path, names), IMAGES, tmp_path, target="tflite").manifest.labels == ()


@pytest.mark.parametrize("write", [json.dumps, partial(json.dumps, indent=2), str])
def test_a_tflite_holds_its_facts_in_an_archive_at_its_end(write, tmp_path):
    m = Detector()
    path = m.write(tmp_path, [m.Flatten(m.GlobalAveragePool(m.head(m.fine, 5)))])
    path = edgednn.convert(path, IMAGES, tmp_path, target="tflite", input_range=(0, 1)).files[0].path
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("metadata.json", write({"stride": 1, "task": "classify", "names": NAMES, "end2end": False}))
    known = recognition.read(path, Options())[1]
    assert (known.labels, known.declared.fit) == ((*NAMES.values(),), "crop")


def teachable(folder):
    with zipfile.ZipFile(folder / "converted.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("export/model.onnx", teachable_onnx())
        archive.writestr("export/labels.txt", "0 Cat\r\n1 Big dog\r\n\r\n")
        archive.writestr("__MACOSX/export/._model.onnx", "")
    return folder / "converted.zip"


def test_teachable_machines_zip_converts_as_it_is(tmp_path):
    images = np.ascontiguousarray(IMAGES[:, :16, :16])
    build = edgednn.convert(teachable(tmp_path), images, tmp_path / "out", target="tflite")
    preprocessing = build.manifest.input.preprocessing
    assert (build.manifest.labels, preprocessing.input_range, preprocessing.fit) == (
        ("Cat", "Big dog"),
        (-1, 1),
        "crop",
    )
    assert edgednn.verify(build, images).samples == len(images)


def test_a_damaged_zip_is_named(tmp_path):
    content = bytearray(teachable(tmp_path).read_bytes())
    content[200:260] = bytes(60)
    (tmp_path / "converted.zip").write_bytes(content)
    with pytest.raises(edgednn.EdgeDNNError, match="Cannot unpack"):
        edgednn.convert(tmp_path / "converted.zip", None, tmp_path)


def test_the_post_processing_operator_and_tflite_metadata(corpus):
    known = recognition.read(corpus / "zoo/ssd_mbv1_pp.tflite", Options())[1]
    assert (known.output.family, known.output.classes, known.labels[1]) == ("SSD", 90, "person")
    assert known.declared.preprocessing.mean == known.declared.preprocessing.std == (127.5,)
