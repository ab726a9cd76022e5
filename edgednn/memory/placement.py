"""Finding offsets. The problem is NP-hard, so cheap methods go first and the search ends once a plan is good enough.

1. First fit in several orders settles most networks.
2. A sweep through time inside a fixed capacity, with backtracking, settles every chain and most overlaps.
3. First fit again and again, each time with the groups that ended up too high moved forward, settles tangles.

Effort is counted in conflicts examined, not in seconds, so that the same input always gives the same plan.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from edgednn.memory.blocks import Group, Overlap, conflicts, extent, peak

EFFORT = 40_000
# When a limit is missed but could in principle be met, the alternative is a refusal.
EFFORT_AT_A_LIMIT = 3_000_000


@dataclass(frozen=True)
class Plan:
    # One base for each group.
    offsets: tuple[int, ...]
    size: int


class _Search:
    def __init__(self, groups: Sequence[Group], alignment: int, overlaps: Sequence[Overlap]) -> None:
        self.alignment = alignment
        self.extents = [extent(group, alignment) for group in groups]
        self.conflicts = conflicts(groups, alignment, overlaps)
        self.cost = len(groups) + sum(map(len, self.conflicts))
        first = [min((block.first for _, block in group), default=0) for group in groups]
        last = [max((block.last for _, block in group), default=0) for group in groups]
        indices = range(len(groups))
        self.by_time = sorted(indices, key=lambda group: (first[group], -last[group]))
        self.orders = [
            sorted(indices, key=lambda group: -self.extents[group]),
            sorted(indices, key=lambda group: self.extents[group] * (first[group] - last[group] - 1)),
            sorted(indices, key=lambda group: (first[group] - last[group], -self.extents[group])),
            self.by_time,
        ]

    def _plan(self, bases: dict[int, int]) -> Plan:
        offsets = tuple(bases[group] for group in range(len(bases)))
        return Plan(offsets, max(map(sum, zip(offsets, self.extents, strict=True)), default=0))

    def _gaps(self, group: int, bases: dict[int, int]) -> Iterator[tuple[int, int | None]]:
        """The lowest and highest base of each free range, from the bottom up. The last has no end."""
        taken = [
            (bases[other] + low, bases[other] + high) for other, low, high in self.conflicts[group] if other in bases
        ]
        lowest = 0
        for low, high in sorted(taken):
            if low >= lowest:
                yield lowest, low
            lowest = max(lowest, high)
        yield lowest, None

    def first_fit(self, order: Sequence[int]) -> Plan:
        bases: dict[int, int] = {}
        for group in order:
            bases[group], _ = next(self._gaps(group, bases))
        return self._plan(bases)

    def _places(self, group: int, bases: dict[int, int], capacity: int) -> list[int]:
        """Both ends of each free range. Those nearest a wall leave the most room in one piece, and come last."""
        top = capacity - self.extents[group]
        gaps = [(low, top if high is None else min(high, top)) for low, high in self._gaps(group, bases) if low <= top]
        return sorted({end for gap in gaps for end in gap}, key=lambda base: (-min(base, top - base), base))

    def sweep(self, capacity: int, effort: int) -> Plan | None:
        """Depth first in order of time, never entering the same arrangement of live groups twice."""
        order = self.by_time
        position = {group: depth for depth, group in enumerate(order)}
        needed_until = [max((position[other] for other, _, _ in found), default=0) for found in self.conflicts]
        bases: dict[int, int] = {}
        seen: set[tuple[int, ...]] = set()
        stack: list[tuple[list[int], list[int]]] = [(self._places(order[0], bases, capacity), [])]
        effort += self.cost
        while stack and effort > 0:
            depth = len(stack) - 1
            group, (places, live) = order[depth], stack[-1]
            if not places:
                bases.pop(group, None)
                stack.pop()
                continue
            bases[group] = places.pop()
            if len(stack) == len(order):
                return self._plan(bases)
            live = [other for other in (*live, group) if needed_until[other] > depth]
            state = (depth, *(bases[other] for other in live))
            if state not in seen:
                seen.add(state)
                stack.append((self._places(order[depth + 1], bases, capacity), live))
                effort -= 1 + len(self.conflicts[order[depth + 1]])
        return None

    def reorderings(self, goal: int, effort: int) -> Iterator[Plan]:
        """First fit, with each group that overshoots the goal moved ahead of some of those that pushed it up."""
        chance = random.Random(0)
        ranks = {group: float(rank) for rank, group in enumerate(self.orders[0])}
        for _ in range(max(effort // self.cost, 8)):
            order = sorted(ranks, key=ranks.__getitem__)
            attempt = self.first_fit(order)
            yield attempt
            ranks = {group: float(rank) for rank, group in enumerate(order)}
            for group in order:
                if attempt.offsets[group] + self.extents[group] > goal:
                    ahead = [ranks[other] for other, _, _ in self.conflicts[group] if ranks[other] < ranks[group]]
                    if ahead:
                        ranks[group] = ahead[int(chance.random() * len(ahead))] - 0.5

    def attempts(self, goal: int, effort: int) -> Iterator[Plan]:
        if swept := self.sweep(goal, effort):
            yield swept
        yield from self.reorderings(goal, 4 * effort)

    def tighten(self, best: Plan, failed: int) -> Plan:
        """Bisect for the smallest capacity that a sweep can fill."""
        while best.size - failed > max(self.alignment, best.size // 1024):
            capacity = failed + (best.size - failed) // (2 * self.alignment) * self.alignment
            if swept := self.sweep(capacity, EFFORT // 4):
                best = swept
            else:
                failed = capacity
        return best


def _best(attempts: Iterator[Plan], goal: int, best: Plan) -> Plan:
    while best.size > goal and (attempt := next(attempts, None)):
        best = min(best, attempt, key=lambda candidate: candidate.size)
    return best


def plan(
    groups: Sequence[Group], alignment: int = 1, *, limit: int | None = None, overlaps: Sequence[Overlap] = ()
) -> Plan:
    """Give each group a base, a multiple of `alignment`, so that blocks in use at the same time share no byte.

    With a `limit`, the first plan within it is returned. A plan comes back even if none fits: compare its size.
    """
    search = _Search(groups, alignment, overlaps)
    bound = max([peak(groups, alignment, overlaps).size, *search.extents])
    goal = max(bound, (limit or 0) // alignment * alignment)
    best = _best(map(search.first_fit, search.orders[1:]), goal, search.first_fit(search.orders[0]))
    best = _best(search.attempts(goal, EFFORT), goal, best)
    if limit is not None and limit >= bound:
        best = _best(search.attempts(goal, EFFORT_AT_A_LIMIT), goal, best)
    return best if best.size <= goal else search.tighten(best, goal)
