"""A front end as a device runs it: on the counts of its samples, and from tables."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgednn.inputs.signals.front_end import FrontEnd
from firmware_sim.kernels import Array

# An allowance for the C, on a Cortex-M4.
_CODE_BYTES = 2048


@dataclass(frozen=True, eq=False)
class FixedPoint:
    """The constants of the C, whose FFT works in integers."""

    window: Array
    turns: Array
    band_bins: Array
    band_weights: Array
    # What a band's sum is worth.
    unit: float
    last_bin: int
    # The samples are first scaled to fill 16 bits.
    is_scaled: bool


@dataclass(frozen=True)
class Prelude:
    front_end: FrontEnd
    length: int
    channels: int
    # What one count of the device's samples is worth.
    step: float

    @property
    def frames(self) -> int:
        return self.front_end.frames(self.length)

    @property
    def c_ram_bytes(self) -> int:
        """The FFT and its spectrum, and two rows on the stack."""
        front_end = self.front_end
        return 8 * (front_end.fft + 1 + (front_end.bands + front_end.levels) * self.channels)

    @property
    def c_flash_bytes(self) -> int:
        tables, front_end = self.fixed_point, self.front_end
        halves = tables.window.size + tables.band_bins.size + tables.band_weights.size
        words = tables.turns.size + 2 * self.scaling[0].size + (front_end.dct.size if front_end.coefficients else 0)
        return _CODE_BYTES + 2 * halves + 4 * words

    @cached_property
    def filters(self) -> Array:
        """For the spectra of counts."""
        front_end = self.front_end
        return front_end.filters * np.float32(1 if front_end.peak else self.step**front_end.power)

    @cached_property
    def scaling(self) -> tuple[Array, Array]:
        """The gain and offset that standardise the features of a frame."""
        mean, std = np.broadcast_arrays(self.front_end.mean, self.front_end.std)
        return (1 / std).astype(np.float32), (-mean / std).astype(np.float32)

    @cached_property
    def fixed_point(self) -> FixedPoint:
        front_end, size = self.front_end, self.front_end.fft
        angles = 2 * np.pi * np.arange(size // 2 + 1) / size
        bins = [np.flatnonzero(band) for band in self.filters]
        weights = self.filters[self.filters > 0].astype(float)
        largest = weights.max(initial=1e-30)
        return FixedPoint(
            np.rint(front_end.window * 2**15).astype(np.int64),
            np.rint(np.column_stack([np.cos(angles), np.sin(angles)]) * (2**31 - 1)).astype(np.int64),
            np.array([(band.min(initial=size // 2), len(band)) for band in bins]),
            np.rint(weights / largest * 2**15).astype(np.int64),
            # The window gains 15 bits, and the FFT divides by its size.
            unit=largest * (size / 2**15) ** front_end.power,
            last_bin=max(int(band.max(initial=0)) for band in bins),
            is_scaled=self.step == 1 or bool(front_end.levels),
        )
