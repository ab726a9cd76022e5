"""Resolves addresses once: which earlier write supplies each byte that matters to a result.

Working backwards from the results, element by element, tells the runtime what it need not compute, the checker
whether unwritten memory reaches an output, and the description what is live.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from firmware_sim.k210.memory import Flat, Memory, Region
from firmware_sim.k210.program import K210Program, MemoryStep
from firmware_sim.kernels import Array

_BASES = {memory: number << 40 for number, memory in enumerate(Memory)}


class Piece(NamedTuple):
    """The bytes that a read takes from one step's write."""

    step: int
    written: slice  # counted from the start of the write
    read: slice  # counted from the start of the read
    mask: Array | None  # which of these bytes; None for all


class Read(NamedTuple):
    region: Region
    pieces: list[Piece]  # the oldest first
    unwritten: int  # how many bytes that matter come from no write


class Probe(NamedTuple):
    """A region, to be read after some number of layers."""

    layers: int
    region: Region


class Dataflow:
    def __init__(self, program: K210Program, probes: Sequence[Probe]) -> None:
        self.steps: list[MemoryStep] = [*program.setup, *(step for layer in program.layers for step in layer.steps)]
        self.layer_of = [-1] * len(program.setup) + [n for n, layer in enumerate(program.layers) for _ in layer.steps]
        self.needed: dict[int, Array] = {}  # by step, the mask of what it writes; a step that is absent is idle
        self.reads: dict[int, list[Read]] = {}
        self._needed_bytes: dict[int, Array] = {}
        self._index_writes()

        ends = np.cumsum([len(program.setup), *(len(layer.steps) for layer in program.layers)]).tolist()
        self.probes = [self._resolve(ends[layers], region, np.ones(region.shape, bool)) for layers, region in probes]
        for number in reversed(range(len(self.steps))):
            if number in self._needed_bytes:
                step = self.steps[number]
                self.needed[number] = step.write.element_mask(self._needed_bytes.pop(number))
                constants = [_constant(program, region) for region in step.reads] if step.needs_constants else []
                masks = zip(step.reads, step.needs(self.needed[number], *constants), strict=True)
                self.reads[number] = [self._resolve(number, region, mask) for region, mask in masks]

    @classmethod
    def to_outputs(cls, program: K210Program) -> "Dataflow":
        return cls(program, [Probe(len(program.layers), output) for output in program.outputs])

    def last_readers(self) -> dict[int, int]:
        """By step, the last step that reads its result. Probes count as one step after all others."""
        readers = [*sorted(self.reads.items()), (len(self.steps), self.probes)]
        return {piece.step: number for number, reads in readers for read in reads for piece in read.pieces}

    def _index_writes(self) -> None:
        self._starts, self._stops = np.array([_addresses(step.write) for step in self.steps]).T.copy()
        # The step that overwrites each write for good; it keeps the search for a read's sources short.
        self._buried_by = np.full(len(self.steps), len(self.steps))
        for number, step in enumerate(self.steps):
            if step.fills_gaps or (isinstance(step.write, Flat) and step.touches is None):
                inside = (self._starts[:number] >= self._starts[number]) & (self._stops[:number] <= self._stops[number])
                np.minimum(self._buried_by[:number], number, out=self._buried_by[:number], where=inside)

    def _writers(self, before: int, region: Region) -> Iterator[int]:
        start, stop = _addresses(region)
        found = (self._starts[:before] < stop) & (self._stops[:before] > start) & (self._buried_by[:before] >= before)
        return reversed(np.flatnonzero(found).tolist())

    def _resolve(self, before: int, region: Region, mask: Array) -> Read:
        missing = region.byte_mask(mask)
        remaining, spoiled = int(np.count_nonzero(missing)), 0
        pieces = []
        for number in self._writers(before, region):
            if not remaining:
                break
            step = self.steps[number]
            write = step.write
            start, stop = max(region.start, write.start), min(region.stop, write.stop)
            read, written = (slice(start - origin, stop - origin) for origin in (region.start, write.start))
            taken = missing[read].copy()
            if step.touches is not None or (write != region and not isinstance(write, Flat)):
                taken &= write.byte_mask(np.ones(write.shape, bool) if step.touches is None else step.touches)[written]
            count = int(np.count_nonzero(taken))
            missing[read] ^= taken
            remaining -= count
            if step.fills_gaps:
                in_gaps = int(np.count_nonzero(missing[read]))
                missing[read] = False
                remaining, spoiled = remaining - in_gaps, spoiled + in_gaps
            if count:
                pieces.append(Piece(number, written, read, None if count == len(taken) else taken))
                if number not in self._needed_bytes:
                    self._needed_bytes[number] = np.zeros(write.stop - write.start, bool)
                self._needed_bytes[number][written] |= taken
        return Read(region, pieces[::-1], remaining + spoiled)


def _constant(program: K210Program, region: Region) -> Array | None:
    if region.memory is not Memory.CONSTANT:
        return None
    return np.frombuffer(memoryview(program.constants)[region.start : region.stop], region.dtype)


def _addresses(region: Region) -> tuple[int, int]:
    return _BASES[region.memory] + region.start, _BASES[region.memory] + region.stop
