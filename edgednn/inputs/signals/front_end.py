"""From raw samples to a model's features. This is the one definition: the kmodel and the C are generated from it.

    frames -> Hann window -> |FFT|^power -> filter bank -> log(x + floor) -> DCT -> (x - mean) / std

With mel bands it is the recipe of TensorFlow's `tf.signal`.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from edgednn import limits
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

SHORTEST_FRAME, LONGEST_FRAME = 8, 2048
_MOST_BANDS = 256
# HTK's mel scale is log(1 + hertz / 700).
_MEL_KNEE = 700
# The peak of a window is taken to be at least one step of 16-bit sound.
LEAST_PEAK = 2**-15
_SMALLEST = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class FrontEnd:
    # Samples in a frame, and from one frame to the next.
    frame: int
    hop: int
    bands: int
    # Triangles on the mel scale, or for vibration plain bands that widen with the frequency.
    spacing: Literal["mel", "log"] = "mel"
    # For mel bands, in hertz: the rate of the samples, and the lowest and highest edge.
    rate: int = 16000
    low: float = 20.0
    high: float = 4000.0
    # 1 sums magnitudes, and 2 their squares.
    power: Literal[1, 2] = 2
    floor: float = 1e-6
    # So many MFCCs take the place of the bands.
    coefficients: int = 0
    # The samples are multiplied by `gain` or, with `peak`, divided by the largest in the window.
    gain: float = 1.0
    peak: bool = False
    # The means of so many equal parts of each frame follow its bands, which then leave the frame's own mean out.
    levels: int = 0
    # One value, or one for each feature of a frame.
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)

    def __post_init__(self) -> None:
        rules = {
            f"frame should be {SHORTEST_FRAME} to {LONGEST_FRAME} samples": (
                SHORTEST_FRAME <= self.frame <= LONGEST_FRAME
            ),
            "hop should be from 1 sample to a frame": 1 <= self.hop <= self.frame,
            "bands should be from 1 to half a frame": 1 <= self.bands <= min(self.fft // 2, _MOST_BANDS),
            "low and high should rise, from 0 to half the rate": 0 <= self.low < self.high <= self.rate / 2,
            "coefficients should be no more than the bands": 0 <= self.coefficients <= self.bands,
            "levels should be no more than a frame": 0 <= self.levels <= self.frame,
            f"rate should be at most {limits.SOUND_RATES[-1]:,}": self.rate <= limits.SOUND_RATES[-1],
            "floor, gain and std should be above 0, and fit a float32": bool(self.std)
            and all(_SMALLEST <= value <= limits.MAGNITUDE**2 for value in (self.floor, *self.std))
            and 1 / limits.MAGNITUDE <= self.gain <= limits.MAGNITUDE,
            "mean needs values that fit a float32": max(map(abs, self.mean), default=np.inf) <= limits.MAGNITUDE,
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError("; ".join(broken))

    @property
    def fft(self) -> int:
        return 1 << (self.frame - 1).bit_length()

    @property
    def features(self) -> int:
        """For each frame of each channel."""
        return (self.coefficients or self.bands) + self.levels

    def frames(self, length: int) -> int:
        return (length - self.frame) // self.hop + 1

    def length(self, frames: int) -> int:
        return self.frame + (frames - 1) * self.hop

    @cached_property
    def window(self) -> Array:
        hann: Array = 0.5 - 0.5 * np.cos(2 * np.pi * np.arange(self.frame) / self.frame)
        return hann

    @cached_property
    def filters(self) -> Array:
        """[bands, bins], with the gain. The bin of the mean is in none."""
        bins = np.arange(self.fft // 2 + 1)
        if self.spacing == "mel":
            edges = np.linspace(np.log1p(self.low / _MEL_KNEE), np.log1p(self.high / _MEL_KNEE), self.bands + 2)
            mels = np.log1p(bins * self.rate / self.fft / _MEL_KNEE)
            weights = np.maximum(1 - np.abs(mels - edges[1:-1, None]) / (edges[1] - edges[0]), 0) * (bins > 0)
        else:
            starts = [1]
            for left in range(self.bands, 0, -1):
                wanted = round(starts[-1] * (len(bins) / starts[-1]) ** (1 / left))
                starts.append(min(max(wanted, starts[-1] + 1), len(bins) - left + 1))
            weights = np.searchsorted(starts, bins, side="right") == np.arange(1, self.bands + 1)[:, None]
        return np.asarray(weights * (1.0 if self.peak else self.gain) ** self.power, np.float32)

    @cached_property
    def dct(self) -> Array:
        """[coefficients, bands]"""
        angles = np.outer(np.arange(self.coefficients), np.arange(self.bands) + 0.5) * np.pi / self.bands
        return np.asarray(np.cos(angles) * np.sqrt(2 / self.bands), np.float32)

    @cached_property
    def parts(self) -> Array:
        """[levels, frame]: the weights of each part's mean."""
        inside = np.arange(self.frame) * self.levels // self.frame == np.arange(self.levels)[:, None]
        return np.asarray(inside / inside.sum(axis=1, keepdims=True), np.float32)

    @np.errstate(over="ignore", invalid="ignore")
    def __call__(self, samples: Array) -> Array:
        """From [N, samples, channels] to [N, frames, features * channels], with the channels innermost."""
        frames = sliding_window_view(np.asarray(samples, np.float32), self.frame, axis=1)[:, :: self.hop]
        centred = frames - frames.mean(axis=-1, keepdims=True) if self.levels else frames
        spectrum = np.abs(np.fft.rfft(centred * self.window.astype(np.float32), self.fft))
        energies = _times(spectrum**self.power, self.filters)
        if self.peak:
            energies /= np.maximum(frames.max(axis=(1, 2, 3), keepdims=True), LEAST_PEAK) ** self.power
        values = np.log(energies + np.float32(self.floor))
        if self.coefficients:
            values = _times(values, self.dct)
        if self.levels:
            values = np.concatenate([values, _times(frames, self.parts)], axis=-1)
        rows = values.swapaxes(2, 3).reshape(*values.shape[:2], -1)
        features = np.asarray((rows - np.array(self.mean, np.float32)) / np.array(self.std, np.float32))
        if not np.isfinite(features).all():
            raise EdgeDNNError("The front end overflows on these samples. Check their unit, and its gain and std.")
        return features

    def describe(self, length: int) -> str:
        bands = f"{self.bands} {'log-mel' if self.spacing == 'mel' else 'spectral'} bands"
        features = f"{self.coefficients} MFCCs of {bands}" if self.coefficients else bands
        levels = f" and {self.levels} mean{'s' * (self.levels > 1)}" * bool(self.levels)
        return f"{features}{levels}, for each of {self.frames(length)} frames of {self.frame} samples"

    def standardized(self, mean: Array, std: Array) -> Self:
        """Rounded, to keep the manifest short."""
        means, stds = (tuple(float(f"{value:.6g}") for value in np.ravel(values)) for values in (mean, std))
        return replace(self, mean=means, std=stds)


def _times(values: Array, matrix: Array) -> Array:
    return np.asarray(values.reshape(-1, values.shape[-1]) @ matrix.T).reshape(*values.shape[:-1], -1)
