"""Emulated time: the estimated cycles of core 0's instructions, plus those skipped while it waits."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from firmware_sim.emulator.processor import Core
from firmware_sim.k210.timing import CYCLES_PER_INSTRUCTION

Alarm = Callable[[], None]

# A program waits if it reads the time again and again from one place, with at most this many instructions between.
_WAITING_GAP = 6000
_READINGS_BEFORE_SKIPPING = 3
_SHORTEST_SKIP, _LONGEST_SKIP = 400, 2_000_000


@dataclass
class _Wait:
    """One core's current series of readings."""

    place: tuple[int, int] = (0, 0)  # the reading's address, and its caller's
    readings: int = 0
    executed: int = 0
    cycles: int = 0


class Clock:
    core: Core

    def __init__(self, hertz: Callable[[], float]) -> None:
        self._hertz = hertz
        self._skipped = 0
        self._alarms: dict[Alarm, int] = {}
        self._waits = _Wait(), _Wait()
        # Core 0's instructions that did nothing but wait.
        self.wasted = 0

    @property
    def now(self) -> int:
        return int(self.core.executed * CYCLES_PER_INSTRUCTION) + self._skipped

    @property
    def seconds(self) -> float:
        return self.now / self._hertz()

    def cycles(self, seconds: float) -> int:
        return round(seconds * self._hertz())

    def until_alarm(self, at_most: int) -> int:
        now = self.now
        return max(min(min(self._alarms.values(), default=now + at_most) - now, at_most), 0)

    def instructions_until_alarm(self) -> int:
        return math.ceil(self.until_alarm(2**31) / CYCLES_PER_INSTRUCTION)

    def set(self, alarm: Alarm, cycle: int) -> None:
        self._alarms[alarm] = cycle
        self.core.end_run(self.instructions_until_alarm())

    def cancel(self, alarm: Alarm) -> None:
        self._alarms.pop(alarm, None)

    def ring(self) -> None:
        now = self.now
        for alarm in [alarm for alarm, cycle in self._alarms.items() if cycle <= now]:
            self.cancel(alarm)
            alarm()

    def skip(self, cycles: int) -> None:
        self._skipped += cycles
        self.core.end_run(self.instructions_until_alarm())

    def read(self, core: Core, address: int) -> int:
        """A core's reading of the cycle counter. A delay ends late by at most an eighth, or 5 ms."""
        wait, place, executed = self._waits[core.number], (address, core.return_address), core.executed
        gap, wait.executed = executed - wait.executed, executed
        if place != wait.place or gap > _WAITING_GAP:
            wait.place, wait.readings, wait.cycles = place, 0, 0
            return self.now
        wait.readings += 1
        if wait.readings >= _READINGS_BEFORE_SKIPPING:
            skip = self.until_alarm(min(_SHORTEST_SKIP + wait.cycles // 8, _LONGEST_SKIP))
            self.skip(skip)
            wait.cycles += skip
            self.wasted += 0 if core.number else gap
        wait.cycles += gap
        return self.now
