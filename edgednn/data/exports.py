"""Exports that label many images in one JSON file: COCO's and Edge Impulse's."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from edgednn import limits, progress
from edgednn.data.annotations import Annotation, Marked, measured
from edgednn.data.dataset import Dataset
from edgednn.data.detection import with_boxes
from edgednn.data.folders import unlabelled
from edgednn.data.images import UnreadableImage
from edgednn.data.labels import class_name, number_classes
from edgednn.data.listing import Finder, Listing
from edgednn.data.splits import group_splits, split_named, without_split_folders
from edgednn.data.text import read_text, some_of
from edgednn.errors import EdgeDNNError

_EDGE_IMPULSE_FILES = ("info.labels", "bounding_boxes.labels")
_HEAD_BYTES = 2**12
_COCO_KEYS = (b'"images"', b'"annotations"', b'"categories"', b'"licenses"')


@dataclass(frozen=True)
class _Entry:
    """What a file says of one image."""

    path: str
    split: str | None
    label: str | None = None
    # In pixels.
    objects: Sequence[Marked] = ()
    size: tuple[float, float] | None = None


_Reader = Callable[[Any, PurePosixPath, dict[str, None]], Iterator[_Entry]]


@dataclass
class _Export:
    # By image: the file that speaks of it, and what that says.
    entries: dict[str, tuple[str, _Entry]] = field(default_factory=dict)
    # In the order of their numbers, where the export has such.
    classes: dict[str, None] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def from_export(listing: Listing, labels: Sequence[str]) -> Dataset | None:
    """None if the folder holds no such file."""
    export = _gather(listing)
    entries = {image: entry for image, (_, entry) in sorted(export.entries.items())}
    has_boxes = any(entry.objects for entry in entries.values())
    images = [image for image, entry in entries.items() if has_boxes or entry.label]
    if not images:
        if export.warnings:
            raise EdgeDNNError(f"No image in {listing.root} has a label:\n" + some_of(export.warnings, 8, "\n"))
        return None
    if bare := sorted(set(listing.images) - set(images)):
        export.warnings.append(f"{listing.root}: left out, because they have no label: {some_of(bare)}.")
    by_folder = dict(zip(listing.images, without_split_folders(listing, ())[1], strict=True))
    split_of = {image: entries[image].split or by_folder[image] for image in images}
    if has_boxes:
        annotations = dict(_in_fractions(listing, export))
        names = (marked.name for each in annotations.values() for marked in each.objects)
        classes, places = number_classes(names, labels or tuple(export.classes), listing.root)
        splits = {split: {image for image in images if split_of[image] == split} for split in set(split_of.values())}
        return with_boxes(
            listing, annotations, classes, places, {k: v for k, v in splits.items() if k}, export.warnings
        )
    given = [entries[image].label or "" for image in images]
    classes, places = number_classes(given, labels, listing.root)
    return replace(
        unlabelled(listing, images),
        classes=classes,
        labels=np.array([places[name] for name in given]),
        splits=group_splits(list(split_of.values())),
        warnings=tuple(export.warnings),
    )


def _gather(listing: Listing) -> _Export:
    """Where several files speak of one image, the first counts: COCO's instances before its person_keypoints."""
    export, finder = _Export(), Finder(listing.images)
    for text in listing.texts:
        if not (reader := _reader_for(listing, text)):
            continue
        try:
            document = json.loads(read_text(listing.root / text, limits.FILE_BYTES))
            entries = list(reader(document, PurePosixPath(text), export.classes))
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            cause = f"it lacks the key {error}" if isinstance(error, KeyError) else f"{error!s:.200}"
            raise EdgeDNNError(
                f"Cannot read the labels in {listing.full(text)}: {cause}. Export them again."
            ) from error
        found = [
            (finder.find(entry.path, text.rpartition("/")[0], text.rpartition(".")[0]), entry) for entry in entries
        ]
        export.entries = {image: (text, entry) for image, entry in found if image} | export.entries
        if lost := [entry.path for image, entry in found if not image]:
            export.warnings.append(f"{listing.full(text)} names images that are not there: {some_of(lost)}.")
    return export


def _reader_for(listing: Listing, text: str) -> _Reader | None:
    if PurePosixPath(text).name.lower() in _EDGE_IMPULSE_FILES:
        return _edge_impulse
    # A folder of images may hold other JSON files, in any state.
    if text.lower().endswith(".json"):
        with suppress(OSError), (listing.root / text).open("rb") as stream:
            head = stream.read(_HEAD_BYTES).replace(b"\0", b"")
            return _coco if any(key in head for key in _COCO_KEYS) else None
    return None


def _coco(document: Any, file: PurePosixPath, classes: dict[str, None]) -> Iterator[_Entry]:
    # Captions have no categories.
    if not (isinstance(document, dict) and {"images", "annotations", "categories"} <= document.keys()):
        return
    categories = sorted(document["categories"], key=lambda category: float(category["id"]))
    names = {category["id"]: class_name(category["name"]) for category in categories}
    objects, used = defaultdict(list), set()
    for item in document["annotations"]:
        if item["category_id"] not in names:
            raise ValueError(f"category {item['category_id']!r} is not among its categories")
        used.add(item["category_id"])
        values = list(map(_finite, item.get("keypoints") or ()))
        if len(values) > 3 * limits.KEYPOINTS:
            raise ValueError(f"an object has more than {limits.KEYPOINTS:,} points")
        points = tuple(zip(values[::3], values[1::3], values[2::3], strict=True))
        box = _box(names[item["category_id"]], *item["bbox"])
        objects[item["image_id"]].append(replace(box, difficult=bool(item.get("iscrowd")), points=points))
    # Roboflow adds a parent of all the classes, which no object has.
    parents = {category.get("supercategory") for category in categories[1:]}
    if categories and categories[0]["id"] not in used and categories[0]["name"] in parents:
        del names[categories[0]["id"]]
    classes |= dict.fromkeys(names.values())
    files: dict[object, str] = {}
    for image in document["images"]:
        # Merging two exports by hand does this, and each image would get the other's boxes too.
        if (other := files.setdefault(image["id"], image["file_name"])) != image["file_name"]:
            raise ValueError(f"{other} and {image['file_name']} have the same id")
        size = _finite(image.get("width") or 0), _finite(image.get("height") or 0)
        yield _Entry(str(image["file_name"]), split_named(file.stem), objects=objects[image["id"]], size=size)


def _edge_impulse(document: Any, file: PurePosixPath, classes: dict[str, None]) -> Iterator[_Entry]:
    by_name = document.get("boundingBoxes", {}).items()
    for item in document["files"] if "files" in document else ({"path": k, "boundingBoxes": v} for k, v in by_name):
        label = (item.get("label") or {}).get("label")
        boxes = item.get("boundingBoxes") or ()
        objects = [_box(class_name(box["label"]), box["x"], box["y"], box["width"], box["height"]) for box in boxes]
        split = split_named(item.get("category") or "")
        yield _Entry(str(item["path"]), split, None if label in (None, "") else class_name(label), objects)


def _box(name: str, *values: Any) -> Marked:
    x, y, width, height = map(_finite, values)
    return Marked(name, (x, y, x + width, y + height))


def _finite(value: Any) -> float:
    if not np.isfinite(number := float(value)):
        raise ValueError(f"{value!r} is no finite number")
    return number


def _in_fractions(listing: Listing, export: _Export) -> Iterator[tuple[str, Annotation]]:
    for image, (text, entry) in progress.track(export.entries.items(), "Reading annotations"):
        try:
            width, height = measured(listing.root / image, *entry.size or (0, 0))
        except UnreadableImage as error:
            export.warnings.append(f"{error} It is left out.")
            continue
        objects = []
        for each in entry.objects:
            left, top, right, bottom = each.corners
            corners = left / width, top / height, right / width, bottom / height
            points = tuple((x / width, y / height, seen) for x, y, seen in each.points)
            objects.append(replace(each, corners=corners, points=points))
        yield image, Annotation(f"{listing.full(text)}, {image}", objects, entry.size)
