"""Folders of images with boxes, in Pascal VOC or YOLO form."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

import numpy as np

from edgednn import limits, progress
from edgednn.data.annotations import Marked, read_voc, read_yolo
from edgednn.data.boxes import Boxes, area
from edgednn.data.dataset import Dataset
from edgednn.data.folders import unlabelled
from edgednn.data.labels import number_classes, read_labels
from edgednn.data.listing import SPLIT_NAMES, Listing, group_splits
from edgednn.data.text import read_text, some_of
from edgednn.errors import EdgeDNNError

_ANNOTATION_FOLDERS = ("annotations", "labels", "anns", "xml")
_IMAGE_FOLDERS = ("jpegimages", "images", "imgs")
_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_OTHER_TEXTS = ("readme", "license", "trainval", "classes", "labels", *SPLIT_NAMES)
# Boxes that reach this fraction of the image beyond its edge are merely rounded.
_SLACK = 0.02


def from_annotated_folder(listing: Listing, labels: Sequence[str]) -> Dataset | None:
    """None if the folder's texts are no annotations of its images."""
    for suffix in (".xml", ".txt"):
        files = [text for text in listing.texts if text.lower().endswith(suffix) and not _is_other_text(text)]
        if (pairs := _pair(listing.images, files)) and (dataset := _read(listing, files, pairs, labels)):
            return dataset
    return None


def _read(listing: Listing, files: Sequence[str], pairs: Mapping[str, str], labels: Sequence[str]) -> Dataset | None:
    is_voc = files[0].lower().endswith(".xml")
    objects: dict[str, list[Marked]] = {}
    warnings = []
    for image, file in progress.track(pairs.items(), "Reading annotations"):
        try:
            path = listing.root / file
            objects[image] = read_voc(path, listing.root / image) if is_voc else read_yolo(path)
        except EdgeDNNError as error:
            warnings.append(f"{error} Its image is left out.")
    if not any(objects.values()):
        if warnings and any(part in _ANNOTATION_FOLDERS for part in files[0].lower().split("/")):
            raise EdgeDNNError(f"No annotation in {listing.root} has a usable box:\n" + some_of(warnings, 8, "\n"))
        return None

    if orphans := sorted(set(files) - set(pairs.values())):
        warnings.append(f"{listing.root}: left out, because they have no image: {some_of(orphans)}.")
    if bare := [image for image in listing.images if image not in pairs]:
        # In YOLO's convention an image without a file shows no object.
        fate = "left out" if is_voc else "taken to show no object"
        warnings.append(f"{listing.root}: {fate}, because they have no annotation: {some_of(bare)}.")
        objects |= {} if is_voc else {image: [] for image in bare}

    names = {marked.name for found in objects.values() for marked in found}
    classes, places = number_classes(names, labels, listing.root) if is_voc else _yolo_classes(listing, names, labels)
    images = sorted(objects)
    boxes = [_boxes(objects[image], places, listing.full(pairs.get(image, "")), warnings) for image in images]
    splits = _listed_splits(listing, images) or group_splits([_folder_split(image) for image in images])
    return replace(unlabelled(listing, images), classes=classes, boxes=boxes, splits=splits, warnings=tuple(warnings))


def _is_other_text(path: str) -> bool:
    return "imagesets/" in path.lower() or PurePosixPath(path).name.lower().partition(".")[0] in _OTHER_TEXTS


def _pair(images: Sequence[str], files: Sequence[str]) -> dict[str, str]:
    """Each image's annotation: at the same place in a parallel folder, or else the only one of its name."""

    def place(path: str) -> str:
        parts = path.rpartition(".")[0].casefold().split("/")
        return "/".join(part for part in parts if part not in (*_ANNOTATION_FOLDERS, *_IMAGE_FOLDERS))

    def stem(path: str) -> str:
        return place(path).rpartition("/")[2]

    if not files:
        return {}
    uses = Counter(map(stem, images)) + Counter(map(stem, files))
    by_place = {place(file): file for file in files}
    by_stem = {stem(file): file for file in files if uses[stem(file)] == 2}
    pairs = {image: by_place.get(place(image)) or by_stem.get(stem(image)) for image in images}
    return {image: file for image, file in pairs.items() if file}


def _boxes(objects: Sequence[Marked], places: Mapping[str, int], file: str, warnings: list[str]) -> Boxes:
    given = np.array([marked.corners for marked in objects]).reshape(-1, 4).clip(-1e6, 1e6)
    corners = given.clip(0, 1).astype(np.float32)
    kept = area(corners) > 0
    for number in np.flatnonzero(~kept | (np.abs(given - corners).max(axis=1) > _SLACK)).tolist():
        fault = "lies outside its image" if area(given[number]) > 0 else "has no area"
        outcome = "reaches beyond its image, and is cut to it" if kept[number] else f"{fault}, and is left out"
        warnings.append(f"{file}: box {number + 1} ({objects[number].name}) {outcome}.")
    numbers = np.array([places[marked.name] for marked in objects], np.int64)
    return Boxes(corners[kept], numbers[kept], np.array([marked.difficult for marked in objects], bool)[kept])


def _yolo_classes(listing: Listing, numbers: set[str], labels: Sequence[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    highest = max(map(int, numbers))
    own = _yolo_names(listing) or tuple(labels) or tuple(map(str, range(highest + 1)))
    if highest >= len(own):
        raise EdgeDNNError(
            f"{listing.root} has boxes of class {highest}, but only {len(own)} class names, numbered from 0: "
            f"{some_of(own)}. Add the missing names."
        )
    classes, places = number_classes((own[int(number)] for number in numbers), labels or own, listing.root)
    return classes, {number: places[own[int(number)]] for number in numbers}


def _yolo_names(listing: Listing) -> tuple[str, ...]:
    for text in sorted(listing.texts, key=lambda path: path.count("/")):
        name = PurePosixPath(text).name.lower()
        if name in _CLASS_LISTS or name.endswith(".names"):
            return read_labels(listing.root / text)
        if name.endswith((".yaml", ".yml")) and (names := _yaml_names(listing.root / text)):
            return names
    return ()


def _yaml_names(path: Path) -> tuple[str, ...]:
    import yaml

    try:
        # The base loader keeps every value as text, so a class called "no" is not False.
        document = yaml.load(read_text(path, limits.ANNOTATION_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise EdgeDNNError(f"{path} is not readable YAML: {error}") from error
    names = document.get("names", []) if isinstance(document, dict) else []
    if isinstance(names, dict):
        names = [names.get(str(number)) for number in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise EdgeDNNError(f"{path}: 'names' should list the classes in order, from 0.")
    return tuple(names)


def _listed_splits(listing: Listing, images: Sequence[str]) -> dict[str, np.ndarray]:
    """From VOC's ImageSets/Main/train.txt and Darknet's train.txt. Their lines only choose among the images found."""
    split_of = {}
    for text in listing.texts:
        path = PurePosixPath(text.lower())
        if path.stem in SPLIT_NAMES and path.suffix == ".txt" and path.parent.name not in ("layout", "segmentation"):
            for line in read_text(listing.root / text).split("\n"):
                split_of[line.strip().replace("\\", "/").rpartition("/")[2].casefold()] = SPLIT_NAMES[path.stem]
    names = (PurePosixPath(image.casefold()) for image in images)
    return group_splits([split_of.get(name.stem) or split_of.get(name.name) for name in names])


def _folder_split(image: str) -> str | None:
    return next((SPLIT_NAMES[part] for part in image.lower().split("/")[:-1] if part in SPLIT_NAMES), None)
