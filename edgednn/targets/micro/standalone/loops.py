"""Nested loops that walk through several tensors at once."""

import math
from collections.abc import Sequence
from typing import NamedTuple

Shape = tuple[int, ...]


class Loop(NamedTuple):
    """Each turn advances each tensor by its stride, in elements."""

    turns: int
    strides: tuple[int, ...]


def strides_of(shape: Sequence[int], rank: int = 0) -> Shape:
    """Of a contiguous tensor that is broadcast to `rank` axes."""
    own = (math.prod(shape[axis + 1 :]) * (size > 1) for axis, size in enumerate(shape))
    return *(0,) * (rank - len(shape)), *own


def nest(shape: Sequence[int], *strides: Sequence[int]) -> tuple[Loop, ...]:
    """The fewest loops, outermost first, that visit every index of the shape in order."""
    loops: list[Loop] = []
    for axis, size in enumerate(shape):
        if size > 1:
            steps = tuple(each[axis] for each in strides)
            continues = loops and loops[-1].strides == tuple(step * size for step in steps)
            loops.append(Loop(size * (loops.pop().turns if continues else 1), steps))
    return tuple(loops)


def turns(loops: Sequence[Loop]) -> int:
    return math.prod(loop.turns for loop in loops)
