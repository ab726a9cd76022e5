"""Both banks of GPIO. An input rests high unless its pin is pulled down, and a pressed button turns it over."""

from collections.abc import Callable, Collection

import numpy as np

from firmware_sim.emulator.bus import Line, Peripheral
from firmware_sim.kernels import Array

PINS = 48
# Pins 8 to 15 start as the slow lines, and the rest as the fast ones.
FUNCTIONS_AT_RESET = (*[0] * 8, *range(56, 64), *range(24, 56))
_PULL_DOWN = 1 << 17


class Gpio(Peripheral):
    """The eight slow lines."""

    _FIRST_FUNCTION, _LINES = 56, 8
    _INPUT, _OUTPUT = 0x50, 0

    def __init__(self, matrix: Array, on_output: Callable[[int, int], None]) -> None:
        """`matrix` has a word for each pin, whose low byte is its function. `on_output` hears of pin and level."""
        super().__init__()
        self._matrix, self._on_output = matrix[:PINS], on_output
        self._pressed: Collection[int] = ()
        self._polled = False

    def take_polled(self) -> bool:
        """Whether the program has read the inputs since the last call."""
        polled, self._polled = self._polled, False
        return polled

    def press(self, pins: Collection[int]) -> None:
        self._pressed = pins

    def read(self, offset: int) -> int:
        if offset != self._INPUT:
            return self.registers[offset]
        self._polled = True
        return self._levels()

    def write(self, offset: int, value: int) -> None:
        if offset == self._OUTPUT and (changed := value ^ self.registers[offset]):
            for pin in range(PINS):
                if changed & (bit := self._bit(pin)):
                    self._on_output(pin, int(bool(value & bit)))
        self.registers[offset] = value

    def _levels(self) -> int:
        levels: int = 2**self._LINES - 1
        for pin in set(np.flatnonzero(self._matrix & _PULL_DOWN).tolist()).symmetric_difference(self._pressed):
            levels &= ~self._bit(pin)
        return levels

    def _bit(self, pin: int) -> int:
        line: int = (self._matrix.item(pin) & 0xFF) - self._FIRST_FUNCTION
        return 1 << line if 0 <= line < self._LINES else 0


class FastGpio(Gpio):
    """The 32 lines that can interrupt."""

    _FIRST_FUNCTION, _LINES = 24, 32
    _INPUT, _OUTPUT = 0, 0xC
    _OUTPUT_ENABLE = 8
    # Which lines have seen each thing. The word before each says which of them interrupt.
    _RISEN, _FALLEN, _HIGH, _LOW = _SEEN = 0x1C, 0x24, 0x2C, 0x34

    def __init__(self, matrix: Array, on_output: Callable[[int, int], None], lines: list[Line]) -> None:
        super().__init__(matrix, on_output)
        self._lines = lines
        self._screen_line = self._last_lowered = 0  # as bits

    def screen_takes_data(self) -> bool:
        """Releases differ in the line that tells data from commands. It is the one lowered for the first command."""
        self._screen_line = self._screen_line or self._last_lowered
        return bool(self.registers[self._OUTPUT] & self._screen_line)

    def press(self, pins: Collection[int]) -> None:
        if pins != self._pressed:
            before = self._levels()
            super().press(pins)
            after = self._levels()
            self.registers[self._RISEN] |= after & ~before
            self.registers[self._FALLEN] |= before & ~after
            self._update()

    def write(self, offset: int, value: int) -> None:
        if offset == self._OUTPUT:
            self._last_lowered = self.registers[offset] & ~value or self._last_lowered
        super().write(offset, self.registers[offset] & ~value if offset in self._SEEN else value)
        if offset >= self._RISEN - 4:
            self._update()

    def _levels(self) -> int:
        driven = self.registers[self._OUTPUT_ENABLE]
        return super()._levels() & ~driven | self.registers[self._OUTPUT] & driven

    def _update(self) -> None:
        registers, levels, due = self.registers, self._levels(), 0
        registers[self._HIGH] |= levels
        registers[self._LOW] |= levels ^ 2**self._LINES - 1
        for offset in self._SEEN:
            due |= registers[offset] & registers[offset - 4]
        for number, line in enumerate(self._lines):
            line(bool(due >> number & 1))
