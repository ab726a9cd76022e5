"""Running a model over the user's data, one result for each sample."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from edgednn.data import Data, Dataset
from edgednn.data.dataset import UnreadableImages
from edgednn.data.sources import image_files
from edgednn.data.stores import ArrayRows, ImageFiles
from edgednn.inference.loading import amended, load
from edgednn.inference.model import CompiledModel
from edgednn.inference.streams import Run, heard
from edgednn.options import Labels, Options, PathName, typed
from edgednn.outputs.answers import DETECTION_THRESHOLD, Answer, Detection
from edgednn.outputs.base import Output
from edgednn.outputs.classes import Probabilities
from edgednn.outputs.events import Event
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    # An image's path, or an array's name and row.
    input: str
    outputs: Sequence[Answer]
    # What gave each of those answers.
    decoders: Sequence[Output]
    labelled: bool
    from_file: bool
    # As the model got it.
    sample: Array
    # Of a recording that is longer than the model's window.
    events: Sequence[Event] | None = None

    @property
    def label(self) -> str | None:
        """The first output's best class."""
        first = self.outputs[0]
        return first.top[0].label if first.top and not first.objects else None

    @property
    def objects(self) -> list[Detection]:
        return [found for answer in self.outputs for found in answer.objects]

    @property
    def answers(self) -> Iterator[tuple[Output, Answer]]:
        return zip(self.decoders, self.outputs, strict=True)

    def headline(self, output: Output, answer: Answer) -> str:
        if output.classes and self.events and len(self.events) > 1:
            return f"{self.input}: {len(self.events):,} events"
        return f"{self.input}{f' {answer.name}' * (len(self.outputs) > 1)}: {output.headline(answer, self.labelled)}"

    def __repr__(self) -> str:
        return "; ".join(self.headline(*each) for each in self.answers)


def run(
    inputs: Data,
    model: PathName | CompiledModel | None = None,
    *,
    target: str | None = None,
    labels: Labels = (),
    anchors: Sequence[float] = (),
    threshold: float = DETECTION_THRESHOLD,
) -> list[Result]:
    """The decoded answers for an image, a folder, a table, a list of such paths, or arrays.

    `model` is what `load` takes or returns. An object needs a score above `threshold`.
    """
    options = Options.of(locals())
    loaded = amended(model if isinstance(model, CompiledModel) else load(model, target), options)
    several = isinstance(inputs, list | tuple) and inputs and all(isinstance(x, str | os.PathLike) for x in inputs)
    datasets = open_inputs(inputs if isinstance(inputs, list | tuple) and several else [inputs], loaded)
    return list(results(loaded, datasets, typed(float, threshold, "threshold")))


def open_inputs(inputs: Sequence[Data], model: CompiledModel) -> list[Dataset]:
    """A dataset for each input, but one for images named in a row, so that they run as batches."""
    opened = [model.open_samples(each) for each in inputs]
    datasets = []
    for are_images, group in groupby(opened, lambda dataset: isinstance(dataset.store, ImageFiles)):
        if are_images:
            datasets.append(image_files([file for dataset in group for file in dataset.files]))
        else:
            datasets.extend(group)
    for dataset in datasets:
        model.check(dataset)
    return datasets


def results(
    model: CompiledModel, datasets: Sequence[Dataset], threshold: float = DETECTION_THRESHOLD
) -> Iterator[Result]:
    """Unreadable images do not stop the others: they are raised together at the end."""
    unreadable: list[str] = []
    # A log-softmax is shown as the probabilities that it stands for.
    decoders = {
        number: output if output.log_softmax_axis is None else Probabilities(output.name, output.shape)
        for number, output in model.answering.items()
    }
    for dataset in datasets:
        shared = list(decoders.values()), bool(model.labels), isinstance(dataset.store, ImageFiles)
        try:
            for names, batch, tensors, events in _runs(model, dataset):
                raw = zip(model.outputs, tensors, strict=True)
                values = [x if output.log_softmax_axis is None else np.exp(x) for output, x in raw]
                by_output = [
                    decoder.decode(model.tensors_of(number, values), model.labels, batch.regions, threshold)
                    for number, decoder in decoders.items()
                ]
                for name, sample, *answers in zip(names, batch.x, *by_output, strict=True):
                    yield Result(name, answers, *shared, sample, events)
        except UnreadableImages as error:
            unreadable += error.problems
    if unreadable:
        raise UnreadableImages(unreadable)


def _runs(model: CompiledModel, dataset: Dataset) -> Iterator[Run]:
    if model.input.windowing and not isinstance(dataset.store, ArrayRows):
        return heard(model, dataset)
    batches = dataset.batches(model.input, doing="Running")
    return (Run([*map(dataset.name, batch.indices)], batch, model.run(batch.x), None) for batch in batches)
