"""Files in the layout of Keras 2.0 to 2.3, whose layers depend on the release and the backend."""

import json

import h5py
import numpy as np
import pytest
import tensorflow as tf

from edgednn.analysis.float_runtimes import best_runtime
from edgednn.errors import UnsupportedLayers
from edgednn.readers import read

X = np.random.default_rng(0).normal(size=(2, 6, 6, 1)).astype(np.float32)
KERNEL = np.arange(9, dtype=np.float32).reshape(3, 3, 1, 1)


def layer(kind, name, **settings):
    return {"class_name": kind, "config": {"name": name, "batch_input_shape": [None, 6, 6, 1], **settings}}


def conv(name="conv", kind="Conv2D", **settings):
    return layer(kind, name, filters=1, kernel_size=[3, 3], use_bias=False, **settings)


def sequential(*layers):
    return {"class_name": "Sequential", "config": list(layers)}


def save(folder, version, backend, model, groups):
    with h5py.File(folder / "model.h5", "w") as file:
        file.attrs.update(keras_version=version, backend=backend, model_config=json.dumps(model))
        file.create_group("model_weights").attrs["layer_names"] = np.array(list(groups), "S")
        for name, arrays in groups.items():
            group = file.create_group(f"model_weights/{name}")
            group.attrs["weight_names"] = np.array(list(arrays), "S")
            group.update(arrays)
    return folder / "model.h5"


@pytest.mark.parametrize(
    ("version", "centres"), [("2.2.4", False), ("2.3.1", False), ("2.3.0-tf", True), ("2.4.0", True), ("2.13.1", True)]
)
def test_bilinear_upsampling_follows_the_release(version, centres, tmp_path):
    model = sequential(layer("UpSampling2D", "up", size=[2, 3], interpolation="bilinear"))
    source = read(path := save(tmp_path, version, "tensorflow", model, {"up": {}}))
    expected = tf.compat.v1.image.resize_bilinear(X, (12, 18), half_pixel_centers=centres)
    np.testing.assert_allclose(source.graph.evaluate(X)[0], expected, atol=1e-5)
    if not centres:
        np.testing.assert_allclose(best_runtime(path, source, X).run(X)[0], expected, atol=1e-5)


@pytest.mark.parametrize(("backend", "step"), [("theano", -1), ("cntk", 1), ("tensorflow", 1)])
def test_theano_convolves_where_others_correlate(backend, step, tmp_path):
    model = sequential(conv(padding="same"), conv("up", "Conv2DTranspose"))
    path = save(tmp_path, "2.0.8", backend, model, {"conv": {"conv/kernel": KERNEL}, "up": {"up/kernel": KERNEL}})
    kernel = KERNEL[::step, ::step]
    expected = tf.nn.conv2d_transpose(tf.nn.conv2d(X, kernel, 1, "SAME"), kernel, (2, 8, 8, 1), 1, "VALID")
    np.testing.assert_allclose(read(path).graph.evaluate(X)[0], expected, atol=1e-3)


@pytest.mark.parametrize(
    "entry",
    [
        conv(padding="same", strides=[2, 2]),
        layer("MaxPooling2D", "conv", pool_size=[2, 2], padding="same"),
        layer("UpSampling2D", "conv", interpolation="bilinear"),
    ],
)
def test_what_theano_did_otherwise_is_refused(entry, tmp_path):
    with pytest.raises(UnsupportedLayers, match=r"(?i)theano"):
        read(save(tmp_path, "2.2.4", "theano", sequential(entry), {"conv": {"conv/kernel": KERNEL}}))


def test_nested_sequentials_without_names_get_their_weights_in_order(tmp_path):
    relu = layer("ReLU", "relu", max_value={"type": "ndarray", "value": 6.0})
    model = sequential(sequential(conv("a")), relu, sequential(sequential(conv("b"))))
    groups = {"input_1": {}, "sequential_7": {"a/kernel:0": KERNEL}, "relu": {}, "head": {"b/kernel:0": 1 - KERNEL}}
    expected = tf.nn.conv2d(tf.nn.relu6(tf.nn.conv2d(X, KERNEL, 1, "VALID")), 1 - KERNEL, 1, "VALID")
    source = read(save(tmp_path, "2.2.0", "tensorflow", model, groups))
    np.testing.assert_allclose(source.graph.evaluate(X)[0], expected, atol=1e-3)
