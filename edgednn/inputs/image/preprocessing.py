"""From an image's pixels to the values that a model was trained on, and back."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from edgednn import limits
from edgednn.data.images import Fit
from edgednn.errors import EdgeDNNError


@dataclass(frozen=True)
class Preprocessing:
    """From an image to the source model's input. The compiled files have all but the resizing folded in.

    Pixels 0 to 255 map onto `input_range`; channels are reversed if `bgr`; then (x - mean) / std, with one value or
    one per channel in the model's order.
    """

    input_range: tuple[float, float] = (0.0, 1.0)
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    bgr: bool = False
    fit: Fit = "stretch"
    background: tuple[int, int, int] = (255, 255, 255)

    def __post_init__(self) -> None:
        low, high = self.input_range
        if not all(map(math.isfinite, (low, high, *self.mean, *self.std))) or low == high or 0 in self.std:
            raise EdgeDNNError("The input range needs two different ends, std cannot be 0, and all must be finite.")
        for std in map(abs, self.std):
            largest = max(map(abs, (low, high, *self.mean))) / std
            if largest > limits.MAGNITUDE or abs(high - low) / std < 1 / limits.MAGNITUDE:
                raise EdgeDNNError("The input range, mean and std give values too large or too small to compute with.")
        if not all(0 <= level <= 255 for level in self.background):
            raise EdgeDNNError("The background's red, green and blue go from 0 to 255.")

    def scale_and_shift(self, channels: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The model's input is pixel * scale + shift, with one value per channel in the model's order."""
        for option, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                raise EdgeDNNError(
                    f"The {option} has {len(values)} values, but the model's images have {channels} channel(s). "
                    "Give one value, or one per channel."
                )
        low, high = self.input_range
        mean, std = np.broadcast_to(self.mean, channels), np.broadcast_to(self.std, channels)
        return (high - low) / 255 / std, (low - mean) / std

    def apply(self, pixels: NDArray[np.uint8]) -> NDArray[np.float32]:
        """What the source model takes for RGB or grey pixels, channels last."""
        # Whole rows at a time: NumPy is slow to broadcast over three channels.
        scale, shift = (np.full(pixels.shape[-2:], x, np.float32) for x in self.scale_and_shift(pixels.shape[-1]))
        values = (pixels[..., ::-1] if self.bgr else pixels).astype(np.float32)
        values *= scale
        values += shift
        return values

    def undo(self, values: NDArray[np.floating]) -> NDArray[np.float32]:
        """The pixels that `apply` turns into these values, neither rounded nor held to 0..255."""
        scale, shift = self.scale_and_shift(values.shape[-1])
        pixels: NDArray[np.float32] = ((values - shift) / scale).astype(np.float32)
        return pixels[..., ::-1] if self.bgr else pixels


@dataclass(frozen=True)
class Declared:
    """What a model's file, or the convention of its family, says of its images."""

    preprocessing: Preprocessing | None = None
    fit: Fit | None = None
    # Completes "It comes from ...".
    origin: str = ""
    # It is true of this very model, so other options would be a mistake.
    binding: bool = False
