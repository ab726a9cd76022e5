"""An I2C master, and the parts on its bus."""

from collections import deque
from collections.abc import Mapping

from firmware_sim.emulator.bus import Peripheral

_TARGET, _DATA, _CLEAR_ABORT, _ENABLE, _STATUS, _RECEIVE_LEVEL, _ABORT = 4, 0x10, 0x54, 0x6C, 0x70, 0x78, 0x80
_READ = 1 << 8
_IDLE, _HAS_DATA = 6, 8


class I2cPart:
    """Byte registers, which read as zero unless they say what the part is."""

    identity: Mapping[int, int] = {}

    def read(self, register: int) -> int:
        return self.identity.get(register, 0)

    def write(self, register: int, value: int) -> None:
        pass


class I2c(Peripheral):
    def __init__(self, parts: Mapping[int, I2cPart]) -> None:
        super().__init__()
        self._parts = parts
        self._received: deque[int] = deque()
        # The register that the last message named, and the one that this message's next byte goes to.
        self._selected = 0
        self._register: int | None = None

    def read(self, offset: int) -> int:
        if offset == _DATA:
            return self._received.popleft() if self._received else 0
        if offset == _RECEIVE_LEVEL:
            return len(self._received)
        if offset == _STATUS:
            self._register = None  # the driver looks here only to see its message out
            return _IDLE | (_HAS_DATA if self._received else 0)
        if offset == _CLEAR_ABORT:
            self.registers[_ABORT] = 0
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        if offset != _DATA:
            self.registers[offset] = value
            if offset == _ENABLE:
                self.registers[_ABORT] = 0
        elif not (part := self._parts.get(self.registers[_TARGET] & 0x7F)):
            self.registers[_ABORT] = 1
        elif value & _READ:
            self._received.append(part.read(self._selected))
            self._register = None
        elif self._register is None:
            self._register = self._selected = value & 0xFF
        else:
            part.write(self._register, value & 0xFF)
            self._register += 1
