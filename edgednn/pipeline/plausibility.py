"""Scoring the float model on the user's answers, which shows wrong preprocessing and wrong class names."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgednn.data import Batch
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.outputs.matching import Matching, ModelScorer
from edgednn.outputs.scoring import Scores
from firmware_sim.kernels import Array

# Fewer samples cannot tell a fair model from chance.
_FEWEST_SAMPLES = 24
# Near chance is under twice its accuracy, and less than this share of the way from there to all right.
_NEAR_CHANCE = 0.15
# A class belongs to another number if it gets that one for this share of its samples, and for at least this many.
_MAJORITY = 0.6
_FEWEST_OF_A_CLASS = 4
_STANDARD_ERRORS = 3


@dataclass(frozen=True, eq=False)
class Baseline:
    """The float model's scores, and the answers as they were scored."""

    matching: Matching
    scores: Scores
    samples: int
    # The data's names for the classes of the first output that was scored, in the model's order.
    names: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


def baseline(
    matching: Matching, batch: Batch, exact: Sequence[Array], *, named: bool, force: bool, scenes: int
) -> Baseline:
    """Unless the user has `named` the classes, the data's names are put in the model's order.

    `scenes` counts the samples that are not near copies of others.
    """
    try:
        scorer = ModelScorer(matching)
    except EdgeDNNError as error:
        # Samples that were sorted for another task still calibrate. Numbers that fit no output are a mistake.
        if all(truth.dataset.labels is None for truth in matching.truths.values()) and not force:
            raise
        return Baseline(replace(matching, truths={}), Scores(), 0, notes=(f"Accuracy was not measured. {error}",))
    scorer.add(batch, exact)
    scores, names, dataset = scorer.result(), scorer.first.names, scorer.first.dataset
    if (moved := _other_numbers(scores)) and not (force and (named or not dataset.classes)):
        places = np.array([moved.get(index, index) for index in range(len(names))])
        ordered = tuple(names[index] for index in np.argsort(places))
        if named or not dataset.classes or scenes < _FEWEST_OF_A_CLASS * len(moved) * (not force):
            mix_up = some_of([f"{names[truth]!r} is answered as {names[answer]!r}" for truth, answer in moved.items()])
            hint = (
                f"Give --labels, a file with a name on each line, in this order: {some_of(ordered, 30)}"
                if dataset.classes
                else "Renumber the labels"
            )
            raise EdgeDNNError(
                f"The model tells the data's classes apart, but numbers them in another order: {mix_up}.\n"
                f"  {hint}. Colours that swap places may need --bgr instead. To keep the order as it is, add --force."
            )
        number, truth = next(iter(matching.truths.items()))
        truth = replace(truth, dataset=replace(dataset, classes=ordered, labels=places[dataset.labels]))
        renumbered = replace(matching, truths=matching.truths | {number: truth})
        note = f"The model numbers the data's classes in another order, which the labels follow: {some_of(ordered)}."
        return replace(baseline(renumbered, batch, exact, named=True, force=force, scenes=scenes), notes=(note,))
    for each in scores.by_output.values():
        if len(batch.x) >= _FEWEST_SAMPLES and not force:
            _require_better_than_chance(each)
    return Baseline(matching, scores, len(batch.x), dataset.classes if scores.top1 is not None else ())


def _other_numbers(scores: Scores) -> dict[int, int]:
    """The classes that the model gives one another's numbers, and those numbers."""
    cells = Counter({(truth, answer): count for truth, answer, count in scores.confusion})
    totals = {each.index: each.count for each in scores.classes}
    moved = {
        truth: answer
        for (truth, answer), count in cells.items()
        if truth != answer and count >= max(_MAJORITY * totals[truth], _FEWEST_OF_A_CLASS)
    }
    gained, lost = sum(cells[pair] for pair in moved.items()), sum(cells[truth, truth] for truth in moved)
    is_permutation = sorted(moved) == sorted(moved.values())
    return moved if is_permutation and gained - lost > _STANDARD_ERRORS * math.sqrt(gained + lost) else {}


def _require_better_than_chance(scores: Scores) -> None:
    totals = Counter({each.index: each.count for each in scores.classes})
    if scores.top1 is None or len(totals) < 2:
        return
    # What the same answers would score if they were dealt out at random.
    chance = sum(count * totals[answer] for _, answer, count in scores.confusion) / totals.total() ** 2
    if scores.top1 / 100 - chance <= min(chance, _NEAR_CHANCE * (1 - chance)):
        raise EdgeDNNError(
            f"The float model itself gets {scores.top1:.0f}% of {totals.total()} labelled samples right, and chance "
            f"gets {chance:.0%}. So nothing was written: the samples do not reach it as they did in training.\n"
            "  Check the input range and --bgr, the order and scaling of the features, and the order of --labels. "
            "If the model is untrained, or the labels are those of another task, add --force."
        )
