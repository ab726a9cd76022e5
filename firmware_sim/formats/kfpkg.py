"""The .kfpkg flash package: a zip of payloads, and a list that says where in flash each one goes."""

import io
import json
import lzma
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import MAX_FILE_BYTES, Buffer
from firmware_sim.units import byte_size

_LIST = "flash-list.json"
_MAX_LIST_BYTES = 2**20
# What zipfile and json raise on a damaged archive.
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, OSError, RuntimeError, ValueError, OverflowError)
# zipfile unpacks all the LZMA that it has read, so it gets little at a time. That would not bound bzip2.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_LZMA)
_CHUNK_BYTES = 4096


@dataclass(frozen=True)
class Entry:
    address: int
    name: str
    data: bytes
    firmware: bool = False  # the flasher wraps firmware in a length and a SHA-256


def loads(data: Buffer) -> list[Entry]:
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            listed = _listed(_read(archive, _LIST, _MAX_LIST_BYTES).decode("utf-8-sig"))
            entries, room = [], MAX_FILE_BYTES
            for address, name, firmware in listed:
                entries.append(Entry(address, name, _read(archive, name, room), firmware))
                room -= len(entries[-1].data)
            return entries
    except _DAMAGE as error:
        raise FirmwareError(f"the .kfpkg is damaged: {error}") from None


def dumps(entries: Sequence[Entry]) -> bytes:
    """The same entries always give the same bytes."""
    # kflash patches the text line by line: "address" has to stand on a line of its own, and not last.
    files = [{"address": entry.address, "bin": entry.name, "sha256Prefix": entry.firmware} for entry in entries]
    members = {entry.name: entry.data for entry in entries}
    if len(members) < len(entries) or _LIST in members:
        raise FirmwareError(f"the files in a .kfpkg need names that differ from each other and from {_LIST}")
    members[_LIST] = json.dumps({"version": "0.1.0", "files": files}, indent=2).encode()
    package = io.BytesIO()
    with zipfile.ZipFile(package, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return package.getvalue()


def _read(archive: zipfile.ZipFile, name: str, limit: int) -> bytes:
    if name not in archive.namelist():
        raise FirmwareError(f"the .kfpkg is incomplete: it has no {name}")
    if archive.getinfo(name).compress_type not in _METHODS:
        raise FirmwareError(f"the .kfpkg compresses {name} in an unusual way; zip it again with plain deflate")
    size = archive.getinfo(name).file_size
    if size > limit:
        raise FirmwareError(f"the .kfpkg is too large: {name} unpacks to {byte_size(size)}")
    with archive.open(name) as member:
        return b"".join(iter(lambda: member.read(_CHUNK_BYTES), b""))


def _listed(text: str) -> list[tuple[int, str, bool]]:
    # Addresses are commonly written in hexadecimal, which JSON does not allow.
    document = json.loads(re.sub(r'("address"\s*:\s*)(0[xX][0-9a-fA-F]+)', lambda m: m[1] + str(int(m[2], 16)), text))
    files = document.get("files") if isinstance(document, dict) else None
    if not isinstance(files, list):
        raise FirmwareError(f'the .kfpkg is damaged: {_LIST} has no list of "files"')
    return [_item(file) for file in files]


def _item(file: object) -> tuple[int, str, bool]:
    match file:
        case {"address": int(address), "bin": str(name), **rest} if address >= 0:
            return address, name, bool(rest.get("sha256Prefix"))
    raise FirmwareError(f'the .kfpkg is damaged: each file in {_LIST} needs a numeric "address" and a "bin"')
