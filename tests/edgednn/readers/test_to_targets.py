"""Layers that take a detour through other ops: against their own runtime, and then compiled for both targets."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from edgednn.graph import ops
from edgednn.graph.simplify import simplify
from edgednn.inputs.image.input_range.evidence import own_scaling
from edgednn.pipeline.conversion import convert
from edgednn.readers import read
from tests.support.keras_networks import save
from tests.support.onnx_models import Builder, run_onnx


def conv(m, x, outputs, inputs, **options):
    return m.Relu(m.Conv(x, m.weights(outputs, inputs, 1, 1), m.weights(outputs) + 1, **options))


def shuffled(m, x, groups=2):
    return m.Reshape(m.Transpose(m.Reshape(x, [1, groups, -1, 6, 8]), perm=[0, 2, 1, 3, 4]), [1, -1, 6, 8])


def shufflenet_v2(m):
    x = m.Concat(conv(m, "x", 8, 3), conv(m, "x", 8, 3), axis=1)
    for _ in range(4):
        kept, changed = m.Split(shuffled(m, x), [8, 8], axis=1, outputs=2)
        x = m.Concat(kept, conv(m, changed, 8, 8), axis=1)
    x = m.Conv(m.MaxPool(shuffled(m, x), kernel_shape=[2, 2]), m.weights(16, 1, 3, 3), group=16)
    return conv(m, x, 4, 16)


def shufflenet_v1(m):
    x = shuffled(m, conv(m, conv(m, "x", 24, 3), 24, 8, group=3), groups=3)
    return conv(m, m.Conv(x, m.weights(24, 1, 3, 3), group=24), 12, 8, group=3)


def even_and_odd(m):
    pairs = m.Transpose(m.Reshape(conv(m, "x", 8, 3), [4, 2, 48]), perm=[1, 0, 2])
    even, odd = (m.Gather(m.Reshape(pairs, [2, 1, 4, 6, 8]), index) for index in (0, 1))
    return m.Add(even, conv(m, odd, 4, 4))


def attention(m):
    x = m.Reshape(m.Conv("x", m.weights(24, 3, 1, 1)), [1, 2, 12, 48])
    q, k, v = m.Split(x, [3, 3, 6], axis=2, outputs=3)
    weights = m.Softmax(m.Mul(m.MatMul(m.Transpose(q, perm=[0, 1, 3, 2]), k), 0.6))
    mixed = m.Reshape(m.MatMul(v, m.Transpose(weights, perm=[0, 1, 3, 2])), [1, 12, 6, 8])
    return conv(m, m.Add(mixed, m.Reshape(v, [1, 12, 6, 8])), 4, 12)


def layer_norm(m):
    x = m.Transpose(m.Conv("x", m.weights(12, 3, 3, 3)), perm=[0, 2, 3, 1])
    return m.MatMul(m.LayerNormalization(x, m.weights(12), m.weights(12), epsilon=0.1), m.weights(12, 5))


def resized(mode, height, width):
    return lambda m: conv(m, m.Resize(conv(m, "x", 4, 3), "", "", [1, 4, height, width], mode=mode), 4, 4)


MODELS = {
    **{build.__name__: build for build in (shufflenet_v2, shufflenet_v1, even_and_odd, attention, layer_norm)},
    **{
        f"{mode} to {size}": resized(mode, *size) for mode in ("linear", "nearest") for size in ((3, 2), (2, 4), (5, 7))
    },
}


@pytest.mark.parametrize("name", MODELS)
def test_both_targets_follow_onnx_runtime(name, tmp_path):
    model = Builder([1, 3, 6, 8])
    source = model.check(tmp_path, MODELS[name](model))
    images = np.random.default_rng(0).integers(0, 256, (64, 6, 8, 3), np.uint8)
    x = images[:1].astype(np.float32) / 64 - 2
    (expected,) = run_onnx(tmp_path / "model.onnx", np.moveaxis(x, -1, 1))
    np.testing.assert_allclose(simplify(source.graph).evaluate(x)[0], expected, atol=1e-4)

    build = convert(tmp_path / "model.onnx", images, tmp_path, input_range=(-2, 2), force=True)

    assert {file.target: file.fidelity[0].sqnr_db > 25 for file in build.files} == {"k210": True, "tflite": True}


def test_a_shuffle_leaves_only_slices(tmp_path):
    model = Builder([1, 3, 6, 8])
    graph = simplify(model.check(tmp_path, shufflenet_v2(model)).graph)
    kinds = [type(node.op) for node in graph.nodes[:-1]]
    assert set(kinds) == {ops.Input, ops.Conv, ops.Slice, ops.Concat, ops.MaxPool}
    assert kinds.count(ops.Conv) == 8


@pytest.mark.parametrize("library", [keras, tf_keras])
def test_caffe_preprocessing_folds_into_the_first_layer_and_tells_the_range(library, tmp_path):
    image = library.Input((6, 8, 3))
    model = library.Model(image, library.layers.Conv2D(4, 3)(library.applications.vgg16.preprocess_input(image)))
    graph = read(save(model, tmp_path / "model.h5")).graph
    x = np.random.default_rng(0).uniform(0, 255, (2, 6, 8, 3)).astype(np.float32)
    np.testing.assert_allclose(simplify(graph).evaluate(x)[0], model(x), atol=1e-3)
    assert {type(node.op) for node in simplify(graph).nodes} <= {ops.Input, ops.Affine, ops.Conv}
    assert own_scaling(graph, 3).suggestion.input_range == (0, 255)


@pytest.mark.parametrize(("library", "epsilon"), [(keras, 1e-3), (tf_keras, 1e-3), (tf_keras, 1e-6)])
def test_layer_normalization_as_tflite_spells_it(library, epsilon, tmp_path):
    stack = [library.Input((3, 4, 5)), library.layers.LayerNormalization(epsilon=epsilon), library.layers.ReLU()]
    model, rng = library.Sequential(stack), np.random.default_rng(0)
    model.set_weights([rng.normal(size=weights.shape) for weights in model.weights])
    (tmp_path / "model.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    x = rng.normal(size=(2, 3, 4, 5)).astype(np.float32) / 10
    np.testing.assert_allclose(read(tmp_path / "model.tflite").graph.evaluate(x)[0], model(x), atol=1e-4)


def test_layer_normalization_before_opset_17(tmp_path):
    m = Builder([1, 4, 3, 3], opset=13)
    centred = m.Sub("x", m.ReduceMean("x", axes=[1]))
    variance = m.ReduceMean(m.Pow(centred, 2.0), axes=[1])
    m.check(tmp_path, m.Mul(m.Div(centred, m.Sqrt(m.Add(variance, 0.01))), m.weights(4, 1, 1)))


@pytest.mark.parametrize("settings", [{}, {"axis": [1, 2], "center": False}, {"axis": 1, "epsilon": 0.5}])
def test_keras_layer_normalization(settings, tmp_path):
    model = keras.Sequential([keras.Input((3, 5)), keras.layers.LayerNormalization(**settings)])
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(size=weights.shape) for weights in model.weights])
    x = rng.normal(size=(2, 3, 5)).astype(np.float32)
    np.testing.assert_allclose(read(save(model, tmp_path / "model.keras")).graph.evaluate(x)[0], model(x), atol=1e-5)
