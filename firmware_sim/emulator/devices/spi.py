"""An SPI master. It gathers what is sent, and lets the part on the bus answer when data is asked for."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from firmware_sim.emulator.bus import Peripheral
from firmware_sim.kernels import Array

_CONTROL, _WANTED, _ENABLE, _SELECT, _RECEIVE_LEVEL, _STATUS = 0, 4, 8, 0x10, 0x24, 0x28
_DATA, _LANE_CONTROL, _BYTE_ORDER = 0x60, 0xF4, 0x118
_READY = 6
# The register that asks for frames has 16 bits.
_MOST_FRAMES = 2**16
_SEND_ONLY, _RECEIVE_ONLY = 1, 2
_NOTHING = np.zeros(0, np.uint32)


class SpiPart(Protocol):
    def exchange(self, sent: bytes, wanted: int) -> bytes:
        """Take some bytes, then give so many."""


class ControlBits(NamedTuple):
    """Where the fields of the control word begin."""

    frame_bits: int
    direction: int
    lanes: int


GENERAL, FLASH = ControlBits(16, 8, 21), ControlBits(0, 10, 22)


class Spi(Peripheral):
    def __init__(self, part: SpiPart, layout: ControlBits, on_data: Callable[[], None]) -> None:
        super().__init__()
        self._part, self._layout, self._on_data = part, layout, on_data
        self._sent: list[Array] = []
        self._received: Array | None = None
        self.registers[_STATUS] = _READY

    def read(self, offset: int) -> int:
        if offset == _RECEIVE_LEVEL:
            return len(self._answer())
        if offset == _DATA:
            frames = self._answer()
            self._received = frames[1:]
            return int(frames[0]) if len(frames) else 0
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        if offset == _DATA:
            self._sent.append(np.array([value], np.uint32))
            return
        if offset == _ENABLE and not value:
            if self._sent:
                self._part.exchange(self._take_sent(), 0)
            self._received = None
        self.registers[offset] = value
        if offset == _SELECT and value:
            self._on_data()

    def accept(self, offset: int, items: Array) -> None:
        self._sent.append(items.astype(np.uint32))

    def supply(self, offset: int, count: int, item: np.dtype) -> Array | None:
        if not self.registers[_SELECT] or len(frames := self._answer()) < count:
            return None
        self._received = frames[count:]
        return frames[:count].astype(item)

    def _answer(self) -> Array:
        if self._received is None:
            if not self.registers[_ENABLE] or self._field(self._layout.direction) == _SEND_ONLY:
                return _NOTHING
            frame, frames = self._frame_type(), self.registers[_WANTED] % _MOST_FRAMES + 1
            answer = self._part.exchange(self._take_sent(), frames * frame.itemsize)
            self._received = np.frombuffer(answer, frame)
        return self._received

    def _take_sent(self) -> bytes:
        items, self._sent = np.concatenate(self._sent or [_NOTHING]), []
        head = b""
        if self._field(self._layout.lanes):
            # On several lanes, the first items are an instruction and an address with lengths of their own.
            lengths = self.registers[_LANE_CONTROL]
            for size in (max((lengths >> 8 & 3) - 1, 0), (lengths >> 2 & 15) // 2):
                if size and len(items):
                    head += (int(items[0]) % 256**size).to_bytes(size, "big")
                    items = items[1:]
        elif self._field(self._layout.direction) == _RECEIVE_ONLY:
            return b""  # a dummy item starts the clock
        return head + items.astype(self._frame_type()).tobytes()

    def _frame_type(self) -> np.dtype:
        bits = (self.registers[_CONTROL] >> self._layout.frame_bits & 31) + 1
        order = "<" if self.registers[_BYTE_ORDER] & 1 else ">"
        return np.dtype(f"{order}u{1 if bits <= 8 else 2 if bits <= 16 else 4}")

    def _field(self, position: int) -> int:
        return self.registers[_CONTROL] >> position & 3
