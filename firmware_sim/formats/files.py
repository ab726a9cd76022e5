"""Reads a model file, and finds the kmodel in the forms in which people pass one around."""

import os
from pathlib import Path

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import MAX_FILE_BYTES, Buffer
from firmware_sim.units import byte_size

KMODEL_SUFFIXES = (".kmodel", ".kfpkg", ".smodel", ".emodel")

_V3 = b"\x03\0\0\0"
_LATER = b"LDMK"  # followed by the version
_ZIP = b"PK\x03\x04"


def read(source: str | os.PathLike[str] | Buffer) -> bytes:
    if isinstance(source, Buffer):
        return bytes(source)
    path = Path(source)
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise FirmwareError(f"{path} is larger than {byte_size(MAX_FILE_BYTES)}, which no board can hold")
        # No further, since a link to an endless device has the size 0.
        with path.open("rb") as file:
            return file.read(size)
    except OSError as error:
        raise FirmwareError(f"cannot read {path}: {error.strerror}") from None


def is_tflite(data: Buffer) -> bool:
    return data[4:8] == b"TFL3"


def kmodel_version(data: Buffer) -> int | None:
    """By the header alone."""
    if data[:4] == _LATER and (version := int.from_bytes(data[4:8], "little")) >= 4:
        return version
    return 3 if data[:4] == _V3 else None


def is_kmodel(data: Buffer) -> bool:
    """In either byte order."""
    return bool(kmodel_version(data) or kmodel_version(swap_words(data[:8])))


def find_kmodel(data: Buffer) -> tuple[int, Buffer]:
    """The version, 3 or 4, and the bytes of a kmodel that may be byte-swapped or lie in a .kfpkg."""
    if data[:4] == _ZIP:
        data = _unpack(data)
    if kmodel_version(swap_words(data[:8])):
        data = swap_words(data)
    if not (version := kmodel_version(data)):
        raise FirmwareError(_why_unknown(data))
    if version > 4:
        loader = "only the Kendryte standalone SDK loads it, from C" if version == 5 else "no K210 firmware loads it"
        raise FirmwareError(
            f"this is a kmodel v{version}, from nncase 1.0 or later: {loader}. MaixPy and CanMV take v3 and v4; "
            "convert the source model (.h5, .tflite or .onnx) again"
        )
    return version, data


def swap_words(data: Buffer) -> bytes:
    """To or from the form that MaixPy's `load_flash` wants, in which each 32-bit word is reversed."""
    return np.frombuffer(data, np.uint32, len(data) // 4).byteswap().tobytes()


def _unpack(package: Buffer) -> bytes:
    from firmware_sim.formats import kfpkg  # zipfile is slow to import

    payloads = [entry for entry in kfpkg.loads(package) if not entry.firmware]
    models = [each for each in payloads if is_kmodel(each.data)] or payloads
    if not models:
        raise FirmwareError("the .kfpkg holds no model")
    if len(models) > 1:
        names = ", ".join(entry.name for entry in models)
        raise FirmwareError(f"the .kfpkg holds several files ({names}); unzip it and name the model")
    return models[0].data


def bad_download(head: bytes) -> str | None:
    """What a file is that begins so, if it was fetched in place of a model."""
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model itself. Fetch it with `git lfs pull`."
    if head.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        return "is a web page, not a model. Download the raw file instead."
    return None


def _why_unknown(data: Buffer) -> str:
    if cause := bad_download(bytes(data[:64])):
        return f"this {cause.rstrip('.')}"
    sample = np.frombuffer(data[:16384], np.uint8)
    if len(sample) and sample.min() == 0xFF:
        return "this is blank flash, not a model: every byte is 0xFF. Check the address that it was read from"
    # Ciphertext has no header to go by, but its bytes are spread evenly, as those of no model file are.
    if len(sample) >= 2048 and np.bincount(sample, minlength=256).var() < 2 * len(sample) / 256:
        return (
            "this looks like an encrypted model (.smodel or .emodel). It runs only on the board whose machine code "
            "it was made for, under Sipeed's MaixPy firmware; ask its maker for the plain .kmodel"
        )
    return "this is not a .kmodel, .kfpkg or .tflite file" if len(data) else "the model file is empty"
