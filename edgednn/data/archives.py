"""Zip archives within limits. A dataset is unpacked into a temporary folder that lasts as long as the process."""

import atexit
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

from edgednn import limits, progress
from edgednn.errors import EdgeDNNError
from firmware_sim.units import byte_size

# The user's path to each archive, by the folder that it was unpacked into.
_GIVEN: dict[str, str] = {}


def unpacked(path: Path) -> Path:
    """The folder, or the archive's only file."""
    folder = _unpack(path.resolve(), path.stat().st_mtime_ns)
    _GIVEN[str(folder)] = str(path)
    files = [file for file in folder.rglob("[!.]*") if file.is_file()]
    return files[0] if len(files) == 1 and files[0].suffix.lower() != ".zip" else folder


def as_given(text: str) -> str:
    """With the archives' own paths in place of the temporary ones."""
    for folder, archive in _GIVEN.items():
        text = text.replace(folder, archive)
    return text


@contextmanager
def open_archive(file: Path | BinaryIO, most_bytes: int) -> Iterator[zipfile.ZipFile]:
    """Any failure within the block is put down to the archive."""
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            for member in members:
                member.filename = _spelling(member)
            if len(members) > limits.ARCHIVE_FILES or sum(member.file_size for member in members) > most_bytes:
                raise ValueError(f"it holds more than {byte_size(most_bytes)} or {limits.ARCHIVE_FILES:,} files")
            if any(member.filename.count("/") > limits.NESTING for member in members):
                raise ValueError(f"its folders are more than {limits.NESTING} deep")
            # zipfile bounds its output only for these two methods, and only if it is read in pieces.
            if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("it is compressed in an unusual way")
            yield archive
    # zipfile meets damage with many types of exception.
    except Exception as error:
        cause = str(error) or "it is cut short"
        raise EdgeDNNError(f"Cannot unpack {file}: {cause:.200}. Download it again, or unpack it yourself.") from error


def content_of(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bytes:
    """No more than the member claims to hold."""
    with archive.open(member) as stream:
        return stream.read(member.file_size)


@cache
def _unpack(path: Path, version: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="edgednn-"), path.name)
    atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    with open_archive(path, limits.ARCHIVE_BYTES) as archive:
        for member in progress.track(archive.infolist(), f"Unpacking {path.name}"):
            archive.extract(member, folder)
    folder.mkdir(exist_ok=True)
    return folder


def _spelling(member: zipfile.ZipInfo) -> str:
    """PowerShell writes backslashes, and macOS writes UTF-8 without saying so."""
    name = member.filename.replace("\\", "/")
    try:
        return name.encode("cp437").decode()
    except UnicodeError:
        return name
