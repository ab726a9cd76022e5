"""The script's view of files: `open`, and the `uos` module over /flash and /sd."""

import errno
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import IO, Any, Self

from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.values import buffer, explained, module, public
from firmware_sim.maixpy.volumes import BLOCK, Card, KeptCard, Spiffs, os_error


class File:
    """Text is UTF-8 and nothing more: line ends and a byte order mark reach the script as they are."""

    def __init__(self, stream: IO[bytes], text: bool) -> None:
        self._stream, self._text = stream, text
        self.seek, self.tell, self.flush, self.close = stream.seek, stream.tell, stream.flush, stream.close

    def read(self, size: int = -1) -> Any:
        data = self._stream.read(size)
        while self._text and size > 0 and (short := size - len(data.decode(errors="ignore"))):
            if not (more := self._stream.read(short)):
                break
            data += more
        return self._decode(data)

    def readinto(self, target: Any) -> int:
        view = memoryview(target).cast("B")
        data = self._stream.read(len(view))
        view[: len(data)] = data
        return len(data)

    def readline(self, size: int = -1) -> Any:
        return self._decode(self._stream.readline(size))

    def readlines(self) -> list[Any]:
        return list(self)

    def write(self, data: Any) -> int:
        return self._stream.write(buffer(data))

    def __iter__(self) -> Iterator[Any]:
        return map(self._decode, self._stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _decode(self, data: bytes) -> Any:
        return data.decode() if self._text else data


class Files:
    def __init__(self, hardware: Hardware) -> None:
        self._volumes: dict[str, Spiffs | Card] = {"flash": hardware.spiffs}
        if hardware.card:
            self._volumes["sd"] = (KeptCard if hardware.keep_card else Card)(hardware.card)
        self._folder = "/sd" if hardware.card else "/flash"

    def module(self, **members: Any) -> ModuleType:
        names = "getcwd chdir listdir ilistdir stat statvfs remove rename mkdir rmdir"
        return module("uos", **public(self, names), sep="/", sync=lambda: None, **members)

    def open(self, path: str, mode: str = "r", **ignored: object) -> File:
        with self._at(path) as (volume, name):
            return File(volume.open(name, mode.replace("b", "").replace("t", "")), text="b" not in mode)

    def read(self, path: str, limit: int = -1) -> bytes:
        with self.open(path, "rb") as file:
            return bytes(file.read(limit))

    def is_file(self, path: str) -> bool:
        try:
            return self.stat(path)[0] == stat.S_IFREG
        except OSError:
            return False

    def getcwd(self) -> str:
        return self._folder

    def chdir(self, path: str) -> None:
        self.listdir(path)
        self._folder = self._absolute(path)

    def listdir(self, path: str = "") -> list[str]:
        if self._absolute(path) == "/":
            return list(self._volumes)
        with self._at(path) as (volume, name):
            return volume.names(name)

    def ilistdir(self, path: str = "") -> Iterator[tuple[str, int, int, int]]:
        for name in self.listdir(path):
            status = self.stat(posixpath.join(path, name))
            yield name, status[0], 0, status[6]

    def stat(self, path: str) -> tuple[int, ...]:
        size = None
        if self._absolute(path) != "/":
            with self._at(path) as (volume, name):
                size = volume.size(name)
        return stat.S_IFDIR if size is None else stat.S_IFREG, 0, 0, 0, 0, 0, size or 0, 0, 0, 0

    def statvfs(self, path: str) -> tuple[int, ...]:
        with self._at(path) as (volume, _):
            total, free = (size // BLOCK for size in volume.space())
        return BLOCK, BLOCK, total, free, free, 0, 0, 0, 0, 128

    def remove(self, path: str) -> None:
        with self._at(path) as (volume, name):
            volume.remove(name)

    def rename(self, old: str, new: str) -> None:
        with self._at(new) as (target, new_name), self._at(old) as (volume, name):
            if target is not volume or not name:
                raise os_error(errno.EPERM)
            volume.rename(name, new_name)

    def mkdir(self, path: str) -> None:
        with self._at(path) as (volume, name):
            volume.mkdir(name)

    def rmdir(self, path: str) -> None:
        with self._at(path) as (volume, name):
            volume.rmdir(name)

    def _absolute(self, path: str) -> str:
        return "/" + posixpath.normpath(posixpath.join(self._folder, path)).lstrip("/")

    @contextmanager
    def _at(self, path: str) -> Iterator[tuple[Spiffs | Card, str]]:
        """The volume and the name on it. Errors come out as the board words them, with no path of the PC."""
        absolute = self._absolute(path)
        mount, _, name = absolute[1:].partition("/")
        try:
            if mount not in self._volumes:
                raise os_error(errno.ENOENT if name else errno.ENODEV)
            yield self._volumes[mount], name
        except OSError as error:
            code = error.errno or errno.EIO
            cause = f"{absolute} does not exist on the board." if code == errno.ENOENT else f"This concerns {absolute}."
            if code == errno.ENOENT and "sd" not in self._volumes:
                cause += " No SD card is inserted; --sd FOLDER gives one, and relative paths then start there."
            raise explained(os_error(code), cause) from None
