"""A detector's mean average precision, as Pascal VOC has defined it since 2010."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from edgednn.data import Batch
from edgednn.data.boxes import Boxes, area
from edgednn.data.images import WHOLE
from edgednn.outputs.answers import Detection
from edgednn.outputs.base import Output
from edgednn.outputs.scoring import ClassScore, Scorer, Scores, Truth
from firmware_sim.kernels import Array

# Decode with this threshold: the precision-recall curve needs the doubtful boxes too.
LOWEST_SCORE = 0.01
_OVERLAP_NEEDED = 0.5

Similarity = Callable[[Array, Array], Array]


class AveragePrecision:
    """Fed image by image. A box is right if it overlaps an unclaimed object of its class by half their union.

    Another `similarity` of boxes may stand for that overlap.
    """

    def __init__(self, classes: int, similarity: Similarity | None = None) -> None:
        self._similarity = similarity or overlaps
        self.objects = np.zeros(classes, np.int64)
        # By class, an array of (score, 1 if right) for each image.
        self._outcomes: dict[int, list[Array]] = defaultdict(list)

    def add(self, detections: Sequence[Detection], truth: Boxes) -> None:
        self.objects += np.bincount(truth.labels[~truth.difficult], minlength=len(self.objects))
        ranked = sorted(detections, key=lambda found: -found.score)
        labels, scores = np.array([found.index for found in ranked]), np.array([found.score for found in ranked])
        right, counted = np.zeros(len(ranked), bool), np.ones(len(ranked), bool)
        if ranked and len(truth):
            overlap = self._similarity(np.array([found.box for found in ranked]), truth.corners) * (
                labels[:, None] == truth.labels
            )
            nearest, hits = overlap.argmax(axis=1), np.flatnonzero(overlap.max(axis=1) >= _OVERLAP_NEEDED)
            # Each object goes to the best-scored box on it.
            right[hits[np.unique(nearest[hits], return_index=True)[1]]] = True
            counted[hits] = ~truth.difficult[nearest[hits]]
        for label in set(labels.tolist()):
            self._outcomes[label].append(np.column_stack([scores, right])[counted & (labels == label)])

    def by_class(self) -> list[float | None]:
        """The area under each class's precision-recall curve; None for a class with no object."""
        return [self._area(label) if count else None for label, count in enumerate(self.objects)]

    def mean(self) -> float | None:
        present = [precision for precision in self.by_class() if precision is not None]
        return sum(present) / len(present) if present else None

    def _area(self, label: int) -> float:
        scores, right = np.concatenate([np.empty((0, 2)), *self._outcomes[label]]).T
        right = right[np.argsort(-scores, kind="stable")]
        precision = right.cumsum() / np.arange(1, len(right) + 1)
        best_from_here_on = np.maximum.accumulate(precision[::-1])[::-1]
        return float(best_from_here_on @ right / self.objects[label])


class BoxScorer(Scorer):
    def __init__(self, output: Output, truth: Truth, similarity: Similarity | None = None) -> None:
        super().__init__(truth, truth.class_names(output))
        self._output, self._precision = output, AveragePrecision(len(self.names), similarity)

    def add(self, batch: Batch, tensors: Sequence[Array]) -> None:
        assert self.dataset.boxes
        answers = self._output.decode(tensors, self.names, [WHOLE] * len(batch.x), LOWEST_SCORE)
        for index, region, answer in zip(batch.indices, batch.regions, answers, strict=True):
            self._precision.add(answer.objects, self.dataset.boxes[index].within(region))

    def result(self) -> Scores:
        figures = enumerate(zip(self._precision.objects.tolist(), self._precision.by_class(), strict=True))
        classes = (ClassScore(i, self.names[i], count, score) for i, (count, score) in figures if score is not None)
        return Scores(mean_average_precision=self._precision.mean(), classes=tuple(classes))


def overlaps(first: Array, second: Array) -> Array:
    """Intersection over union of every pair of boxes, given by their corners."""
    width, height = (
        np.minimum.outer(first[:, axis + 2], second[:, axis + 2]) - np.maximum.outer(first[:, axis], second[:, axis])
        for axis in (0, 1)
    )
    shared = width.clip(0) * height.clip(0)
    result: Array = shared / np.maximum(area(first)[:, None] + area(second) - shared, 1e-12)
    return result


def same_objects(first: Sequence[Detection], second: Sequence[Detection]) -> Array:
    """For every pair, whether they have one class and overlap as a right box has to."""
    corners = (np.reshape([found.box for found in objects], (-1, 4)) for objects in (first, second))
    alike: Array = np.equal.outer([found.index for found in first], [found.index for found in second])
    return alike & (overlaps(*corners) >= _OVERLAP_NEEDED)


def centres_inside(first: Array, second: Array) -> Array:
    """For every pair, 1 where the centres meet, down to a half where the first's lies on the second's edge, else 0."""
    centres, reach = (second[:, :2] + second[:, 2:]) / 2, np.maximum(second[:, 2:] - second[:, :2], 1e-12) / 2
    distance = (np.abs((first[:, None, :2] + first[:, None, 2:]) / 2 - centres) / reach).max(axis=2)
    return np.where(distance <= 1, 1 - distance / 2, 0)
