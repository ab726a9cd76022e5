"""The steps of a kmodel and the memory they touch, before anything has an address."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

from edgednn import memory
from edgednn.graph import Node
from firmware_sim.formats import kpu
from firmware_sim.formats.records import align

# The runtimes write whole groups of eight bytes.
MAIN_ALIGNMENT = 8


@dataclass(eq=False)
class RamBlock:
    """Bytes with one lifetime. Chained blocks lie back to back, which makes concatenation free."""

    size: int
    before: "RamBlock | None" = field(default=None, init=False)
    after: "RamBlock | None" = field(default=None, init=False)
    address: int = field(default=0, init=False)

    def chain(self) -> list["RamBlock"]:
        blocks = [self]
        while blocks[0].before:
            blocks.insert(0, blocks[0].before)
        while blocks[-1].after:
            blocks.append(blocks[-1].after)
        return blocks

    def can_precede(self, other: "RamBlock") -> bool:
        return self.after is other or (self.after is None and other.before is None and other not in self.chain())

    def precede(self, other: "RamBlock") -> None:
        self.after, other.before = other, self


@dataclass(frozen=True)
class Span:
    """Bytes or floats in main memory, within a run of chained blocks."""

    blocks: tuple[RamBlock, ...]
    offset: int
    count: int
    floats: bool

    @classmethod
    def new(cls, count: int, floats: bool = False) -> "Span":
        return cls((RamBlock(align(count * (4 if floats else 1), MAIN_ALIGNMENT)),), 0, count, floats)

    @property
    def item(self) -> int:
        return 4 if self.floats else 1

    @property
    def size(self) -> int:
        return self.count * self.item

    @property
    def start(self) -> int:
        return self.blocks[0].address + self.offset

    @property
    def room(self) -> int:
        """Bytes from the start of the span to the end of its last block."""
        return sum(block.size for block in self.blocks) - self.offset

    def part(self, first: int, count: int) -> "Span":
        start = self.offset + first * self.item
        stop = start + count * self.item
        bounds = pairwise(accumulate((block.size for block in self.blocks), initial=0))
        kept = [
            (low, block) for (low, high), block in zip(bounds, self.blocks, strict=True) if low < stop and start < high
        ]
        return Span(tuple(block for _, block in kept), start - kept[0][0], count, self.floats)

    def split(self, parts: int) -> list["Span"]:
        return [self.part(first, self.count // parts) for first in range(0, self.count, self.count // parts)]


@dataclass(eq=False)
class MapBlock(RamBlock):
    """A feature map in KPU RAM."""

    map: kpu.Map
    # The same map, packed, in main memory: what was uploaded, or where its layer also sends it.
    mirror: Span | None = None
    # In the order of its channels, where the layer sent it in stacks.
    unstacked: Span | None = None
    writer: "PlannedLayer | None" = None

    @classmethod
    def of(cls, shape: kpu.Map) -> "MapBlock":
        return cls(shape.lines * kpu.LINE_BYTES, shape)

    @property
    def line(self) -> int:
        return self.address // kpu.LINE_BYTES

    @property
    def slots(self) -> int:
        """Channels that its lines have room for."""
        return align(self.map.channels, self.map.channels_per_line)


@dataclass(eq=False)
class PlannedLayer:
    """One layer of the file. `record` is called once the blocks have addresses."""

    node: Node
    purpose: str
    blocks: list[RamBlock]
    record: Callable[[], Any]
    # Set for a KPU layer.
    geometry: kpu.Geometry | None = None
    result: Span | None = None


class KModelProgram:
    def __init__(self, node: Node) -> None:
        self.steps: list[PlannedLayer] = []
        # The node that new steps serve.
        self.node = node

    @contextmanager
    def on_behalf_of(self, block: MapBlock) -> Iterator[None]:
        """Steps that only tidy up a map belong to the node that wrote it, not to the one that happens to read it."""
        reader = self.node
        self.node = block.writer.node if block.writer else reader
        try:
            yield
        finally:
            self.node = reader

    def add(self, purpose: str, blocks: Sequence[RamBlock], record: Callable[[], Any]) -> PlannedLayer:
        self.steps.append(PlannedLayer(self.node, purpose, list(blocks), record))
        return self.steps[-1]

    def compute(self, purpose: str, sources: Sequence[Span], target: Span, record: Callable[[], Any]) -> Span:
        self.add(purpose, [block for span in (*sources, target) for block in span.blocks], record).result = target
        return target

    def lifetimes(self, inputs: Sequence[RamBlock], outputs: Sequence[RamBlock]) -> dict[RamBlock, memory.LiveBlock]:
        first: dict[RamBlock, int] = dict.fromkeys(inputs, 0)
        last = dict(first)
        for index, step in enumerate(self.steps):
            for block in step.blocks:
                first.setdefault(block, index)
                last[block] = index
        last.update(dict.fromkeys(outputs, len(self.steps) - 1))
        return {block: memory.LiveBlock(block.size, first[block], last[block]) for block in first}


def _groups(lifetimes: dict[RamBlock, memory.LiveBlock]) -> Iterator[list[tuple[int, RamBlock]]]:
    for head in dict.fromkeys(block.chain()[0] for block in lifetimes):
        chain = head.chain()
        offsets = accumulate((block.size for block in chain), initial=0)
        yield [(offset, block) for offset, block in zip(offsets, chain, strict=False) if block in lifetimes]


def assign_addresses(lifetimes: dict[RamBlock, memory.LiveBlock], alignment: int, limit: int | None = None) -> int:
    """Give every block its address, and return the bytes that they need together."""
    groups = list(_groups(lifetimes))
    plan = memory.plan([[(at, lifetimes[block]) for at, block in group] for group in groups], alignment, limit=limit)
    for base, group in zip(plan.offsets, groups, strict=True):
        for offset, block in group:
            block.address = base + offset
    return plan.size
