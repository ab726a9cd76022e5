"""Zipped datasets, unpacked into a temporary folder that lasts as long as the process."""

import atexit
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path

from edgednn import limits, progress
from edgednn.errors import EdgeDNNError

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


@cache
def _unpack(path: Path, version: int) -> Path:
    folder = Path(tempfile.mkdtemp(prefix="edgednn-"), path.name)
    atexit.register(shutil.rmtree, folder.parent, ignore_errors=True)
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            if sum(member.file_size for member in members) > limits.ARCHIVE_BYTES:
                raise ValueError(f"it holds more than {limits.ARCHIVE_BYTES >> 30} GiB")
            # zipfile bounds its output only for these two methods.
            if {member.compress_type for member in members} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
                raise ValueError("it is compressed in an unusual way")
            for member in progress.track(members, f"Unpacking {path.name}"):
                member.filename = _spelling(member)
                archive.extract(member, folder)
    # zipfile meets damage with many types of exception.
    except Exception as error:
        raise EdgeDNNError(f"Cannot unpack {path}: {error!s:.200}. Unpack it yourself, and give the folder.") from error
    folder.mkdir(exist_ok=True)
    return folder


def _spelling(member: zipfile.ZipInfo) -> str:
    """PowerShell writes backslashes, and macOS writes UTF-8 without saying so."""
    name = member.filename.replace("\\", "/")
    try:
        return name.encode("cp437").decode()
    except UnicodeError:
        return name
