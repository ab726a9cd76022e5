"""Folders of images, where subfolders give the classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgednn.data.dataset import Dataset
from edgednn.data.labels import match_classes, number_classes
from edgednn.data.listing import SPLIT_NAMES, Listing, group_splits
from edgednn.data.stores import ImageFiles
from edgednn.data.text import some_of


def unlabelled(listing: Listing, images: Sequence[str]) -> Dataset:
    store = ImageFiles([listing.full(image) for image in images])
    return Dataset(str(listing.root), store, np.arange(len(store)))


def from_class_folders(listing: Listing, labels: Sequence[str]) -> Dataset:
    depth, divided = _class_depth(listing, labels)
    nested = [image for image in listing.images if image.count("/") > depth]
    loose = [image for image in listing.images if image.count("/") <= depth]
    filled = {_part(image, depth) for image in nested}
    root = listing.root

    if len(loose) > len(nested) or (labels and not match_classes(sorted(filled), labels)):
        cause = "most images are in no class folder" if len(loose) > len(nested) else "no folder is named as a label"
        notes = (f"{root}: {cause}, so its images count as unlabelled.",) if nested else ()
        splits = _splits(listing.images, depth, divided)
        return replace(unlabelled(listing, listing.images), classes=tuple(labels), splits=splits, warnings=notes)

    warnings = [f"{root}: left out, because they are in no class folder: {some_of(loose)}."] if loose else []
    parents = {"/".join(image.split("/")[:depth]) for image in nested}
    beside = {name for parent, _, name in (folder.rpartition("/") for folder in listing.folders) if parent in parents}
    if empty := sorted(beside - filled):
        warnings.append(f"{root}: these class folders hold no images: {some_of(empty)}.")
    # Keras numbers empty folders too.
    classes, places = number_classes(filled if labels else beside, labels, root)
    return replace(
        unlabelled(listing, nested),
        classes=classes,
        labels=np.fromiter((places[_part(image, depth)] for image in nested), np.int64),
        splits=_splits(nested, depth, divided),
        warnings=tuple(warnings),
    )


def _class_depth(listing: Listing, labels: Sequence[str]) -> tuple[int, bool]:
    """How deep the class folders lie, and whether those just above them are train, val and test."""
    depth = 0
    while True:
        names = sorted({_part(image, depth) for image in listing.images if image.count("/") > depth})
        if not names or match_classes(names, labels):
            return depth, False
        if all(name.lower() in SPLIT_NAMES for name in names):
            return depth + 1, True
        # A lone folder, as unpacking an archive leaves, is no class; beside empty ones, it is.
        siblings = sum(folder.count("/") == depth for folder in listing.folders)
        if siblings > 1 and (len(names) > 1 or not any(image.count("/") > depth + 1 for image in listing.images)):
            return depth, False
        depth += 1


def _splits(images: Sequence[str], depth: int, divided: bool) -> dict[str, np.ndarray]:
    if not divided:
        return {}
    return group_splits([SPLIT_NAMES.get(_part(image, depth - 1).lower()) for image in images])


def _part(path: str, depth: int) -> str:
    return [*path.split("/", depth + 1)[depth : depth + 1], ""][0]
