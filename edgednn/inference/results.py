"""Running a model over the user's files, one result for each sample."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

from edgednn.data import Dataset, open_samples
from edgednn.data.dataset import UnreadableImages
from edgednn.data.sources import image_files
from edgednn.data.stores import ImageFiles
from edgednn.inference.answers import DETECTION_THRESHOLD, Answer, answers
from edgednn.inference.model import CompiledModel
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Result:
    # An image's path, or an array's name and row.
    input: str
    from_image: bool
    # As the model got it.
    sample: Array
    answers: Sequence[Answer]


def open_inputs(paths: Sequence[Path], model: CompiledModel) -> list[Dataset]:
    """A dataset for each path, but one for images named in a row, so that they run as batches."""
    opened = [open_samples(path, math.prod(model.input.shape)) for path in paths]
    datasets = []
    for are_images, group in groupby(opened, lambda dataset: isinstance(dataset.store, ImageFiles)):
        if are_images:
            datasets.append(image_files([dataset.name(index) for dataset in group for index in range(len(dataset))]))
        else:
            datasets.extend(group)
    return datasets


def results(
    model: CompiledModel, datasets: Sequence[Dataset], threshold: float = DETECTION_THRESHOLD
) -> Iterator[Result]:
    """Unreadable images do not stop the others: they are raised together at the end."""
    unreadable: list[str] = []
    for dataset in datasets:
        from_images = isinstance(dataset.store, ImageFiles)
        try:
            for batch in dataset.batches(model.input, doing="Running"):
                outputs = zip(model.outputs, model.run(batch.x), strict=True)
                by_output = [answers(model, output, values, batch.regions, threshold) for output, values in outputs]
                for index, sample, *found in zip(batch.indices, batch.x, *by_output, strict=True):
                    yield Result(dataset.name(index), from_images, sample, found)
        except UnreadableImages as error:
            unreadable += error.problems
    if unreadable:
        raise UnreadableImages(unreadable)
