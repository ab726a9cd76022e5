"""Boxes, with their points where they have them, from a head that is described in the manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import TYPE_CHECKING, Self

import numpy as np

from edgednn.data.images import WHOLE
from edgednn.errors import EdgeDNNError
from edgednn.outputs.answers import DETECTION_THRESHOLD
from edgednn.outputs.boxes.decoder import BoxDecoder
from edgednn.outputs.boxes.head import Anchor, Head, Level, Shift
from edgednn.outputs.maps import POINT_DISTANCE, point_distances
from edgednn.outputs.mean_ap import overlaps
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.graph import Node

__all__ = ["Anchor", "BoxDetector", "Head", "Level", "Shift"]

# One doubtful object fills several of a level's anchors, and its points say little of the model.
_FEWEST_JUDGED = 16
# Some models have a level that training left unused. Its scores stay below this.
_SILENT = 1e-3


@dataclass(frozen=True)
class BoxDetector(BoxDecoder):
    """It spans all of a model's tensors, which are its levels' in order."""

    kind = "boxes"
    meaning = "a part of a detector's head"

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
    def of(cls, head: Head, width: int, height: int, family: str = "") -> Self:
        first, *others = (shape for level in head.levels for shape in level.shapes)
        parts = tuple(range(1, 1 + len(others)))
        return cls("boxes", first, parts=parts, head=head, width=width, height=height, family=family)

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [shape for level in self.head.levels for shape in level.shapes]

    def describes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return list(shapes) == self.shapes

    @property
    def image_size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def classes(self) -> int:
        return self.head.classes

    @property
    def has_background(self) -> bool:
        return self.head.background

    def meaningful(self, exact: Sequence[Array]) -> Mapping[int, Array]:
        """Points are noise in every cell without an object, and boxes on a level that is sure to see none."""
        head, remaining, masks = self.head, iter(exact), list[Array]()
        for level in head.levels:
            values = level.joined(remaining).reshape(-1, sum(level.tensors))
            mask = np.ones(values.shape, bool)
            scores = np.array([head.best(values, anchor)[1] for anchor in level.anchors])
            found = scores > DETECTION_THRESHOLD
            for anchor, cells in zip(level.anchors, found & (found.sum() >= _FEWEST_JUDGED), strict=True):
                for part, judged in (("points", cells[:, None]), ("box", scores.max() > _SILENT)):
                    first, count = head.parts(anchor).get(part, (0, 0))
                    mask[:, first : first + count] = judged
            masks += np.hsplit(mask, np.cumsum(level.tensors)[:-1])
        return {number: mask.reshape(exact[number].shape) for number, mask in enumerate(masks) if not mask.all()}

    def regroup(self, tensors: Sequence["Node"]) -> tuple[Self, Sequence["Node"]]:
        from edgednn.outputs.boxes.device import regroup

        source = self.source_head or self.head
        head, nodes = regroup(source, tensors, max(self.image_size))
        return replace(self.of(head, self.width, self.height, self.family), source_head=source), nodes

    def gates(self, tensors: Sequence["Node"]) -> Sequence["Node"]:
        from edgednn.outputs.boxes.device import gates

        return gates(self.head, tensors)

    def compare(self, exact: Sequence[Array], results: Sequence[Array]) -> Mapping[str, Sequence[float]]:
        """The points of the objects that both find."""
        if not self.head.points:
            return {}
        before, after = (self.decode(x, (), [WHOLE] * len(x[0]), DETECTION_THRESHOLD) for x in (exact, results))
        pairs = (pair for a, b in zip(before, after, strict=True) for pair in product(a.objects, b.objects))
        same = ((a, b) for a, b in pairs if a.index == b.index and overlaps(*np.array([[a.box], [b.box]])).item() > 0.5)
        distances = (point_distances(a.points, b.points, self.image_size) for a, b in same)
        return {POINT_DISTANCE: [*chain.from_iterable(distances)]}

    def script_layout(self, planar: bool) -> Mapping[str, object]:
        from edgednn.outputs.boxes.device import script_layout

        return script_layout(self.head) | {"family": self.family}
