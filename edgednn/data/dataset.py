"""Samples and what is known of them, for calibration, verification and training alike."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from edgednn import progress
from edgednn.data.archives import as_given
from edgednn.data.boxes import Boxes
from edgednn.data.images import Region
from edgednn.data.stores import ArrayRows, ImageFiles, Images, Sampler
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.data.recordings.windows import Windows

_BATCH_VALUES = 2**21
_BATCH_SAMPLES = 512


class UnreadableImages(EdgeDNNError):
    def __init__(self, problems: Sequence[str]) -> None:
        self.problems = tuple(problems)
        listing = some_of(problems, 20, "\n")
        super().__init__(f"{listing}\nMend or remove {'that file' if len(problems) == 1 else 'those files'}.")


@dataclass(frozen=True)
class Columns:
    """A table's headings, in the order of the model's values. Empty where it has none."""

    features: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Batch:
    # Places in the dataset.
    indices: Array
    # [N, *sample_shape]: uint8 RGB or grey pixels for an image model, float32 for features.
    x: Array
    # The part of its image that each sample shows; see `Boxes.within`.
    regions: Sequence[Region]

    @classmethod
    def joined(cls, batches: Sequence["Batch"]) -> "Batch":
        indices, x = np.concatenate([each.indices for each in batches]), np.concatenate([each.x for each in batches])
        return cls(indices, x, [region for each in batches for region in each.regions])


@dataclass(frozen=True, eq=False)
class Dataset:
    """Only names and labels are in memory. The samples are read when asked for, resized to a model's input."""

    origin: str
    store: "Images | ArrayRows | Windows"
    # The store's rows that belong to this dataset. Everything below is in this order.
    rows: Array
    # Empty where the data does not name its classes.
    classes: tuple[str, ...] = ()
    # A class number for each sample, where the data's answers can be read as classes.
    labels: Array | None = None
    # The numeric answers as the data gives them, for regression.
    targets: Array | None = None
    boxes: Sequence[Boxes] | None = None
    # Indices by "train", "val" and "test", where the data comes divided.
    splits: Mapping[str, Array] = field(default_factory=dict)
    # What was left out or assumed, by file name.
    warnings: tuple[str, ...] = ()
    columns: Columns = Columns()
    # A table's headings or column numbers, if only its place at the end shows a column to hold the answers.
    guessed_from: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def holds_images(self) -> bool:
        return self.store.holds_images

    @property
    def sample_shape(self) -> tuple[int, ...] | None:
        """As the data holds a sample. None for image files, which are resized to any size."""
        return self.store.sample_shape

    def name(self, index: int) -> str:
        return as_given(self.store.name(self.rows[index]))

    @property
    def files(self) -> list[str]:
        """Where the samples really lie, if they are image files. Their names may be places in a zip."""
        return [self.store.paths[row] for row in self.rows] if isinstance(self.store, ImageFiles) else []

    def subset(self, indices: Sequence[int] | Array) -> "Dataset":
        chosen = np.asarray(indices, np.intp)
        return replace(
            self,
            rows=self.rows[chosen],
            labels=None if self.labels is None else self.labels[chosen],
            targets=None if self.targets is None else self.targets[chosen],
            boxes=None if self.boxes is None else [self.boxes[index] for index in chosen],
            splits={},
        )

    def split(self, name: str) -> "Dataset":
        if name not in self.splits:
            present = f"It has {', '.join(self.splits)}." if self.splits else "It is not divided."
            raise EdgeDNNError(f"{self.origin} has no {name!r} split. {present}")
        return self.subset(self.splits[name])

    def sample(self, count: int) -> "Dataset":
        return self if count >= len(self) else self.subset(self.sample_indices(count))

    def sample_indices(self, count: int) -> Array:
        """Of at most `count` samples, the same every time, taken from each class in turn."""
        # The legacy generator's stream is the same in every NumPy.
        shuffled = np.random.RandomState(0).permutation(len(self))
        if self.labels is not None:
            by_class = np.argsort(self.labels[shuffled], kind="stable")
            ordered = self.labels[shuffled][by_class]
            turn = np.empty(len(self), np.intp)
            turn[by_class] = np.arange(len(self)) - np.searchsorted(ordered, ordered)
            shuffled = shuffled[np.argsort(turn, kind="stable")]
        return np.sort(shuffled[:count])

    def batches(self, spec: Sampler, size: int | None = None, doing: str = "Reading") -> Iterator[Batch]:
        """Every sample in order. Unreadable images are passed over, and raised together after the last batch."""
        size = size or min(_BATCH_SAMPLES, max(1, _BATCH_VALUES // math.prod(spec.sample_shape)))
        requests = [self.rows[start : start + size] for start in range(0, len(self), size)]
        problems: list[str] = []
        with progress.task(doing, len(self)) as advance:
            for number, chunk in enumerate(self.store.read(requests, spec)):
                asked = len(requests[number])
                problems += map(str, chunk.failures.values())
                if len(chunk.x):
                    yield Batch(number * size + np.delete(np.arange(asked), [*chunk.failures]), chunk.x, chunk.regions)
                advance(asked)
        if problems:
            raise UnreadableImages(problems)

    def readable(self, spec: Sampler) -> Batch | None:
        """All the samples that can be read, for callers that report the others elsewhere."""
        batches: list[Batch] = []
        with suppress(UnreadableImages):
            batches += self.batches(spec)
        return Batch.joined(batches) if batches else None

    def load(self, spec: Sampler) -> Array:
        """All the samples as one array, like `Batch.x`."""
        samples = np.empty((len(self), *spec.sample_shape), spec.sample_type)
        # A compressed archive is quick to read only from front to back.
        order = np.argsort(self.rows, kind="stable")
        for batch in self.subset(order).batches(spec):
            samples[order[batch.indices]] = batch.x
        return samples
