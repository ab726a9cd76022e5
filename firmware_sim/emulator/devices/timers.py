"""A block of four periodic timers, which share two interrupts. PWM keeps its settings here, and does nothing."""

from collections.abc import Callable
from functools import partial

from firmware_sim.emulator.bus import Line, Peripheral
from firmware_sim.emulator.clock import Clock

_CHANNELS, _CHANNEL_BYTES = 4, 0x14
_LOAD, _CONTROL, _CLEAR, _STATUS = 0, 8, 0xC, 0x10
_ALL_STATUS, _CLEAR_ALL = 0xA0, 0xA4
_ENABLED, _MASKED = 1, 4


class Timers(Peripheral):
    def __init__(self, clock: Clock, lines: list[Line], hertz: Callable[[], float]) -> None:
        super().__init__()
        self._clock, self._lines, self._hertz = clock, lines, hertz
        self._alarms = [partial(self._expire, channel) for channel in range(_CHANNELS)]

    def read(self, offset: int) -> int:
        channel, register = divmod(offset, _CHANNEL_BYTES)
        expired = self.registers[_ALL_STATUS]
        if offset == _CLEAR_ALL:
            self._set_expired(0)
        elif channel < _CHANNELS and register == _CLEAR:
            self._set_expired(expired & ~(1 << channel))
        elif channel < _CHANNELS and register == _STATUS:
            return expired >> channel & 1
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        self.registers[offset] = value
        channel, register = divmod(offset, _CHANNEL_BYTES)
        if channel < _CHANNELS and register == _CONTROL:
            if value & (_ENABLED | _MASKED) == _ENABLED:
                self._start(channel)
            else:
                self._clock.cancel(self._alarms[channel])

    def _start(self, channel: int) -> None:
        seconds = self.registers[channel * _CHANNEL_BYTES + _LOAD] / self._hertz()
        self._clock.set(self._alarms[channel], self._clock.now + self._clock.cycles(seconds))

    def _expire(self, channel: int) -> None:
        self._set_expired(self.registers[_ALL_STATUS] | 1 << channel)
        self._start(channel)

    def _set_expired(self, channels: int) -> None:
        self.registers[_ALL_STATUS] = channels
        for pair, line in enumerate(self._lines):
            line(bool(channels >> 2 * pair & 3))
