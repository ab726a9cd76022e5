import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from edgednn import manifest
from edgednn.errors import EdgeDNNError
from edgednn.inference.resolving import resolve
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.manifest import CompiledFile, Encoding, FileRef, LayerPlace, Layout, Manifest
from edgednn.outputs.classes import Probabilities
from tests.support.datasets import image_spec, write


def write_set(folder, name="net"):
    source, compiled = write(folder / f"{name}.h5", f"source {name}"), write(folder / f"{name}.kmodel", name)
    place = LayerPlace("conv", (1,), (2, 2, 3), Encoding((0.1, 0.2, 0.3), (4.0,), True), ((0, 4, 2), (1, 4, 2)))
    layout = Layout("kmodel v3", Encoding(planar=True), (Encoding(),), (place,), (("conv", "KPU"),))
    files = (CompiledFile("k210", FileRef.of(compiled, folder), layout),)
    outputs = (Probabilities("out", (2,)),)
    described = Manifest(name, FileRef.of(source, folder), image_spec(4, 4, 3), outputs, files, ('a"\n', "猫"))
    return write(folder / f"{name}{manifest.SUFFIX}", described.to_bytes()), described


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_round_trip(tmp_path, encoding):
    path, described = write_set(tmp_path)
    write(path, path.read_text().replace("\n", "\r\n").encode(encoding))
    assert manifest.read(path) == described


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.update(format_version=3, novelty=1), "format version 3.*Upgrade"),
        (lambda d: d.pop("format_version"), "no format_version"),
        (lambda d: d.pop("outputs"), "the key outputs is missing"),
        (lambda d: d.update(lables=[]), r"lables is unknown \(did you mean labels"),
        (lambda d: d["input"].update(shape=[4, "4", 3]), r"input.shape\[1\] should be a whole number"),
        (lambda d: d["input"]["preprocessing"].update(fit="pad"), "should be one of 'stretch', 'crop'"),
        (lambda d: d["input"]["preprocessing"].update(std=[0]), "std cannot be 0"),
        (lambda d: d["input"]["preprocessing"].update(std=[1e-45]), "too large or too small"),
        (lambda d: d["input"].update(picture=[4, 4, 1]), "does not match"),
        (lambda d: d["compiled"][0]["file"].update(path="../net.kmodel"), "does not lie beside the manifest"),
        (lambda d: d["outputs"][0].update(kind="novel"), r"outputs\[0\].kind should be one of"),
        (lambda d: d["outputs"][0].update(parts=[1]), "no such parts"),
        (lambda d: d["outputs"][0].update(kind="anomaly"), "anomaly of other shapes"),
        (lambda d: d.update(name="../net"), "not a plain file name"),
    ],
)
def test_a_wrong_manifest_is_explained(tmp_path, change, message):
    path, _ = write_set(tmp_path)
    change(document := json.loads(path.read_text()))
    with pytest.raises(EdgeDNNError, match=message):
        manifest.read(write(path, json.dumps(document)))


def test_every_way_of_naming_a_model_finds_its_manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path, _ = write_set(Path())
    shutil.copy("net.kmodel", "renamed.kmodel")
    moved = write(Path("elsewhere/other.h5"), "source net")
    for model in (None, path, Path("net.kmodel"), Path("renamed.kmodel"), Path("net.h5"), moved):
        assert resolve(model).manifest_path == path
    write_set(Path(), "second")
    with pytest.raises(EdgeDNNError, match=r"several models.*\n  net.edgednn.json\n  second.edgednn.json"):
        resolve(None)
    with pytest.raises(EdgeDNNError, match="no converted model in elsewhere"):
        resolve(Path("elsewhere"))


def test_preprocessing_maps_the_range_then_reverses_then_standardises():
    preprocessing = Preprocessing((-1, 1), mean=(0, 0.5, 1), std=(2,), bgr=True)
    pixels = np.array([[0, 255, 51]], np.uint8)
    np.testing.assert_allclose(preprocessing.apply(pixels), [[-0.3, 0.25, -1]], atol=1e-6)
    np.testing.assert_allclose(preprocessing.undo(preprocessing.apply(pixels)), pixels, atol=1e-4)
    with pytest.raises(EdgeDNNError, match="mean has 3 values"):
        preprocessing.scale_and_shift(1)
