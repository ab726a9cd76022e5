"""I2S0 as a receiver. A transfer gets all its samples at once, and the clock moves on by the time that they take."""

from collections.abc import Callable

import numpy as np

from firmware_sim.emulator.bus import Peripheral
from firmware_sim.emulator.clock import Clock
from firmware_sim.kernels import Array

_CLOCK_CONFIGURATION = 0x10
_LOWEST_RATE = 1000


class I2s(Peripheral):
    def __init__(
        self,
        clock: Clock,
        bit_hertz: Callable[[], float],
        record: Callable[[int, int], Array],
        on_playing: Callable[[], None],
    ) -> None:
        super().__init__()
        self._clock, self._bit_hertz, self._record, self._on_playing = clock, bit_hertz, record, on_playing
        self._done = 0

    def supply(self, offset: int, count: int, item: np.dtype) -> Array:
        word_bits = 16 + 8 * (self.registers[_CLOCK_CONFIGURATION] >> 3 & 3)
        rate, clock = max(round(self._bit_hertz() / (2 * word_bits)), _LOWEST_RATE), self._clock
        clock.skip(max(self._done - clock.now, 0))
        self._done = clock.now + clock.cycles(count / 2 / rate)
        return self._record(count, rate).astype(item)

    def accept(self, offset: int, items: Array) -> None:
        self._on_playing()
