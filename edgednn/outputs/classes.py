"""Probabilities of classes."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from edgednn.data.labels import is_background
from edgednn.options import Options
from edgednn.outputs.answers import Answer
from edgednn.outputs.base import Output, Tensor
from edgednn.outputs.events import Trigger
from edgednn.outputs.fidelity import ErrorMeter
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.scoring import LabelScorer, Probe, Scorer, Truth
from edgednn.outputs.values import Values
from firmware_sim.kernels import Array

_BAR_WIDTH = 20
_FLAT_PROBABILITY = 2 / 256
# An event starts and ends at these. Of two classes, neither reaches them while the model is unsure.
_EVENT_ON, _EVENT_OFF = 0.75, 0.6


class Classes(Output):
    def headline(self, answer: Answer, labelled: bool) -> str:
        if not answer.top:
            return super().headline(answer, labelled)
        return f"{'' if labelled else 'class '}{answer.top[0].label} ({answer.top[0].score:.1%})"

    def details(self, answer: Answer, labelled: bool, alone: bool) -> list[tuple[str, str]]:
        bars = ("#" * sum(step + 0.5 < each.score * _BAR_WIDTH for step in range(_BAR_WIDTH)) for each in answer.top)
        return [(each.label, f"{each.score:6.1%}  {next(bars)}") for each in answer.top if alone]


class Probabilities(Classes):
    kind = "probabilities"
    ending = "softmax"
    meaning = "probabilities that add up to 1"

    def trigger(self, labels: Sequence[str]) -> Trigger | None:
        names = self.class_names(labels)
        ignored = tuple(index for index, name in enumerate(names) if is_background(name))
        return Trigger(names, _EVENT_ON, _EVENT_OFF, ignored) if names else None

    def event_of(self, label: str, classes: Sequence[str]) -> str | None:
        return None if is_background(label) else label

    def collapse_hint(self, exact: Array) -> str:
        if exact.max() >= _FLAT_PROBABILITY:
            return super().collapse_hint(exact)
        return (
            "All its probabilities are tiny, as an untrained model's are, and 8 bits hold them in steps of 1/256. "
            "Train the model, check the input range, or leave the softmax out."
        )

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        text = f'return "%s (%.1f%%)" % ({slot.class_name()}, 100 * values[i])'
        return slot.describing(f"i = best(values, {self.size})", text) if self.classes else super().script(slot)


class Sigmoids(Classes):
    ending = "sigmoid"

    def interpreted(self, exact: Array, probe: Probe, truth: Truth | None) -> Output:
        """A sigmoid also ends regressions onto 0 to 1, and autoencoders."""
        fractions = truth and truth.rows is not None and truth.rows.shape[1] == self.size and (truth.rows % 1).any()
        if fractions or probe.is_reconstructed_by(exact):
            return Values(self.name, self.shape, role="numbers" if fractions else "reconstruction")
        return self


class SeveralLabels(Sigmoids):
    kind = "scores"
    meaning = "independent scores from 0 to 1"

    def _has_several(self, truth: Truth | None) -> bool:
        if truth is None or truth.rows is None or truth.dataset.labels is not None:
            return False
        return truth.rows.shape[1] == self.size and truth.is_yes_or_no

    def classifies(self, truth: Truth | None = None) -> bool:
        return super().classifies() and not self._has_several(truth)

    def scorer(self, truth: Truth) -> Scorer:
        return LabelScorer(self, truth, threshold=0.5) if self._has_several(truth) else super().scorer(truth)

    def meter(self, centred: bool, truth: Truth | None = None) -> ErrorMeter:
        if self.classes and self._has_several(truth):
            return ErrorMeter(self.name, lambda values: values > 0.5)
        return super().meter(centred, truth)

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        if not self.classes:
            return super().script(slot)
        return slot.describing(
            f"winner = best(values, {self.size})",
            f"chosen = [winner] + [i for i in range({self.size}) if values[i] > 0.5 and i != winner]",
            f'return ", ".join(["%s (%.1f%%)" % ({slot.class_name()}, 100 * values[i]) for i in chosen])',
        )


class Binary(Sigmoids):
    kind = "binary"
    meaning = "the probability of the second of two classes"

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> Self | None:
        return super().recognise(tensors, number, options) if max(tensors[number].shape) == 1 else None

    def describes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return self.size == 1

    @property
    def classes(self) -> int:
        return 2

    def class_scores(self, values: Array) -> Array:
        second = values.reshape(len(values), 1)
        return np.hstack([1 - second, second])

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        return slot.describing(
            "i = 1 if values[0] > 0.5 else 0",
            f'return "%s (%.1f%%)" % ({slot.class_name()}, 100 * (values[0] if i else 1 - values[0]))',
        )
