"""How right a model's answers are, by what the data knows: classes or regression targets."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from edgednn.data import Batch, Dataset
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.outputs.base import Output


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
    classes: tuple[ClassScore, ...] = field(default=(), repr=False)
    # The cells of the confusion matrix that are not 0, as (true class, answer, samples).
    confusion: tuple[tuple[int, int, int], ...] = field(default=(), repr=False)


@dataclass(frozen=True, eq=False)
class Truth:
    """The data to score against, and what the model says of itself."""

    dataset: Dataset
    labels: tuple[str, ...]
    input_size: int

    def class_names(self, output: "Output") -> tuple[str, ...]:
        """For scoring this output, whose classes have to be the data's."""
        dataset, count = self.dataset, output.classes or 0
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
        return dataset.classes or output.class_names(self.labels)


class Scorer(ABC):
    """Fed one output's tensors, batch by batch."""

    def __init__(self, truth: Truth, names: tuple[str, ...] = ()) -> None:
        self.dataset, self.names = truth.dataset, names
        # Each sample's best class; -1 where there is none.
        self.answers = np.full(len(truth.dataset), -1)

    @abstractmethod
    def add(self, batch: Batch, tensors: Sequence[Array]) -> None: ...

    @abstractmethod
    def result(self) -> Scores: ...


class ClassScorer(Scorer):
    def __init__(self, output: "Output", truth: Truth) -> None:
        dataset, self._output = truth.dataset, output
        if dataset.labels is None and dataset.targets is not None and dataset.targets[0].size != output.size:
            raise EdgeDNNError(
                f"The labels of {dataset.origin} are not class numbers. Number the classes from 0 to "
                f"{(output.classes or 0) - 1}, or give one-hot rows."
            )
        super().__init__(
            truth, output.class_names(truth.labels) if dataset.labels is None else truth.class_names(output)
        )

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        self.answers[batch.indices] = self._output.best_classes(tensors[0])

    def result(self) -> Scores:
        if self.dataset.labels is None:
            return Scores()
        truths, answers = (ids[self.answers >= 0].tolist() for ids in (self.dataset.labels, self.answers))
        cells, totals = Counter(zip(truths, answers, strict=True)), sorted(Counter(truths).items())
        return Scores(
            top1=100 * sum(cells[index, index] for index, _ in totals) / len(truths),
            classes=tuple(ClassScore(i, self.names[i], total, 100 * cells[i, i] / total) for i, total in totals),
            confusion=tuple((*cell, count) for cell, count in sorted(cells.items())),
        )


class ValueScorer(Scorer):
    _squared_error, _count = 0.0, 0

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        targets = self.dataset.targets
        if targets is not None and targets[0].size == tensors[0][0].size:
            error = targets[batch.indices].ravel().astype(np.float64) - tensors[0].ravel()
            self._squared_error += float(error @ error)
            self._count += error.size

    def result(self) -> Scores:
        return Scores(rms_error=math.sqrt(self._squared_error / self._count) if self._count else None)
