"""One number for how unlike its training a sample is."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from edgednn.data import Batch
from edgednn.data.images import Region
from edgednn.outputs.answers import Answer, Ranked
from edgednn.outputs.base import Output
from edgednn.outputs.events import Trigger
from edgednn.outputs.fidelity import ErrorMeter
from edgednn.outputs.fragments import CTable, ScriptFragment, ScriptSlot
from edgednn.outputs.scoring import ClassScore, Scorer, Scores, Truth
from firmware_sim.kernels import Array

VERDICTS = "normal", "anomaly"
# An alarm ends when the score is this far below the threshold again.
_RELEASE = 0.8
_HEALTHY = re.compile(
    r"(?<![a-z])(?<!not.)(?:normal|healthy|good|ok|okay|nominal|baseline|balanced|no.?faults?)(?![a-z])"
)
_FAULTY = re.compile(
    r"anomal|abnormal|fault|fail|defect|damage|broken|unhealthy|[ui][nm]balanc|misalign|(?<![a-z])(?:bad|ng|nok|not.ok)\b"
)


def healthy_classes(names: Sequence[str]) -> tuple[str, ...]:
    """Those named so, if there are any. Otherwise all but those named as faults."""
    named = tuple(name for name in names if _HEALTHY.search(name.casefold()))
    return named or tuple(name for name in names if not _FAULTY.search(name.casefold()))


@dataclass(frozen=True)
class Anomaly(Output):
    kind = "anomaly"
    meaning = "a score that is above the threshold for an anomaly"

    threshold: float = field(default=1.0, kw_only=True)
    # The classes that it learnt from, if those had names. To `verify`, any other is a fault.
    healthy: tuple[str, ...] = field(default=(), kw_only=True)

    def describes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return self.size == 1

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        verdicts = zip(self._verdicts(tensors[0]).astype(int).tolist(), tensors[0], strict=True)
        return [Answer(self.name, self.kind, [Ranked(i, VERDICTS[i], x.item())], x) for i, x in verdicts]

    def _verdicts(self, values: Array) -> Array:
        return values.ravel() >= self.threshold

    def headline(self, answer: Answer, labelled: bool) -> str:
        return f"{answer.top[0].label} (score {answer.top[0].score:.2f}, threshold {self.threshold:.2f})"

    def to_json(self, answer: Answer) -> object:
        (best,) = answer.top
        return vars(answer) | {"score": best.score, "threshold": self.threshold, "anomaly": bool(best.index)}

    def trigger(self, labels: Sequence[str]) -> Trigger:
        return Trigger(VERDICTS[1:], self.threshold, _RELEASE * self.threshold)

    def event_of(self, label: str, classes: Sequence[str]) -> str | None:
        return VERDICTS[1] if self.is_fault(label, classes) else None

    def is_fault(self, label: str, classes: Sequence[str]) -> bool:
        known = {name.casefold() for name in self.healthy}
        if known.isdisjoint(map(str.casefold, classes)) or not known:
            return label not in healthy_classes(classes)
        return label.casefold() not in known and not _HEALTHY.search(label.casefold())

    def scorer(self, truth: Truth) -> Scorer:
        return _AnomalyScorer(self, truth)

    def meter(self, centred: bool, truth: Truth | None = None) -> ErrorMeter:
        return ErrorMeter(self.name, self._verdicts)

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        verdict = f"{VERDICTS[1]!r} if values[0] >= {self.threshold:.6g} else {VERDICTS[0]!r}"
        return slot.describing(f'return "%s (score %.2f)" % ({verdict}, values[0])')

    @property
    def c_template(self) -> Path:
        return Path(__file__).with_name("anomaly.c.jinja")

    @property
    def c_tables(self) -> tuple[CTable, ...]:
        return (CTable("threshold", "A score of this or more is an anomaly.", np.array([self.threshold])),)


class _AnomalyScorer(Scorer):
    def __init__(self, output: Anomaly, truth: Truth) -> None:
        dataset = truth.dataset
        super().__init__(truth, dataset.classes)
        self._output, self._scores = output, np.full(len(dataset), np.nan)

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        self._scores[batch.indices] = tensors[0].ravel()

    def result(self) -> Scores:
        if self.dataset.labels is None or not self.names:
            return Scores()
        seen = ~np.isnan(self._scores)
        labels, scores = self.dataset.labels[seen], self._scores[seen]
        faulty = np.array([self._output.is_fault(name, self.names) for name in self.names])[labels]
        right = (scores >= self._output.threshold) == faulty
        classes = (
            ClassScore(i, self.names[i], int(np.sum(labels == i)), 100 * float(right[labels == i].mean()))
            for i in np.unique(labels).tolist()
        )
        return Scores(top1=100 * float(right.mean()), auc=area_under_curve(scores, faulty), classes=tuple(classes))


def area_under_curve(scores: Array, faulty: Array) -> float | None:
    """The chance that a fault scores higher than a healthy sample. A tie counts half."""
    if faulty.all() or not faulty.any():
        return None
    healthy = np.sort(scores[~faulty])
    below = np.searchsorted(healthy, scores[faulty], "left") + np.searchsorted(healthy, scores[faulty], "right")
    return float(below.mean() / 2 / len(healthy))
