"""The chip's boot ROM and the flasher that kflash loads into it: SLIP frames in, two-byte replies out."""

import hashlib
import struct
import zlib
from enum import IntEnum

from firmware_sim.board.flash import Flash
from firmware_sim.board.profiles import FLASH_BYTES, Firmware

END = b"\xc0"
_HEADER = struct.Struct("<HHIII")  # operation, zero, CRC-32 of all that follows, address, length
_CHECKED_FROM = 8
_SHORT_REQUEST_BYTES = 13
_FIRMWARE_HEADER = struct.Struct("<BI")  # flags, length
WRAPPING_BYTES = _FIRMWARE_HEADER.size + hashlib.sha256().digest_size


class Operation(IntEnum):
    ROM_GREETING = 0xC2
    WRITE_MEMORY = 0xC3
    JUMP = 0xC5
    ROM_BAUD = 0xC6
    GREETING = 0xD2
    WRITE_FLASH = 0xD4
    REBOOT = 0xD5
    BAUD = 0xD6
    SELECT_FLASH = 0xD7
    ERASE = 0xD8
    STATUS = 0xD9


class Status(IntEnum):
    OK = 0xE0
    BAD_LENGTH = 0xE1
    BAD_CHECKSUM = 0xE2
    BAD_COMMAND = 0xE3
    WRITE_FAILED = 0xE6


ROM_GREETING_FRAME = END + bytes([Operation.ROM_GREETING]).ljust(_SHORT_REQUEST_BYTES, b"\0") + END
_IN_ROM = {Operation.WRITE_MEMORY, Operation.JUMP, Operation.ROM_BAUD}
_SHORT = {Operation.GREETING, Operation.REBOOT, Operation.STATUS}
_UNANSWERED = {Operation.JUMP, Operation.ROM_BAUD, Operation.BAUD}


def unescape(frame: bytes) -> bytes:
    return frame.replace(b"\xdb\xdc", END).replace(b"\xdb\xdd", b"\xdb")


class Loader:
    def __init__(self, flash: Flash) -> None:
        self._flash = flash
        self._in_rom = True
        self.rebooting = False

    def answer(self, request: bytes) -> bytes:
        """The framed reply to one request, which is empty where the chip gives none."""
        status = self._obey(request)
        return b"" if request[0] in _UNANSWERED and status is Status.OK else END + bytes([request[0], status]) + END

    def _obey(self, request: bytes) -> Status:
        operation = request[0]
        if operation == Operation.ROM_GREETING:
            self._in_rom = True
            return Status.OK
        if operation not in list(Operation) or (operation in _IN_ROM) != self._in_rom:
            return Status.BAD_COMMAND
        if operation in _SHORT:
            self.rebooting = operation == Operation.REBOOT
            return Status.OK
        if len(request) < _HEADER.size:
            return Status.BAD_LENGTH
        _, _, checksum, address, length = _HEADER.unpack_from(request)
        data = request[_HEADER.size :]
        if checksum != zlib.crc32(request[_CHECKED_FROM:]):
            return Status.BAD_CHECKSUM
        if operation == Operation.JUMP:
            self._in_rom = False
        elif operation in (Operation.WRITE_FLASH, Operation.ERASE):
            if address + length > FLASH_BYTES:
                return Status.WRITE_FAILED
            if operation == Operation.ERASE:
                data = b"\xff" * (length or FLASH_BYTES - address)
            elif len(data) != length:
                return Status.BAD_LENGTH
            self._flash.write(address, data)
        return Status.OK


def firmware_image(firmware: Firmware) -> bytes:
    """The image, or filler of the firmware's size, wrapped as the boot ROM wants it: a write over it shows."""
    program = firmware.image.data if firmware.image else bytes(firmware.flash_bytes - WRAPPING_BYTES)
    wrapped = _FIRMWARE_HEADER.pack(0, len(program)) + program
    return wrapped + hashlib.sha256(wrapped).digest()
