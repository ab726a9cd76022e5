"""Float arrays that were made from images, as a representative_dataset or a tf.data pipeline gives them."""

import numpy as np

from edgednn.inputs.image.input_range.conventions import BYTES, usual
from edgednn.inputs.image.preprocessing import Preprocessing
from firmware_sim.kernels import Array

# In grey levels: what rounding may add, and how near to black and to white a set of images comes.
_ROUNDING = 0.02
_NEAR = 48


def convention_of(values: Array) -> Preprocessing | None:
    """The one usual preprocessing that gives these values, [N, height, width, channels], from pixels."""
    channels = values.shape[-1]
    on_levels, spanning = [], []
    for convention in usual(channels):
        pixels = convention.undo(values)
        darkest, brightest = pixels.min(), pixels.max()
        if -_ROUNDING < darkest < brightest - 2 * _NEAR < brightest < 255 + _ROUNDING:
            on_levels += [convention] * bool(np.abs(pixels - np.rint(pixels)).max() < _ROUNDING)
            spanning += [convention] * bool(darkest < _NEAR and brightest > 255 - _NEAR)
    # Resizing leaves values between the levels. A grey array from 0 to 1 may then as well be a spectrogram.
    spanning = [convention for convention in spanning if channels == 3 or convention == BYTES]
    # Whole levels of one range are also every other level of a range twice as wide.
    found = [convention for convention in on_levels if convention in spanning or channels == 1][:1] or on_levels
    found = found or spanning
    return found[0] if len(found) == 1 else None
