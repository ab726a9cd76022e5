"""Sound and motion: a window of raw samples, and a front end that makes the model's features of it."""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import numpy as np

from edgednn import limits
from edgednn.data.images import ImageSource, Region
from edgednn.data.recordings.windows import Windowing
from edgednn.data.stores import wrong_shape
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import CHECK_SAMPLES, Feed, Input, InputEvidence, same_layout
from edgednn.inputs.signals.front_end import FrontEnd
from edgednn.inputs.signals.prelude import Prelude
from firmware_sim.kernels import Array

# A stream gets so many answers in the time of one window.
_ANSWERS = 4
# The spectra of so many samples are in memory at once.
_CHUNK_SAMPLES = 2**16
# Allowances in stand-alone C, on a Cortex-M4.
_STREAM_STATE_BYTES, _STREAM_CODE_BYTES = 64, 768


@dataclass(frozen=True)
class SignalInput(Input):
    """Its `shape` is that of the features, and a sample is [length, channels]."""

    generated_noun = "random signals"
    c_template = Path(__file__).with_name("standalone.c.jinja")
    c_front_end: ClassVar = Path(__file__).with_name("front_end.c.jinja")
    is_sound: ClassVar[bool]
    # What one count of the device's samples is worth.
    step: ClassVar[float] = 1.0

    length: int = field(kw_only=True)
    channels: int = field(default=1, kw_only=True)
    # Samples a second, where that is known.
    rate: int | None = field(default=None, kw_only=True)
    # Without one, the model takes the samples as they are.
    front_end: FrontEnd | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        front_end, size = self.front_end, self.length * self.channels
        if front_end:
            row = front_end.features * self.channels
            whole = self.length == front_end.length(front_end.frames(self.length))
            size = front_end.frames(self.length) * row * whole * ({len(front_end.mean), len(front_end.std)} <= {1, row})
        if size != self.size or min(self.length, self.channels) < 1:
            raise ValueError(f"the input's length, channels and front end do not make features of shape {self.shape}")
        if self.length * self.channels > limits.INPUT_ELEMENTS:
            raise ValueError(f"a window has more than {limits.INPUT_ELEMENTS:,} values")
        rates = limits.SOUND_RATES if self.is_sound else range(1, limits.SOUND_RATES.stop)
        if (self.is_sound or self.rate is not None) and (self.rate or 0) not in rates:
            raise ValueError(f"the rate should be {rates[0]:,} to {rates[-1]:,} samples a second")

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.length, self.channels

    @property
    def windowing(self) -> Windowing:
        return Windowing(self.length, self.channels, self.is_sound, self.rate, self.stride)

    @property
    def stride(self) -> int:
        """Samples from one answer of a stream to the next. They are whole hops, so that no frame is analysed twice."""
        hop = self.front_end.hop if self.front_end else 1
        return max(round(self.length / _ANSWERS / hop), 1) * hop

    @property
    def prelude(self) -> Prelude | None:
        return Prelude(self.front_end, self.length, self.channels, self.step) if self.front_end else None

    def c_memory(self, classes: int) -> tuple[int, int]:
        front_end = self.front_end
        frame, frames = (front_end.frame, front_end.frames(self.length)) if front_end else (1, self.length)
        row = (front_end.bands + front_end.levels if front_end else 1) * self.channels
        # The frame that is being filled, a ring of rows with their peaks, and the last answer.
        ram = (2 if self.is_sound else 4) * frame * self.channels + 4 * (frames * (row + bool(front_end)) + classes)
        if not (prelude := self.prelude):
            return ram + _STREAM_STATE_BYTES, _STREAM_CODE_BYTES
        return ram + _STREAM_STATE_BYTES + prelude.c_ram_bytes, _STREAM_CODE_BYTES + prelude.c_flash_bytes

    def feed(self, evidence: InputEvidence) -> Feed:
        from edgednn.quantize import Calibration

        if evidence.dataset:
            samples = evidence.dataset.load(self)
            return Feed(self, evidence.graph, Calibration(self.to_source(samples), evidence.draft), loaded=samples)
        if not (evidence.draft or evidence.graph.input.qparams):
            raise EdgeDNNError(f"Only real {self.noun} can tell this model's ranges. Give some with --data FOLDER.")
        return Feed(self, evidence.graph, Calibration(self.to_source(self._made_up(CHECK_SAMPLES)), generated=True))

    def from_calibration(self, values: Array, graph: object) -> Array:
        """Features cannot be turned back. This is asked only of a model that had no data."""
        return self._made_up(len(values))

    def _made_up(self, count: int) -> Array:
        """Bursts of noise in many colours."""
        random, time = np.random.default_rng(0), np.linspace(0, 1, self.length)[:, None]
        spectra = np.fft.rfft(random.normal(size=(count, *self.sample_shape)), axis=1)
        colours = np.exp(3 * np.cos(random.uniform(0, 30, (count, 1, 1)) * time[: spectra.shape[1]]))
        bursts = np.exp(-np.square((time - random.uniform(0.3, 0.7, (count, 1, 1))) * 8)) + 0.01
        samples = np.fft.irfft(spectra * colours, self.length, axis=1) * bursts / 100
        return np.asarray(np.rint(samples * 2**15) / 2**15, np.float32)

    def from_file(self, path: ImageSource, bit_depth: int = 8) -> tuple[Array, Region]:
        raise EdgeDNNError(f"{path} is an image, but the model takes {self.noun}. Give {self.placeholder}.")

    def from_array(self, values: Array, whole_numbers: bool, origin: str) -> Array:
        if not same_layout(values.shape[1:], self.sample_shape):
            raise wrong_shape(origin, values.shape[1:], self.sample_shape)
        return values.reshape(-1, *self.sample_shape).astype(np.float32) * (self.step if whole_numbers else 1)

    def to_source(self, samples: Array) -> Array:
        if self.front_end:
            chunks = np.array_split(samples, math.ceil(samples.size / max(_CHUNK_SAMPLES, samples[0].size)))
            samples = np.concatenate(list(map(self.front_end, chunks)))
        return samples.reshape(-1, *self.shape)

    def to_network(self, samples: Array) -> Array:
        return self.to_source(samples)

    def describe(self, evidence: str) -> list[str]:
        duration = f" ({self.length / self.rate:.2f} s at {self.rate:,} Hz)" if self.rate else ""
        lines = [f"Input: {self.kind}, windows of {self.length:,} samples{duration}"]
        if self.channels > 1:
            lines[0] += f" of {', '.join(self.columns.features) if self.columns else f'{self.channels} columns'}"
        if self.front_end:
            lines.append(f"Front end: {self.front_end.describe(self.length)}")
        return lines
