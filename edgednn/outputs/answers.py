"""What an output says about one sample."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from firmware_sim.kernels import Array

# An object is reported above this score.
DETECTION_THRESHOLD = 0.5


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str
    # A probability, except for an output of plain values.
    score: float


@dataclass(frozen=True)
class Found(Ranked):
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
    def objects(self) -> list[Found]:
        return [each for each in self.top if isinstance(each, Found)]
