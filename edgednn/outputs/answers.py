"""What an output says about one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from edgednn.data.images import Region
from firmware_sim.kernels import Array

# An object is reported above this score.
DETECTION_THRESHOLD = 0.5
# A point is drawn above this score.
VISIBLE = 0.3


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str
    # A probability, except for an output of plain values.
    score: float


@dataclass(frozen=True)
class Detection(Ranked):
    # Left, top, right and bottom, as fractions of the whole image.
    box: tuple[float, float, float, float]
    # Each is x and y in the same fractions and, where the model gives one, a score.
    points: Sequence[tuple[float, ...]] = ()


@dataclass(frozen=True, eq=False)
class Answer:
    name: str
    kind: str
    # The best classes, or a detector's objects, best first. Empty for an output without classes.
    top: Sequence[Ranked]
    values: Array = field(repr=False)

    @property
    def objects(self) -> list[Detection]:
        return [each for each in self.top if isinstance(each, Detection)]


@dataclass(frozen=True, eq=False)
class Pose(Answer):
    # Each is x and y, as fractions of the whole image, and a score.
    points: Sequence[tuple[float, ...]]


@dataclass(frozen=True, eq=False)
class Segments(Answer):
    """`top` holds the classes that are present, with their shares of the mask as scores."""

    # Each pixel's class, and the part of the whole image that those pixels cover.
    mask: Array = field(repr=False)
    region: Region
