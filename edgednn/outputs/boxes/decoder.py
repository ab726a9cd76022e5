"""The one decoder of boxes, which reads every family's head from its description: in NumPy, MicroPython and C."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from edgednn.data.images import Region
from edgednn.outputs.answers import Answer, Detection
from edgednn.outputs.boxes.head import Head
from edgednn.outputs.detector import Detector
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.maps import as_tuples, in_whole_image
from edgednn.outputs.mean_ap import overlaps
from firmware_sim.kernels import Array

_MOST_CANDIDATES = 3000
_MOST_OBJECTS = 300
# The best so many candidates are compared with all the others in one go.
_AT_ONCE = 32
# A kmodel's logit of 0 comes with a rounding error, which must not lift it over a threshold of 0.5.
_ROUNDING = 2.5e-6


class BoxDecoder(Detector, ABC):
    c_template = Path(__file__).with_name("standalone.c.jinja")

    channels_first = False

    if TYPE_CHECKING:
        # A field of the manifest, or derived from those.
        @property
        def head(self) -> Head: ...

    @property
    @abstractmethod
    def image_size(self) -> tuple[int, int]:
        """The width and height of the model's input, in the head's unit of length."""

    @abstractmethod
    def script_layout(self, planar: bool) -> Mapping[str, object]:
        """For the script's template: where the head's numbers lie in a kmodel's flat outputs."""

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        names, remaining = self.class_names(labels), iter(tensors)
        maps = [level.joined(remaining, self.channels_first) for level in self.head.levels]
        return [
            Answer(self.name, self.kind, list(self._objects(sample, names, region, threshold)), values)
            for values, region, *sample in zip(tensors[0], regions, *maps, strict=True)
        ]

    def _objects(
        self, maps: list[Array], names: Sequence[str], region: Region, threshold: float
    ) -> Iterator[Detection]:
        head, candidates = self.head, []
        for level, values in zip(head.levels, maps, strict=True):
            for anchor in level.anchors:
                classes, scores = head.best(values, anchor)
                cells = np.flatnonzero(scores > threshold + _ROUNDING)
                passed = values[cells], level, anchor, cells
                candidates.append((classes[cells], scores[cells], head.corners(*passed), head.keypoints(*passed)))
        classes, scores, corners, points = map(np.concatenate, zip(*candidates, strict=True))
        kept = _suppress_non_maxima(classes, scores, corners.reshape(-1, 4), head.overlap)
        boxes, points = in_whole_image(corners[kept] / self.image_size, region).reshape(-1, 4), points[kept]
        points = np.dstack([in_whole_image(points[..., :2] / self.image_size, region), points[..., 2:]])
        found = zip(classes[kept].tolist(), scores[kept].tolist(), boxes.tolist(), points, strict=True)
        for index, score, (left, top, right, bottom), own in found:
            # What lies wholly in a letterbox's bars is not in the user's image.
            if left < right and top < bottom:
                yield Detection(index, names[index], score, (left, top, right, bottom), as_tuples(own))

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        detect = slot.render(Path(__file__).with_name("script.py.jinja"), self, **self.script_layout(slot.planar))
        return self._fragment(slot, detect, "detect(outputs)", self.head.points > 0)


def _suppress_non_maxima(classes: Array, scores: Array, corners: Array, overlap: float) -> list[int]:
    """Within each class. The best comes first."""
    waiting, kept = np.argsort(-scores, kind="stable")[:_MOST_CANDIDATES], list[int]()
    while len(waiting) and len(kept) < _MOST_OBJECTS:
        best = waiting[:_AT_ONCE]
        spared = (classes[best, None] != classes[waiting]) | (overlaps(corners[best], corners[waiting]) <= overlap)
        left = np.ones(len(waiting), bool)
        for rank, candidate in enumerate(best):
            if left[rank]:
                kept.append(candidate)
                left &= spared[rank]
        waiting = waiting[_AT_ONCE:][left[_AT_ONCE:]]
    return kept[:_MOST_OBJECTS]
