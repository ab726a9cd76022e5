"""Small random Keras networks, by seed, with weights that behave like trained ones.

Every function takes the Keras to build with, `keras` or `tf_keras`, so importing this file costs nothing.
"""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

ACTIVATIONS = [
    "relu6",
    "sigmoid",
    "hard_sigmoid",
    "tanh",
    "swish",
    "elu",
    "selu",
    "gelu",
    "softplus",
    "softsign",
    "mish",
    "leaky_relu",
]


@dataclass
class Case:
    model: Any
    # Of one sample as the model takes it. None for features, which are about normal; else what pixels 0 and 255 become.
    input_range: tuple[float, float] | None

    def raw_samples(self, count, seed=0):
        """What a user would hold: uint8 images, or float32 features."""
        make = features if self.input_range is None else photos
        return make(np.random.default_rng(seed), count, tuple(self.model.input_shape[1:]))

    def samples(self, count, seed=0):
        """The same samples as the model takes them."""
        raw = self.raw_samples(count, seed)
        return raw if self.input_range is None else np.interp(raw, (0, 255), self.input_range).astype(np.float32)

    def predict(self, samples):
        return predict(self.model, samples)

    def save(self, path):
        return save(self.model, path)


def predict(model, samples):
    """Keras's outputs as a list, in Keras's order."""
    outputs = model(samples, training=False)
    if isinstance(outputs, dict):
        outputs = [outputs[key] for key in sorted(outputs)]
    return [np.asarray(output, np.float32) for output in (outputs if isinstance(outputs, list | tuple) else [outputs])]


def save(model, path):
    with warnings.catch_warnings(action="ignore"):
        model.save(str(path))
    return path


def photos(rng, count, shape):
    """uint8 images with a photo's statistics: detail at every scale, edges, and colours that go together."""
    height, width, channels = shape

    def clouds():
        cells = [2**octave for octave in range(1, max(height, width, 2).bit_length())]
        octaves = (Image.fromarray(rng.standard_normal((n, n), np.float32)) for n in cells)
        return sum(np.asarray(o.resize((width, height), Image.BILINEAR)) * 0.75**k for k, o in enumerate(octaves))

    def photo():
        light = clouds() + np.sign(clouds()) * 0.5
        colour = np.stack([light + 0.4 * clouds() for _ in range(channels)], axis=-1)
        return rng.normal(120, 20) + rng.uniform(30, 55) * colour

    return np.clip([photo() for _ in range(count)], 0, 255).astype(np.uint8)


def features(rng, count, shape):
    return rng.standard_normal((count, *shape), np.float32)


def with_sane_weights(case, rng, batch=32):
    """Draw all weights, and fit every batch normalisation's statistics to the case's kind of input."""
    layers = list(_leaves(case.model))
    for layer in layers:
        for weight in layer.trainable_weights:
            weight.assign(_draw(rng, type(layer).__name__, weight.name.split("/")[-1], tuple(weight.shape)))
    norms = [layer for layer in layers if type(layer).__name__ == "BatchNormalization"]
    for norm in norms:
        norm.momentum = 0.0
    if norms:
        case.model(case.samples(batch, seed=rng.integers(2**31)), training=True)
    return case


def _leaves(model):
    for layer in model.layers:
        yield from _leaves(layer) if hasattr(layer, "layers") else [layer]


def _draw(rng, kind, role, shape):
    if "kernel" in role:
        taps = math.prod(shape[:-2])
        per_channel = "Depthwise" in kind or "depthwise" in role
        inputs = 1 if per_channel else shape[-1] if "Transpose" in kind else shape[-2]
        # Trained kernels are partly smooth, and their output channels differ in size.
        kernel = rng.standard_normal(shape) / math.sqrt(taps) + rng.standard_normal(shape[-2:]) / taps
        values = kernel * rng.uniform(0.6, 1.4, shape[-1]) / math.sqrt(inputs)
    elif "gamma" in role:
        values = rng.uniform(0.6, 1.4, shape)
    elif "beta" in role:
        values = rng.normal(0.6, 0.5, shape)
    elif "alpha" in role:
        values = rng.uniform(-0.1, 0.5, shape)
    else:
        values = rng.normal(0.05, 0.1, shape)
    return values.astype(np.float32)


def generate(keras, seed):
    """Seven in ten take images; the others take sequences or flat features."""
    rng = np.random.default_rng(seed)
    return with_sane_weights(_Generator(keras, rng).case(), rng)


class _Generator:
    def __init__(self, keras, rng):
        self.keras, self.layers, self.rng = keras, keras.layers, rng

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def case(self):
        family = self.pick(*["map"] * 12, *["flatten first"] * 2, *["sequence"] * 4, *["features"] * 2)
        if family == "features":
            shape = (self.between(1, 70),)
        elif family == "sequence":
            shape = (self.between(5, 60), self.between(1, 6))
        else:
            shape = (*(self.between(*self.pick((1, 5), (6, 33), (6, 33), (6, 33))) for _ in range(2)), self.pick(1, 3))
        x = source = self.keras.Input(shape)
        if family == "flatten first":
            x = self.layers.Flatten()(x)
        trunk = []
        for index in range(self.between(1, 5)):
            x = self.block(x, first=index == 0)
            trunk.append(x)
        outputs = [self.head(x)]
        if len(trunk) > 1 and self.chance(0.25):
            outputs.insert(self.between(0, 1), self.head(self.pick(*trunk[:-1])))
        input_range = None if family in ("features", "sequence") else self.pick((0.0, 1.0), (-1.0, 1.0))
        return Case(self.keras.Model(source, outputs if len(outputs) > 1 else outputs[0]), input_range)

    def block(self, x, first):
        if len(x.shape) == 2:
            return self.pick(self.dense, self.dense, self.dense, self.residual, self.branches)(x)
        blocks = [self.conv] * 4 + [self.depthwise] * 2 + [self.separable, self.branches, self.padded, self.pool]
        if not first:
            blocks += [self.pool, self.residual, self.residual, self.squeeze_and_excite, self.cropped, self.dense]
        if math.prod(x.shape[1:-1]) <= 200:
            blocks += [self.transposed, self.upsampled]
        return self.pick(*blocks)(x)

    def head(self, x):
        if self.chance(0.35):
            return x
        if len(x.shape) > 2:
            reducers = (
                "GlobalAveragePooling{}D",
                "GlobalMaxPooling{}D",
                *["Flatten"] * (math.prod(x.shape[1:]) < 4000),
            )
            x = self.layer(self.pick(*reducers), x)
        return self.layers.Dense(self.between(2, 12), activation=self.pick(None, "softmax", "softmax", "sigmoid"))(x)

    def layer(self, kind, x, *args, **settings):
        """Apply the 1-D or the 2-D class, as x demands."""
        return getattr(self.layers, kind.format(len(x.shape) - 2))(*args, **settings)(x)

    def per_axis(self, x, *options):
        """A value for each spatial axis, usually the same."""
        rank = len(x.shape) - 2
        return (self.pick(*options),) * rank if self.chance(0.75) else tuple(self.pick(*options) for _ in range(rank))

    def window(self, x, square_stride=False):
        size = self.per_axis(x, 1, 1, 2, 3, 3, 3, 3, 4, 5, 6, 7)
        strides = self.per_axis(x, 1, 1, 1, 1, 2, 2, 3, 4)
        strides = strides[:1] * len(size) if square_stride else strides
        dilation = self.per_axis(x, 1, 1, 1, 2, 3) if max(strides) == 1 else (1,) * len(size)
        padding = self.padding(x, [(k - 1) * d + 1 for k, d in zip(size, dilation, strict=True)])
        return {"kernel_size": size, "strides": strides, "dilation_rate": dilation, "padding": padding}

    def padding(self, x, spans):
        fits = all(span <= extent for span, extent in zip(spans, x.shape[1:-1], strict=True))
        return self.pick("same", "valid") if fits else "same"

    def finish(self, x):
        """What usually follows a weighted layer: perhaps batch normalisation, then an activation."""
        if self.chance(0.5):
            x = self.layers.BatchNormalization()(x)
        return self.activate(x)

    def activate(self, x):
        match self.pick("relu", "relu", "relu", "none", "named", "named", "layer"):
            case "relu":
                return self.layers.ReLU()(x)
            case "named":
                hard_swish = ["hard_swish"] * hasattr(self.keras.activations, "hard_swish")
                known = [name for name in ACTIVATIONS if hasattr(self.keras.activations, name)]
                return self.layers.Activation(self.pick(*known, *hard_swish))(x)
            case "layer":
                return self.pick(
                    lambda: self.layers.ReLU(self.pick(6.0, 6.0, 1.5)),
                    lambda: self.layers.LeakyReLU(self.pick(0.01, 0.1, 0.3)),
                    lambda: self.layers.PReLU(shared_axes=list(range(1, len(x.shape) - 1)) or None),
                )()(x)
        return x

    def channels(self):
        return self.pick(self.between(2, 8), self.between(4, 24))

    def dense(self, x):
        return self.finish(self.layers.Dense(self.channels() * self.pick(1, 3), use_bias=self.chance(0.8))(x))

    def conv(self, x):
        divisors = [groups for groups in (2, 3, 4) if x.shape[-1] % groups == 0]
        groups = self.pick(*divisors) if divisors and self.chance(0.15) else 1
        window = self.window(x)
        if len(x.shape) == 3 and self.chance(0.2):
            window["padding"] = "causal"
        filters = -(-self.channels() // groups) * groups
        return self.finish(self.layer("Conv{}D", x, filters, groups=groups, use_bias=self.chance(0.7), **window))

    def depthwise(self, x):
        multiplier = self.pick(1, 1, 2, 3) if x.shape[-1] < 20 else 1
        window = self.window(x, square_stride=True)
        return self.finish(self.layer("DepthwiseConv{}D", x, depth_multiplier=multiplier, **window))

    def separable(self, x):
        window = self.window(x, square_stride=True)
        return self.finish(
            self.layer("SeparableConv{}D", x, self.channels(), depth_multiplier=self.pick(1, 2), **window)
        )

    def transposed(self, x):
        size, strides = self.per_axis(x, 1, 2, 2, 3, 3, 4, 5), self.per_axis(x, 1, 2, 2, 2, 3)
        padding = self.pick("same", "valid")
        return self.finish(self.layer("Conv{}DTranspose", x, self.channels(), size, strides=strides, padding=padding))

    def pool(self, x):
        size, strides = self.per_axis(x, 2, 2, 2, 3, 3, 4, 5), self.pick(None, None, self.per_axis(x, 1, 2, 3, 4))
        kind = self.pick("MaxPooling{}D", "AveragePooling{}D")
        return self.layer(kind, x, size, strides=strides, padding=self.padding(x, size))

    def upsampled(self, x):
        if len(x.shape) == 3:
            return self.layers.UpSampling1D(self.pick(2, 3))(x)
        method = self.pick("nearest", "nearest", "bilinear")
        return self.layers.UpSampling2D(self.per_axis(x, 2, 2, 3), interpolation=method)(x)

    def padded(self, x):
        sides = tuple((self.between(0, 2), self.between(0, 2)) for _ in x.shape[1:-1])
        x = self.layer("ZeroPadding{}D", x, sides if len(sides) == 2 else sides[0])
        return self.pick(self.conv, self.depthwise, self.pool)(x)

    def cropped(self, x):
        sides = tuple((self.between(0, extent // 3), self.between(0, extent // 3)) for extent in x.shape[1:-1])
        return self.layer("Cropping{}D", x, sides if len(sides) == 2 else sides[0])

    def same_size(self, x, channels):
        if len(x.shape) == 2:
            return self.finish(self.layers.Dense(channels)(x))
        return self.finish(self.layer("Conv{}D", x, channels, self.pick(1, 3, 3), padding="same"))

    def residual(self, x):
        kind = self.pick(*["Add"] * 7, "Subtract", "Multiply", "Average", "Maximum", "Minimum")
        others = [self.same_size(x, x.shape[-1]) for _ in range(2 if kind == "Add" and self.chance(0.15) else 1)]
        return self.activate(getattr(self.layers, kind)()([x, *others]))

    def branches(self, x):
        axis = self.pick(-1, -1, self.between(1, len(x.shape) - 1))
        widths = (self.channels() if axis == -1 else x.shape[-1] for _ in range(self.between(1, 2)))
        parts = [self.same_size(x, channels) for channels in widths]
        if len(parts) == 1 or self.chance(0.3):
            parts.insert(self.between(0, 1), x)
        return self.layers.Concatenate(axis)(parts)

    def squeeze_and_excite(self, x):
        gate = self.layer("GlobalAveragePooling{}D", x, keepdims=self.chance(0.5))
        gate = self.layers.Dense(max(x.shape[-1] // 2, 2), activation="relu")(gate)
        gate = self.layers.Dense(x.shape[-1], activation=self.pick("sigmoid", "hard_sigmoid"))(gate)
        return self.layers.Multiply()([x, gate])
