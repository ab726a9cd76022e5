"""Well-known architectures at their real sizes, with generated weights: `build(keras, "lenet5")`."""

from functools import partial

import numpy as np

from tests.support.keras_networks import Case, with_sane_weights

UNIT_RANGE, SIGNED_RANGE, PIXEL_RANGE = (0.0, 1.0), (-1.0, 1.0), (0.0, 255.0)


def mobilenet(keras, alpha):
    return Case(keras.applications.MobileNet((224, 224, 3), alpha, weights=None), SIGNED_RANGE)


def mobilenet_v2(keras):
    return Case(keras.applications.MobileNetV2((224, 224, 3), 0.35, weights=None), SIGNED_RANGE)


def mobilenet_v3_small(keras):
    return Case(keras.applications.MobileNetV3Small((224, 224, 3), weights=None), PIXEL_RANGE)


def _darknet(layers, x, filters, size=3):
    x = layers.Conv2D(filters, size, padding="same", use_bias=False)(x)
    return layers.LeakyReLU(0.1)(layers.BatchNormalization()(x))


def _yolo_trunk(keras):
    """The input, and the maps at strides 16 and 32."""
    layers = keras.layers
    x = image = keras.Input((224, 224, 3))
    for filters in (16, 32, 64, 64):
        x = layers.MaxPooling2D()(_darknet(layers, x, filters))
    fine = _darknet(layers, x, 128)
    x = _darknet(layers, layers.MaxPooling2D()(fine), 128)
    return image, fine, _darknet(layers, layers.MaxPooling2D(strides=1, padding="same")(x), 192)


def tiny_yolo_v2(keras):
    """Five anchors and twenty classes."""
    image, _, x = _yolo_trunk(keras)
    boxes = keras.layers.Conv2D(5 * 25, 1, name="boxes")(_darknet(keras.layers, x, 192))
    return Case(keras.Model(image, boxes), UNIT_RANGE)


def two_head_yolo(keras):
    """Three anchors a head and three classes."""
    layers = keras.layers
    image, fine, x = _yolo_trunk(keras)
    neck = _darknet(layers, x, 96, 1)
    large = layers.Conv2D(3 * 8, 1, name="large")(_darknet(layers, neck, 128))
    joined = layers.Concatenate()([layers.UpSampling2D()(_darknet(layers, neck, 48, 1)), fine])
    small = layers.Conv2D(3 * 8, 1, name="small")(_darknet(layers, joined, 96))
    return Case(keras.Model(image, [large, small]), UNIT_RANGE)


def lenet5(keras):
    layers = keras.layers
    stack = [
        keras.Input((32, 32, 1)),
        layers.Conv2D(6, 5, activation="tanh"),
        layers.AveragePooling2D(2),
        layers.Conv2D(16, 5, activation="tanh"),
        layers.AveragePooling2D(2),
        layers.Conv2D(120, 5, activation="tanh"),
        layers.Flatten(),
        layers.Dense(84, activation="tanh"),
        layers.Dense(10, activation="softmax"),
    ]
    return Case(keras.Sequential(stack), UNIT_RANGE)


def unet(keras):
    layers = keras.layers

    def stage(x, filters):
        for _ in range(2):
            x = layers.ReLU()(layers.BatchNormalization()(layers.Conv2D(filters, 3, padding="same")(x)))
        return x

    x = image = keras.Input((96, 96, 3))
    skips = []
    for filters in (8, 16, 32):
        skips.append(stage(x, filters))
        x = layers.MaxPooling2D()(skips[-1])
    x = stage(x, 64)
    for skip, size in zip(reversed(skips), (2, 3, 4), strict=True):
        x = layers.Conv2DTranspose(skip.shape[-1], size, strides=2, padding="same")(x)
        x = stage(layers.Concatenate()([x, skip]), skip.shape[-1])
    return Case(keras.Model(image, layers.Conv2D(1, 1, activation="sigmoid", name="mask")(x)), UNIT_RANGE)


def conv1d_sensor(keras):
    """Six activities from 128 readings of an accelerometer and a gyroscope."""
    layers = keras.layers
    stack = [keras.Input((128, 6))]
    for filters, size in ((16, 7), (32, 5), (64, 3)):
        stack += [layers.Conv1D(filters, size), layers.BatchNormalization(), layers.ReLU(), layers.MaxPooling1D()]
    stack += [layers.GlobalAveragePooling1D(), layers.Dropout(0.2), layers.Dense(6, activation="softmax")]
    return Case(keras.Sequential(stack), None)


def perceptron(keras):
    layers = keras.layers
    hidden = [layers.Dense(units, activation="relu") for units in (520, 320, 240, 120)]
    stack = [keras.Input((28, 28, 1)), layers.Flatten(), *hidden, layers.Dense(10, activation="softmax")]
    return Case(keras.Sequential(stack), UNIT_RANGE)


ZOO = {
    **{f"mobilenet_{alpha}": partial(mobilenet, alpha=alpha) for alpha in (0.25, 0.5, 0.75)},
    "mobilenet_v2_0.35": mobilenet_v2,
    "mobilenet_v3_small": mobilenet_v3_small,
    "tiny_yolo_v2": tiny_yolo_v2,
    "two_head_yolo": two_head_yolo,
    "lenet5": lenet5,
    "unet": unet,
    "conv1d_sensor": conv1d_sensor,
    "perceptron": perceptron,
}


def build(keras, name, batch=16):
    """`batch` samples fit the batch normalisation statistics."""
    return with_sane_weights(ZOO[name](keras), np.random.default_rng(0), batch)
