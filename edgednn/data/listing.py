"""What a folder holds, without the files that operating systems leave in it."""

import os
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from edgednn import limits
from edgednn.errors import EdgeDNNError

# Pillow claims more, such as .h5 and .pdf. HEIC is here to be reported, not passed over in silence.
_IMAGE_SUFFIXES = frozenset((
    "apng", "avif", "bmp", "dds", "dib", "gif", "heic", "heif", "ico", "j2k", "jfif", "jp2", "jpe", "jpeg", "jpg",
    "jxl", "mpo", "pbm", "pcx", "pfm", "pgm", "png", "pnm", "ppm", "psd", "qoi", "sgi", "tga", "tif", "tiff", "webp",
))  # fmt: skip
_TEXT_SUFFIXES = frozenset(("xml", "txt", "names", "labels", "yaml", "yml", "json"))
_SOUND_SUFFIXES = frozenset(("wav", "wave", "flac", "ogg", "oga", "opus", "mp3", "aif", "aiff", "m4a"))
_LOG_SUFFIXES = frozenset(("csv", "tsv"))
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# `train` may have drawn its curves into the data's folder.
_PLOT = ".training.png"


@dataclass
class Listing:
    """Paths relative to the root with forward slashes, sorted. Plain strings: a folder may hold a million."""

    root: Path
    images: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    # Sounds and tables.
    recordings: list[str] = field(default_factory=list)
    # What messages call the files in `images`.
    noun: str = "images"

    @property
    def holds_recordings(self) -> bool:
        """Images may have a table beside each, and recordings a plot or two."""
        return len(self.recordings) > 2 * len(self.images)

    def full(self, relative: str) -> str:
        return f"{self.root}/{relative}".replace("/", os.sep)


def is_sound(name: str) -> bool:
    return name.rpartition(".")[2].lower() in _SOUND_SUFFIXES


def list_folder(root: Path, recordings: bool = False) -> Listing:
    listing = Listing(root)
    # Each folder carries the real paths of those above it, so that a link cannot lead in circles.
    waiting: list[tuple[str, tuple[Path, ...]]] = [("", (root.resolve(),))]
    while waiting:
        prefix, above = waiting.pop()
        try:
            with os.scandir(root / prefix) as entries:
                for entry in entries:
                    if entry.name.startswith(".") or entry.name.endswith(_PLOT) or entry.name in _SYSTEM_FOLDERS:
                        continue
                    suffix = entry.name.rpartition(".")[2].lower()
                    if entry.is_dir():
                        real = Path(entry.path).resolve()
                        if not any(folder.is_relative_to(real) for folder in above):
                            listing.folders.append(prefix + entry.name)
                            waiting.append((f"{prefix}{entry.name}/", (*above, real)))
                    # A pipe or a device would never end. A broken link stays, to be reported.
                    elif not entry.is_file() and Path(entry.path).exists():
                        continue
                    elif suffix in _IMAGE_SUFFIXES:
                        listing.images.append(prefix + entry.name)
                    elif suffix in _TEXT_SUFFIXES:
                        listing.texts.append(prefix + entry.name)
                    elif suffix in _SOUND_SUFFIXES or suffix in _LOG_SUFFIXES:
                        listing.recordings.append(prefix + entry.name)
        except OSError as error:
            raise EdgeDNNError(f"Cannot read the folder {root / prefix}: {error.strerror}.") from error
    for paths in (listing.images, listing.texts, listing.folders, listing.recordings):
        paths.sort()
    if not (listing.images or (recordings and listing.recordings)):
        wanted = "images or recordings" if recordings else "images"
        raise EdgeDNNError(f"There are no {wanted} in {root}. Give a folder of {wanted}, or a .npy, .npz or CSV file.")
    return listing


class Finder:
    """Finds the file or folder that a path means, though it was written on another computer or from another folder."""

    def __init__(self, paths: Iterable[str], by_stem: bool = True) -> None:
        self._by_ending: dict[tuple[str, ...], list[str]] = {}
        for path in paths:
            *folders, name = _parts(path)
            # VOC's lists leave out the suffix.
            for last in {name, name.rpartition(".")[0] * by_stem or name}:
                for start in range(len(folders) + 1):
                    self._by_ending.setdefault((*folders[start:], last), []).append(path)

    def find(self, written: str, base: str, near: str = "") -> str | None:
        """The path with the longest ending in common, from the folder `base`. Of several, the one nearest to it."""
        parts, home = _parts(written)[-limits.NESTING :], _parts(near or base)
        endings = (*_parts(base), *parts), *(parts[start:] for start in range(len(parts)))
        found = next(filter(None, map(self._by_ending.get, endings)), []) if parts else []

        def nearness(path: str) -> tuple[int, int]:
            # `near` may be a file: annotations/instances_val2017 is near to val2017.
            folders = _parts(path)[:-1]
            return sum(any(part.endswith(folder) for part in home) for folder in folders), -len(folders)

        best = sorted(found, key=nearness)[-2:] if len(found) > 1 else found
        return best[-1] if best and (len(best) == 1 or nearness(best[0]) < nearness(best[1])) else None


def in_natural_order(name: str) -> str:
    """A sorting key that puts frame2 before frame10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)


def _parts(path: str) -> tuple[str, ...]:
    return tuple(part for part in re.split(r"[/\\]", unicodedata.normalize("NFC", path).casefold()) if part.strip("."))
