"""The SPI flash chip."""

from pathlib import Path

from firmware_sim.board.profiles import FLASH_BYTES
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kfpkg
from firmware_sim.units import byte_size


class Flash:
    """Raw bytes with no directory. Erased cells read 0xFF."""

    def __init__(self) -> None:
        self._cells = bytearray()
        self.written: list[range] = []

    def write(self, address: int, content: bytes) -> None:
        end = address + len(content)
        if address < 0 or end > FLASH_BYTES:
            raise FirmwareError(
                f"{byte_size(len(content))} at {address:#x} do not fit in the flash, which ends at {FLASH_BYTES:#x}."
            )
        self._cells += b"\xff" * (end - len(self._cells))
        self._cells[address:end] = content
        if self.written and self.written[-1].stop == address:
            address = self.written.pop().start
        self.written.append(range(address, end))

    def install(self, path: Path, address: int | None = None) -> None:
        """A file at an address, or the models of a .kfpkg at theirs. Refuses to write over anything."""
        if path.stat().st_size > FLASH_BYTES:
            raise FirmwareError(f"{path} is larger than the flash, which holds {byte_size(FLASH_BYTES)}.")
        if address is None or path.suffix.lower() == ".kfpkg":
            contents = [(entry.address, entry.data) for entry in kfpkg.loads(path.read_bytes()) if not entry.firmware]
        else:
            contents = [(address, path.read_bytes())]
        if address is not None and address not in dict(contents):
            raise FirmwareError(f"{path} has no model for {address:#x}. A .kfpkg names its own addresses: give none.")
        for start, content in contents:
            for taken in self.written:
                if start < taken.stop and taken.start < start + len(content):
                    raise FirmwareError(
                        f"{path} at {start:#x} overlaps the file from {taken.start:#x} to {taken.stop:#x}. Move one."
                    )
            self.write(start, content)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._cells[address : address + size]).ljust(min(size, FLASH_BYTES - address), b"\xff")
