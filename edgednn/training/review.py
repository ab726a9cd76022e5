"""What to do next, from a classifier's answers on images that it did not learn from."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgednn import templates
from edgednn.analysis import report
from edgednn.analysis.report.samples import drawn
from edgednn.data.text import some_of
from edgednn.files import is_ours, write_keeping
from edgednn.training.examples import Examples, Split
from firmware_sim.kernels import Array

# The normal distribution's 97.5% point.
_Z = 1.96
# An image looks mislabelled where another class is so many times as likely as its own.
_ODDS = 30
_GOOD_RECALL = 0.9
_ENOUGH_IMAGES = 30
_MOST_SHOWN = 60


@dataclass(frozen=True)
class Mistake:
    # Its place among the images that were judged.
    index: int
    sample: str
    truth: str
    answer: str
    probability: float
    looks_mislabelled: bool


@dataclass(frozen=True)
class Review:
    # "cross-validation", or the name of the split.
    method: str
    samples: int
    # Percent, and the range that holds the true figure 19 times in 20.
    accuracy: float
    interval: tuple[float, float]
    # The surest first.
    mistakes: tuple[Mistake, ...] = field(repr=False)
    advice: tuple[str, ...]

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.1f}% right, likely {low:.0f}% to {high:.0f}% ({self.method}, {self.samples:,} images)"


def review(examples: Examples, probabilities: Array, split: Split, method: str, scenes: Array | None = None) -> Review:
    """`scenes` numbers each image's scene. Near copies are right or wrong together, so they count as fewer images."""
    classes, learnt = split.classes, split.pool or split.train
    truth, answers = np.asarray(examples.dataset.labels), probabilities.argmax(axis=1)
    best, own = probabilities.max(axis=1), probabilities[np.arange(len(truth)), truth]
    mistakes = tuple(
        Mistake(
            index,
            examples.dataset.name(index),
            classes[truth[index]],
            classes[answers[index]],
            float(best[index]),
            looks_mislabelled=bool(best[index] > _ODDS * own[index]),
        )
        for index in np.argsort(own - best, kind="stable").tolist()
        if answers[index] != truth[index]
    )
    advice = list(
        _needs(truth, answers, classes, np.bincount(np.asarray(learnt.dataset.labels), minlength=len(classes)))
    )
    if doubted := [f"{each.sample} looks like {each.answer!r}" for each in mistakes if each.looks_mislabelled]:
        advice.insert(0, f"Check these labels: {some_of(doubted, 3, '; ')}.")
    share = float(np.mean(answers == truth))
    # Kish's effective sample size.
    count = len(truth) if scenes is None else len(truth) ** 2 / float(np.square(np.bincount(scenes)).sum())
    return Review(method, len(truth), 100 * share, wilson_interval(share, count), mistakes, tuple(advice))


def wilson_interval(share: float, count: float) -> tuple[float, float]:
    """In percent."""
    centre, spread = share + _Z**2 / (2 * count), _Z * math.sqrt((share * (1 - share) + _Z**2 / (4 * count)) / count)
    scale = 100 / (1 + _Z**2 / count)
    return max(scale * (centre - spread), 0), min(scale * (centre + spread), 100)


def _needs(truth: Array, answers: Array, classes: Sequence[str], counts: Array) -> Iterator[str]:
    recalls = {label: float(np.mean(answers[truth == label] == label)) for label in np.unique(truth).tolist()}
    weak = sorted((label for label, recall in recalls.items() if recall < _GOOD_RECALL), key=recalls.__getitem__)
    for label in weak[:3]:
        rival = int(np.bincount(answers[(truth == label) & (answers != label)]).argmax())
        yield (
            f"Add images of {classes[label]!r}: it has {counts[label]:,}, {recalls[label]:.0%} are recognised, and "
            f"the others are most often taken for {classes[rival]!r}."
        )
    if scarce := [
        repr(name) for label, name in enumerate(classes) if counts[label] < _ENOUGH_IMAGES and label not in weak[:3]
    ]:
        yield f"Aim for {_ENOUGH_IMAGES} or more images of {some_of(scarce)}."


def write_page(path: Path, result: Review | None, examples: Examples) -> tuple[Path | None, list[str]]:
    """Its path, unless there is nothing to show, and notes on backups. An earlier model's page does not stay."""
    if not (result and result.mistakes):
        if is_ours(path):
            path.unlink()
        return None, []
    shown = [(each, drawn(examples.samples[each.index])) for each in result.mistakes[:_MOST_SHOWN]]
    template = Path(report.__file__).with_name("review.html.jinja")
    page = templates.render(template, {}, name=path.name.removesuffix(".review.html"), review=result, shown=shown)
    return path, write_keeping({path: page.encode(errors="xmlcharrefreplace")})
