"""Running a model over the user's files, one result for each sample."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from edgednn.data import Dataset, open_samples
from edgednn.data.dataset import UnreadablePictures
from edgednn.data.sources import picture_files
from edgednn.data.stores import PictureFiles
from edgednn.inference.answers import DETECTION_THRESHOLD, Answer, answers
from edgednn.inference.model import CompiledModel
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Result:
    # A picture's path, or an array's name and row.
    input: str
    from_picture: bool
    # As the model got it.
    sample: Array
    answers: Sequence[Answer]


def open_inputs(paths: Sequence[Path], model: CompiledModel) -> list[Dataset]:
    """A dataset for each path, but one for pictures named in a row, so that they run as batches."""
    opened = [open_samples(path, math.prod(model.input.shape)) for path in paths]
    datasets = []
    for are_pictures, group in groupby(opened, lambda dataset: isinstance(dataset.store, PictureFiles)):
        if are_pictures:
            datasets.append(picture_files([dataset.name(index) for dataset in group for index in range(len(dataset))]))
        else:
            datasets.extend(group)
    return datasets


def results(
    model: CompiledModel, datasets: Sequence[Dataset], threshold: float = DETECTION_THRESHOLD
) -> Iterator[Result]:
    """Unreadable pictures do not stop the others: they are raised together at the end."""
    unreadable: list[str] = []
    for dataset in datasets:
        from_pictures = isinstance(dataset.store, PictureFiles)
        try:
            for batch in dataset.batches(model.input, doing="Running"):
                outputs = zip(model.outputs, model.run(batch.x), strict=True)
                by_output = [answers(model, output, values, batch.regions, threshold) for output, values in outputs]
                for index, sample, *found in zip(batch.indices, batch.x, *by_output, strict=True):
                    yield Result(dataset.name(index), from_pictures, sample, found)
        except UnreadablePictures as error:
            unreadable += error.problems
    if unreadable:
        raise UnreadablePictures(unreadable)
