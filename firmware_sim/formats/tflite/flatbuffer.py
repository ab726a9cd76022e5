"""Reading flatbuffer tables with every offset checked, which the `flatbuffers` package does not do."""

import struct
from typing import Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.tflite.schema import Layout
from firmware_sim.kernels import Array

_UNSIGNED = struct.Struct("<I").unpack_from
_SIGNED = struct.Struct("<i").unpack_from
_SHORT = struct.Struct("<H").unpack_from
# Tables may share a vector, so a small file could otherwise expand without bound.
_EXPANSION = 16


def damaged(cause: str) -> FirmwareError:
    return FirmwareError(f"The .tflite file is damaged: {cause}. Export or download it again.")


class Flatbuffer:
    """The bytes of a file. Reading outside them raises `struct.error`."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self._allowance = _EXPANSION * len(data)

    def root(self, layout: Layout) -> "Table":
        return Table(self, _UNSIGNED(self.data, 0)[0], layout)

    def spend(self, size: int) -> None:
        self._allowance -= size
        if self._allowance < 0:
            raise damaged("it describes far more than it holds")


class Table:
    """One table, whose fields go by the names in its layout."""

    __slots__ = ("_file", "_layout", "_offsets", "_start")

    def __init__(self, file: Flatbuffer, start: int, layout: Layout) -> None:
        vtable = start - _SIGNED(file.data, start)[0]
        if vtable < 0:
            raise struct.error
        slots = min(max(_SHORT(file.data, vtable)[0] // 2 - 2, 0), 16)
        self._offsets = struct.unpack_from(f"<{slots}H", file.data, vtable + 4)
        self._file, self._start, self._layout = file, start, layout

    def scalar(self, name: str) -> Any:
        _, code, default = self._layout[name]
        position = self._position(name)
        return struct.unpack_from("<" + code, self._file.data, position)[0] if position else default

    def table(self, name: str, layout: Layout) -> "Table | None":
        position = self._position(name)
        return Table(self._file, self._follow(position), layout) if position else None

    def tables(self, name: str, layout: Layout) -> list["Table"]:
        start, count = self._vector(name, 4)
        self._file.spend(4 * count)
        return [Table(self._file, self._follow(position), layout) for position in range(start, start + 4 * count, 4)]

    def integers(self, name: str) -> tuple[int, ...]:
        start, count = self._vector(name, 4)
        self._file.spend(4 * count)
        return struct.unpack_from(f"<{count}i", self._file.data, start)

    def text(self, name: str) -> str:
        start, count = self._vector(name, 1)
        self._file.spend(count)
        return self._file.data[start : start + count].decode(errors="replace")

    def array(self, name: str, element: str) -> Array:
        """A read-only view of the file."""
        dtype = np.dtype(element)
        start, count = self._vector(name, dtype.itemsize)
        return np.frombuffer(self._file.data, dtype, count, start)

    def _position(self, name: str) -> int:
        slot = self._layout[name].slot
        offset: int = self._offsets[slot] if slot < len(self._offsets) else 0
        return offset and self._start + offset

    def _follow(self, position: int) -> int:
        target: int = position + _UNSIGNED(self._file.data, position)[0]
        return target

    def _vector(self, name: str, element_size: int) -> tuple[int, int]:
        """Where the elements start, and their count."""
        position = self._position(name)
        if not position:
            return 0, 0
        start = self._follow(position) + 4
        count = _UNSIGNED(self._file.data, start - 4)[0]
        if start + count * element_size > len(self._file.data):
            raise struct.error
        return start, count
