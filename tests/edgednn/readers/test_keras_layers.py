"""The Keras reader against Keras 3 and tf_keras, in both file formats."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from edgednn.errors import UnsupportedLayers
from edgednn.readers import read
from edgednn.readers.keras.activations import NAMES
from edgednn.readers.keras.layers import LAYERS
from tests.support import keras_zoo
from tests.support.keras_networks import Case, generate, predict, save, with_sane_weights

either_keras = pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])


def assert_matches(graph, samples, expected, tolerance=1e-4):
    for ours, theirs in zip(graph.evaluate(samples), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)


def check(model, folder, suffixes=(".h5", ".keras"), samples=None):
    case = Case(model, None)
    if samples is None:
        samples = 2 * with_sane_weights(case, np.random.default_rng(0)).samples(3)
    expected = predict(model, samples)
    for suffix in suffixes:
        source = read(save(model, folder / f"model{suffix}"))
        assert_matches(source.graph, samples, expected)
    return source


def side_by_side(k, shape, functions):
    x = k.Input(shape)
    return k.Model(x, [function(x) for function in functions])


@either_keras
@pytest.mark.parametrize("seed", range(12))
def test_generated_networks(k, seed, tmp_path):
    case = generate(k, seed + 100 * (k is keras))
    check(case.model, tmp_path, samples=case.samples(3))


@pytest.mark.parametrize(
    "name", ["mnist_valid", "mnist_dw", "mnist_resnet", "resnet8", "vww_96", "ad01", "mbnet128_0.25"]
)
def test_corpus(corpus, name):
    path = corpus / "keras" / f"{name}.h5"
    model = tf_keras.models.load_model(path, compile=False)
    samples = Case(model, None if name == "ad01" else (0, 1)).samples(2)
    assert_matches(read(path).graph, samples, predict(model, samples))


@either_keras
@pytest.mark.parametrize("name", ["MobileNet", "MobileNetV2", "MobileNetV3Small"])
def test_applications(k, name, tmp_path):
    model = getattr(k.applications, name)((64, 64, 3), alpha=0.35, weights=None, classes=5, classifier_activation=None)
    case = with_sane_weights(Case(model, (0, 255)), np.random.default_rng(0), batch=8)
    check(model, tmp_path, [".keras" if k is keras else ".h5"], case.samples(2))


@pytest.mark.parametrize("name", ["lenet5", "unet", "conv1d_sensor"])
def test_zoo(name, tmp_path):
    case = keras_zoo.build(keras, name, batch=2)
    check(case.model, tmp_path, [".keras"], case.samples(1))


@either_keras
def test_activations(k, tmp_path):
    layers = k.layers
    named = [layers.Activation(name) for name in NAMES if hasattr(k.activations, name)]
    configured = [
        layers.ReLU(max_value=1.5, negative_slope=0.2),
        layers.ReLU(negative_slope=0.1),
        layers.ReLU(max_value=0.5),
        layers.LeakyReLU(0.05),
        layers.ELU(0.7),
        layers.PReLU(),
        layers.PReLU(shared_axes=[2]),
        layers.Softmax(1),
        layers.Softmax([1, 2]),
        layers.Dense(3, activation=layers.LeakyReLU(0.1)),
    ]
    assert len(named) >= 12
    check(side_by_side(k, (3, 4, 5), named + configured), tmp_path)


@either_keras
def test_transposed_convolutions(k, tmp_path):
    layers = [
        k.layers.Conv2DTranspose(2, size, strides=stride, padding=padding, output_padding=extra, activation="relu")
        for size, stride, extra in [(3, 2, 1), (3, 2, 0), ((5, 3), (3, 2), (2, 0)), (1, 3, None), (4, 2, 1), (2, 3, 2)]
        for padding in ("same", "valid")
    ]
    check(side_by_side(k, (3, 4, 5), layers), tmp_path, [".h5"])


@either_keras
def test_geometry_and_scaling(k, tmp_path):
    layers = k.layers
    functions = [
        layers.Permute((3, 1, 2)),
        layers.Reshape((-1, 6)),
        layers.Identity(),
        layers.Resizing(5, 13),
        layers.Resizing(14, 4, interpolation="nearest"),
        layers.Resizing(4, 8, crop_to_aspect_ratio=True),
        layers.CenterCrop(4, 5),
        layers.CenterCrop(9, 5),
        layers.RandomCrop(*((7, 10) if k is keras else (4, 4))),
        layers.ZeroPadding2D(((1, 0), (2, 3))),
        layers.Cropping2D((1, 2)),
        layers.Rescaling(1 / 255, -0.5),
        layers.Rescaling([1.0, 2.0, 3.0]),
        layers.Normalization(mean=[1.0, 2.0, 3.0], variance=[4.0, 0.5, 1.0]),
        layers.Normalization(axis=None, mean=2.0, variance=9.0, invert=True),
        layers.BatchNormalization(axis=1, center=False),
        layers.BatchNormalization(scale=False, renorm=True),
        layers.UnitNormalization(),
        layers.UnitNormalization(axis=[1, 3]),
    ]
    check(side_by_side(k, (7, 10, 3), functions), tmp_path)


@either_keras
def test_training_only_layers_do_nothing(k, tmp_path):
    needs_amount = (
        "Dropout",
        "Dropout2D",
        "Noise",
        "Brightness",
        "Contrast",
        "Rotation",
        "Zoom",
        "Height",
        "Width",
        "Hue",
    )
    needs_amount += ("Saturation", "Sharpness", "Degeneration")
    arguments = {"RandomTranslation": (0.2, 0.2), "RandomPosterization": (4,)}
    kinds = [kind for kind in LAYERS["Training only (dropped)"] if hasattr(k.layers, kind) and "1D" not in kind]
    stack = [getattr(k.layers, kind)(*arguments.get(kind, [0.3] * kind.endswith(needs_amount))) for kind in kinds]
    x = y = k.Input((8, 8, 3))
    for layer in stack:
        y = layer(y)
    model = k.Model(x, k.layers.Dense(2)(y))
    source = check(model, tmp_path, [".keras"], Case(model, (0, 1)).samples(2))
    assert len(source.graph.nodes) == 2


@either_keras
def test_arithmetic_on_tensors(k, tmp_path):
    functions = [
        lambda x: (1 - x / 4) * np.float32([1, 2, 3, 4]) + x,
        lambda x: -x * x - 3,
        lambda x: abs(x)[:, 1:, ::-2],
        lambda x: x[:, 0, None, :, -1],
    ]
    if k is keras:
        o = keras.ops
        functions += [
            lambda x: o.concatenate([o.mean(x, axis=(1, 2)), o.max(o.sum(x, axis=1), axis=1)], axis=-1),
            lambda x: o.pad(o.clip(x, -1, 0.5), [[0, 0], [1, 0], [0, 2], [0, 0]]),
            lambda x: o.squeeze(o.expand_dims(o.transpose(x, (0, 3, 1, 2)), 2), 2),
            lambda x: o.reshape(o.maximum(o.minimum(x, 1.0), np.float32([0, -1, 0, 1])), (-1, 15, 4)),
            lambda x: o.gelu(o.leaky_relu(o.cast(x, "float32"), 0.1)) + o.hard_sigmoid(x) + o.relu6(x) + o.relu(x),
            lambda x: o.softmax(o.split(x, [1, 3], axis=3)[1], axis=1)[..., :1],
        ]
    else:
        functions += [
            lambda x: tf.concat([tf.reduce_mean(x, [1, 2]), tf.reduce_max(tf.reduce_sum(x, 1), 1)], axis=-1),
            lambda x: tf.pad(tf.clip_by_value(x, -1, 0.5), [[0, 0], [1, 0], [0, 2], [0, 0]]),
            lambda x: tf.squeeze(tf.expand_dims(tf.transpose(x, (0, 3, 1, 2)), 2), 2),
            lambda x: tf.reshape(tf.maximum(tf.minimum(x, 1.0), [0.0, -1.0, 0.0, 1.0]), (-1, 15, 4)),
            lambda x: tf.nn.gelu(tf.nn.leaky_relu(tf.cast(x, "float32"), 0.1)) + tf.nn.relu6(x) + tf.sigmoid(x),
            lambda x: tf.nn.softmax(tf.split(x, [1, -1, 1], axis=3)[1], axis=1),
            lambda x: tf.math.l2_normalize(x, axis=-1),
        ]
    check(side_by_side(k, (3, 5, 4), functions), tmp_path)


@either_keras
def test_nested_and_shared_layers_with_dict_outputs(k, tmp_path):
    layers = k.layers
    a, b, x = k.Input((4,)), k.Input((4,)), k.Input((4,))
    twice = layers.Dense(4)
    core = k.Sequential([layers.Dense(4, trainable=False), layers.BatchNormalization(), layers.Dense(4)])
    pair = k.Model([a, b], [core(layers.Dense(4)(a)), layers.Dense(4)(layers.Subtract()([a, b]))])
    first, second = pair([x, twice(twice(x))])
    model = k.Model(x, {"z": layers.Dense(2)(first), "a": pair([second, first])[1]})
    assert check(model, tmp_path).output_names == ("a", "z")


@either_keras
def test_a_layer_shared_between_models(k, tmp_path):
    shared, x = k.layers.Dense(4), k.Input((4,))
    left, right = (k.Sequential([k.Input((4,)), shared, k.layers.Dense(4)]) for _ in range(2))
    check(k.Model(x, right(left(x))), tmp_path)


def test_layers_renamed_after_building(tmp_path):
    layers = tf_keras.layers
    base = tf_keras.Sequential([tf_keras.Input((4,)), layers.Dense(4, trainable=False), layers.Dense(4)])
    model = side_by_side(tf_keras, (4,), [base])
    for index, layer in enumerate(base.layers):
        layer._name = f"renamed_{index}"
    check(model, tmp_path, [".h5"])


@either_keras
def test_recorded_statistics_become_moments(k, tmp_path):
    samples = np.random.default_rng(0).normal([5, -3], [2, 0.1], (200, 2)).astype(np.float32)
    scaler, norm = k.layers.Normalization(), k.layers.BatchNormalization(epsilon=1.0)
    scaler.adapt(samples)
    model = k.Sequential([k.Input((2,)), scaler, norm])
    norm.set_weights([np.float32(values) for values in ([-2, 1], [0.5, 3], [0, 0], [3, 1])])
    _, scaled, normed = check(model, tmp_path, samples=samples).graph.nodes
    np.testing.assert_allclose([scaled.op.moments.mean, scaled.op.moments.std], [[0, 0], [1, 1]], atol=1e-6)
    np.testing.assert_allclose([normed.op.moments.mean, normed.op.moments.std], [[0.5, 3], [3**0.5, 0.5**0.5]], 1e-6)


def test_low_rank_adaptation_is_merged(tmp_path):
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Conv2D(4, 3), keras.layers.Dense(5)])
    for layer in model.layers:
        layer.enable_lora(2, lora_alpha=3)
    check(model, tmp_path)


@pytest.mark.parametrize("precision", ["mixed_float16", "float16", "bfloat16", "int8"])
def test_reduced_precision(precision, tmp_path):
    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense(5, dtype=None if precision == "int8" else precision, bias_initializer="ones")
    model = keras.Sequential([keras.Input((8,)), dense])
    if precision == "int8":
        model.quantize("int8")
    samples = Case(model, None).samples(3)
    graph = read(save(model, tmp_path / "model.keras")).graph
    assert_matches(graph, samples, predict(model, samples), tolerance=0.03)


@either_keras
def test_dropout_that_stays_on_is_refused(k, tmp_path):
    model = side_by_side(k, (40,), [lambda x: k.layers.Dropout(0.5)(x, training=True)])
    with pytest.raises(UnsupportedLayers, match="training=True"):
        read(save(model, tmp_path / "model.h5"))


@either_keras
@pytest.mark.parametrize("suffix", [".h5", ".keras"])
def test_every_offending_layer_is_named_at_once(k, suffix, tmp_path):
    layers = k.layers
    inner = [layers.GroupNormalization(1, name="norm"), layers.Dense(4, name="fine"), layers.Dense(4, name="diverged")]
    stack = [
        k.Input((8, 8, 3)),
        layers.Lambda(lambda x: x * 2, name="code"),
        layers.UpSampling2D(interpolation="bicubic", name="cubic"),
        k.Sequential(inner),
        layers.ReLU(threshold=1.0, name="jump"),
        layers.Flatten(data_format="channels_first", name="planes"),
    ]
    model = k.Sequential(stack)
    inner[2].bias.assign([0, np.nan, 0, 0])
    with pytest.raises(UnsupportedLayers, match="never run") as caught:
        read(save(model, tmp_path / f"model{suffix}"))
    assert [problem.layer for problem in caught.value.problems] == [
        "code",
        "cubic",
        "norm",
        "diverged",
        "jump",
        "planes",
    ]
