"""Between arrays as users hold them and the channels-last samples that the toolchain works on."""

import math

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.manifest import InputSpec, Preprocessing
from firmware_sim.kernels import Array

# How many grey levels preprocessed values may stray beyond 0 to 255, as bicubic resizing and added noise make them.
_OVERSHOOT = 64
# Bytes this many times larger than any calibration feature are pixels that missed their preprocessing.
_FAR_BEYOND = 8


def model_samples(values: Array, spec: InputSpec, whole_numbers: bool, origin: str) -> Array:
    """uint8 pixels of the spec's image for an image model, float32 of its shape for a model of features.

    To an image model, whole numbers are raw pixels, and other values are already preprocessed.
    """
    if spec.image_shape is None or spec.kind == "features":
        if values.dtype == np.uint8 and values.max() > _FAR_BEYOND * (spec.largest_feature or math.inf):
            raise EdgeDNNError(
                f"{origin} holds bytes up to {values.max()}, but this model takes features, which reached only "
                f"{spec.largest_feature:.4g} in calibration. Preprocess them as in training. "
                "For a model that takes raw pixels, convert it again with images or uint8 arrays as --data."
            )
        return _channels_last(values, spec, origin).astype(np.float32, copy=False)
    if not whole_numbers:
        preprocessed = _channels_last(values, spec, origin).reshape(-1, *spec.image_shape)
        return _pixels_behind(preprocessed, spec.preprocessing or Preprocessing(), origin)
    if values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 255:
        raise EdgeDNNError(
            f"{origin} holds whole numbers from {values.min():g} to {values.max():g}, but pixels go from 0 to 255. "
            "Give uint8 pixels, or preprocessed values as float32."
        )
    if not _same_layout(values.shape[1:], spec.image_shape):
        values = _channels_last(values, spec, origin, wanted=spec.image_shape)
    return values.reshape(-1, *spec.image_shape).astype(np.uint8, copy=False)


def source_input(spec: InputSpec, samples: Array) -> Array:
    """What the float source takes for these samples, channels last."""
    if spec.kind == "features" or spec.preprocessing is None:
        return samples
    return spec.preprocessing.apply(samples).reshape(-1, *spec.shape)


def wrong_shape(origin: str, given: tuple[int, ...], wanted: tuple[int, ...]) -> EdgeDNNError:
    return EdgeDNNError(
        f"{origin} has samples of shape {given}, but the model takes {wanted}. "
        "Give data of that shape, with one sample after another on the first axis."
    )


def _channels_last(values: Array, spec: InputSpec, origin: str, wanted: tuple[int, ...] = ()) -> Array:
    if not _same_layout(values.shape[1:], spec.source_shape):
        raise wrong_shape(origin, values.shape[1:], wanted or spec.source_shape)
    values = values.reshape(-1, *spec.source_shape)
    return np.moveaxis(values, 1, -1) if spec.channels_first else values


def _same_layout(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Axes of length one do not matter, and a flat vector can be any shape of its size."""
    first, second = ([side for side in shape if side != 1] for shape in (given, wanted))
    return math.prod(given) == math.prod(wanted) and (first == second or min(len(first), len(second)) == 1)


# An overflow is refused as too wide.
@np.errstate(all="ignore")
def _pixels_behind(values: Array, preprocessing: Preprocessing, origin: str) -> Array:
    pixels = preprocessing.undo(values)
    rounded = np.rint(pixels)
    too_wide = not -_OVERSHOOT <= pixels.min() <= pixels.max() <= 255 + _OVERSHOOT
    # Such as 0 to 1 for a model of 0 to 255: every image would round to black.
    too_narrow = pixels.min() < pixels.max() < 1.01 and np.abs(pixels - rounded).max() > 0.01
    if too_wide or too_narrow:
        ends = preprocessing.apply(np.array([[0], [255]], np.uint8).repeat(values.shape[-1], axis=1))
        raise EdgeDNNError(
            f"{origin} holds floats from {values.min():.4g} to {values.max():.4g}, but this model's preprocessed input "
            f"goes from {ends.min():.4g} to {ends.max():.4g}. Floats go to the model as they are: "
            "give raw pixels as uint8, or preprocess them as in training."
        )
    result: Array = rounded.clip(0, 255).astype(np.uint8)
    return result
