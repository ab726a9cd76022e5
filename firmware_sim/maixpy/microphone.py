"""An I2S microphone that plays a recording."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array

# Silence follows for this long, so that the last word passes through a model's whole window.
TAIL_SECONDS = 2.0
NO_SOUND = "The microphone hears silence. Give it a recording with --microphone."


@dataclass(frozen=True)
class Sound:
    seconds: float
    # Its 16-bit samples at a given rate, block by block.
    play: Callable[[int], Iterator[Array]]


class Microphone:
    """The sound goes on only while the script records, so nothing is lost however slow that is."""

    def __init__(self, sound: Sound | None) -> None:
        self._sound, self._held = sound, np.zeros(0, np.int16)
        self._blocks: Iterator[Array] | None = None
        self._seconds = 0.0

    @property
    def has_ended(self) -> bool:
        return bool(self._sound and self._seconds > self._sound.seconds + TAIL_SECONDS)

    def record(self, words: int, rate: int) -> Array:
        """Left and right take turns, and are the same. Each sample is extended to 32 bits."""
        count = -(-words // 2)
        self._blocks = self._blocks or (self._sound.play(rate) if self._sound else iter(()))
        while len(self._held) < count:
            self._held = np.append(self._held, next(self._blocks, np.zeros(count, np.int16)))
        samples, self._held = self._held[:count], self._held[count:]
        self._seconds += count / rate
        return samples.repeat(2)[:words].astype("<i4")
