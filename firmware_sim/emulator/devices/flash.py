"""The commands of a W25Q128 flash chip, which is never busy."""

import numpy as np

from firmware_sim.board.flash import Flash

_READS = {0x03, 0x0B, 0x3B, 0x6B, 0xBB, 0xEB}
_PROGRAMS = {0x02, 0x32}
_ERASED_BYTES = {0x20: 0x1000, 0x52: 0x8000, 0xD8: 0x10000}
# Maker and size, twice over, and the status bit that allows four lanes.
_ANSWERS = {0x90: b"\xef\x17", 0x9F: b"\xef\x40\x18", 0x35: b"\x02"}


class FlashChip:
    def __init__(self, flash: Flash) -> None:
        self._flash = flash

    def exchange(self, sent: bytes, wanted: int) -> bytes:
        command, address, data = sent[0] if sent else 0, int.from_bytes(sent[1:4]), sent[4:]
        if command in _READS:
            return self._flash.read(address, wanted).ljust(wanted, b"\xff")
        if command in _PROGRAMS:
            cells = np.frombuffer(self._flash.read(address, len(data)), np.uint8)
            self._flash.write(address, (cells & np.frombuffer(data, np.uint8, len(cells))).tobytes())
        elif size := _ERASED_BYTES.get(command):
            self._flash.write(address & -size, b"\xff" * size)
        return _ANSWERS.get(command, b"").ljust(wanted, b"\0")[:wanted]
