"""The objects in one image."""

from dataclasses import dataclass

import numpy as np

from edgednn.data.images import Region
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Boxes:
    # [objects, 4]: left, top, right and bottom, as fractions of the image.
    corners: Array
    labels: Array
    # VOC marks objects that a detector is neither asked to find nor blamed for finding.
    difficult: Array
    # [objects, points, 3]: x and y as fractions, and COCO's visibility, which is 0 for a point that is not labelled.
    points: Array | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def within(self, region: Region) -> "Boxes":
        """The boxes as fractions of a region, cut to it. Those that keep less than a quarter of their area go."""
        left, top, right, bottom = region
        moved = (self.corners - (left, top) * 2) / ((right - left, bottom - top) * 2)
        cut = moved.clip(0, 1).astype(np.float32)
        kept = area(cut) >= area(moved) / 4
        points = None
        if self.points is not None:
            points = ((self.points[kept] - (left, top, 0)) / (right - left, bottom - top, 1)).astype(np.float32)
            points[..., 2] *= (np.abs(points[..., :2] - 0.5) <= 0.5).all(axis=-1)
        return Boxes(cut[kept], self.labels[kept], self.difficult[kept], points)


def area(corners: Array) -> Array:
    sides: Array = (corners[..., 2:] - corners[..., :2]).clip(0)
    return sides[..., 0] * sides[..., 1]
