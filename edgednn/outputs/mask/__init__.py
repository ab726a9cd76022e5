"""Segmentation: a class for each pixel. The first is the background."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from edgednn import limits
from edgednn.data import Batch
from edgednn.data.images import Region
from edgednn.errors import EdgeDNNError
from edgednn.options import Options
from edgednn.outputs.answers import Answer, Ranked, Segments
from edgednn.outputs.base import Output, Tensor
from edgednn.outputs.class_map import ClassMap, over_image
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.maps import MASK_IOU
from edgednn.outputs.scoring import Probe, Scorer, Scores, Truth
from edgednn.outputs.values import Values
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.outputs.canvas import Canvas

_COARSEST_STRIDE = 6
# A class with a smaller share of the pixels is a speck: it is drawn, but neither named nor compared.
_SPECK = 0.005
# A probability this close to 0 or 1 is a decision.
_DECIDED = 0.05
# The script looks at so many cells along each side.
_SAMPLED = 16


@dataclass(frozen=True)
class Mask(ClassMap):
    """One channel is the probability of the second of two classes."""

    kind = "mask"
    meaning = "for each pixel, a score for each class, of which the largest wins; one alone is a probability"
    c_template = Path(__file__).with_name("standalone.c.jinja")

    # The height and width to which the scores are enlarged first, bilinearly, as the source did.
    enlarged: tuple[int, int] | None = field(default=None, kw_only=True)
    alignment: Literal["half_pixel", "corners", "origin"] = field(default="half_pixel", kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.enlarged and not (min(self.enlarged) > 0 and math.prod(self.enlarged) <= limits.INPUT_ELEMENTS):
            raise EdgeDNNError(f"A mask is enlarged to at most {limits.INPUT_ELEMENTS:,} pixels, not {self.enlarged}.")

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> Self | None:
        tensor, grid = tensors[number], over_image(tensors[number])
        if options.anchors or tensor.log_softmax_axis is not None or not grid or not 1 <= grid[0] < _COARSEST_STRIDE:
            return None
        mask = cls(tensor.name, tensor.shape, channels_first=grid[1])
        named, channels = len(options.labels) == mask.classes, mask.sides[2]
        # A grey image that comes out of a sigmoid may just as well be a cleaned one.
        binary = tensor.ending == "sigmoid" and (named or tensor.source[-1] == 3)
        return mask if (binary if channels == 1 else tensor.ending == "softmax" or named) else None

    def interpreted(self, exact: Array, probe: Probe, truth: Truth | None) -> Output:
        """A sigmoid also ends maps of depth or brightness. A mask is decided in most of its pixels."""
        if self.sides[2] > 1 or not probe.guessed:
            return self
        rows = truth.rows if truth else None
        levels = rows / (rows.max() or 1) if rows is not None and rows.shape[1] == self.size else exact
        decided = (np.minimum(levels, 1 - levels) < _DECIDED).mean() > 0.5
        return self if decided else Values(self.name, self.shape).interpreted(exact, probe, truth)

    @property
    def classes(self) -> int:
        return max(self.sides[2], 2)

    def classifies(self, truth: Truth | None = None) -> bool:
        return False

    def scorer(self, truth: Truth) -> Scorer:
        return MaskScorer(self, truth)

    def masks(self, batch: Array) -> list[Array]:
        from edgednn.graph.ops import Resize

        masks = []
        for scores in self.channels_last(batch):
            scores = np.dstack([1 - scores, scores]) if self.sides[2] == 1 else scores
            # Enlarging every class's scores would take far longer.
            present = np.unique(scores.argmax(axis=2))
            scores = scores[None, ..., present]
            scores = Resize(self.enlarged, "bilinear", self.alignment).evaluate(scores) if self.enlarged else scores
            masks.append(present[scores[0].argmax(axis=2)])
        return masks

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        names, answers = self.class_names(labels), list[Answer]()
        for values, mask, region in zip(tensors[0], self.masks(tensors[0]), regions, strict=True):
            # Without a letterbox's bars.
            corners, (start, end) = np.clip(region, 0, 1), np.reshape(region, (2, 2))
            left, top, right, bottom = ((corners.reshape(2, 2) - start) / (end - start) * mask.shape[::-1]).round().flat
            mask = mask[int(top) : int(max(bottom, top + 1)), int(left) : int(max(right, left + 1))]
            shares = np.bincount(mask.ravel()) / max(mask.size, 1)
            present = [index for index in np.argsort(-shares, kind="stable").tolist() if index and shares[index]]
            ranked = [Ranked(index, names[index], float(shares[index])) for index in present if shares[index] > _SPECK]
            answers.append(Segments(self.name, self.kind, ranked, values, mask, tuple(corners.tolist())))
        return answers

    def headline(self, answer: Answer, labelled: bool) -> str:
        shares = [f"{'' if labelled else 'class '}{each.label} covers {each.score:.0%}" for each in answer.top]
        return ", ".join(shares) or "only background"

    def to_json(self, answer: Answer) -> object:
        assert isinstance(answer, Segments)
        return {key: getattr(answer, key) for key in ("name", "kind", "top", "region", "mask")}

    def draw(self, answer: Answer, canvas: "Canvas") -> None:
        assert isinstance(answer, Segments)
        for index in filter(None, np.unique(answer.mask).tolist()):
            canvas.tint(answer.mask == index, answer.region, index)
        for each in answer.top:
            canvas.headline(f"{each.label}: {each.score:.0%} of the image", each.index)

    def compare(self, exact: Sequence[Array], results: Sequence[Array]) -> Mapping[str, Sequence[float]]:
        pairs = zip(self.masks(exact[0]), self.masks(results[0]), strict=True)
        return {MASK_IOU: [each for before, after in pairs for each in _overlaps(before, after)]}

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        sampled = [
            tuple(sorted({int((i + 0.5) * side / _SAMPLED) for i in range(_SAMPLED)})) for side in self.sides[:2]
        ]
        definitions = slot.render(Path(__file__).with_name("script.py.jinja"), self, sampled=sampled)
        draw = (
            f"for i, x, y in outputs[{slot.number}]:\n"
            "    if i:\n"
            "        frame.draw_rectangle(x - 2, y - 2, 5, 5, color=(255 * (i % 2), 255, 85 * (i % 4)), fill=True)"
        )
        return ScriptFragment(definitions, f"segment_{slot.number}(outputs[{slot.number}])", draw)


class MaskScorer(Scorer):
    """Against arrays of masks, as class numbers or like the model's own output. Other answers are not about pixels."""

    def __init__(self, output: Mask, truth: Truth) -> None:
        super().__init__(truth)
        self._output, self._rows, self._overlaps = output, truth.rows, list[float]()

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        if self._rows is None:
            return
        rows, masks = self._rows[batch.indices], self._output.masks(tensors[0])
        if rows.shape[1] == masks[0].size:
            # Of two classes, the second may be 1 or 255.
            numbers = rows > self._rows.max() / 2 if self._output.classes == 2 else rows.round()
            wanted = list(numbers.astype(int).reshape(-1, *masks[0].shape))
        elif rows.shape[1] == self._output.size:
            wanted = self._output.masks(rows.reshape(tensors[0].shape))
        else:
            return
        self._overlaps += [each for pair in zip(wanted, masks, strict=True) for each in _overlaps(*pair)]

    def result(self) -> Scores:
        return Scores(mask_iou=float(np.mean(self._overlaps)) if self._overlaps else None)


def _overlaps(first: Array, second: Array) -> list[float]:
    """Intersection over union for each class that either mask has, other than the background."""
    pairs = ((first == index, second == index) for index in np.union1d(first, second) if index)
    return [(a & b).sum() / union for a, b in pairs if (union := (a | b).sum()) > _SPECK * first.size]
