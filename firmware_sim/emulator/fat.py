"""A folder on the PC as a FAT32 disk. Files are read as their sectors are, and changes go back at the end."""

import struct
from bisect import bisect_right
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import align
from firmware_sim.units import byte_size

SECTOR = 512
_CLUSTER_SECTORS = 64
_CLUSTER = _CLUSTER_SECTORS * SECTOR
_CLUSTERS = 2**18  # 8 GiB
_ROOT, _LAST = 2, 0x0FFFFFFF
_PARTITION, _RESERVED_SECTORS = 2048, 32
_TABLE = _PARTITION + _RESERVED_SECTORS
_TABLE_SECTORS = align(4 * (_ROOT + _CLUSTERS), SECTOR) // SECTOR
_DATA = _TABLE + _TABLE_SECTORS

_ENTRY = struct.Struct("<11sBB7xH2xHHI")  # name, attributes, case, high cluster, date, low cluster, size
_LONG_ENTRY = struct.Struct("<B10sBxB12s2x4s")  # order, text, attributes, checksum, text, text
_LONG_ENTRY_BYTES, _LAST_LONG_ENTRY = 26, 0x40
_LABEL, _FOLDER, _FILE, _LONG_NAME, _DELETED = 0x08, 0x10, 0x20, 0x0F, 0xE5
_LOWER_STEM, _LOWER_SUFFIX = 0x08, 0x10
_DATE = 20 << 9 | 1 << 5 | 1  # 1 January 2000
_MOST_FILES = 50_000


@dataclass(frozen=True)
class _Stored:
    """Where a file or folder lies on the disk."""

    cluster: int
    size: int
    is_folder: bool


class FolderDisk:
    sectors = _DATA + _CLUSTERS * _CLUSTER_SECTORS

    def __init__(self, folder: Path, overlay: Mapping[str, bytes]) -> None:
        """`overlay` has files for the root that hide the folder's own, and are never saved."""
        self._folder, self._overlay = folder, overlay
        self._table = np.zeros(_TABLE_SECTORS * SECTOR // 4, "<u4")
        self._table[:_ROOT] = _LAST
        self._starts, self._free = list[int](), _ROOT
        self._contents: list[Path | bytes | bytearray] = []
        self._written: dict[int, bytes] = {0: _partition_table(), _PARTITION: _boot_sector()}
        self._add_folder(folder, 0, overlay, ())
        self._saved = dict(self._walk(_ROOT, PurePosixPath(), set()))
        self._changed: set[int] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.save()

    def read(self, sector: int) -> bytes:
        if sector in self._written:
            return self._written[sector]
        if _TABLE <= sector < _DATA:
            return bytes(self._table.reshape(-1, SECTOR // 4)[sector - _TABLE])
        if sector < _DATA:
            return bytes(SECTOR)
        index = bisect_right(self._starts, sector) - 1
        content, offset = self._contents[index], (sector - self._starts[index]) * SECTOR
        if not isinstance(content, Path):
            return bytes(content[offset : offset + SECTOR]).ljust(SECTOR, b"\0")
        with content.open("rb") as file:
            file.seek(offset)
            return file.read(SECTOR).ljust(SECTOR, b"\0")

    def write(self, sector: int, data: bytes) -> None:
        if _TABLE <= sector < _DATA:
            self._table.reshape(-1, SECTOR // 4)[sector - _TABLE] = np.frombuffer(data, "<u4")
        else:
            self._written[sector] = data
        self._changed.add(_ROOT + (sector - _DATA) // _CLUSTER_SECTORS)

    def save(self) -> None:
        """Make the folder like the disk, which must not be used afterwards."""
        if not self._changed:
            return
        now = dict(self._walk(_ROOT, PurePosixPath(), set()))
        # All is read before anything is written, since a renamed file's sectors still come from its old name.
        changed = {
            path: None if stored.is_folder else self._content(stored.cluster)[: stored.size]
            for path, stored in now.items()
            if stored != self._saved.get(path) or self._changed.intersection(self._chain(stored.cluster))
        }
        for path, stored in reversed(self._saved.items()):
            if str(path) not in self._overlay and (path not in now or now[path].is_folder != stored.is_folder):
                with suppress(OSError):  # the folder may have gained files meanwhile
                    (Path.rmdir if stored.is_folder else Path.unlink)(self._folder / path)
        for path, content in changed.items():
            if content is None:
                (self._folder / path).mkdir(exist_ok=True)
            elif str(path) not in self._overlay:
                (self._folder / path).write_bytes(content)

    def _add_folder(self, folder: Path, parent: int, overlay: Mapping[str, bytes], above: tuple[Path, ...]) -> int:
        above, hidden = (*above, folder.resolve()), {name.lower() for name in overlay}
        members: dict[str, Path | bytes] = {
            path.name: path
            for path in sorted(folder.iterdir())
            if path.name.lower() not in hidden and (path.is_file() or (path.is_dir() and path.resolve() not in above))
        }
        members |= overlay
        listing = bytearray()
        entries = 3 + sum(1 + len(_long_entries(name, 0)) // _ENTRY.size for name in members)
        own = self._allocate(listing, entries * _ENTRY.size)
        if own != _ROOT:
            listing += _entry(b".", _FOLDER, own, 0) + _entry(b"..", _FOLDER, 0 if parent == _ROOT else parent, 0)
        for number, (name, member) in enumerate(members.items()):
            short = b"~%07d" % number
            listing += _long_entries(name, _checksum(short))
            if isinstance(member, Path) and member.is_dir():
                listing += _entry(short, _FOLDER, self._add_folder(member, own, {}, above), 0)
            else:
                size = member.stat().st_size if isinstance(member, Path) else len(member)
                listing += _entry(short, _FILE, self._allocate(member, size) if size else 0, size)
        return own

    def _allocate(self, content: Path | bytes | bytearray, size: int) -> int:
        first, self._free = self._free, self._free + align(size, _CLUSTER) // _CLUSTER
        if self._free > _CLUSTERS or size >= 2**32 or len(self._starts) >= _MOST_FILES:
            raise FirmwareError(
                f"{self._folder} holds too much for the emulated card, which takes {_MOST_FILES:,} files and "
                f"{byte_size(_CLUSTERS * _CLUSTER)}. Give --sd a folder with only what the script needs."
            )
        self._table[first : self._free] = [*range(first + 1, self._free), _LAST]
        self._starts.append(_first_sector(first))
        self._contents.append(content)
        return first

    def _chain(self, cluster: int) -> list[int]:
        chain: dict[int, None] = {}
        while _ROOT <= cluster < _ROOT + _CLUSTERS and cluster not in chain:
            chain[cluster] = None
            cluster = self._table.item(cluster) & _LAST
        return list(chain)

    def _content(self, cluster: int) -> bytes:
        starts = map(_first_sector, self._chain(cluster))
        return b"".join(self.read(start + sector) for start in starts for sector in range(_CLUSTER_SECTORS))

    def _walk(self, cluster: int, folder: PurePosixPath, seen: set[int]) -> Iterator[tuple[PurePosixPath, _Stored]]:
        """Each folder comes before its members."""
        seen.add(cluster)
        for name, stored in _members(self._content(cluster)):
            if name.strip(".") and not set(name) & set("/\\:\0"):
                yield folder / name, stored
                if stored.is_folder and stored.cluster not in seen:
                    yield from self._walk(stored.cluster, folder / name, seen)


def _first_sector(cluster: int) -> int:
    return _DATA + (cluster - _ROOT) * _CLUSTER_SECTORS


def _partition_table() -> bytes:
    return struct.pack("<450xB3xII48xH", 0x0C, _PARTITION, FolderDisk.sectors - _PARTITION, 0xAA55)


def _boot_sector() -> bytes:
    layout = struct.pack("<HBHB4xB2x", SECTOR, _CLUSTER_SECTORS, _RESERVED_SECTORS, 1, 0xF8)
    extent = struct.pack("<HHIII4xI", 63, 255, _PARTITION, FolderDisk.sectors - _PARTITION, _TABLE_SECTORS, _ROOT)
    return (b"\xeb\x58\x90MSWIN4.1" + layout + extent).ljust(82, b"\0") + b"FAT32   ".ljust(428, b"\0") + b"\x55\xaa"


def _entry(short: bytes, attributes: int, cluster: int, size: int) -> bytes:
    return _ENTRY.pack(short.ljust(11), attributes, 0, cluster >> 16, _DATE, cluster & 0xFFFF, size)


def _checksum(short: bytes) -> int:
    total = 0
    for byte in short.ljust(11):
        total = ((total >> 1 | total << 7) + byte) & 0xFF
    return total


def _long_entries(name: str, checksum: int) -> bytes:
    text = name.encode("utf-16-le", "surrogatepass")
    count = align(len(text), _LONG_ENTRY_BYTES) // _LONG_ENTRY_BYTES
    text = (text + bytes(2)).ljust(count * _LONG_ENTRY_BYTES, b"\xff")
    entries = b""
    for number in range(count, 0, -1):
        part, order = text[(number - 1) * _LONG_ENTRY_BYTES :], number | (_LAST_LONG_ENTRY if number == count else 0)
        entries += _LONG_ENTRY.pack(order, part[:10], _LONG_NAME, checksum, part[10:22], part[22:26])
    return entries


def _members(listing: bytes) -> Iterator[tuple[str, _Stored]]:
    text = b""
    for number, (short, attributes, case, high, _, low, size) in enumerate(_ENTRY.iter_unpack(listing)):
        if not short[0]:
            return
        if short[0] != _DELETED and attributes == _LONG_NAME:
            _, first, _, _, second, third = _LONG_ENTRY.unpack_from(listing, number * _ENTRY.size)
            text = first + second + third + text
            continue
        name, text = text.decode("utf-16-le", "surrogatepass").partition("\0")[0], b""
        if short[0] != _DELETED and not attributes & _LABEL:
            stem, suffix = (
                (part.lower() if case & lower else part).decode("cp437").rstrip()
                for part, lower in ((short[:8], _LOWER_STEM), (short[8:], _LOWER_SUFFIX))
            )
            yield (
                name or f"{stem}.{suffix}".removesuffix("."),
                _Stored(high << 16 | low, size, attributes & _FOLDER > 0),
            )
