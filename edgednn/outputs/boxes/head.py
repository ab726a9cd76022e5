"""A detector's head as data: where its numbers lie, and the formulas that make boxes of them. Lengths are in pixels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.graph.activations import SIGMOID
from edgednn.outputs.maps import XY, Map
from firmware_sim.kernels import Array

Curve = Literal["linear", "sigmoid", "tanh", "exp", "squared"]

_CURVES: dict[Curve, Callable[[Array], Array]] = {
    "linear": lambda x: x,
    "sigmoid": SIGMOID,
    "tanh": np.tanh,
    "exp": lambda x: np.exp(np.minimum(x, 30)),
    "squared": lambda x: np.square(2 * SIGMOID(x)),
}


@dataclass(frozen=True)
class Anchor:
    """One of the boxes that every cell of a level predicts, by the first channel of each of its parts."""

    box: int
    scores: int
    objectness: int | None = None
    points: int | None = None
    size: XY = (1.0, 1.0)


@dataclass(frozen=True)
class Level(Map):
    anchors: tuple[Anchor, ...]


@dataclass(frozen=True)
class Shift:
    """position = (cell + origin) * stride + gain * curve(term) * unit, which is the stride or the anchor's size."""

    origin: float = 0.5
    gain: float = 1.0
    curve: Curve = "linear"
    unit: Literal["stride", "anchor"] = "stride"

    def positions(self, terms: Array, level: Level, anchor: Anchor, cells: Array) -> Array:
        """Terms and result are [cells, points, 2]."""
        unit = level.stride if self.unit == "stride" else anchor.size
        start = (level.places(cells)[:, None] + self.origin) * level.stride
        result: Array = start + self.gain * _CURVES[self.curve](terms) * unit
        return result


@dataclass(frozen=True, kw_only=True)
class Head:
    """The defaults are an anchor-free head: four distances to the edges in strides, and a logit for each class."""

    levels: tuple[Level, ...] = ()
    classes: int = 1

    centre: Shift = Shift()
    # Width and height are anchor * size(size_gain * term). With None, the terms are not a centre and a size, but the
    # distances from the cell's origin to the left, top, right and bottom edges.
    size: Curve | None = None
    size_gain: float = 1.0
    # With more than one, a distance is the mean of a softmax over 0, 1, 2 and so on (distribution focal loss).
    bins: int = 1
    # The terms are y, x, height and width.
    y_first: bool = False

    points: int = 0
    point: Shift = Shift()
    # A point's x and y are followed by the logit of its being visible.
    point_scores: bool = False

    # Of the class logits, in place of a sigmoid for each.
    softmax: bool = False
    # Another logit, for no object, lies just before the classes'.
    background: bool = False
    # score = objectness ** powers[0] * class probability ** powers[1]
    powers: tuple[float, float] = (1.0, 1.0)
    # A box gives way to a better one of its class that overlaps it by more than this.
    overlap: float = 0.45

    def __post_init__(self) -> None:
        if min(self.classes, self.bins, self.points + 1, *self.powers) <= 0 or (self.size and self.bins > 1):
            raise EdgeDNNError("A detector's head needs classes, positive powers, and bins only for distances.")
        for level in self.levels:
            for anchor in level.anchors:
                if (anchor.objectness is not None, anchor.points is not None) != (self.objectness, self.points > 0):
                    raise EdgeDNNError("Objectness and points belong to all of a detector's anchors, or to none.")
                for first, count in self.parts(anchor).values():
                    level.require(first, count)

    @property
    def objectness(self) -> bool:
        return any(anchor.objectness is not None for level in self.levels for anchor in level.anchors)

    @property
    def rivals(self) -> bool:
        """Whether the background takes part in the softmax."""
        return self.softmax and self.background

    def parts(self, anchor: Anchor) -> dict[str, tuple[int, int]]:
        """The first channel and the number of channels, for each part that it has."""
        parts = {
            "scores": (anchor.scores - self.rivals, self.classes + self.rivals),
            "objectness": (anchor.objectness, 1),
            "box": (anchor.box, 4 * self.bins),
            "points": (anchor.points, self.points * (2 + self.point_scores)),
        }
        return {part: (first, count) for part, (first, count) in parts.items() if first is not None}

    def _terms(self, part: str, values: Array, anchor: Anchor) -> Array:
        first, count = self.parts(anchor)[part]
        return values[:, first : first + count]

    def best(self, values: Array, anchor: Anchor) -> tuple[Array, Array]:
        """Each cell's best class and its score. Here and below, `values` are [cells, channels]."""
        logits = self._terms("scores", values, anchor)
        classes = logits[:, self.rivals :].argmax(axis=1)
        top = logits[np.arange(len(logits)), classes + self.rivals]
        scores = np.exp(top - np.logaddexp.reduce(logits, axis=1)) if self.softmax else SIGMOID(top)
        objectness = 1.0 if anchor.objectness is None else SIGMOID(values[:, anchor.objectness])
        return classes, objectness ** self.powers[0] * scores ** self.powers[1]

    def corners(self, values: Array, level: Level, anchor: Anchor, cells: Array) -> Array:
        """[cells, 2, 2]: the top left and the bottom right."""
        terms = self._terms("box", values, anchor)
        if self.bins > 1:
            logits = terms.reshape(-1, 4, self.bins)
            weights = np.exp(logits - logits.max(axis=2, keepdims=True))
            terms = weights @ np.arange(self.bins) / weights.sum(axis=2)
        terms = terms.reshape(-1, 2, 2)[..., :: -1 if self.y_first else 1]
        outwards = np.array([[-1], [1]])
        if self.size is None:
            return self.centre.positions(terms * outwards, level, anchor, cells)
        sides = _CURVES[self.size](self.size_gain * terms[:, 1:]) * anchor.size
        corners: Array = self.centre.positions(terms[:, :1], level, anchor, cells) + outwards * sides / 2
        return corners

    def keypoints(self, values: Array, level: Level, anchor: Anchor, cells: Array) -> Array:
        """[cells, points, 2 or 3]: x, y and perhaps a score."""
        if not self.points:
            return np.empty((len(cells), 0, 2))
        terms = self._terms("points", values, anchor).reshape(-1, self.points, 2 + self.point_scores)
        return np.dstack([self.point.positions(terms[..., :2], level, anchor, cells), SIGMOID(terms[..., 2:])])


# YOLOv2 to v4.
DARKNET = Head(centre=Shift(0, 1, "sigmoid"), size="exp")
