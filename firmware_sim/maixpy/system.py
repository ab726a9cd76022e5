"""The modules through which a script sees the board itself: its time, heaps, clocks, flash and reset."""

import calendar
import time
from types import ModuleType
from typing import Any

from firmware_sim.board.profiles import FLASH_BYTES
from firmware_sim.maixpy.results import Ending
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import Single, integer, module

EPOCH = 946_684_800  # MicroPython counts from the year 2000
CLOCK_RANGE = range(26, 601)


class Clock:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.reset()

    def reset(self) -> None:
        self._start, self._total, self._frames = self._session.seconds, 0.0, 0

    def tick(self) -> None:
        self._start = self._session.seconds

    def avg(self) -> float:
        self._total += (self._session.seconds - self._start) * 1000
        self._frames += 1
        return Single(self._total / self._frames)

    def fps(self) -> float:
        milliseconds = self.avg()
        if self._total >= 2000:
            self._total, self._frames = 0.0, 0
        return Single(1000 / milliseconds if milliseconds else "inf")


class TimeModule:
    """Simulated: it passes as the board's would, by estimate, and sleeping takes none of the PC's."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def clock(self) -> Clock:
        return Clock(self._session)

    def ticks_us(self) -> int:
        return round(self._session.seconds * 1e6)

    def ticks_ms(self) -> int:
        return self.ticks_us() // 1000

    def time(self) -> int:
        return self.ticks_ms() // 1000

    ticks, ticks_cpu = ticks_ms, ticks_us

    def ticks_diff(self, later: int, earlier: int) -> int:
        return later - earlier

    def ticks_add(self, ticks: int, delta: int) -> int:
        return ticks + delta

    def sleep(self, seconds: float) -> None:
        self._session.pulse(max(seconds, 0))

    def sleep_ms(self, milliseconds: int) -> None:
        self.sleep(integer(milliseconds) / 1e3)

    def sleep_us(self, microseconds: int) -> None:
        self.sleep(integer(microseconds) / 1e6)

    def localtime(self, seconds: int | None = None) -> tuple[int, ...]:
        return tuple(time.gmtime(EPOCH + (self.time() if seconds is None else seconds)))[:8]

    def mktime(self, moment: tuple[int, ...]) -> int:
        return calendar.timegm(moment[:6]) - EPOCH


class Utils:
    def __init__(self, session: Session) -> None:
        self._session = session

    def heap_free(self) -> int:
        return self._session.system_heap.free

    def gc_heap_size(self, size: int | None = None) -> int | None:
        hardware = self._session.hardware
        if size is None:
            return hardware.python_heap_bytes or hardware.firmware.python_heap_bytes
        hardware.python_heap_bytes = max(integer(size), 0)
        return None

    def flash_read(self, address: int, size: int) -> bytes:
        if not 0 <= integer(address) <= address + integer(size) <= FLASH_BYTES:
            raise OSError(5, "EIO")
        self._session.allocate("buffers", size, image=False)
        return self._session.hardware.flash.read(address, size)


class Frequencies:
    def __init__(self, session: Session) -> None:
        self._session = session

    def get(self) -> tuple[int, int]:
        return self.get_cpu(), self.get_kpu()

    def get_cpu(self) -> int:
        return self._session.hardware.cpu_mhz

    def get_kpu(self) -> int:
        return self._session.hardware.kpu_mhz

    def set(self, cpu: int = 0, pll1: int = 0, kpu_div: int = 1) -> None:
        """Stores the clocks and, if they are new, restarts the board."""
        clocks = cpu or self.get_cpu(), (pll1 or self.get_kpu()) // kpu_div
        if not all(mhz in CLOCK_RANGE for mhz in clocks):
            raise ValueError(f"clocks run at {CLOCK_RANGE[0]} to {CLOCK_RANGE[-1]} MHz")
        if clocks != self.get():
            self._session.hardware.cpu_mhz, self._session.hardware.kpu_mhz = clocks
            self._session.halt(Ending.RESET)


def gc_module(session: Session) -> ModuleType:
    heap = session.python_heap

    def collect() -> None:
        session.work(heap.capacity * 5 // 6)
        heap.collect()

    return module(
        "gc",
        collect=collect,
        mem_free=lambda: heap.free,
        mem_alloc=lambda: heap.use.used,
        enable=ignore,
        disable=ignore,
        isenabled=lambda: True,
        threshold=ignore,
    )


def ignore(*args: Any) -> None:
    """For settings that make no difference to the simulation."""
