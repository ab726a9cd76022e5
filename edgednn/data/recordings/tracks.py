"""Decoded samples. They wait in a temporary file, so that a long recording takes no more memory than a short one."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array

BLOCK_SAMPLES = 2**16
# Sound goes from -1 to 1, in the steps of 16 bits.
FULL_SCALE = 2**15
# An editor may overshoot 1. Far more is counts that were saved as floats, which would be clipped to a square wave.
LOUDEST = 16


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def add(self, name: str, blocks: Iterable[Array], is_sound: bool) -> "Track":
        """The blocks are [samples, channels]."""
        offset, length, channels = self._file.seek(0, 2), 0, 1
        for block in blocks:
            self._file.write(block.astype(np.float32).tobytes())
            length, channels = length + len(block), block.shape[1]
        return Track(name, length, channels, is_sound, self, offset)

    def read(self, offset: int, count: int) -> Array:
        self._file.seek(offset)
        return np.frombuffer(self._file.read(4 * count), np.float32)


@dataclass(frozen=True, eq=False)
class Track:
    """All of one file."""

    name: str
    length: int
    channels: int
    is_sound: bool
    spool: Spool
    offset: int


@dataclass(frozen=True, eq=False)
class Recording:
    """A stretch of a track that has one label, or none."""

    name: str
    track: Track
    start: int
    length: int
    label: str | None = None
    split: str | None = None

    @classmethod
    def of(cls, track: Track) -> "Recording":
        return cls(track.name, track, 0, track.length)

    def read(self, first: int, count: int) -> Array:
        """[count, channels]. Beyond its ends, a sound is silent and a sensor rests."""
        track, places = self.track, np.arange(first, first + count)
        inside = places.clip(0, self.length - 1)
        start, rows = self.start + int(inside[0]), int(inside[-1] - inside[0]) + 1
        values = track.spool.read(track.offset + 4 * track.channels * start, rows * track.channels)
        samples: Array = values.reshape(rows, -1)[inside - inside[0]]
        if track.is_sound:
            samples[places != inside] = 0
        return samples

    def blocks(self) -> Iterator[Array]:
        for first in range(0, self.length, BLOCK_SAMPLES):
            yield self.read(first, min(BLOCK_SAMPLES, self.length - first))
