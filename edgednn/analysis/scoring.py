"""How right a model's answers are, by what the data knows: classes, boxes or regression targets."""

import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from edgednn.analysis.mean_ap import LOWEST_SCORE, AveragePrecision
from edgednn.data import Batch, Dataset
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.inference import CompiledModel
from edgednn.inference.answers import best_classes, class_count, class_names, detect, vector_classes
from edgednn.manifest import OutputSpec
from firmware_sim.kernels import Array


@dataclass(frozen=True)
class ClassScore:
    index: int
    label: str
    # Its samples in the data, or its objects.
    count: int
    # The percent of its samples answered right, or its average precision from 0 to 1.
    score: float


@dataclass(frozen=True)
class Scores:
    """Each figure is None or empty where the model or the data does not allow it."""

    # Percent.
    top1: float | None = None
    # At an intersection over union of 0.5, from 0 to 1.
    mean_average_precision: float | None = None
    # Root mean square error against regression targets.
    rms_error: float | None = None
    classes: tuple[ClassScore, ...] = ()
    # The cells of the confusion matrix that are not 0, as (true class, answer, samples).
    confusion: tuple[tuple[int, int, int], ...] = ()


def is_classifier(output: OutputSpec, model: CompiledModel, dataset: Dataset) -> bool:
    """Plain values count as logits, unless they look like a regression's or an autoencoder's."""
    count = vector_classes(output)
    if count is None or output.kind != "values" or len(model.labels) == count:
        return count is not None
    if dataset.labels is None and dataset.targets is not None:
        return False
    return count != math.prod(model.input.shape) or (dataset.labels is not None and bool(dataset.labels.any()))


def scored_output(model: CompiledModel, dataset: Dataset) -> int:
    """The output that the data's answers are about: of those with classes, the first that has as many as the data."""
    with_classes = [
        number
        for number, output in enumerate(model.outputs)
        if output.kind == "yolo2" or is_classifier(output, model, dataset)
    ]
    count = len(dataset.classes) or (0 if dataset.labels is None else int(dataset.labels.max()) + 1)
    matching = (number for number in with_classes if class_count(model, model.outputs[number]) == count)
    return next(matching, with_classes[0] if with_classes else 0)


class Scorer:
    """Fed one output, batch by batch."""

    def __init__(self, model: CompiledModel, output: OutputSpec, dataset: Dataset) -> None:
        self._model, self._output, self._dataset = model, output, dataset
        self._classifies = is_classifier(output, model, dataset)
        detects = output.kind == "yolo2" and dataset.boxes is not None
        self.names = class_names(model, output) if self._classifies or detects else ()
        if self.names and (detects or dataset.labels is not None):
            _check_classes(dataset, len(self.names))
            self.names = dataset.classes if len(dataset.classes) == len(self.names) else self.names
        elif self._classifies and dataset.targets is not None and dataset.targets[0].size != math.prod(output.shape):
            raise EdgeDNNError(
                f"The labels of {dataset.origin} are not class numbers. Number the classes from 0 to "
                f"{len(self.names) - 1}, or give one-hot rows."
            )
        self._precision = AveragePrecision(len(self.names)) if detects else None
        # Each sample's best class; -1 where there is none.
        self.answers = np.full(len(dataset), -1)
        self._squared_error, self._targets = 0.0, 0

    def add(self, batch: Batch, values: Array) -> None:
        boxes, targets = self._dataset.boxes, self._dataset.targets
        if self._precision and boxes:
            for index, region, head in zip(batch.indices, batch.regions, values, strict=True):
                self._precision.add(detect(head, self._model, LOWEST_SCORE), boxes[index].within(region))
        elif self._classifies:
            self.answers[batch.indices] = best_classes(values, self._output)
        elif targets is not None and targets[0].size == values[0].size:
            error = targets[batch.indices].ravel().astype(np.float64) - values.ravel()
            self._squared_error += float(error @ error)
            self._targets += error.size

    def result(self) -> Scores:
        if self._precision:
            figures = enumerate(zip(self._precision.objects.tolist(), self._precision.by_class(), strict=True))
            classes = (ClassScore(i, self.names[i], count, score) for i, (count, score) in figures if score is not None)
            return Scores(mean_average_precision=self._precision.mean(), classes=tuple(classes))
        if self._classifies and self._dataset.labels is not None:
            answered = self.answers >= 0
            return self._classification(self._dataset.labels[answered].tolist(), self.answers[answered].tolist())
        return Scores(rms_error=math.sqrt(self._squared_error / self._targets) if self._targets else None)

    def _classification(self, truths: list[int], answers: list[int]) -> Scores:
        cells, totals = Counter(zip(truths, answers, strict=True)), sorted(Counter(truths).items())
        return Scores(
            top1=100 * sum(cells[index, index] for index, _ in totals) / len(truths),
            classes=tuple(ClassScore(i, self.names[i], total, 100 * cells[i, i] / total) for i, total in totals),
            confusion=tuple((*cell, count) for cell, count in sorted(cells.items())),
        )


def _check_classes(dataset: Dataset, count: int) -> None:
    if dataset.classes and len(dataset.classes) != count:
        raise EdgeDNNError(
            f"{dataset.origin} has {len(dataset.classes)} classes ({some_of(dataset.classes)}), but the model has "
            f"{count}. Name all of the model's classes, in order, with --labels."
        )
    if dataset.labels is not None and dataset.labels.max() >= count:
        raise EdgeDNNError(
            f"{dataset.name(int(dataset.labels.argmax()))} has the label {dataset.labels.max()}, but the model's "
            f"{count} classes are numbered 0 to {count - 1}. Renumber the labels, or use this model's data."
        )
