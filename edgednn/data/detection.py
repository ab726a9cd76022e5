"""Folders of images with boxes, in Pascal VOC or YOLO form."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath

import numpy as np

from edgednn import limits, progress
from edgednn.data.annotations import Annotation, may_be_pose, read_voc, read_yolo
from edgednn.data.boxes import Boxes, area
from edgednn.data.dataset import Dataset
from edgednn.data.folders import unlabelled
from edgednn.data.images import stored_orientation
from edgednn.data.labels import names_in, number_classes, read_labels
from edgednn.data.listing import Listing
from edgednn.data.splits import SPLITS, is_split_list, listed_splits, split_named, stated_splits, without_split_folders
from edgednn.data.text import read_yaml, some_of
from edgednn.errors import EdgeDNNError

_ANNOTATION_FOLDERS = ("annotations", "labels", "anns", "xml")
_IMAGE_FOLDERS = ("jpegimages", "images", "imgs")
_CLASS_LISTS = ("classes.txt", "labels.txt", "_darknet.labels")
_OTHER_TEXTS = ("readme", "license", "trainval", "classes", "labels")
_BACKGROUND_FOLDER = re.compile("background|negative|empty", re.IGNORECASE)
# Boxes that reach this fraction of the image beyond its edge are merely rounded.
_SLACK = 0.02


@dataclass(frozen=True)
class _Settings:
    """What a data.yaml says."""

    file: str = ""
    names: tuple[str, ...] = ()
    keypoints: tuple[int, int] | None = None
    # Folders, or files that list images.
    splits: Mapping[str, Sequence[str]] = field(default_factory=dict)


def from_annotated_folder(listing: Listing, labels: Sequence[str]) -> Dataset | None:
    """None if the folder's texts are no annotations of its images."""
    for suffix in (".xml", ".txt"):
        files = [text for text in listing.texts if text.lower().endswith(suffix) and not _is_other_text(text)]
        if (pairs := _pair(listing.images, files)) and (dataset := _read(listing, files, pairs, labels)):
            return dataset
    return None


def with_boxes(
    listing: Listing,
    annotations: Mapping[str, Annotation],
    classes: tuple[str, ...],
    places: Mapping[str, int],
    splits: Mapping[str, Collection[str]],
    warnings: list[str],
) -> Dataset:
    annotations = _upright(listing, annotations, warnings)
    images = sorted(annotations)
    most_points = max((len(marked.points) for each in annotations.values() for marked in each.objects), default=0)
    boxes = [_boxes(annotations[image], places, most_points, warnings) for image in images]
    rows = {name: np.flatnonzero([image in splits.get(name, ()) for image in images]) for name in SPLITS}
    filled = {name: chosen for name, chosen in rows.items() if len(chosen)}
    return replace(unlabelled(listing, images), classes=classes, boxes=boxes, splits=filled, warnings=tuple(warnings))


def _read(listing: Listing, files: Sequence[str], pairs: Mapping[str, str], labels: Sequence[str]) -> Dataset | None:
    is_voc, settings = files[0].lower().endswith(".xml"), _settings(listing)
    found: dict[str, Annotation] = {}
    warnings = []
    for image, file in progress.track(pairs.items(), "Reading annotations"):
        try:
            path = listing.root / file
            found[image] = read_voc(path, listing.root / image) if is_voc else read_yolo(path, settings.keypoints)
        except EdgeDNNError as error:
            warnings.append(f"{error} Its image is left out.")
    names = {marked.name for each in found.values() for marked in each.objects}
    if not names:
        if warnings and any(part in _ANNOTATION_FOLDERS for part in files[0].lower().split("/")):
            raise EdgeDNNError(f"No annotation in {listing.root} has a usable box:\n" + some_of(warnings, 8, "\n"))
        return None
    if not (is_voc or settings.file) and all(may_be_pose(listing.root / pairs[image]) is not False for image in found):
        raise EdgeDNNError(
            f"The labels in {listing.root} could be outlines, or boxes with points. Add a data.yaml with the classes' "
            "names and, if they are points, with kpt_shape: [POINTS, 2]."
        )

    if orphans := [file for file in sorted(set(files) - set(pairs.values())) if not is_split_list(file)]:
        warnings.append(f"{listing.root}: left out, because they have no image: {some_of(orphans)}.")
    bare = [image for image in listing.images if image not in pairs]
    empty = [] if is_voc else _backgrounds(bare, pairs)
    found |= {image: Annotation(image, ()) for image in empty}
    for fate, images in (("taken to show no object", empty), ("left out", sorted(set(bare) - set(empty)))):
        if images:
            warnings.append(f"{listing.root}: {fate}, because they have no annotation: {some_of(images)}.")
    numbering = number_classes(names, labels, listing.root) if is_voc else _yolo_classes(listing, names, labels)
    return with_boxes(listing, found, *numbering, _splits(listing, settings, warnings), warnings)


def _backgrounds(bare: Sequence[str], annotated: Collection[str]) -> list[str]:
    """In YOLO's convention an image without a file shows no object. A whole folder of them is merely not labelled."""
    labelled = {image.rpartition("/")[0] for image in annotated}
    folders = {image: image.rpartition("/")[0] for image in bare}
    return [image for image, folder in folders.items() if folder in labelled or _BACKGROUND_FOLDER.search(folder)]


def _splits(listing: Listing, settings: _Settings, warnings: list[str]) -> Mapping[str, Collection[str]]:
    stated = stated_splits(listing, settings.splits, settings.file.rpartition("/")[0])
    if lost := [entry for name, entries in settings.splits.items() if not stated.get(name) for entry in entries]:
        warnings.append(f"{listing.full(settings.file)} names splits that have no images: {some_of(lost)}.")
    for splits in (stated, listed_splits(listing)):
        if any(splits.values()):
            return splits
    by_folder = list(zip(listing.images, without_split_folders(listing, ())[1], strict=True))
    return {name: {image for image, split in by_folder if split == name} for name in SPLITS}


def _upright(listing: Listing, annotations: Mapping[str, Annotation], warnings: list[str]) -> dict[str, Annotation]:
    """Some tools ignore a photo's EXIF orientation. The size that they state shows it, where the photo's sides swap."""
    turned: dict[str, tuple[int, bool | None]] = {}
    for image, annotation in progress.track(annotations.items(), "Reading orientations"):
        if annotation.size and annotation.objects:
            orientation, (width, height) = stored_orientation(listing.root / image)
            agreement = (annotation.size[0] - annotation.size[1]) * (width - height)
            if orientation != 1:
                turned[image] = orientation, agreement > 0 if orientation > 4 and abs(agreement) > 0 else None
    habits = {ignored for _, ignored in turned.values()} - {None}
    upright = dict(annotations)
    for image, (orientation, ignored) in turned.items():
        if ignored is None and len(habits) != 1:
            warnings.append(
                f"{listing.full(image)} is left out: EXIF turns it, and its annotation does not show whether the boxes "
                "were drawn before or after that. Save it as your labelling tool shows it, without EXIF."
            )
            del upright[image]
        elif ignored or (ignored is None and habits == {True}):
            objects = [marked.upright(orientation) for marked in upright[image].objects]
            upright[image] = replace(upright[image], objects=objects)
    if not upright:
        raise EdgeDNNError(some_of(warnings, 8, "\n"))
    return upright


def _is_other_text(path: str) -> bool:
    name = PurePosixPath(path).name.lower().partition(".")[0]
    return "imagesets/" in path.lower() or name in _OTHER_TEXTS or (name.isalpha() and is_split_list(path))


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


def _boxes(annotation: Annotation, places: Mapping[str, int], most_points: int, warnings: list[str]) -> Boxes:
    objects, file = annotation.objects, annotation.file
    given = np.array([marked.corners for marked in objects]).reshape(-1, 4).clip(-1e6, 1e6)
    corners = given.clip(0, 1).astype(np.float32)
    kept = area(corners) > 0
    for number in np.flatnonzero(~kept | (np.abs(given - corners).max(axis=1) > _SLACK)).tolist():
        fault = "lies outside its image" if area(given[number]) > 0 else "has no area"
        outcome = "reaches beyond its image, and is cut to it" if kept[number] else f"{fault}, and is left out"
        warnings.append(f"{file}: box {number + 1} ({objects[number].name}) {outcome}.")
    numbers = np.array([places[marked.name] for marked in objects], np.int64)
    difficult = np.array([marked.difficult for marked in objects], bool)
    padded = [(*marked.points, *[(0, 0, 0)] * (most_points - len(marked.points))) for marked in objects]
    points = np.clip(padded, -1e6, 1e6).astype(np.float32).reshape(-1, most_points, 3)[kept] if most_points else None
    return Boxes(corners[kept], numbers[kept], difficult[kept], points)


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
    texts = sorted(listing.texts, key=lambda path: path.count("/"))
    lists = (text for text in texts if PurePosixPath(text).name.lower() in _CLASS_LISTS or text.endswith(".names"))
    return _settings(listing).names or next((read_labels(listing.root / text) for text in lists), ())


def _settings(listing: Listing) -> _Settings:
    for text in sorted(listing.texts, key=lambda path: path.count("/")):
        path = listing.root / text
        document = read_yaml(path) if path.suffix.lower() in (".yaml", ".yml") else None
        if not isinstance(document, dict) or not {"names", "train", "kpt_shape"} & document.keys():
            continue
        match document.get("kpt_shape"):
            case None:
                keypoints = None
            case [str(count), "2" | "3" as values] if (
                count.isdecimal() and len(count) < 5 and int(count) <= limits.KEYPOINTS
            ):
                keypoints = int(count), int(values)
            case _:
                raise EdgeDNNError(
                    f"{path}: 'kpt_shape' should be [POINTS, 2] or [POINTS, 3], up to {limits.KEYPOINTS:,} points."
                )
        stated = {split_named(key): value for key, value in document.items() if key.isalpha() and value}
        listed = {name: value if isinstance(value, list) else [value] for name, value in stated.items() if name}
        splits = {name: [entry for entry in entries if isinstance(entry, str)] for name, entries in listed.items()}
        return _Settings(text, names_in(document, path) if "names" in document else (), keypoints, splits)
    return _Settings()
