"""Which images are for training, validation and testing, by their folders' names or by lists."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np

from edgednn.data.labels import match_classes
from edgednn.data.listing import Finder, Listing
from edgednn.data.text import read_text
from firmware_sim.kernels import Array

SPLITS = ("train", "val", "test")
# As in training_set, val2017, "Test Data", seg_train and catsTrain.
_SPLIT_NAME = re.compile(
    r"(?P<prefix>.+[ _-])?(?:(?P<train>train(?:ing)?)|(?P<val>val(?:id|idation|idate)?|eval(?:uation)?|dev)|"
    r"(?P<test>test(?:ing)?))"
    r"(?:[ _-]?(?:set|data|images|imgs|dir|split|\d+))*"
)
# A train is also a vehicle, and a part may be valid or invalid.
_ALSO_CLASSES = ("train", "valid", "dev")


def _parsed(name: str) -> re.Match[str] | None:
    return _SPLIT_NAME.fullmatch(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def split_named(name: str) -> str | None:
    match = _parsed(name)
    return match and match.lastgroup


def group_splits(split_of_each: Sequence[str | None]) -> dict[str, Array]:
    return {name: np.flatnonzero([each == name for each in split_of_each]) for name in SPLITS if name in split_of_each}


def without_split_folders(listing: Listing, labels: Sequence[str]) -> tuple[Listing, list[str | None]]:
    """The listing as if no folder, at any depth, were a split's, and each image's split. Images keep their order."""
    children = defaultdict(list)
    for folder in listing.folders:
        parent, _, name = folder.rpartition("/")
        children[parent].append(name)
    # By folder: its path without splits, and its split. Parents sort before their children.
    places: dict[str, tuple[str, str | None]] = {"": ("", None)}
    for folder in listing.folders:
        parent, _, name = folder.rpartition("/")
        (above, inherited), split = places[parent], split_named(name)
        if split and not _is_class(name, children[parent], bool(children[folder]), labels):
            places[folder] = above, split
        else:
            places[folder] = f"{above}{name}/", inherited
    located = [(places[folder], name) for folder, _, name in (image.rpartition("/") for image in listing.images)]
    folders = sorted({path[:-1] for path, _ in places.values() if path})
    images = [path + name for (path, _), name in located]
    return replace(listing, images=images, folders=folders), [split for (_, split), _ in located]


def _is_class(name: str, siblings: Sequence[str], has_folders: bool, labels: Sequence[str]) -> bool:
    kinds = set(map(split_named, siblings))
    if has_folders or (len(kinds - {None}) > 1 and None not in kinds):
        return False
    match = _parsed(name)
    doubtful = name.casefold() in _ALSO_CLASSES or bool(match and match["prefix"])
    return bool(match_classes([name], labels)) or (doubtful and len(siblings) > 1 and len(kinds - {None}) == 1)


def stated_splits(listing: Listing, entries: Mapping[str, Iterable[str]], base: str) -> dict[str, set[str]]:
    """The images of each split, whose entries are folders or lists of images, as a data.yaml in `base` names them."""
    splits: dict[str, set[str]] = {}
    if not entries:
        return splits
    places, images = Finder([*listing.folders, *listing.texts], by_stem=False), Finder(listing.images)
    for split, stated in entries.items():
        for place in filter(None, (places.find(entry, base) for entry in stated)):
            inside = (image for image in listing.images if image.startswith(f"{place}/"))
            splits.setdefault(split, set()).update(
                _listed(listing, place, images) if place in listing.texts else inside
            )
    return splits


def listed_splits(listing: Listing) -> dict[str, set[str]]:
    """From VOC's ImageSets/Main/train.txt and Darknet's train.txt."""
    splits: dict[str, set[str]] = {}
    texts = list(filter(is_split_list, listing.texts))
    images = Finder(listing.images if texts else ())
    for text in texts:
        path = PurePosixPath(text.lower())
        # Beside train_001.jpg, train_001.txt is its annotation.
        if path.parent.name not in ("layout", "segmentation", "action") and not images.find(path.stem, ""):
            splits.setdefault(split_named(path.stem) or "", set()).update(_listed(listing, text, images))
    return splits


def is_split_list(text: str) -> bool:
    """VOC's cat_train.txt lists one class's images, and is none."""
    path = PurePosixPath(text.casefold())
    match = _SPLIT_NAME.fullmatch(path.stem)
    return path.suffix == ".txt" and bool(match and not match["prefix"])


def _listed(listing: Listing, text: str, images: Finder) -> Iterator[str]:
    """The lines only choose among the images found."""
    lines = read_text(listing.root / text).split("\n")
    return filter(None, (images.find(line.strip(), text.rpartition("/")[0]) for line in lines))
