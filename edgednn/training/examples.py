"""The data in memory, cleaned and divided into training, validation and test examples."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from edgednn.data import Boxes, Columns, Dataset, open_dataset
from edgednn.data.dataset import UnreadableImages
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.training.defaults import guess_task, is_table
from edgednn.training.holding_out import draw, scene_groups
from edgednn.training.recipe import DataSettings, Recipe, Task
from firmware_sim.kernels import Array

# Three to learn from, one to validate and one to test.
SMALLEST_CLASS = 5
_MEMORY_BYTES = 8 * 2**30


@dataclass(frozen=True, eq=False)
class Examples:
    dataset: Dataset
    # uint8 images or float32 features, in the dataset's order.
    samples: Array
    # As fractions of the fitted images.
    boxes: Sequence[Boxes] = ()

    def __len__(self) -> int:
        return len(self.samples)

    def subset(self, indices: Array) -> "Examples":
        boxes = [self.boxes[index] for index in indices] if self.boxes else ()
        return Examples(self.dataset.subset(indices), self.samples[indices], boxes)

    def sample(self, count: int, *, balanced: bool = False) -> "Examples":
        """The same every time. The classes keep their shares, unless `balanced` takes from each in turn."""
        chosen = (self.dataset if balanced else replace(self.dataset, labels=None)).sample(count)
        return self.subset(np.flatnonzero(np.isin(self.dataset.rows, chosen.rows)))


@dataclass(frozen=True, eq=False)
class Split:
    train: Examples
    # Either may be empty, if the recipe holds nothing out.
    validation: Examples
    test: Examples
    # Empty for a regression.
    classes: tuple[str, ...]
    warnings: tuple[str, ...]
    # For cross-validation: all that a last fit may learn from, and a number for each one's scene.
    pool: Examples | None = None
    scenes: Array | None = None


def open_data(path: Path, settings: DataSettings, task: Task | None) -> Dataset:
    columns = Columns(settings.features, settings.columns)
    read = partial(open_dataset, path, target=settings.column, columns=columns, needs_answers=True)
    dataset = read(settings.labels)
    if not is_table(dataset) or dataset.targets is None or dataset.classes:
        return dataset
    if (task or guess_task(dataset)) != "classify":
        return dataset
    if dataset.targets.ndim > 1:
        return replace(dataset, classes=dataset.columns.answers)
    # In a table, classes 1, 2 and 3, or -1 and 1, are names.
    return read([f"{value:.0f}" for value in np.unique(dataset.targets)])


def divide(dataset: Dataset, spec: Input, recipe: Recipe) -> Split:
    everything, places, warnings = _load(dataset, spec)
    # Which part each example is in: as the data says, and otherwise in training.
    parts = np.full(len(dataset), "" if "train" in dataset.splits else "train", "U5")
    # A data.yaml may list one folder for two splits. What is learnt from cannot also be held out.
    for name in ("test", "val", "train"):
        parts[dataset.splits.get(name, [])] = name
    if unlisted := [dataset.name(index) for index in np.flatnonzero(parts == "").tolist()]:
        warnings.append(f"Left out, because they are in none of the data's splits: {some_of(unlisted)}.")
    parts = parts[places]
    if recipe.network.boxes == "anchor_free" and not recipe.data.validation and "test" in parts:
        parts[parts == "val"] = "train"

    classes = dataset.classes if recipe.task == "detect" else ()
    if recipe.task == "classify":
        everything, classes = _without_small_classes(everything, parts, recipe.data, warnings)
    elif recipe.task == "regress":
        everything = replace(everything, dataset=replace(everything.dataset, labels=None, classes=()))

    # Equal rows of features are separate observations, but equal images are one image.
    originals = _originals(everything.samples, parts) if spec.image_shape else np.arange(len(parts))
    is_copy = originals != np.arange(len(parts))
    shares = {"val": recipe.data.validation, "test": recipe.data.test}
    shares = {name: share for name, share in shares.items() if name not in parts and share}
    strata, generator = _strata(everything), np.random.default_rng(recipe.seed)
    groups = np.arange(len(parts))
    if spec.image_shape:
        groups = scene_groups(everything.dataset, everything.samples, parts, is_copy, bool(shares), warnings)
    # A scene counts for the stratum of its first image.
    for stratum in np.unique(strata):
        members = np.flatnonzero((strata[groups] == stratum) & (parts == "train") & ~is_copy)
        for name, chosen in draw(groups[members], shares, generator):
            parts[members[chosen]] = name
    if leaking := np.flatnonzero((parts != parts[originals]) & (parts != "")).tolist():
        parts[leaking] = ""
        copies = some_of(map(everything.dataset.name, leaking))
        warnings.append(f"Left out, because they are copies of images that are held out for scoring: {copies}.")
    if empty := [name for name in ("train", *shares) if name not in parts]:
        raise EdgeDNNError(
            f"{dataset.origin} has too few usable samples to leave any for the {empty[0]!r} split. Add more."
        )

    train, validation, test = (everything.subset(np.flatnonzero(parts == name)) for name in ("train", "val", "test"))
    if recipe.task == "detect":
        warnings += _scarce_objects(train, classes)
    split = Split(train, validation, test, classes, (*dataset.warnings, *warnings))
    if not recipe.head_first:
        return split
    # Where the data's own validation split is the only one held out, the user expects a score on it.
    pooled = np.flatnonzero((parts == "train") | (parts == "val") & ("val" in shares or "test" in parts))
    return replace(split, pool=everything.subset(pooled), scenes=groups[originals][pooled])


def _load(dataset: Dataset, spec: Input) -> tuple[Examples, Array, list[str]]:
    """The readable samples, their places in the dataset, and what was wrong with the others."""
    dtype = np.dtype(np.uint8 if spec.image_shape else np.float32)
    if len(dataset) * math.prod(spec.sample_shape) * dtype.itemsize > _MEMORY_BYTES:
        raise EdgeDNNError(
            f"{len(dataset):,} samples of shape {spec.shape} take more than {_MEMORY_BYTES >> 30} GiB of memory. "
            "Use fewer, or a smaller input.size."
        )
    samples, warnings = np.empty((len(dataset), *spec.sample_shape), dtype), []
    places: list[int] = []
    boxes: list[Boxes] = []
    try:
        for batch in dataset.batches(spec):
            samples[len(places) : len(places) + len(batch.x)] = batch.x
            places += batch.indices.tolist()
            if dataset.boxes is not None:
                boxes += (
                    dataset.boxes[i].within(region) for i, region in zip(batch.indices, batch.regions, strict=True)
                )
    except UnreadableImages as error:
        if not places:
            raise
        warnings = [f"{problem} It is left out." for problem in error.problems]
    return Examples(dataset.subset(places), samples[: len(places)], boxes), np.array(places), warnings


def _without_small_classes(
    examples: Examples, parts: Array, settings: DataSettings, warnings: list[str]
) -> tuple[Examples, tuple[str, ...]]:
    """Takes their examples out of `parts`. A class keeps its output where the user numbered or listed the classes."""
    dataset, labels = examples.dataset, examples.dataset.labels
    assert labels is not None
    if not dataset.classes and labels.max() >= len(labels):
        raise EdgeDNNError(f"{dataset.origin} has the class number {labels.max():,}. Number the classes from 0.")
    names = dataset.classes or tuple(map(str, range(labels.max() + 1)))
    needed = SMALLEST_CLASS if settings.validation or settings.test else 1
    enough = np.bincount(labels[parts == "train"], minlength=len(names)) >= needed
    reports = [
        f"The class {names[small]!r} has fewer than {needed} samples to train on: "
        f"{some_of(map(dataset.name, np.flatnonzero(labels == small).tolist())) or 'none'}."
        for small in np.flatnonzero(~enough)
    ]
    if enough.sum() < 2:
        hint = "Add samples, or set data.validation and data.test to 0." if reports else "Add another class."
        headline = f"{dataset.origin} needs two classes with {needed} or more samples. {hint}"
        raise EdgeDNNError(some_of((headline, *reports), separator="\n  "))
    warnings += (f"{report} It is left out." for report in reports)
    parts[~enough[labels]] = ""
    if dataset.classes and not settings.labels:
        names = tuple(name for name, kept in zip(names, enough, strict=True) if kept)
        labels = (enough.cumsum() - 1)[labels]
    return replace(examples, dataset=replace(dataset, labels=labels, classes=names)), names


def _originals(images: Array, parts: Array) -> Array:
    """For each image, the one that stands for all its exact copies. Those that the data holds out come first."""
    digests = [hashlib.sha256(image.data).digest() for image in images]
    first: dict[bytes, int] = {}
    for name in ("test", "val", "train", ""):
        for index in np.flatnonzero(parts == name).tolist():
            first.setdefault(digests[index], index)
    return np.array([first[digest] for digest in digests])


def _strata(examples: Examples) -> Array:
    """Groups that are each divided in the same proportions: classes, or each image's rarest class."""
    if not examples.boxes:
        return np.zeros(len(examples), int) if examples.dataset.labels is None else examples.dataset.labels
    counts = np.bincount(np.concatenate([boxes.labels for boxes in examples.boxes]).astype(int))
    return np.array([min(boxes.labels, key=counts.__getitem__, default=-1) for boxes in examples.boxes])


def _scarce_objects(train: Examples, classes: Sequence[str]) -> list[str]:
    if not any(map(len, train.boxes)):
        raise EdgeDNNError(f"The training images of {train.dataset.origin} have no usable boxes.")
    warnings = []
    for label, name in enumerate(classes):
        images = [train.dataset.name(index) for index, boxes in enumerate(train.boxes) if label in boxes.labels]
        if len(images) < SMALLEST_CLASS:
            warnings.append(
                f"The class {name!r} is in too few training images to be learnt: {some_of(images) or 'none'}."
            )
    return [some_of(warnings, 4, "\n")] if warnings else []
