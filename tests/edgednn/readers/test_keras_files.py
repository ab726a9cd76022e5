"""Files that are not what they should be, and what travels inside those that are."""

import copy
import json
import random
import subprocess
import sys
import zipfile
from contextlib import contextmanager

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.readers import read, saved_model
from edgednn.readers.keras.attachments import attach
from edgednn.readers.keras.vetting import version_if_harmless
from tests.support.damage import mutate, survivors
from tests.support.keras_networks import Case, predict, save

either_format = pytest.mark.parametrize("suffix", [".h5", ".keras"])


def network(shape=(8, 8, 3)):
    layers = keras.layers
    image = keras.Input(shape)
    x = layers.Conv2D(4, 3, padding="same", activation="relu", name="conv")(image / 2)
    y = keras.Sequential([layers.DepthwiseConv2D(3, padding="same"), layers.BatchNormalization()])(x)
    x = layers.Conv2DTranspose(2, 3, strides=2)(layers.MaxPooling2D()(layers.Concatenate()([x, y])))
    x = layers.GlobalAveragePooling2D()(layers.UpSampling2D()(layers.ZeroPadding2D()(x))[:, 1:])
    return keras.Model(image, [layers.Dense(3)(x), layers.Softmax()(x)])


@pytest.fixture(scope="module")
def model():
    return network()


@pytest.fixture
def h5(model, tmp_path):
    return save(model, tmp_path / "model.h5")


@contextmanager
def edited_config(path):
    with h5py.File(path, "r+") as file:
        config = json.loads(file.attrs["model_config"])
        yield config
        file.attrs["model_config"] = json.dumps(config)


def conv_settings(config):
    return next(entry["config"] for entry in config["config"]["layers"] if entry["name"] == "conv")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("model.h5", b"", "empty"),
        ("model.h5", b"hello", "not a model"),
        ("photo.png", b"\x89PNG", "not a model"),
        ("model.kmodel", b"\x03\0\0\0\x01\0\0\0", "already compiled"),
        ("model.pt", b"\x80\x02\x8a", "torch.onnx.export"),
        ("model.safetensors", b"\x10\0\0\0\0\0\0\0{}", "weights only"),
        ("model.keras", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_mistaken_files(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(EdgeDNNError, match=cause):
        read(tmp_path / name)


def test_missing_file_folder_and_weights_alone(model, tmp_path):
    model.save_weights(tmp_path / "m.weights.h5")
    for name, cause in (("absent.h5", "does not exist"), ("m.weights.h5", "weights only"), (".", "files in it")):
        with pytest.raises(EdgeDNNError, match=cause):
            read(tmp_path / name)


@either_format
def test_content_decides_and_truncation_is_named(model, suffix, tmp_path):
    path = save(model, tmp_path / f"model{suffix}").rename(tmp_path / "model.tflite")
    assert read(path).format == "keras"
    path.write_bytes(path.read_bytes()[:-999])
    with pytest.raises(EdgeDNNError, match="truncated"):
        read(path)


def test_reading_imports_no_framework(h5):
    script = (
        "import sys, edgednn.readers as r; r.read(sys.argv[1]); assert not {'keras', 'tensorflow'} & {*sys.modules}"
    )
    subprocess.run([sys.executable, "-c", script, h5], check=True)


def test_open_sizes_and_several_inputs(tmp_path):
    path = save(network((None, None, 3)), tmp_path / "open.keras")
    assert read(path, input_size=(6, 10)).graph.input.shape == (6, 10, 3)
    with pytest.raises(EdgeDNNError, match="open shape"):
        read(path)
    inputs = [keras.Input((2,), name=name) for name in "ab"]
    with pytest.raises(EdgeDNNError, match=r"2 inputs \('a', 'b'\)"):
        read(save(keras.Model(inputs, keras.layers.Add()(inputs)), tmp_path / "two.keras"))


@either_format
def test_attachments_survive_and_keras_still_loads(suffix, tmp_path):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    path = save(model, tmp_path / f"model{suffix}")
    attach(path, {"stale": b"1"})
    attachments = {"labels.txt": "é\0\n".encode(), "empty": b""}
    attach(path, attachments)
    assert read(path).attachments == attachments
    np.testing.assert_array_equal(keras.saving.load_model(path).get_weights()[0], model.get_weights()[0])


@pytest.mark.parametrize("kind", ["external link", "soft link", "external storage", "virtual", "huge"])
def test_arrays_from_elsewhere_or_too_large_are_refused(h5, kind, tmp_path):
    other = str(tmp_path / "other.h5")
    with h5py.File(h5, "r+") as file:
        group = file["model_weights/conv"]
        name = group.attrs["weight_names"][1]
        del group[name]
        match kind:
            case "external link":
                group[name] = h5py.ExternalLink(other, "bias")
            case "soft link":
                group[name] = h5py.SoftLink("/bias")
            case "external storage":
                group.create_dataset(name, (4,), "f4", external=[(other, 0, 16)])
            case "virtual":
                layout = h5py.VirtualLayout((4,), "f4")
                layout[:] = h5py.VirtualSource(other, "bias", (4,))
                group.create_virtual_dataset(name, layout)
            case "huge":
                group.create_dataset(name, (2**40,), "f4", chunks=(16,))
    with pytest.raises(EdgeDNNError, match="more than" if kind == "huge" else "elsewhere"):
        read(h5)


def test_an_array_that_only_keras_would_read_cannot_lie_elsewhere_either(h5, tmp_path):
    with h5py.File(h5, "r+") as file:
        file.create_dataset("optimizer_weights/step", (4,), "f4", external=[(str(tmp_path / "other"), 0, 16)])
    with pytest.raises(EdgeDNNError, match="elsewhere"):
        read(h5)


def test_an_array_in_countless_pieces_is_refused(h5):
    with h5py.File(h5, "r+") as file:
        file.create_dataset("edgednn/zeros", (2**20,), "u1", chunks=(1,))
    with pytest.raises(EdgeDNNError, match="pieces"):
        read(h5)


@pytest.mark.parametrize(
    "initializer",
    [
        {"class_name": "Lambda"},
        {"module": "os", "class_name": "function", "config": "getcwd"},
        {"module": "keras.utils", "class_name": "function", "config": "get_file"},
        {"class_name": "StringLookup", "config": {"vocabulary": "../words.txt"}},
    ],
    ids=str,
)
def test_keras_is_shown_nothing_that_could_run_code_or_open_a_file(h5, model, initializer, tmp_path):
    packed = save(model, tmp_path / "model.keras")
    assert version_if_harmless(h5) == version_if_harmless(packed) == keras.__version__
    with edited_config(h5) as config:
        conv_settings(config)["kernel_initializer"] = initializer
    assert version_if_harmless(h5) is None
    # Nor when a harmless archive is appended, under either name.
    h5.write_bytes(h5.read_bytes() + packed.read_bytes())
    assert version_if_harmless(h5) is None
    assert version_if_harmless(h5.replace(packed)) is None


def test_limits(model, h5, tmp_path, monkeypatch):
    packed = save(model, tmp_path / "model.keras")
    with zipfile.ZipFile(packed, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("edgednn/zeros", bytes(2**21))
    cases = [("FILE_BYTES", 2**20, packed), ("FILE_BYTES", 9, h5), ("LAYERS", 5, h5), ("NESTING", 0, h5)]
    for limit, value, path in cases:
        with monkeypatch.context() as patch, pytest.raises(EdgeDNNError, match=r"the limit"):
            patch.setattr(limits, limit, value)
            read(path)


@pytest.mark.parametrize(
    "change",
    [
        {"novel": True},
        {"data_format": "channels_first"},
        {"padding": "full"},
        {"activation": "sparsemax"},
        {"use_bias": False},
        {"filters": 5},
        {"kernel_size": [1, 9]},
        {"groups": 2},
        {"dilation_rate": [10**6, 10**6]},
        {"dtype": "int4_from_float32"},
    ],
    ids=str,
)
def test_no_setting_is_ignored(h5, change):
    with edited_config(h5) as config:
        conv_settings(config).update(change)
    with pytest.raises(EdgeDNNError, match="layer 'conv'"):
        read(h5)


def test_a_mutated_config_gives_a_working_graph_or_an_explanation(h5):
    rng, refused = random.Random(0), 0
    with edited_config(h5) as config:
        original = copy.deepcopy(config)
    for _ in range(400):
        with edited_config(h5) as config:
            config.clear()
            config.update(mutate(original, rng))
        try:
            graph = read(h5).graph
        except EdgeDNNError:
            refused += 1
            continue
        outputs = graph.evaluate(np.ones((1, *graph.input.shape)))
        assert [(y.shape[1:], y.dtype) for y in outputs] == [(node.shape, np.float32) for node in graph.outputs]
    assert 100 < refused < 400


@either_format
def test_damaged_bytes_give_a_graph_or_an_explanation(model, suffix, tmp_path):
    path = save(model, tmp_path / f"model{suffix}")
    assert read(path).graph.outputs
    # A .keras file holds its time of saving, so which damage it survives, if any, differs from run to run.
    assert survivors(path, lambda: read(path), 60) < 60


def test_saved_model(model, tmp_path):
    model.export(tmp_path, verbose=False)
    samples = Case(model, None).samples(2)
    for ours, theirs in zip(read(tmp_path).graph.evaluate(samples), predict(model, samples), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_saved_model_with_side_effects_damage_or_no_tensorflow(tmp_path, monkeypatch):
    @tf.function(input_signature=[tf.TensorSpec((1, 2))])
    def serve(x):
        tf.io.write_file(str(tmp_path / "written"), "text")
        return x

    tf.saved_model.save(tf.Module(), str(tmp_path), serve)
    with pytest.raises(EdgeDNNError, match="WriteFile"):
        read(tmp_path)
    assert not (tmp_path / "written").exists()
    (tmp_path / "saved_model.pb").write_bytes(b"damaged")
    with pytest.raises(EdgeDNNError, match="cannot convert"):
        read(tmp_path)
    monkeypatch.setattr(saved_model, "find_spec", lambda name: None)
    with pytest.raises(EdgeDNNError, match="pip install tensorflow"):
        read(tmp_path)
