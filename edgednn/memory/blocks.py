"""What is to be placed, how little room it could take at best, and which placements collide."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from firmware_sim.formats.records import align


@dataclass(frozen=True)
class LiveBlock:
    """Bytes that are in use from step `first` to step `last`, both included."""

    size: int
    first: int
    last: int


# Blocks at fixed offsets (never negative) from one base. They may lie over each other.
Group = Sequence[tuple[int, LiveBlock]]


@dataclass(frozen=True)
class Overlap:
    """A step may write one group over another that it reads for the last time. Both groups hold a single block.

    The written group must start at least `distance` bytes below the read one, unless the two lie apart.
    """

    written: int
    read: int
    distance: int


class Peak(NamedTuple):
    size: int
    step: int


class Conflict(NamedTuple):
    """A group's base minus that of group `other` may not lie strictly between `low` and `high`."""

    other: int
    low: int
    high: int


class _Span(NamedTuple):
    """A block of a group, widened to whole units of alignment."""

    first: int
    last: int
    start: int
    stop: int
    group: int


def _spans(group: Group, index: int, alignment: int) -> list[_Span]:
    return [
        _Span(block.first, block.last, offset - offset % alignment, align(offset + block.size, alignment), index)
        for offset, block in group
        if block.size
    ]


def extent(group: Group, alignment: int) -> int:
    return align(max((offset + block.size for offset, block in group), default=0), alignment)


def covered(intervals: Iterable[tuple[int, int]]) -> int:
    """How many bytes lie in at least one (start, stop)."""
    total = reached = 0
    for start, stop in sorted(intervals):
        total += max(stop - max(start, reached), 0)
        reached = max(reached, stop)
    return total


def _demands(groups: Sequence[Group], alignment: int, overlaps: Sequence[Overlap]) -> Iterator[LiveBlock]:
    """Sizes whose sum at any step is the least that the step needs. What overlap saves has a negative size."""
    for index, group in enumerate(groups):
        spans = _spans(group, index, alignment)
        for first, stop in pairwise(sorted({step for span in spans for step in (span.first, span.last + 1)})):
            live = ((span.start, span.stop) for span in spans if span.first <= first <= span.last)
            yield LiveBlock(covered(live), first, stop - 1)
    saved: Counter[int] = Counter()
    for overlap in overlaps:
        written, read = extent(groups[overlap.written], alignment), extent(groups[overlap.read], alignment)
        saving = min(written - align(overlap.distance, alignment), read, written - saved[overlap.written])
        if saving > 0:
            saved[overlap.written] += saving
            step = groups[overlap.written][0][1].first
            yield LiveBlock(-saving, step, step)


def peak(groups: Sequence[Group], alignment: int = 1, overlaps: Sequence[Overlap] = ()) -> Peak:
    """The most bytes in use at once, and the first step with that many. No plan is smaller."""
    changes: dict[int, int] = defaultdict(int)
    for block in _demands(groups, alignment, overlaps):
        changes[block.first] += block.size
        changes[block.last + 1] -= block.size
    steps = sorted(changes)
    sizes = accumulate(changes[step] for step in steps)
    return max(map(Peak, sizes, steps), key=lambda candidate: candidate.size, default=Peak(0, 0))


def conflicts(groups: Sequence[Group], alignment: int, overlaps: Sequence[Overlap]) -> list[list[Conflict]]:
    """For each group, where every group that is in use at the same time forbids it to lie."""
    allowed = {(overlap.written, overlap.read): overlap.distance for overlap in overlaps}
    found: list[list[Conflict]] = [[] for _ in groups]
    live: list[_Span] = []
    for span in sorted(span for index, group in enumerate(groups) for span in _spans(group, index, alignment)):
        live = [earlier for earlier in live if earlier.last >= span.first]
        for earlier in live:
            if earlier.group == span.group:
                continue
            low, high = earlier.start - span.stop, earlier.stop - span.start
            if (span.group, earlier.group) in allowed:
                low = max(low, -align(allowed[span.group, earlier.group], alignment))
            found[span.group].append(Conflict(earlier.group, low, high))
            found[earlier.group].append(Conflict(span.group, -high, -low))
        live.append(span)
    return found
