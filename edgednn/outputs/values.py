"""Plain numbers: logits, a regression, or whatever no other kind recognises."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from edgednn.data.images import Region
from edgednn.outputs.answers import Answer
from edgednn.outputs.base import Output
from edgednn.outputs.fidelity import ErrorMeter
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.scoring import LabelScorer, Probe, Scorer, Truth, ValueScorer
from firmware_sim.kernels import Array

# Logits of one class out of several, logits of several labels at once, quantities, or the model's input made anew.
Role = Literal["classes", "labels", "numbers", "reconstruction"]

# Values get scales of their own if rounding to a shared one would alone leave one of them less than this.
_SHARED_SCALE_DB = 20.0
# The manifest and the C sources list a scale for each.
_MOST_SCALES = 2**16
# A share of right answers that is no luck, among classes of which the data has only a few.
_NO_LUCK = 0.2


@dataclass(frozen=True)
class Values(Output):
    kind = "values"

    # None while nothing has shown what they stand for.
    role: Role | None = field(default=None, kw_only=True)

    @property
    def classes(self) -> int | None:
        return 2 if self._is_one_logit else super().classes

    @property
    def ranks_classes(self) -> bool:
        return super().ranks_classes and self.role not in ("numbers", "reconstruction")

    @property
    def _is_one_logit(self) -> bool:
        return self.role == "classes" and self.size == 1

    def class_scores(self, values: Array) -> Array:
        scores = super().class_scores(values)
        return np.hstack([-scores, scores]) if self._is_one_logit else scores

    def named(self, labels: Sequence[str]) -> Self:
        count = 2 if self.size == 1 else self.classes
        return replace(self, role="classes") if self.role is None and len(labels) == count else self

    def interpreted(self, exact: Array, probe: Probe, truth: Truth | None) -> Output:
        role = self._shown_by_answers(exact, probe, truth) if truth else None
        if role != "numbers" and probe.is_reconstructed_by(exact):
            role = "reconstruction"
        role = role or self.role
        if role is None and self.classes and self.log_softmax_axis is None:
            meter = self.meter(centred=False)
            meter.add(exact, exact)
            # On images that are all alike, a logit may stay near zero.
            role = "numbers" if (meter.spreads_differ if probe.of_images else meter.sizes_differ) else None
        return replace(self, role=role)

    def _shown_by_answers(self, exact: Array, probe: Probe, truth: Truth) -> Role | None:
        rows, ids = truth.rows, truth.dataset.labels
        if self.size == 1:
            return self.role or _role_of_one(exact.ravel(), probe, truth)
        if rows is not None and rows.shape[1] == self.size and ids is None:
            return "labels" if truth.is_yes_or_no else "numbers"
        if not self.classes or not truth.class_count or self.role:
            return None
        # An embedding is longer than the data has classes, and its largest value says nothing about them.
        right = 0.0 if ids is None else np.mean(self.best_classes(exact) == ids[probe.indices])
        highest = 0 if ids is None or ids.max() >= self.classes else ids.max()
        return "classes" if self.classes < 2 * max(truth.class_count, highest) or right > _NO_LUCK else None

    def classifies(self, truth: Truth | None = None) -> bool:
        return self.classes is not None and (self.role == "classes" or self.log_softmax_axis is not None)

    def scorer(self, truth: Truth) -> Scorer:
        if self.role == "labels" and truth.rows is not None and truth.rows.shape[1] == self.size:
            return LabelScorer(self, truth, threshold=0.0)
        return ValueScorer(self, truth, against_input=True) if self.role == "reconstruction" else super().scorer(truth)

    def meter(self, centred: bool, truth: Truth | None = None) -> ErrorMeter:
        if self.role == "labels":
            return ErrorMeter(self.name, lambda values: values > 0)
        # The pixels or bands of a reconstruction have one unit, and some of them hardly vary.
        if self.classifies() or (self.role == "reconstruction" and self.size > ValueScorer.MOST_LISTED):
            return super().meter(centred)
        return ErrorMeter(self.name, slice_axis=self.slice_axis, centred=centred)

    def needs_own_scales(self, exact: Array, centred: bool) -> bool:
        step = (max(float(exact.max()), 0) - min(float(exact.min()), 0)) / 255
        if self.classifies() or self.role == "labels" or self.size > _MOST_SCALES or not step:
            return False
        meter = self.meter(centred)
        # The root mean square of a rounding error is a step over the root of 12.
        meter.add(exact, exact.astype(np.float64) + step / 12**0.5)
        return meter.result().sqnr_db < _SHARED_SCALE_DB

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        if self.ranks_classes:
            return super().decode(tensors, labels, regions, threshold)
        return [Answer(self.name, self.kind, (), values) for values in tensors[0]]

    def headline(self, answer: Answer, labelled: bool) -> str:
        if answer.top and (labelled or self._is_one_logit):
            value = answer.values.item() if self._is_one_logit else answer.top[0].score
            return f"{'' if labelled else 'class '}{answer.top[0].label} (raw value {value:.4g})"
        return super().headline(answer, labelled) + "".join(f" (largest: index {top.index})" for top in answer.top[:1])

    def details(self, answer: Answer, labelled: bool, alone: bool) -> list[tuple[str, str]]:
        return [(each.label, f"{each.score:8.4g}") for each in answer.top if alone and labelled and self.size > 1]

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        best = f"i = best(values, {self.size})"
        if self._is_one_logit:
            text = f'return "%s (raw value %.4g)" % ({slot.class_name()}, values[0])'
            return slot.describing("i = 1 if values[0] > 0 else 0", text)
        if self.classes and self.log_softmax_axis is not None:
            total = f"sum([math.exp(values[j] - values[i]) for j in range({self.size})])"
            return slot.describing(best, f'return "%s (%.1f%%)" % ({slot.class_name()}, 100 / {total})')
        if slot.labelled and self.ranks_classes:
            return slot.describing(best, 'return "%s (raw value %.4g)" % (labels[i], values[i])')
        return super().script(slot)


def _role_of_one(values: Array, probe: Probe, truth: Truth) -> Role | None:
    """With two possible answers, a logit parts them at 0, and a regression half way between them."""
    answers = truth.dataset.labels if truth.rows is None else truth.rows[:, 0]
    if answers is None or len(codes := np.unique(answers)) < 2:
        return None
    second = answers[probe.indices] == codes[-1]
    right = (np.mean((values > threshold) == second) for threshold in (0, codes.mean()))
    # Names such as "fault" and "ok" are sorted, and the model may number them the other way round.
    at_zero, half_way = (max(share, 1 - share) if truth.rows is None else share for share in right)
    return "classes" if len(codes) == 2 and at_zero + 0.1 > half_way else "numbers"


class Part(Output):
    """A tensor that another output decodes together with its own."""

    kind = "part"
    meaning = "a part of another output"

    @property
    def classes(self) -> None:
        return None
