"""System control. It is plain memory to read, because the firmware consults it at every reading of the time."""

from firmware_sim.kernels import Array

CRYSTAL_HZ = 26_000_000
# Indices of words.
_CRYSTAL, _PLL0, _PLL_LOCK, _SELECT, _RESET, _TIMER_DIVIDERS, _I2S_DIVIDERS = 1, 2, 6, 8, 12, 16, 17
_PLL_AT_RESET = 1 << 25 | 1 << 21 | 1 << 20 | 29 << 4


class SystemControl:
    def __init__(self, words: Array) -> None:
        self._words = words
        words[_CRYSTAL], words[_PLL_LOCK], words[_SELECT] = CRYSTAL_HZ, 0x030303, 0x249
        words[_PLL0 : _PLL0 + 3] = _PLL_AT_RESET

    @property
    def wants_reset(self) -> bool:
        return bool(self._words.item(_RESET) & 1)

    def cpu_hertz(self) -> float:
        select: int = self._words.item(_SELECT)
        return self._pll_hertz() / (2 << (select >> 1 & 3)) if select & 1 else CRYSTAL_HZ

    def timer_hertz(self, number: int) -> float:
        source = self._pll_hertz() if self._words.item(_SELECT) >> 13 + number & 1 else CRYSTAL_HZ
        divider: int = self._words.item(_TIMER_DIVIDERS) >> 8 * number & 0xFF
        return source / (2 * divider + 2)

    def i2s_hertz(self) -> float:
        """The bit clock of I2S0."""
        divider: int = self._words.item(_I2S_DIVIDERS) & 0xFFFF
        return self._pll_hertz(2) / (2 * divider + 2)

    def _pll_hertz(self, number: int = 0) -> float:
        pll: int = self._words.item(_PLL0 + number)
        return CRYSTAL_HZ * ((pll >> 4 & 63) + 1) / ((pll & 15) + 1) / ((pll >> 10 & 15) + 1)
