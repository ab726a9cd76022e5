"""Files that TensorFlow's converter wrote."""

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from edgednn.graph import ops
from edgednn.graph.simplify import simplify
from edgednn.readers import read, tflite
from firmware_sim.formats.tflite import loads
from tests.support.onnx_models import nodes_of
from tests.support.tflite_models import compare_with_litert, run_litert


@pytest.mark.parametrize("name", ["iris_v4", "ulffd_landmark"])
def test_float_files(name, corpus):
    path = corpus / "kmodel" / f"{name}.tflite"
    source = read(path)
    compare_with_litert(source, path.read_bytes(), np.random.default_rng(0).random((1, *source.graph.input.shape)))


@pytest.mark.parametrize("name", ["kws_float32", "kws_int8"])
def test_keyword_spotters_agree_with_litert(name, corpus):
    path = corpus / "tflite" / f"{name}.tflite"
    x, (expected,) = run_litert(path.read_bytes(), np.load(corpus / "data" / "kws_calib.npz")["x"])
    (scores,) = read(path).graph.evaluate(x)
    assert (scores.argmax(1) == expected.argmax(1)).mean() >= 0.97
    assert np.abs(scores - expected).mean() < 0.005


@pytest.mark.parametrize("name", ["person_detect", "micro_speech", "mnist_dw_q", "resnet8_int8", "vww_96_int8"])
def test_int8_files_keep_their_scales_and_answers(name, corpus):
    source, recorded = read(corpus / "tflite" / f"{name}.tflite"), np.load(corpus / "tflite" / f"{name}.npz")
    graph = simplify(source.graph)
    assert all(node.qparams is not None for node in graph.nodes)
    for node in nodes_of(source, ops.Weighted):
        codes = node.op.weights / node.op.weight_scale
        np.testing.assert_allclose(codes, np.clip(np.rint(codes), -127, 127), atol=1e-3)

    # Rounding with the quantization parameters that were read comes within a few roundings of the integer runtime.
    qparams, codes = graph.input.qparams, recorded["inputs"].reshape(4, *graph.input.shape)
    values = {graph.input: (codes + 128.0 - qparams.zero_point) * qparams.scale}
    for node in graph.nodes[1:]:
        steps = np.rint(node.op.evaluate(*(values[x].astype(np.float32) for x in node.inputs)) / node.qparams.scale)
        values[node] = np.clip(steps, -node.qparams.zero_point, 255 - node.qparams.zero_point) * node.qparams.scale
    np.testing.assert_allclose(values[graph.outputs[0]] * 256 - 128, recorded["output_0"].reshape(4, -1), atol=25)


def test_what_the_converter_makes_of_keras_3():
    import keras
    import tensorflow as tf
    from keras import layers

    keras.utils.set_random_seed(0)
    image = layers.Input((7, 8, 3))
    x = layers.Conv2D(4, 3, dilation_rate=2, padding="same", activation="relu")(image)
    x = layers.Reshape((-1, 4))(layers.UpSampling2D((2, 3))(x))
    x = layers.MaxPooling1D()(layers.Conv1D(2, 3, dilation_rate=5, padding="causal")(x))
    model = keras.Model(image, layers.Dense(3)(layers.Flatten()(x)))
    data = tf.lite.TFLiteConverter.from_keras_model(model).convert()

    source = tflite.parse(data, "model").read()

    compare_with_litert(source, data, np.random.default_rng(0).normal(size=(2, 7, 8, 3)))
    kinds = [type(node.op) for node in simplify(source.graph).nodes if not isinstance(node.op, ops.Reshape)]
    assert kinds == [ops.Input, ops.Conv, ops.Resize, ops.Conv, ops.MaxPool, ops.Dense]


def test_mediapipes_transposed_convolution(corpus):
    """LiteRT has it only in XNNPACK."""
    path = corpus / "zoo" / "selfie_seg.tflite"
    interpreter = Interpreter(str(path))
    interpreter.allocate_tensors()
    image = Image.open(min((corpus / "data" / "faces").rglob("*.jpg"))).convert("RGB").resize((256, 256))
    x = np.asarray(image, np.float32)[None] / 255
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    expected = interpreter.get_tensor(interpreter.get_output_details()[0]["index"])
    assert np.ptp(expected) > 0.5
    np.testing.assert_allclose(read(path).graph.evaluate(x)[0], expected, atol=1e-3)


@pytest.mark.parametrize("block", [1, 4], ids=["single weights", "blocks"])
def test_sparse_weights_are_put_in_their_places(block, tmp_path):
    import keras
    import tensorflow as tf

    random, image = np.random.default_rng(0), keras.Input((4, 4, 32), batch_size=1)
    model = keras.Model(image, keras.layers.Dense(64)(keras.layers.Flatten()(keras.layers.Conv2D(16, 1)(image))))
    for layer in (model.layers[1], model.layers[3]):
        *_, inputs, outputs = layer.kernel.shape
        kept = (random.random((inputs // block, outputs)) < 0.1).repeat(block, axis=0)
        layer.kernel.assign(random.standard_normal(layer.kernel.shape) * kept)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    converter.optimizations = [tf.lite.Optimize.EXPERIMENTAL_SPARSITY]
    data, x = converter.convert(), random.random((2, 4, 4, 32), np.float32)
    assert sum(tensor.places is not None for tensor in loads(data).tensors) == 2
    (tmp_path / "sparse.tflite").write_bytes(data)
    (result,) = read(tmp_path / "sparse.tflite").graph.evaluate(x)
    np.testing.assert_allclose(result, model(x), atol=1e-4)
