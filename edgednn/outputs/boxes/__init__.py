"""Boxes, with their points where they have them. One decoder reads every family's head from its description."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from edgednn.data.images import WHOLE, Region
from edgednn.errors import EdgeDNNError
from edgednn.options import Options
from edgednn.outputs.answers import DETECTION_THRESHOLD, Answer, Found
from edgednn.outputs.base import Tensor
from edgednn.outputs.boxes.head import Anchor, Head, Level, Shift
from edgednn.outputs.detector import Detector
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.maps import POINT_DISTANCE, as_tuples, in_whole_image, point_distances
from edgednn.outputs.mean_ap import overlaps
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.graph import Node

__all__ = ["Anchor", "BoxDetector", "Head", "Level", "Shift"]

_MOST_CANDIDATES = 3000
_MOST_OBJECTS = 300
# One doubtful object fills several of a level's anchors, and its points say little of the model.
_FEWEST_JUDGED = 16


@dataclass(frozen=True)
class BoxDetector(Detector):
    """It spans all of a model's tensors, which are its levels' in order."""

    kind = "boxes"
    meaning = "a part of a detector's head"
    c_template = Path(__file__).with_name("standalone.c.jinja")

    head: Head = field(kw_only=True)
    # Of the model's input, in pixels.
    width: int = field(kw_only=True)
    height: int = field(kw_only=True)
    family: str = field(default="", kw_only=True)
    # The source's own last layers, where `head` is those regrouped for compiling.
    source_head: Head | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if len(self.shapes) != 1 + len(self.parts) or min(self.width, self.height) < 1:
            raise EdgeDNNError("A detector's levels have to list all its tensors, and its image needs a size.")

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> None:
        """Shapes alone do not tell a family: see `edgednn.recognition`."""

    @classmethod
    def of(cls, head: Head, width: int, height: int, family: str = "") -> Self:
        first, *others = (shape for level in head.levels for shape in level.shapes)
        parts = tuple(range(1, 1 + len(others)))
        return cls("boxes", first, parts=parts, head=head, width=width, height=height, family=family)

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [shape for level in self.head.levels for shape in level.shapes]

    @property
    def classes(self) -> int:
        return self.head.classes

    @property
    def has_background(self) -> bool:
        return self.head.background

    def meaningful(self, exact: Sequence[Array]) -> Mapping[int, Array]:
        """Points are noise in every cell without an object."""
        head, remaining, masks = self.head, iter(exact), list[Array]()
        for level in head.levels if head.points else ():
            values = level.joined(remaining).reshape(-1, sum(level.tensors))
            mask = np.ones(values.shape, bool)
            found = np.array([head.best(values, anchor)[1] > DETECTION_THRESHOLD for anchor in level.anchors])
            for anchor, cells in zip(level.anchors, found & (found.sum() >= _FEWEST_JUDGED), strict=True):
                first, count = head.parts(anchor)["points"]
                mask[:, first : first + count] = cells[:, None]
            masks += np.hsplit(mask, np.cumsum(level.tensors)[:-1])
        return {number: mask.reshape(exact[number].shape) for number, mask in enumerate(masks) if not mask.all()}

    def regroup(self, tensors: Sequence["Node"]) -> tuple[Self, Sequence["Node"]]:
        from edgednn.outputs.boxes.device import regroup

        source = self.source_head or self.head
        head, nodes = regroup(source, tensors, max(self.width, self.height))
        return replace(self.of(head, self.width, self.height, self.family), source_head=source), nodes

    def gates(self, tensors: Sequence["Node"]) -> Sequence["Node"]:
        from edgednn.outputs.boxes.device import gates

        return gates(self.head, tensors)

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        names, remaining = self.class_names(labels), iter(tensors)
        maps = [level.joined(remaining) for level in self.head.levels]
        return [
            Answer(self.name, self.kind, list(self._objects(sample, names, region, threshold)), values)
            for values, region, *sample in zip(tensors[0], regions, *maps, strict=True)
        ]

    def _objects(self, maps: list[Array], names: Sequence[str], region: Region, threshold: float) -> Iterator[Found]:
        head, candidates = self.head, []
        for level, values in zip(head.levels, maps, strict=True):
            for anchor in level.anchors:
                classes, scores = head.best(values, anchor)
                cells = np.flatnonzero(scores > threshold)
                passed = values[cells], level, anchor, cells
                candidates.append((classes[cells], scores[cells], head.corners(*passed), head.keypoints(*passed)))
        classes, scores, corners, points = map(np.concatenate, zip(*candidates, strict=True))
        size = self.width, self.height
        for at in _best_of_each_object(classes, scores, corners.reshape(-1, 4), head.overlap):
            left, top, right, bottom = in_whole_image(corners[at] / size, region).ravel().tolist()
            own = np.hstack([in_whole_image(points[at, :, :2] / size, region), points[at, :, 2:]])
            # What lies wholly in a letterbox's bars is not in the user's image.
            if left < right and top < bottom:
                yield Found(
                    int(classes[at]), names[classes[at]], float(scores[at]), (left, top, right, bottom), as_tuples(own)
                )

    def compare(self, exact: Sequence[Array], results: Sequence[Array]) -> Mapping[str, Sequence[float]]:
        """The points of the objects that both find."""
        if not self.head.points:
            return {}
        before, after = (self.decode(x, (), [WHOLE] * len(x[0]), DETECTION_THRESHOLD) for x in (exact, results))
        pairs = (pair for a, b in zip(before, after, strict=True) for pair in product(a.objects, b.objects))
        same = ((a, b) for a, b in pairs if a.index == b.index and overlaps(*np.array([[a.box], [b.box]])).item() > 0.5)
        size = self.width, self.height
        return {POINT_DISTANCE: [each for a, b in same for each in point_distances(a.points, b.points, size)]}

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        from edgednn.outputs.boxes.device import script_facts
        from edgednn.templates import render

        facts = script_facts(self.head)
        template = Path(__file__).with_name("script.py.jinja")
        detect = render(template, {}, output=self, head=self.head, slot=slot, threshold=DETECTION_THRESHOLD, **facts)
        return self._fragment(slot, detect, "detect(outputs)", self.head.points > 0)


def _best_of_each_object(classes: Array, scores: Array, corners: Array, overlap: float) -> list[int]:
    """Non-maximum suppression within each class. The best comes first."""
    waiting, kept = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES], list[int]()
    while len(waiting) and len(kept) < _MOST_OBJECTS:
        best, rest = waiting[0], waiting[1:]
        kept.append(best)
        waiting = rest[(classes[rest] != classes[best]) | (overlaps(corners[[best]], corners[rest])[0] <= overlap)]
    return kept
