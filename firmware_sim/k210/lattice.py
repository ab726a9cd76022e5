"""Evenly spaced pixels of a feature map. A map is computed only on the lattice that holds the pixels which matter."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from firmware_sim.formats.kpu import Map
from firmware_sim.kernels import Array

Index = tuple[slice, slice, slice]  # batch, rows, columns


class Lattice(NamedTuple):
    rows: range
    columns: range

    @classmethod
    def whole(cls, shape: Map) -> "Lattice":
        return cls(range(shape.height), range(shape.width))

    @classmethod
    def around(cls, mask: Array) -> "Lattice":
        """The smallest that holds every pixel of a mask [channels, height, width], which must not be empty."""
        pixels: Array = np.asarray(mask.any(axis=0))
        return cls(*(progression(np.flatnonzero(pixels.any(axis=axis)).tolist()) for axis in (1, 0)))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.columns)

    def intersection(self, other: "Lattice") -> "Lattice":
        return Lattice(
            *(progression([at for at in ours if at in theirs]) for ours, theirs in zip(self, other, strict=True))
        )

    def locate(self, part: "Lattice") -> Index:
        """Where some of these pixels lie in an array [batch, rows, columns, channels] that holds them all."""
        return slice(None), _slice(self.rows, part.rows), _slice(self.columns, part.columns)


def progression(positions: Sequence[int]) -> range:
    """The shortest range that holds the ascending positions."""
    if not positions:
        return range(0)
    return range(positions[0], positions[-1] + 1, math.gcd(*(at - positions[0] for at in positions)) or 1)


def reach(positions: range, offsets: range) -> range:
    """The shortest range that holds every position plus every offset."""
    step = math.gcd(*(axis.step for axis in (positions, offsets) if len(axis) > 1)) or 1
    return range(positions[0] + offsets[0], positions[-1] + offsets[-1] + 1, step)


def _slice(whole: range, part: range) -> slice:
    if not part:
        return slice(0)
    return slice(whole.index(part[0]), whole.index(part[-1]) + 1, max(part.step // whole.step, 1))
