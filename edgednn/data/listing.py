"""What a folder holds, without the files that operating systems leave in it."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

# Pillow claims more, such as .h5 and .pdf. HEIC is here to be reported, not passed over in silence.
_IMAGE_SUFFIXES = frozenset((
    "apng", "avif", "bmp", "dds", "dib", "gif", "heic", "heif", "ico", "j2k", "jfif", "jp2", "jpe", "jpeg", "jpg",
    "jxl", "mpo", "pbm", "pcx", "pfm", "pgm", "png", "pnm", "ppm", "psd", "qoi", "sgi", "tga", "tif", "tiff", "webp",
))  # fmt: skip
_TEXT_SUFFIXES = frozenset(("xml", "txt", "names", "labels", "yaml", "yml"))
_SYSTEM_FOLDERS = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information")
# `train` may have drawn its curves into the data's folder.
_PLOT = ".training.png"
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


@dataclass
class Listing:
    """Paths relative to the root with forward slashes, sorted. Plain strings: a folder may hold a million."""

    root: Path
    images: list[str] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    def full(self, relative: str) -> str:
        return f"{self.root}/{relative}".replace("/", os.sep)


def list_folder(root: Path) -> Listing:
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
        except OSError as error:
            raise EdgeDNNError(f"Cannot read the folder {root / prefix}: {error.strerror}.") from error
    for paths in (listing.images, listing.texts, listing.folders):
        paths.sort()
    if not listing.images:
        raise EdgeDNNError(f"There are no images in {root}. Give a folder of images, or a .npy, .npz or CSV file.")
    return listing


def group_splits(split_of_each: list[str | None]) -> dict[str, Array]:
    names = [name for name in dict.fromkeys(SPLIT_NAMES.values()) if name in split_of_each]
    return {name: np.flatnonzero([split == name for split in split_of_each]) for name in names}
