"""The ways in which images are usually fed to a network."""

import numpy as np

from edgednn.inputs.image.preprocessing import Preprocessing

UNIT = Preprocessing((0.0, 1.0))
BYTES = Preprocessing((0.0, 255.0))
SIGNED = Preprocessing((-1.0, 1.0))
IMAGENET = Preprocessing(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
CAFFE = Preprocessing((0.0, 255.0), mean=(103.939, 116.779, 123.68), bgr=True)
MNIST = Preprocessing(mean=(0.1307,), std=(0.3081,))
SIGNED_BYTES = Preprocessing((-128.0, 127.0))

# The commonest come first.
_USERS = {
    UNIT: "pixels divided by 255",
    BYTES: "raw pixels",
    SIGNED: "MobileNet, Inception",
    IMAGENET: "torchvision",
    MNIST: "PyTorch's MNIST example",
    CAFFE: "Caffe; Keras's ResNet50 and VGG",
    SIGNED_BYTES: "pixels minus 128",
}


def usual(channels: int) -> list[Preprocessing]:
    unfit = {1: (IMAGENET, CAFFE), 3: (MNIST,)}.get(channels, (IMAGENET, CAFFE, MNIST))
    return [convention for convention in _USERS if convention not in unfit]


def extent(preprocessing: Preprocessing, channels: int) -> tuple[float, float]:
    """What black and white become, on average over the channels."""
    scale, shift = preprocessing.scale_and_shift(channels)
    return float(shift.mean()), float((shift + 255 * scale).mean())


def equivalent(first: Preprocessing, second: Preprocessing, channels: int) -> bool:
    """Whether they feed every pixel alike, to within two grey levels."""
    ends = np.array([[0] * channels, [255] * channels], np.uint8)
    ours, theirs = first.apply(ends), second.apply(ends)
    return first.bgr == second.bgr and bool((abs(ours - theirs) <= abs(ours[1] - ours[0]) * 2 / 255).all())


def describe(preprocessing: Preprocessing) -> str:
    (_, span), *others = _settings(preprocessing)
    return ", ".join([span, *(f"{name} {value}" if value else name.upper() for name, value in others)])


def as_options(preprocessing: Preprocessing) -> str:
    return " ".join(f"--{name} {value}".strip() for name, value in _settings(preprocessing))


def usual_options(channels: int) -> dict[str, Preprocessing]:
    """By lines that are ready to paste."""
    width = max(len(as_options(convention)) for convention in usual(channels))
    return {f"{as_options(convention):{width}}  # {_USERS[convention]}": convention for convention in usual(channels)}


def _settings(preprocessing: Preprocessing) -> list[tuple[str, str]]:
    settings = [("input-range", "{:g}:{:g}".format(*preprocessing.input_range))]
    for name, values, neutral in (("mean", preprocessing.mean, 0), ("std", preprocessing.std, 1)):
        if set(values) != {neutral}:
            settings.append((name, ",".join(f"{value:g}" for value in values)))
    return [*settings, ("bgr", "")] if preprocessing.bgr else settings
