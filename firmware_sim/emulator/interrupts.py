"""The two interrupt controllers: the CLINT for timer and software interrupts, and the PLIC for devices."""

from functools import partial

from firmware_sim.emulator.bus import Line, Peripheral
from firmware_sim.emulator.clock import Clock
from firmware_sim.emulator.processor import EXTERNAL, SOFTWARE, TIMER, Core

_COMPARE, _TIME = 0x4000, 0xBFF8
_CYCLES_PER_TICK = 50

_ENABLES, _ENABLES_PER_CORE = 0x2000, 0x100
_THRESHOLD, _CLAIM, _TARGET_PER_CORE = 0x200000, 0x200004, 0x2000


class Clint(Peripheral):
    size = 0x10000

    def __init__(self, clock: Clock, cores: list[Core]) -> None:
        super().__init__()
        self._clock, self._cores = clock, cores
        self._alarms = [partial(self._compare, number) for number in range(2)]

    def read(self, offset: int) -> int:
        if offset >= _TIME:
            return self._clock.now // _CYCLES_PER_TICK >> 8 * (offset - _TIME) & 0xFFFFFFFF
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        self.registers[offset] = value
        if offset < 8:
            self._cores[offset // 4].set_pending(SOFTWARE, bool(value & 1))
        elif _COMPARE <= offset < _COMPARE + 16:
            self._compare((offset - _COMPARE) // 8)

    def _compare(self, number: int) -> None:
        low = _COMPARE + 8 * number
        due = (self.registers[low] | self.registers[low + 4] << 32) * _CYCLES_PER_TICK
        reached = due <= self._clock.now
        self._cores[number].set_pending(TIMER, reached)
        if not reached:
            self._clock.set(self._alarms[number], due)


class Plic(Peripheral):
    """Sources are levels. One that has been claimed is held back until its handler completes it."""

    size = 0x400000

    def __init__(self, cores: list[Core]) -> None:
        super().__init__()
        self._cores = cores
        self._raised: set[int] = set()
        self._claimed: set[int] = set()

    def line(self, source: int) -> Line:
        def set_level(level: bool) -> None:
            if level != (source in self._raised):
                self._raised ^= {source}
                self._update()

        return set_level

    def read(self, offset: int) -> int:
        if offset < _CLAIM or (offset - _CLAIM) % _TARGET_PER_CORE:
            return self.registers[offset]
        source = self._most_urgent((offset - _CLAIM) // _TARGET_PER_CORE)
        self._claimed.add(source)
        self._update()
        return source

    def write(self, offset: int, value: int) -> None:
        self.registers[offset] = value
        if offset >= _CLAIM and not (offset - _CLAIM) % _TARGET_PER_CORE:
            self._claimed.discard(value)
        self._update()

    def _most_urgent(self, core: int) -> int:
        registers, enables = self.registers, _ENABLES + _ENABLES_PER_CORE * core
        best, priority = 0, registers[_THRESHOLD + _TARGET_PER_CORE * core]
        for source in sorted(self._raised - self._claimed):
            if registers[enables + source // 32 * 4] >> source % 32 & 1 and registers[4 * source] > priority:
                best, priority = source, registers[4 * source]
        return best

    def _update(self) -> None:
        for core in self._cores:
            core.set_pending(EXTERNAL, bool(self._most_urgent(core.number)))
