"""The two places where a board keeps files. Paths here are relative to the volume, and already normalised."""

import errno
import io
import shutil
from pathlib import Path
from typing import IO, Any

from firmware_sim.board.profiles import FILE_SYSTEM_AREA, KIB
from firmware_sim.formats.records import align

PAGE, BLOCK = 4 * KIB, 128 * KIB
LONGEST_NAME = 127


def os_error(code: int) -> OSError:
    return OSError(code, errno.errorcode[code])


class Spiffs:
    """/flash: one flat list of names, in which a slash is a character like any other. Once full, it says EIO."""

    # SPIFFS keeps two blocks free for garbage collection.
    def __init__(self, capacity: int = len(FILE_SYSTEM_AREA) - 2 * BLOCK) -> None:
        self.capacity = capacity
        self.files: dict[str, bytearray] = {}

    def space(self) -> tuple[int, int]:
        """Total and free bytes. A file takes whole pages, and one more for its index."""
        return self.capacity, self.capacity - sum(align(len(content), PAGE) + PAGE for content in self.files.values())

    def open(self, name: str, mode: str) -> IO[bytes]:
        if name in self.files and "x" in mode:
            raise os_error(errno.EEXIST)
        if name not in self.files and "r" not in mode:
            self._check_name(name)
            if self.space()[1] < PAGE:
                raise os_error(errno.EIO)
            self.files[name] = bytearray()
        stream: Any = _SpiffsFile(self, self._content(name), mode)
        return stream  # type: ignore[no-any-return]

    def size(self, name: str) -> int | None:
        """None for a folder."""
        return len(self._content(name)) if name else None

    def names(self, folder: str) -> list[str]:
        if folder:
            raise os_error(errno.ENOENT)
        return list(self.files)

    def remove(self, name: str) -> None:
        self._content(name)
        del self.files[name]

    def rename(self, old: str, new: str) -> None:
        self._content(old)
        self._check_name(new)
        self.files[new] = self.files.pop(old)

    def mkdir(self, name: str) -> None:
        raise NotImplementedError("SPIFFS not support")

    rmdir = mkdir

    def _content(self, name: str) -> bytearray:
        if name not in self.files:
            raise os_error(errno.ENOENT)
        return self.files[name]

    def _check_name(self, name: str) -> None:
        if not 0 < len(name.encode()) <= LONGEST_NAME:
            raise os_error(errno.EINVAL)


class _SpiffsFile(io.BytesIO):
    """Writes go through at once, so a file that is never closed keeps them."""

    def __init__(self, volume: Spiffs, content: bytearray, mode: str) -> None:
        if "w" in mode:
            content.clear()
        super().__init__(content)
        self._volume, self._content, self._mode = volume, content, mode

    def write(self, data: Any, /) -> int:
        if self._mode == "r":
            raise os_error(errno.EBADF)
        start = self.seek(0, io.SEEK_END) if "a" in self._mode else self.tell()
        if align(start + len(data), PAGE) - align(len(self._content), PAGE) > self._volume.space()[1]:
            raise os_error(errno.EIO)
        self._content += bytes(max(start - len(self._content), 0))
        self._content[start : start + len(data)] = data
        return super().write(data)


class Card:
    """/sd: a folder on the PC, in which, as on FAT, the case of a name does not matter."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def space(self) -> tuple[int, int]:
        usage = shutil.disk_usage(self._folder)
        return usage.total, usage.free

    def open(self, name: str, mode: str) -> IO[bytes]:
        return self._locate(name).open(mode + "b", buffering=-1 if mode == "r" else 0)

    def size(self, name: str) -> int | None:
        path = self._locate(name)
        return None if path.is_dir() else path.stat().st_size

    def names(self, folder: str) -> list[str]:
        return sorted(path.name for path in self._locate(folder).iterdir())

    def remove(self, name: str) -> None:
        self._locate(name).unlink()

    def rename(self, old: str, new: str) -> None:
        self._locate(old).replace(self._locate(new))

    def mkdir(self, name: str) -> None:
        self._locate(name).mkdir()

    def rmdir(self, name: str) -> None:
        if not name:
            raise os_error(errno.EPERM)
        self._locate(name).rmdir()

    def _locate(self, name: str) -> Path:
        if any(character in name for character in '"*:<>?\\|\0'):
            raise os_error(errno.EINVAL)
        path = self._folder
        for part in filter(None, name.split("/")):
            if not (path / part).exists() and path.is_dir():
                part = next((entry.name for entry in path.iterdir() if entry.name.lower() == part.lower()), part)
            path /= part
        return path


class KeptCard(Card):
    """A card that takes every change and makes none."""

    def open(self, name: str, mode: str) -> IO[bytes]:
        return super().open(name, mode) if mode == "r" else io.BytesIO()

    def rename(self, old: str, new: str) -> None:
        pass

    def remove(self, name: str) -> None:
        pass

    mkdir = rmdir = remove
