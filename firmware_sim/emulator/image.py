"""A firmware image, as the boot ROM copies it into RAM."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kfpkg
from firmware_sim.formats.records import MAX_FILE_BYTES
from firmware_sim.units import byte_size

MAX_BYTES = 6 * 2**20
# The vendor's start-up code begins with a jump over 0xDEADBEEF.
_SIGNATURE = bytes.fromhex("21a8efbeadde")
_WAY_OUT = "Give a MaixPy or CanMV .bin, such as one from https://dl.sipeed.com/shareURL/MAIX/MaixPy/release."


@dataclass(frozen=True)
class FirmwareImage:
    name: str
    data: bytes = field(repr=False)

    @classmethod
    def read(cls, path: Path) -> Self:
        """A .bin, or the firmware inside a .kfpkg."""
        if path.suffix.lower() != ".kfpkg":
            if flaw := _flaw(data := _read(path, MAX_BYTES)):
                raise FirmwareError(f"{path.name} {flaw}. {_WAY_OUT}")
            return cls(path.name, data)
        if image := cls.in_package(path):
            return image
        raise FirmwareError(f"{path.name} holds no firmware with MicroPython. {_WAY_OUT}")

    @classmethod
    def in_package(cls, path: Path) -> Self | None:
        entries = kfpkg.loads(_read(path, MAX_FILE_BYTES))
        return next((cls(each.name, each.data) for each in entries if each.firmware and not _flaw(each.data)), None)


def _flaw(data: bytes) -> str | None:
    if not data.startswith(_SIGNATURE) or len(data) > MAX_BYTES:
        return "is no K210 firmware"
    return None if b"MicroPython" in data else "is a K210 program without MicroPython, or is cut short"


def _read(path: Path, limit: int) -> bytes:
    if (size := path.stat().st_size) > limit:
        raise FirmwareError(f"{path.name} has {byte_size(size)}, which is too much for K210 firmware. {_WAY_OUT}")
    return path.read_bytes()
