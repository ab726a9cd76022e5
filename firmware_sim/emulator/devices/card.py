"""A high-capacity SD card in SPI mode."""

from firmware_sim.emulator.fat import SECTOR, FolderDisk

_SIZE, _READ_ONE, _READ_MANY, _WRITE = 9, 17, 18, 24
_COMMAND_BYTES = 6
_OK, _START, _CHECKSUM, _WRITTEN = b"\0", b"\xfe", bytes(2), b"\x05"
_ANSWERS = {
    0: b"\x01",
    8: b"\x01\x00\x00\x01\xaa",
    10: _OK + _START + bytes(16) + _CHECKSUM,
    55: b"\x01",
    58: _OK + b"\xc0\xff\x80\x00",
}


class EmptySlot:
    awaits_driver = False

    def exchange(self, sent: bytes, wanted: int) -> bytes:
        return bytes(wanted)  # the driver would ask an idle line 65,535 times


class SdCard:
    def __init__(self, disk: FolderDisk) -> None:
        self._disk = disk
        self.awaits_driver = True
        self._heard, self._answer = b"", b""
        self._next_read: int | None = None
        self._writing: int | None = None

    def exchange(self, sent: bytes, wanted: int) -> bytes:
        self._heard = (self._heard + sent).lstrip(b"\xff")
        if self._writing is None and len(self._heard) >= _COMMAND_BYTES:
            self._obey(self._heard[0] & 63, int.from_bytes(self._heard[1:5]))
            self._heard = b""
        elif self._writing is not None and len(self._heard) >= len(_START + _CHECKSUM) + SECTOR:
            self._disk.write(self._writing, self._heard[1 : 1 + SECTOR])
            self._heard, self._answer, self._writing = b"", _WRITTEN, None
        while self._next_read is not None and len(self._answer) < wanted:
            self._answer += self._block(self._next_read)
            self._next_read += 1
        answer, self._answer = self._answer[:wanted], self._answer[wanted:]
        return answer.ljust(wanted, b"\xff")

    def _obey(self, command: int, sector: int) -> None:
        self.awaits_driver = False
        self._answer = _ANSWERS.get(command, _OK)
        self._next_read = sector if command == _READ_MANY else None
        self._writing = sector if command == _WRITE else None
        if command == _READ_ONE:
            self._answer += self._block(sector)
        elif command == _SIZE:
            # A record of version 2, with blocks of 2**9 bytes and the size in units of 1,024 of them.
            record = 1 << 126 | 9 << 80 | self._disk.sectors // 1024 - 1 << 48
            self._answer += _START + record.to_bytes(16) + _CHECKSUM

    def _block(self, sector: int) -> bytes:
        return _START + self._disk.read(sector) + _CHECKSUM
