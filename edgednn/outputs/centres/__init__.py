"""FOMO: a softmax over the background and the classes for each cell, which marks the centres of objects."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from edgednn.data.images import Region
from edgednn.options import Options
from edgednn.outputs.answers import Answer, Detection
from edgednn.outputs.base import Output, Tensor
from edgednn.outputs.class_map import ClassMap, over_image
from edgednn.outputs.detector import Detector
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.maps import as_tuples, in_whole_image
from edgednn.outputs.mean_ap import BoxScorer, centres_inside
from edgednn.outputs.scoring import Probe, Scorer, Truth
from edgednn.outputs.values import Values
from firmware_sim.kernels import Array

# A finer grid is a segmentation mask.
_FINEST_STRIDE = 6
# A centre takes a few cells. A map shows areas if more than this share of its cells is surrounded by their own class.
_MOST_SURROUNDED = 0.01


@dataclass(frozen=True)
class Centres(ClassMap, Detector):
    """An object's box is that of its cells, and says little of its size. Its one point is the box's centre."""

    kind = "centres"
    meaning = "for each cell, the probabilities of the background and of each class's centre"
    c_template = Path(__file__).with_name("standalone.c.jinja")

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> Self | None:
        tensor, grid = tensors[number], over_image(tensors[number])
        if len(tensors) > 1 or options.anchors or tensor.ending != "softmax" or not grid or grid[0] < _FINEST_STRIDE:
            return None
        return cls(tensor.name, tensor.shape, channels_first=grid[1])

    def interpreted(self, exact: Array, probe: Probe, truth: Truth | None) -> Output:
        """A segmentation model or a classifier of patches may end in the same grid."""
        best = self.channels_last(exact).argmax(axis=-1)
        around = np.lib.stride_tricks.sliding_window_view(best, (3, 3), axis=(1, 2)).reshape(-1, 9)
        areas = ((around == around[:, :1]) & (around > 0)).all(axis=1).mean() > _MOST_SURROUNDED
        return Values(self.name, self.shape).interpreted(exact, probe, truth) if probe.guessed and areas else self

    @property
    def classes(self) -> int:
        return self.sides[2] - 1

    @property
    def has_background(self) -> bool:
        return True

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        names, answers = self.class_names(labels), []
        for values, scores, region in zip(tensors[0], self.channels_last(tensors[0]), regions, strict=True):
            objects = []
            for index, name in enumerate(names):
                for score, cells in _blobs(scores[..., index + 1], threshold):
                    corners = in_whole_image(np.reshape(cells, (2, 2)) / self.sides[1::-1], region)
                    centre = as_tuples(corners.mean(axis=0, keepdims=True))
                    objects.append(Detection(index, name, score, tuple(corners.ravel().tolist()), centre))
            answers.append(Answer(self.name, self.kind, sorted(objects, key=lambda found: -found.score), values))
        return answers

    def scorer(self, truth: Truth) -> Scorer:
        return super().scorer(truth) if truth.dataset.boxes is None else BoxScorer(self, truth, centres_inside)

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        detect = slot.render(Path(__file__).with_name("script.py.jinja"), self)
        return self._fragment(slot, detect, f"detect(outputs[{slot.number}])")


def _blobs(scores: Array, threshold: float) -> Iterator[tuple[float, list[int]]]:
    """The best score and the edges of each group of touching cells.

    A cell under half the score of a neighbour is only that one's slope. Without it, a low threshold joins all objects.
    """
    around = np.lib.stride_tricks.sliding_window_view(np.pad(scores, 1), (3, 3)).max(axis=(2, 3))
    waiting = set(map(tuple, np.argwhere((scores > threshold) & (scores > around / 2)).tolist()))
    while waiting:
        waiting.remove(first := min(waiting))
        blob = [first]
        for row, column in blob:
            touching = waiting & {(row + down, column + across) for down in (-1, 0, 1) for across in (-1, 0, 1)}
            waiting -= touching
            blob += touching
        rows, columns = zip(*blob, strict=True)
        yield float(scores[rows, columns].max()), [min(columns), min(rows), max(columns) + 1, max(rows) + 1]
