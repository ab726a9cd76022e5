"""How right a model's answers are, by what the data knows: classes, several labels or regression targets."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from edgednn.data import Batch, Dataset
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.outputs.fidelity import slice_sums
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.outputs.base import Output

# An autoencoder leaves less than this share of its input's variance unexplained.
_UNEXPLAINED = 0.75
# A shorter output that resembles the input is as likely to be a forecast or a correction.
_SHORTEST_RECONSTRUCTION = 4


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
    # The same for each value or slice, since they may differ in unit.
    rms_errors: tuple[float, ...] = field(default=(), repr=False, kw_only=True)
    # Percent of the yes-or-no answers that are right, where several labels can apply at once.
    label_accuracy: float | None = field(default=None, kw_only=True)
    # Against labelled masks, from 0 to 1, and against labelled points, in pixels of the model's image.
    mask_iou: float | None = field(default=None, kw_only=True)
    point_distance: float | None = field(default=None, kw_only=True)
    # The area under the ROC curve of an anomaly score, where the data has faults and healthy samples.
    auc: float | None = field(default=None, kw_only=True)
    # By name, where the data has answers for several outputs. The other figures are then the first one's.
    outputs: Mapping[str, "Scores"] = field(default_factory=dict, repr=False, kw_only=True)
    classes: tuple[ClassScore, ...] = field(default=(), repr=False)
    # The cells of the confusion matrix that are not 0, as (true class, answer, samples).
    confusion: tuple[tuple[int, int, int], ...] = field(default=(), repr=False)

    @property
    def by_output(self) -> Mapping[str, "Scores"]:
        """A lone output has no name here."""
        return self.outputs or {"": self}

    @property
    def accuracy(self) -> float | None:
        return self.label_accuracy if self.top1 is None else self.top1


@dataclass(frozen=True, eq=False)
class Probe:
    """Samples whose results show what a model's outputs are."""

    # Their places in the dataset, and what the source model takes for them.
    indices: Array
    inputs: Array
    of_images: bool
    # Whether only the model's structure has said what its outputs are: they have no labels and no manifest yet.
    guessed: bool = False

    def is_reconstructed_by(self, results: Array) -> bool:
        if results.size != self.inputs.size or results[0].size < _SHORTEST_RECONSTRUCTION:
            return False
        inputs = self.inputs.astype(np.float64).ravel()
        return bool(np.square(results.ravel() - inputs).mean() < _UNEXPLAINED * inputs.var())


@dataclass(frozen=True, eq=False)
class Truth:
    """The data to score against, and what the model says of itself."""

    dataset: Dataset
    labels: tuple[str, ...]
    # From samples to what the source model takes, in its own layout.
    source_inputs: Callable[[Array], Array]

    @cached_property
    def rows(self) -> Array | None:
        """The numeric answers as [N, values]."""
        targets = self.dataset.targets
        return None if targets is None else targets.reshape(len(targets), -1)

    @cached_property
    def codes(self) -> Array:
        """The different answers, if each is one whole number."""
        rows = self.rows
        return np.unique(rows if rows is not None and rows.shape[1] == 1 and not (rows % 1).any() else [])

    @property
    def class_count(self) -> int:
        """How many the answers tell apart, if they can be read as classes."""
        one_hot = self.rows.shape[1] if self.rows is not None and self.dataset.labels is not None else 0
        return len(self.dataset.classes) or len(self.codes) or one_hot

    @property
    def is_yes_or_no(self) -> bool:
        return self.rows is not None and bool(np.isin(self.rows, (0, 1)).all())

    def numbered(self, output: "Output") -> "Truth":
        """With class numbers, where the data has codes such as 10, 20 and 30, or a probability for each class."""
        rows, count, dataset = self.rows, output.classes or 0, self.dataset
        if rows is None:
            return self
        if rows.shape[1] == count and dataset.labels is None and np.allclose(rows.sum(axis=1), 1, atol=0.01):
            return replace(self, dataset=replace(dataset, labels=rows.argmax(axis=1)))
        codes = [str(int(code)) for code in self.codes[: count + 1].tolist()]
        if codes and len(self.labels) == count and set(codes) <= set(self.labels) and not _are_numbers(self.labels):
            names, places = self.labels, np.array([self.labels.index(code) for code in codes])
        elif len(codes) == count and not _are_numbers(codes):
            names, places = self.labels if len(self.labels) == count else tuple(codes), np.arange(count)
        else:
            return self
        ids = places[np.searchsorted(self.codes, rows[:, 0])]
        return replace(self, dataset=replace(dataset, classes=names, labels=ids, targets=None))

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


def _are_numbers(names: Sequence[str]) -> bool:
    return all(name == str(number) for number, name in enumerate(names))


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
        truth, self._output = truth.numbered(output), output
        dataset = truth.dataset
        if dataset.labels is None and truth.rows is not None:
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


class LabelScorer(Scorer):
    """Each value says whether one label applies, and does so above the threshold."""

    def __init__(self, output: "Output", truth: Truth, threshold: float) -> None:
        super().__init__(truth, output.class_names(truth.labels))
        assert truth.rows is not None
        self._wanted, self._threshold = truth.rows > 0.5, threshold
        self._samples, self._right = 0, np.zeros(output.size, np.int64)

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        wanted = self._wanted[batch.indices]
        self._right += ((tensors[0].reshape(wanted.shape) > self._threshold) == wanted).sum(axis=0)
        self._samples += len(wanted)

    def result(self) -> Scores:
        percent = 100 * self._right / self._samples
        labels = (ClassScore(i, name, self._samples, float(percent[i])) for i, name in enumerate(self.names))
        return Scores(label_accuracy=float(percent.mean()), classes=tuple(labels))


class ValueScorer(Scorer):
    """Against the data's numbers or, `against_input`, against the samples themselves."""

    # More values than this get no figure each.
    MOST_LISTED = 64

    def __init__(self, output: "Output", truth: Truth, against_input: bool = False) -> None:
        dataset = truth.dataset
        super().__init__(truth)
        self._axis, self._inputs = output.slice_axis, truth.source_inputs if against_input else None
        self._targets = dataset.labels if truth.rows is None else truth.rows
        self._squared_errors, self._count = np.zeros(output.shape[self._axis]), 0
        if self._targets is not None and self._targets[0].size != output.size and not against_input:
            given = "one class" if truth.class_count else f"{self._targets[0].size:,} value(s)"
            raise EdgeDNNError(
                f"{dataset.origin} has {given} as the answer for each sample, but the model's output {output.name!r} "
                f"gives {output.size:,} value(s). Give answers of that size, or the samples without any."
            )

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        if self._inputs:
            wanted = self._inputs(batch.x)
        elif self._targets is not None:
            wanted = self._targets[batch.indices]
        else:
            return
        error = wanted.reshape(tensors[0].shape).astype(np.float64) - tensors[0]
        self._squared_errors += slice_sums(error**2, self._axis)
        self._count += error.size

    def result(self) -> Scores:
        if not self._count:
            return Scores()
        each = np.sqrt(self._squared_errors * len(self._squared_errors) / self._count).tolist()
        listed = tuple(each) if 1 < len(each) <= self.MOST_LISTED else ()
        return Scores(rms_error=math.sqrt(self._squared_errors.sum() / self._count), rms_errors=listed)
