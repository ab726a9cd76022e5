"""Several of a model's tensors that lie on one grid, read as one map."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from edgednn.data.images import Region
from edgednn.errors import EdgeDNNError
from edgednn.outputs.answers import VISIBLE
from firmware_sim.kernels import Array

XY = tuple[float, float]

# The figures that `Output.compare` gives, and how each is shown.
POINT_DISTANCE, MASK_IOU = "point_distance", "mask_iou"
FIGURES = {
    POINT_DISTANCE: "points lie {:.2f} pixels from float's on average",
    MASK_IOU: "masks have an IoU of {:.3f} with float's",
}


@dataclass(frozen=True)
class Map:
    """Its channels are numbered straight through its tensors."""

    rows: int
    columns: int
    # The number of channels in each tensor.
    tensors: tuple[int, ...]
    # Pixels from one cell to the next, across and down.
    stride: XY

    def __post_init__(self) -> None:
        if min(self.rows, self.columns, min(self.tensors, default=0), *self.stride) <= 0:
            raise EdgeDNNError("A map's sides, channels and stride have to be positive.")

    @property
    def area(self) -> int:
        return self.rows * self.columns

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        return [(self.rows, self.columns, channels) for channels in self.tensors]

    def joined(self, tensors: Iterator[Array], channels_first: bool = False) -> Array:
        """Takes its own tensors off the front, and gives [N, cells, channels]."""
        if channels_first:
            return np.hstack([next(tensors).reshape(-1, count, self.area) for count in self.tensors]).swapaxes(1, 2)
        return np.dstack([next(tensors).reshape(-1, self.area, count) for count in self.tensors])

    def places(self, cells: Array) -> Array:
        """The column and row of each."""
        return np.stack([cells % self.columns, cells // self.columns], axis=-1)

    def planes(self, first: int, count: int, first_tensor: int = 0) -> tuple[tuple[int, int, int], ...]:
        """Where these channels lie in flat tensors of channel planes, as runs of (tensor, start, stop)."""
        spans = zip(accumulate(self.tensors, initial=0), self.tensors, strict=False)
        own = (range(max(first - start, 0), min(first + count - start, size)) for start, size in spans)
        return tuple(
            (at, run.start * self.area, run.stop * self.area) for at, run in enumerate(own, first_tensor) if run
        )

    def require(self, first: int, count: int) -> None:
        if not 0 <= first <= sum(self.tensors) - count:
            raise EdgeDNNError(f"A map of {sum(self.tensors)} channels has no {count} from channel {first} on.")


def flat_places(shape: tuple[int, ...], planar: bool) -> Array:
    """Where each value of a tensor lies in the firmware's flat one, which has the last axis first if it is `planar`."""
    places = np.arange(math.prod(shape))
    return (places.reshape(shape[-1], -1).T if planar else places).reshape(shape)


def steps_along(places: Array) -> list[int]:
    """How far apart neighbours lie, along each axis of `flat_places`."""
    return [int(places.take(1, axis).flat[0]) if side > 1 else 1 for axis, side in enumerate(places.shape)]


def in_whole_image(points: Array, region: Region) -> Array:
    """From fractions of what the model saw to fractions of the user's image. Points are [..., 2], as x and y."""
    result: Array = (points.clip(0, 1) * np.subtract(region[2:], region[:2]) + region[:2]).clip(0, 1)
    return result


def point_distances(exact: Sequence[Sequence[float]], others: Sequence[Sequence[float]], size: XY) -> list[float]:
    """In pixels of an image of this size, for each of the exact points that is visible."""
    return [
        math.hypot((x - other[0]) * size[0], (y - other[1]) * size[1])
        for (x, y, *score), other in zip(exact, others, strict=True)
        if min(score, default=1) > VISIBLE
    ]


def as_tuples(values: Array) -> Sequence[tuple[float, ...]]:
    return tuple(map(tuple, values.tolist()))


def logit(probability: float) -> float:
    return math.log(probability / (1 - probability))
