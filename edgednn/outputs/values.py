"""Plain numbers: logits, a regression, or whatever no other kind recognises."""

from collections.abc import Sequence

import numpy as np

from edgednn.options import Options
from edgednn.outputs.answers import Answer
from edgednn.outputs.base import Output, Tensor
from edgednn.outputs.fidelity import Fidelity
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.scoring import Truth
from firmware_sim.kernels import Array

_FEWEST_FOR_VARIATION = 8


class Values(Output):
    kind = "values"

    def headline(self, answer: Answer, labelled: bool) -> str:
        if answer.top and labelled:
            return f"{answer.top[0].label} (raw value {answer.top[0].score:.4g})"
        return super().headline(answer, labelled) + "".join(f" (largest: index {top.index})" for top in answer.top[:1])

    def details(self, answer: Answer, labelled: bool, alone: bool) -> list[tuple[str, str]]:
        return [(each.label, f"{each.score:8.4g}") for each in answer.top if alone and labelled]

    def classifies(self, truth: Truth | None = None) -> bool:
        """They count as logits, unless they look like a regression's or an autoencoder's."""
        if self.classes is None or truth is None or len(truth.labels) == self.classes:
            return self.classes is not None
        class_ids = truth.dataset.labels
        if class_ids is None and truth.dataset.targets is not None:
            return False
        return self.classes != truth.input_size or (class_ids is not None and bool(class_ids.any()))

    def collapse(self, fidelity: Fidelity, exact: Array, *, generated: bool, images: bool) -> str | None:
        """A large constant offset counts as signal, and keeps the SQNR high when nothing else is left."""
        if fidelity.collapsed or generated or len(exact) < _FEWEST_FOR_VARIATION:
            return super().collapse(fidelity, exact, generated=generated, images=images)
        values = exact.astype(np.float64)
        # Images can be so alike that no answer varies, and then the pattern across the output is what there is to keep.
        variation = np.square(values - values.mean(axis=None if images else 0)).sum()
        power = np.square(values).sum()
        # The lower bound is float32's own rounding of a constant.
        if not 1e-10 * power < variation < 2 * power * 10 ** (-fidelity.sqnr_db / 10):
            return None
        return f"varies by only {np.ptp(exact, axis=0).max():.3g} but is off by up to {fidelity.largest_error:.3g}"

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        best = f"i = best(values, {self.size})"
        if self.classes and self.log_softmax_axis is not None:
            total = f"sum([math.exp(values[j] - values[i]) for j in range({self.size})])"
            return slot.describing(best, f'return "%s (%.1f%%)" % ({slot.class_name()}, 100 / {total})')
        if slot.labelled:
            return slot.describing(best, 'return "%s (raw value %.4g)" % (labels[i], values[i])')
        return super().script(slot)


class Part(Output):
    """A tensor that another output decodes together with its own."""

    kind = "part"
    meaning = "a part of another output"

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> None:
        return None

    @property
    def classes(self) -> None:
        return None
