"""Naming a file together with its content, so that a change to it shows."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from edgednn import limits


@dataclass(frozen=True)
class FileRef:
    # Relative to the manifest, with forward slashes.
    path: str
    sha256: str

    @classmethod
    def of(cls, path: Path, folder: Path, content: bytes | None = None) -> "FileRef":
        """Refer to `path` from a manifest in `folder`. Give the `content` of a file that is yet to be written."""
        target = path.parent.resolve() / path.name
        # Windows has no relative path from one drive to another.
        same_drive = target.drive == folder.resolve().drive
        place = Path(os.path.relpath(target, folder.resolve())) if same_drive else target
        return cls(place.as_posix(), fingerprint(path if content is None else content))

    def describes(self, path: Path) -> bool:
        return path.exists() and fingerprint(path) == self.sha256


def fingerprint(content: Path | bytes) -> str:
    """The SHA-256 of bytes, of a file, or of the files of a SavedModel folder in the order of their names."""
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    digest = hashlib.sha256()
    files = [content / "saved_model.pb", *sorted(content.glob("variables/*"))] if content.is_dir() else [content]
    for file in filter(could_be_model, files):
        with file.open("rb") as stream:
            hashlib.file_digest(stream, lambda: digest)
    return digest.hexdigest()


def could_be_model(path: Path) -> bool:
    """A manifest can name any file. No model is larger than the limit, or empty as the files in /proc seem."""
    return path.is_file() and 0 < path.stat().st_size <= limits.FILE_BYTES
