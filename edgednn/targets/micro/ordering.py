"""The order in which a file's operators need least memory. TFLite Micro runs them in the order of the file.

The bytes in use between two operators depend only on which have run, so of all orders that run the same set only the
one with the lowest peak matters. Keeping every set is exact but exponential; keeping the best few is near enough.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from firmware_sim.formats.tflite import Model, Operator

_BEAM = 48
_READY_TRIED = 8

# The operator that ran last and the trail before it, so that orders share their beginnings.
_Trail = tuple[int, "_Trail"] | None


class _Progress(NamedTuple):
    peak: int
    live: int
    ready: tuple[int, ...]
    trail: _Trail


def least_memory_order(model: Model, sizes: Mapping[int, int]) -> tuple[Operator, ...]:
    """`sizes` holds every tensor that lives in the arena. Sets of operators are bit masks."""
    operators = model.operators
    writer = {tensor: index for index, operator in enumerate(operators) for tensor in operator.outputs}
    awaited = [sum({1 << writer[tensor] for tensor in operator.inputs if tensor in writer}) for operator in operators]
    readers: dict[int, set[int]] = defaultdict(set)
    for index, operator in enumerate(operators):
        for tensor in operator.inputs:
            readers[tensor].add(index)
    freed_after = {x: sum(1 << index for index in readers[x]) for x in sizes if x not in model.outputs}

    def run(index: int, done: int, before: _Progress) -> _Progress:
        operator = operators[index]
        during = before.live + sum(sizes[tensor] for tensor in operator.outputs)
        touched = {*operator.inputs, *operator.outputs}
        freed = sum(sizes[x] for x in touched if x in freed_after and not freed_after[x] & ~done)
        woken = {reader for tensor in operator.outputs for reader in readers[tensor] if not awaited[reader] & ~done}
        ready = tuple(sorted({*before.ready, *woken} - {index}))
        return _Progress(max(before.peak, during), during - freed, ready, (index, before.trail))

    at_once = tuple(index for index, mask in enumerate(awaited) if not mask)
    beam = {0: _Progress(0, sum(sizes[tensor] for tensor in model.inputs), at_once, None)}
    for _ in operators:
        reached: dict[int, _Progress] = {}
        for done, before in beam.items():
            for index in before.ready[:_READY_TRIED]:
                now_done = done | 1 << index
                after = run(index, now_done, before)
                if now_done not in reached or after.peak < reached[now_done].peak:
                    reached[now_done] = after
        beam = dict(sorted(reached.items(), key=lambda item: item[1][:2])[:_BEAM])

    order = []
    (finished,) = beam.values()
    trail = finished.trail
    while trail:
        index, trail = trail
        order.append(operators[index])
    return tuple(reversed(order))
