"""Which of the data's answers are about which of a model's outputs, and scoring them all."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgednn.data import Batch, Dataset
from edgednn.data.arrays import class_numbers
from edgednn.outputs.base import Output, with_labels
from edgednn.outputs.fidelity import ErrorMeter
from edgednn.outputs.scoring import Probe, Scores, Truth
from edgednn.outputs.values import Part
from firmware_sim.kernels import Array

# Each may take its answers in two forms, and all combinations are tried.
_MOST_OUTPUTS = 12


@dataclass(frozen=True, eq=False)
class Matching:
    # All of the model's, each as what the evidence shows it to be.
    outputs: tuple[Output, ...]
    # By the number of the output that it is about. The first gives the headline figures.
    truths: dict[int, Truth]
    # Whether the samples show how much each value really varies.
    centred: bool = False

    def meters(self) -> list[ErrorMeter]:
        return [output.meter(self.centred, self.truths.get(number)) for number, output in enumerate(self.outputs)]


def match(
    outputs: Sequence[Output], labels: Sequence[str], truth: Truth | None, probe: Probe, results: Sequence[Array]
) -> Matching:
    """`results` are the model's for the probe's samples. Without a `truth`, those are made up."""
    truths = _by_output(outputs, truth) if truth else {}
    meant = [each.interpreted(results[number], probe, truths.get(number)) for number, each in enumerate(outputs)]
    # Images can be so alike that no answer varies, unless they come with numbers that do.
    centred = truth is not None and (not probe.of_images or truth.rows is not None)
    return Matching(with_labels(meant, labels), truths, centred)


def _by_output(outputs: Sequence[Output], truth: Truth) -> dict[int, Truth]:
    answering = {number: each for number, each in enumerate(outputs) if not isinstance(each, Part)}
    dataset, rows = truth.dataset, truth.rows
    names = np.array(dataset.columns.answers)
    if rows is not None and len(set(names)) > 1 and set(names) <= {each.name for each in answering.values()}:
        named = {number: rows[:, names == each.name] for number, each in answering.items() if each.name in names}
        return {number: replace(truth, dataset=_answered_by(dataset, part)) for number, part in named.items()}
    if rows is not None and dataset.labels is None and 1 < len(answering) <= _MOST_OUTPUTS:
        # A classifier's answer is one class number, or a value for each class.
        forms = ({each.size, 1} if each.classes else {each.size} for each in answering.values())
        splits = [widths for widths in itertools.product(*forms) if sum(widths) == rows.shape[1]]
        parts = (np.hsplit(rows, np.cumsum(widths)[:-1]) for widths in splits)
        fitting = [split for split in parts if all(map(_could_answer, split, answering.values()))]
        if len(fitting) == 1:
            columns = zip(answering, fitting[0], strict=True)
            return {number: replace(truth, dataset=_answered_by(dataset, part)) for number, part in columns}

    def suitability(number: int) -> tuple[bool, ...]:
        output = answering[number]
        if dataset.boxes is not None:
            return (output.finds_objects,)
        if dataset.labels is None and rows is not None:
            return output.size == rows.shape[1], output.classes == truth.class_count
        return output.classes == truth.class_count, output.finds_objects or output.classifies(), bool(output.classes)

    return {max(answering, key=suitability): truth}


def _could_answer(columns: Array, output: Output) -> bool:
    return columns.shape[1] == output.size or bool((columns == np.rint(columns)).all())


def _answered_by(dataset: Dataset, columns: Array) -> Dataset:
    return replace(dataset, classes=(), targets=columns, labels=class_numbers(columns))


class ModelScorer:
    """Fed all of a model's results, batch by batch."""

    def __init__(self, matching: Matching) -> None:
        self._outputs = matching.outputs
        self._scorers = {number: self._outputs[number].scorer(truth) for number, truth in matching.truths.items()}
        self.first = next(iter(self._scorers.values()))

    def add(self, batch: Batch, results: Sequence[Array]) -> None:
        for number, scorer in self._scorers.items():
            scorer.add(batch, [results[each] for each in (number, *self._outputs[number].parts)])

    def result(self) -> Scores:
        scores = {self._outputs[number].name: scorer.result() for number, scorer in self._scorers.items()}
        return replace(next(iter(scores.values())), outputs=scores if len(self._scorers) > 1 else {})
