"""Part of a model, and a model at another size, against the same model built that way."""

import json
import shlex
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras
from click.testing import CliRunner

import edgednn
from edgednn.cli import main
from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.readers import read, read_outline
from edgednn.readers.trimming import read_trimmed
from tests.support.keras_networks import save
from tests.support.onnx_models import Builder, evaluate, run_onnx

layers = keras.layers


def images(*shape):
    return np.random.default_rng(0).random((2, *shape), np.float32)


def detector(height, width):
    """With the sizes spelled out as exporters do: a shuffle, an upsampling, a global pooling and a decoding tail."""
    m = Builder([1, 3, height, width])
    rows, columns = height // 2, width // 2
    x = m.Conv("x", m.weights(8, 3, 3, 3), pads=[1] * 4, strides=[2, 2], name="/stem/Conv")
    x = m.Reshape(m.Transpose(m.Reshape(x, [1, 2, 4, rows * columns]), perm=[0, 2, 1, 3]), [1, -1, rows, columns])
    small = m.MaxPool(m.Slice(x, [0, 0], [rows, columns], [2, 3]), kernel_shape=[2, 2], strides=[2, 2])
    x = m.Add(x, m.Resize(small, "", "", [1, 8, rows, columns], name="up"))
    x = m.Mul(x, m.AveragePool(x, kernel_shape=[rows, columns]))
    head = m.Add(m.Conv(x, m.weights(4, 8, 1, 1)), m.weights(4, 1, 1), name="head")
    bins = m.Softmax(m.Reshape(head, [1, 4, 1, rows * columns]), axis=1)
    tail = m.Add(m.Conv(bins, m.weights(1, 4, 1, 1)), m.weights(rows * columns), name="grid")
    return m, head, tail


@pytest.mark.parametrize("size", [(8, 20), (24, 12)])
def test_a_fixed_model_is_cut_at_its_heads_and_resized(size, tmp_path):
    model, _, tail = detector(16, 16)
    path = model.save(tmp_path, model.TopK(tail, [3], outputs=2)[0])
    assert read_outline(path).heads() == ("head",)
    source = read(path, size, outputs=["head"])

    expected, head, _ = detector(*size)
    x = images(3, *size)[:1]
    np.testing.assert_allclose(evaluate(source, x), run_onnx(expected.save(tmp_path, head), x), atol=1e-5)


def test_constants_for_the_old_size_are_refused(tmp_path):
    model, _, tail = detector(16, 16)
    with pytest.raises(UnsupportedLayers, match=r"(?s)at 8x8.*'grid'.*--outputs"):
        read(model.save(tmp_path, tail), (8, 8))


def test_layers_outside_the_part_do_not_matter(tmp_path):
    m = Builder([1, 3, 8, 8])
    inner = m.LRN("x", size=3, name="norm")
    weights = m.weights(2, 3, 1, 1)
    result = m.Conv(inner, weights, name="conv")
    path = m.save(tmp_path, m.Cos(result))
    x = images(3, 8, 8)
    for first, last in (("conv", "conv"), (inner, result)):
        source = read(path, inputs=first, outputs=[last])
        np.testing.assert_allclose(evaluate(source, x)[0], np.einsum("oi,nihw->nohw", weights[..., 0, 0], x), atol=1e-6)
    with pytest.raises(EdgeDNNError, match=r"no layer or tensor 'cnov'.*conv"):
        read(path, outputs=["cnov"])


def keras_model(shape=(8, 8, 3), before=(), after=()):
    keras.utils.set_random_seed(0)
    x = image = keras.Input(shape)
    for layer in before:
        x = layer(x)
    first = layers.Conv2D(4, 3, padding="same", name="first")(x)
    x = keras.Sequential([layers.Conv2D(4, 1, name="inner"), layers.ReLU()], name="block")(first)
    x = layers.AveragePooling2D(x.shape[1:3])(layers.Add()([x, first]))
    x = layers.Dense(3, name="scores")(layers.Flatten()(x))
    for layer in after:
        x = layer(x)
    return keras.Model(image, x)


@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_keras_parts_and_sizes(suffix, tmp_path):
    model = keras_model()
    path, x = save(model, tmp_path / f"model{suffix}"), images(8, 8, 4)
    for first, last in (("block", "block"), ("inner", "inner")):
        layer = model.get_layer("block") if last == "block" else model.get_layer("block").layers[0]
        np.testing.assert_allclose(read(path, inputs=first, outputs=[last]).graph.evaluate(x)[0], layer(x), atol=1e-5)

    larger, x = keras_model((10, 12, 3)), images(10, 12, 3)
    np.testing.assert_allclose(read(path, (10, 12)).graph.evaluate(x)[0], larger(x), atol=1e-5)
    with pytest.raises(EdgeDNNError, match="cannot start at"):
        read(path, inputs=model.get_layer("block").layers[1].name)


@pytest.mark.parametrize("shape", [(20, 30, 3), (None, None, 3)])
def test_preprocessing_and_argmax_are_trimmed(shape, tmp_path):
    before = [layers.RandomFlip(), layers.Resizing(8, 8), layers.Lambda(lambda x: x / 255)]
    model = keras_model(shape, before, [lambda x: keras.ops.argmax(x, axis=-1)])
    source, x = read_trimmed(save(model, tmp_path / "model.keras")), images(8, 8, 3)
    plain = keras.Model(model.get_layer("first").input, model.get_layer("scores").output)
    np.testing.assert_allclose(source.graph.evaluate(x)[0], plain(x), atol=1e-5)


def test_the_size_after_a_lambda_that_resizes_is_asked_for(tmp_path):
    resizing = tf_keras.layers.Lambda(lambda x: tf.image.resize(x, (8, 8)))
    model = tf_keras.Sequential([tf_keras.Input((20, 30, 3)), resizing, tf_keras.layers.Conv2D(2, 3)])
    with pytest.raises(EdgeDNNError, match="--input-size"):
        read_trimmed(path := save(model, tmp_path / "model.h5"))
    assert read_trimmed(path, (8, 8)).graph.outputs[0].shape == (6, 6, 2)


def test_a_lambda_on_features_is_not_cut_unasked(tmp_path):
    model = keras.Sequential([keras.Input([3]), layers.Lambda(lambda x: x / 9), layers.Dense(2, name="out")])
    with pytest.raises(UnsupportedLayers, match="--inputs out"):
        read_trimmed(save(model, tmp_path / "model.keras"))


def test_the_hint_can_be_pasted_and_verify_cuts_alike(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    m = Builder([1, 4])
    m.save(tmp_path, m.Cos(m.Gemm(m.Sin("x"), m.weights(4, 1), name="my layer"), name="wave"))
    np.save("x.npy", m.weights(200, 4))
    command = ["convert", "model.onnx", "--data", "x.npy"]
    with pytest.raises(UnsupportedLayers, match=r"--inputs .* --outputs") as refusal:
        edgednn.convert("model.onnx", "x.npy")

    assert CliRunner().invoke(main, command + shlex.split(str(refusal.value).rpartition(": ")[2])).exit_code == 0

    assert json.loads((tmp_path / "model.edgednn.json").read_text())["part"]["outputs"] == ["my layer"]
    assert CliRunner().invoke(main, ["verify", "--data", "x.npy"]).exit_code == 0


def test_a_model_too_large_for_the_kpu_is_told_a_size_that_fits(tmp_path):
    m = Builder([1, 3, 100, 600])
    path = m.save(tmp_path, m.Conv("x", m.weights(2, 3, 3, 3), strides=[2, 2]))
    convert = partial(edgednn.convert, path, None, tmp_path, target="k210", input_kind="image", input_range=(0, 1))
    with pytest.raises(EdgeDNNError, match="--input-size 96x512"):
        convert()
    assert convert(input_size=(96, 512)).manifest.input.shape == (96, 512, 3)


def test_every_public_model_reads_up_to_its_heads(corpus):
    for path in sorted((corpus / "zoo").glob("*.tflite")):
        heads = read_outline(path).heads()
        assert read(path, outputs=heads).output_names == heads
