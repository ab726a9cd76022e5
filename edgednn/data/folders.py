"""Folders of images, where subfolders give the classes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from edgednn.data.dataset import Dataset
from edgednn.data.labels import match_classes, number_classes
from edgednn.data.listing import Listing
from edgednn.data.splits import group_splits, without_split_folders
from edgednn.data.stores import ImageFiles
from edgednn.data.text import some_of


def unlabelled(listing: Listing, images: Sequence[str]) -> Dataset:
    store = ImageFiles([listing.full(image) for image in images])
    return Dataset(str(listing.root), store, np.arange(len(store)))


def from_class_folders(listing: Listing, labels: Sequence[str]) -> Dataset:
    root, (plain, splits) = listing.root, without_split_folders(listing, labels)
    # Beside a folder to train on, others that are no split's hold images to try the model with.
    divided = "train" in splits
    kept = [row for row, split in enumerate(splits) if split or not divided]
    depth = _class_depth([plain.images[row] for row in kept], plain.folders, labels)
    nested = {row: _part(plain.images[row], depth) for row in kept if plain.images[row].count("/") > depth}
    # As in val/images, where the training images alone are sorted into classes.
    trained = {name for row, name in nested.items() if splits[row] == "train"}
    unsorted = {"images", "imgs"} - trained if trained else set()
    nested = {row: name for row, name in nested.items() if name not in unsorted}
    loose = [row for row in range(len(splits)) if row not in nested]
    filled, labelled_splits = set(nested.values()), {splits[row] for row in nested}

    mostly_loose = not nested or sum(splits[row] in labelled_splits for row in loose) > len(nested)
    if mostly_loose or (labels and not match_classes(sorted(filled), labels)):
        cause = f"most {listing.noun} are in no class folder" if mostly_loose else "no folder is named as a label"
        notes = (f"{root}: {cause}, so its {listing.noun} count as unlabelled.",) if nested else ()
        everything = unlabelled(listing, listing.images)
        return replace(everything, classes=tuple(labels), splits=group_splits(splits), warnings=notes)

    left_out = some_of(listing.images[row] for row in loose)
    warnings = [f"{root}: left out, because they are in no class folder: {left_out}."] if loose else []
    parents = {"/".join(plain.images[row].split("/")[:depth]) for row in nested}
    beside = {name for parent, _, name in (folder.rpartition("/") for folder in plain.folders) if parent in parents}
    beside -= {_part(plain.images[row], depth) for row in loose} - filled
    if empty := sorted(beside - filled):
        warnings.append(f"{root}: these class folders hold no {listing.noun}: {some_of(empty)}.")
    # Keras numbers empty folders too.
    classes, places = number_classes(filled if labels else beside, labels, root)
    return replace(
        unlabelled(listing, [listing.images[row] for row in nested]),
        classes=classes,
        labels=np.fromiter(map(places.__getitem__, nested.values()), np.int64),
        splits=group_splits([splits[row] for row in nested]),
        warnings=tuple(warnings),
    )


def _class_depth(images: Sequence[str], folders: Sequence[str], labels: Sequence[str]) -> int:
    depth = 0
    while True:
        names = sorted({_part(image, depth) for image in images if image.count("/") > depth})
        if not names or match_classes(names, labels):
            return depth
        # A lone folder, as unpacking an archive leaves, is no class; beside empty ones, it is.
        siblings = sum(folder.count("/") == depth for folder in folders)
        if siblings > 1 and (len(names) > 1 or not any(image.count("/") > depth + 1 for image in images)):
            return depth
        depth += 1


def _part(path: str, depth: int) -> str:
    return [*path.split("/", depth + 1)[depth : depth + 1], ""][0]
