"""The self-test's input, which the board makes for itself, and the simulator's outputs for it."""

import math
import zlib
from dataclasses import dataclass

import numpy as np

from edgednn.inference.model import CompiledModel
from firmware_sim.kernels import Array

# The start of the report's last line, which goes on with one of the verdicts.
VERDICT = "Result: "
VERDICTS = "identical", "close", "different"
# Of an output's largest value. Far below one 8-bit step, and far above what two libraries' exp() differ by.
TOLERANCE = 1e-4
# 32 levels each of red, green and blue that pass through RGB565 unchanged. Grey uses the first.
_FIVE_BITS = tuple(round(level * 255 / 31) for level in range(32))
LEVELS = _FIVE_BITS, tuple(round(level * 255 / 63) for level in range(0, 64, 2)), _FIVE_BITS
_SAMPLES = 24


@dataclass(frozen=True)
class Expected:
    """One output: all of it as a hash and a sum, and some of it by value."""

    size: int
    crc: int
    magnitude: float
    largest: float
    samples: tuple[tuple[int, float], ...]


def known_input(model: CompiledModel) -> Array:
    """As the firmware holds it: ramps with some texture, or sixteenths. The template has the same formulas."""
    port = model.firmware.input
    if model.input.image_shape is None:
        i = np.arange(math.prod(port.shape))
        unit = model.layout.input.scale[0] if model.layout.has_front_end else 1
        values = (((i * i + 7 * i + 5) % 33 - 16) / 16 / unit).astype(np.float32)
    else:
        height, width, channels = model.input.image_shape
        channel, y, x = np.ogrid[:channels, :height, :width]
        values = np.array(LEVELS, np.uint8)[channel, (x + 2 * y + (x ^ y) % 5 + 9 * channel) % 32]
    shaped: Array = values.reshape(port.shape)
    return shaped


def expected(model: CompiledModel) -> list[Expected]:
    return [_expected(output.ravel().astype("<f4")) for output in model.firmware.run(known_input(model)[None])]


def _expected(values: Array) -> Expected:
    places = {int(values.argmax()), *np.linspace(0, len(values) - 1, _SAMPLES, dtype=int).tolist()}
    samples = tuple((place, float(str(values[place]))) for place in sorted(places))
    sizes = np.abs(values.astype(np.float64))
    return Expected(len(values), zlib.crc32(values.tobytes()), float(sizes.sum()), float(sizes.max()), samples)
