"""Recurrent layers against Keras, ONNX Runtime and LiteRT, and then compiled for both targets."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from edgednn import export
from edgednn.analysis.verification import verify
from edgednn.errors import UnsupportedLayers
from edgednn.graph.simplify import simplify
from edgednn.pipeline.conversion import convert
from edgednn.readers import read
from firmware_sim.formats import tflite
from tests.support.c_programs import outputs_on_host
from tests.support.keras_networks import save
from tests.support.micro_oracle import run_in_tflite_micro
from tests.support.onnx_models import Builder

either_keras = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
GATES = {"LSTM": 4, "GRU": 3, "RNN": 1}


def randomised(model):
    rng = np.random.default_rng(0)
    model.set_weights([rng.normal(0, 0.5, weights.shape) for weights in model.weights])
    return model, rng.normal(size=(2, *model.input_shape[1:])).astype(np.float32)


@either_keras
def test_keras_layers(k, tmp_path):
    x, n = k.Input((4, 3)), k.layers
    layers = [
        n.LSTM(2, return_state=True, dropout=0.5),
        n.LSTM(2, activation="relu", recurrent_activation="hard_sigmoid", return_sequences=True, go_backwards=True),
        n.GRU(2, return_sequences=True),
        n.GRU(2, reset_after=False),
        n.GRU(2, use_bias=False, go_backwards=True),
        n.SimpleRNN(2, return_sequences=True),
        n.Bidirectional(n.LSTM(2, return_sequences=True, return_state=True)),
        n.Bidirectional(n.GRU(2), merge_mode="ave"),
        n.Bidirectional(n.SimpleRNN(2, use_bias=False, return_sequences=True), merge_mode=None),
        k.Sequential([k.Input((4, 3)), n.Bidirectional(n.GRU(2, return_sequences=True)), n.LSTM(2), n.Dense(2)]),
    ]
    model, samples = randomised(k.Model(x, tf.nest.flatten([layer(x) for layer in layers])))
    expected = model(samples)
    for suffix in (".h5", ".keras"):
        graph = read(save(model, tmp_path / f"model{suffix}")).graph
        for form in (graph, simplify(graph)):
            for ours, theirs in zip(form.evaluate(samples), expected, strict=True):
                np.testing.assert_allclose(ours, np.asarray(theirs), atol=1e-4, strict=True)


@either_keras
@pytest.mark.parametrize(
    ("steps", "build", "message"),
    [
        (4, lambda n, x: n.LSTM(2, stateful=True, name="memory")(x), "stateful=True"),
        (4, lambda n, x: n.GRU(3, name="memory")(x, initial_state=n.GlobalMaxPooling1D()(x)), "initial.state"),
        (4, lambda n, x: n.GRU(2)(n.Masking(name="memory")(x)), "without a mask"),
        (4, lambda n, x: n.RNN(n.LSTMCell(2), name="memory")(x), "Use LSTM"),
        (257, lambda n, x: n.SimpleRNN(2, name="memory")(x), "the limit is 256"),
    ],
)
def test_keras_variants_are_refused_by_name(k, steps, build, message, tmp_path):
    x = k.Input((steps, 3), batch_size=1)
    with pytest.raises(UnsupportedLayers, match=f"memory.*{message}"):
        read(save(k.Model(x, build(k.layers, x)), tmp_path / "model.keras"))


def onnx_layer(m, kind, *operands, units=5, **options):
    """As PyTorch exports it with batch_first."""
    count, width = 1 + (options.get("direction") == "bidirectional"), GATES[kind] * units
    weights = [3 * m.weights(count, width, size) for size in (m.shape[2], units)]
    x, outputs = m.Transpose("x", perm=[1, 0, 2]), 2 + (kind == "LSTM")
    bias = m.weights(count, 2 * width)
    return getattr(m, kind)(x, *weights, bias, *operands, hidden_size=units, outputs=outputs, **options)


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(("kind", "options"), [*((kind, {}) for kind in GATES), ("GRU", {"linear_before_reset": 1})])
def test_onnx_operators(kind, options, direction, tmp_path):
    m = Builder(["n", 4, 3])
    steps, *states = onnx_layer(m, kind, direction=direction, **options)
    m.check(tmp_path, m.Transpose(steps, perm=[2, 0, 1, 3]), *(m.Transpose(x, perm=[1, 0, 2]) for x in states))


def test_onnx_activations_and_a_state_of_zeros(tmp_path):
    m = Builder([1, 4, 3])
    _, last = onnx_layer(m, "RNN", "", np.zeros((2, 1, 5)), direction="bidirectional", activations=["Relu", "Tanh"])
    m.check(tmp_path, m.Transpose(last, perm=[1, 0, 2]))


@pytest.mark.parametrize(
    ("operands", "options", "message"),
    [
        ([np.array([2], np.int32)], {}, "sequence_lens"),
        (["", np.ones((1, 1, 5))], {}, "initial state"),
        (["", "", "", np.ones((1, 15))], {}, "peepholes"),
        ([], {"clip": 1.0}, "clip"),
        ([], {"input_forget": 1}, "input_forget"),
        ([], {"activations": ["HardSigmoid", "Tanh", "Tanh"]}, "hardsigmoid"),
    ],
)
def test_onnx_variants_are_refused_by_name(operands, options, message, tmp_path):
    m = Builder([1, 4, 3])
    with pytest.raises(UnsupportedLayers, match=f"memory.*{message}"):
        read(m.save(tmp_path, onnx_layer(m, "LSTM", *operands, name="memory", **options)[0]))


def run_litert(path, x):
    interpreter = tf.lite.Interpreter(str(path))
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.get_tensor(interpreter.get_output_details()[0]["index"])


def test_tflite_lstm(tmp_path):
    n, path = tf_keras.layers, tmp_path / "model.tflite"
    stack = [tf_keras.Input((4, 3), batch_size=1), n.LSTM(5, return_sequences=True), n.LSTM(2, go_backwards=True)]
    model, x = randomised(tf_keras.Sequential(stack))
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    assert "UNIDIRECTIONAL_SEQUENCE_LSTM" in {operator.kind for operator in tflite.loads(path.read_bytes()).operators}
    np.testing.assert_allclose(read(path).graph.evaluate(x[:1])[0], run_litert(path, x[:1]), atol=1e-4)


@pytest.mark.parametrize("unroll", [False, True], ids=["loops", "unrolled"])
def test_what_keras_3_exports_to_tflite(unroll, tmp_path):
    n, path, options = keras.layers, tmp_path / "model.tflite", {"unroll": unroll, "return_sequences": True}
    stack = [n.Bidirectional(n.GRU(2, **options)), n.SimpleRNN(3, **options), n.LSTM(2, unroll=unroll)]
    model, x = randomised(keras.Sequential([keras.Input((4, 3), batch_size=1), *stack]))
    path.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
    assert ("WHILE" in {operator.kind for operator in tflite.loads(path.read_bytes()).operators}) != unroll
    np.testing.assert_allclose(read(path).graph.evaluate(x[:1])[0], run_litert(path, x[:1]), atol=1e-5)


def test_a_loop_that_depends_on_the_input_is_refused(tmp_path):
    @tf.function(input_signature=[tf.TensorSpec((1, 3))])
    def halve(x):
        return tf.while_loop(lambda i, x: (i < 5) & (tf.reduce_max(x) > 1), lambda i, x: (i + 1, x / 2), (0, x))[1]

    converter = tf.lite.TFLiteConverter.from_concrete_functions([halve.get_concrete_function()], halve)
    (tmp_path / "model.tflite").write_bytes(converter.convert())
    with pytest.raises(UnsupportedLayers, match="WHILE is not supported"):
        read(tmp_path / "model.tflite")


def test_a_public_quantized_lstm(corpus):
    path, images = corpus / "zoo/lstm_mnist.tflite", np.load(corpus / "data/mnist_test.npz")["x"][:20, ..., 0]
    expected = np.concatenate([run_litert(path, image[None]) for image in images]) / 256
    np.testing.assert_allclose(read(path).graph.evaluate(images / 255)[0], expected, atol=0.1)


def test_verify_starts_each_sample_from_zero(corpus, tmp_path):
    images = np.load(corpus / "data/mnist_test.npz")["x"][:64]
    result = verify(convert(corpus / "zoo/lstm_mnist.tflite", images, tmp_path, target="tflite"), images)
    assert (result.float_runtime[:6], result.files[0].agreement) == ("LiteRT", 100)


@pytest.mark.parametrize("kind", GATES)
def test_both_targets_follow_float_and_a_tflite_holds_the_weights_once(kind, tmp_path):
    m = Builder([1, 8, 6])
    source = m.save(tmp_path, m.Reshape(onnx_layer(m, kind, units=9)[1], [1, 9]))
    build = convert(source, m.random.normal(size=(128, 8, 6)).astype(np.float32), tmp_path)
    assert {file.target: file.fidelity[0].sqnr_db > 20 for file in build.files} == {"k210": True, "tflite": True}
    tensors = tflite.loads(data := (tmp_path / "model.tflite").read_bytes()).tensors
    assert len({x.data.tobytes() for x in tensors if x.shape == (9, 9)}) == GATES[kind]
    codes = m.random.integers(-128, 128, (4, 8, 6), np.int8)
    (wanted,) = run_in_tflite_micro(data, codes)
    source = export(build, tmp_path, "m", standalone=True).source
    np.testing.assert_array_equal(outputs_on_host(source, codes, [9], flags=()).view(np.int8), wanted.reshape(4, 9))
