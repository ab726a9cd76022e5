import shutil

import numpy as np
import pytest

import edgednn
from edgednn.errors import EdgeDNNError
from firmware_sim.formats import kfpkg
from firmware_sim.formats.tflite import Quantization
from tests.support.converted import COLOURS, colour_classifier, line, tinted
from tests.support.damage import survivors
from tests.support.datasets import write
from tests.support.kmodels import floats_in, v3_of
from tests.support.onnx_models import run_onnx
from tests.support.tflite_models import Builder

IMAGES, TINTS = tinted(6, seed=1)
FLOATS = (IMAGES / 255).astype(np.float32).transpose(0, 3, 1, 2)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return colour_classifier(tmp_path_factory.mktemp("colours")).parent


@pytest.fixture
def copy(folder, tmp_path):
    return shutil.copytree(folder, tmp_path / "moved")


@pytest.mark.parametrize("name", ["model.kmodel", "model.tflite", "model.edgednn.json"])
def test_outputs_have_the_order_shapes_and_values_of_the_sources(folder, name):
    model = edgednn.load(folder / name)
    expected = zip(*(run_onnx(folder / "model.onnx", x[None]) for x in FLOATS), strict=True)
    for from_pixels, from_floats, exact in zip(model.predict(IMAGES), model.predict(FLOATS), expected, strict=True):
        np.testing.assert_allclose(from_pixels, np.concatenate(exact), atol=0.05, strict=True)
        np.testing.assert_array_equal(from_pixels, from_floats)


@pytest.mark.parametrize("target", ["k210", "tflite"])
def test_features(tmp_path, target):
    model = edgednn.load(line(tmp_path), target)
    np.testing.assert_allclose(model.predict([20.0, 0.0])[0], [[70], [10]], atol=0.6)


def test_a_package_finds_the_manifest_of_the_model_in_it(copy):
    package = kfpkg.dumps([kfpkg.Entry(0x300000, "m.kmodel", (copy / "model.kmodel").read_bytes())])
    model = edgednn.load(write(copy / "flash.kfpkg", package))
    assert (model.labels, model.predict(IMAGES)[0].argmax(1).tolist()) == (COLOURS, TINTS.tolist())


@pytest.mark.parametrize("name", ["model.kmodel", "model.tflite"])
def test_a_file_without_its_manifest_still_takes_images(folder, tmp_path, name):
    model = edgednn.load(shutil.copy(folder / name, tmp_path))
    assert (model.manifest_path, model.predict(IMAGES)[0].argmax(1).tolist()) == (None, TINTS.tolist())


@pytest.mark.parametrize("changed", ["model.kmodel", "model.onnx"])
@pytest.mark.parametrize("named", ["model.kmodel", "model.edgednn.json"])
def test_a_stale_set_is_refused(copy, changed, named):
    write(copy / changed, (copy / changed).read_bytes() + b"\0")
    with pytest.raises(EdgeDNNError, match=f"{changed} has changed"):
        edgednn.load(copy / named)


def test_a_file_listed_for_the_wrong_target_is_refused(copy):
    path = copy / "model.edgednn.json"
    write(path, path.read_bytes().replace(b'"target": "tflite"', b'"target": "k210"'))
    with pytest.raises(EdgeDNNError, match="lists a tflite for k210"):
        edgednn.load(copy / "model.tflite")


def test_a_set_runs_without_its_source(copy):
    (copy / "model.onnx").unlink()
    assert edgednn.load(copy).predict(IMAGES[0])[0].shape == (1, 3)


def test_a_damaged_manifest_never_ends_in_a_traceback(copy):
    def use():
        for target in ("k210", "tflite"):
            model = edgednn.load(copy, target)
            model.predict(IMAGES[0])
            model.layer_outputs(IMAGES[:1])

    assert 0 < survivors(copy / "model.edgednn.json", use) < 300


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("kmodel/iris-v3.kmodel", "maixpy_output_0"),
        ("kmodel/mnist-v3.kmodel", "maixpy_output_0"),
        ("kmodel/iris_v4.kmodel", "output_0"),
    ],
)
def test_vendor_files(corpus, name, key, c_library_roundf):
    expected = np.load((corpus / name).with_suffix(".npz"))
    (result,) = edgednn.load(corpus / name).predict(expected["inputs"])
    np.testing.assert_allclose(result, expected[key].reshape(result.shape), atol=1e-4)


@pytest.mark.parametrize("outputs", [[], [(0, 0)]])
def test_a_file_that_returns_nothing_is_refused(tmp_path, outputs):
    with pytest.raises(EdgeDNNError, match="output"):
        edgednn.load(write(tmp_path / "m.kmodel", v3_of(floats_in(1), outputs=outputs)))


def test_a_file_whose_input_has_no_usable_scale_is_refused(tmp_path):
    model = Builder([1, 3], type="int8", qparams=Quantization.of(np.nan))
    with pytest.raises(EdgeDNNError, match="not a positive number"):
        edgednn.load(write(tmp_path / "m.tflite", model.dumps(model.x)))
