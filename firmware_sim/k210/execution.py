"""Runs a program on batches. Each write is kept as an array, and each read is put together from those it overlaps."""

import math
from collections.abc import Callable

import numpy as np

from firmware_sim.batching import batched
from firmware_sim.k210.dataflow import Dataflow, Read
from firmware_sim.k210.lattice import Lattice
from firmware_sim.k210.memory import JUNK, Flat, Mapped
from firmware_sim.kernels import Array, tape

Values = dict[int, Array]  # by step
Fetch = Callable[[Values], Array]


class Executable:
    """Gives the content of a dataflow's probes: flat tensors as they are, maps as [batch, channels, height, width]."""

    def __init__(self, flow: Dataflow) -> None:
        self._writes = [step.write for step in flow.steps]
        self._kernels = {number: flow.steps[number].prepare(flow.needed[number]) for number in sorted(flow.needed)}
        self._fetches = {
            number: [self._fetch(read, kernel.reads, kernel.pad) for read in flow.reads[number]]
            for number, kernel in self._kernels.items()
        }
        self._probes = [(isinstance(read.region, Mapped), self._fetch(read)) for read in flow.probes]
        self._expiring: dict[int, list[int]] = {}
        for written, reader in flow.last_readers().items():
            self._expiring.setdefault(reader, []).append(written)
        sizes = [self._value_bytes(number) for number in self._kernels if number == 0 or flow.reads[number]]
        self._batched = batched(self._run, max(sizes, default=1))

    def __call__(self, batch: Array) -> list[Array]:
        return self._batched(batch)

    # Infinities and NaN are results like any other on a board.
    @np.errstate(all="ignore")
    def _run(self, batch: Array) -> list[Array]:
        values: Values = {}
        for number, kernel in self._kernels.items():
            arguments = [fetch(values) for fetch in self._fetches[number]] if number else [batch]
            values[number] = tape.call(kernel.compute, *arguments)
            for expired in self._expiring.get(number, ()):
                del values[expired]
            tape.keep_only(values.values())
        results = [fetch(values).transpose(0, 3, 1, 2) if is_map else fetch(values) for is_map, fetch in self._probes]
        return [tape.copy(np.broadcast_to(result, (len(batch), *result.shape[1:]))) for result in results]

    def _value_bytes(self, step: int) -> int:
        write = self._writes[step]
        if isinstance(write, Flat):
            return write.stop - write.start
        return math.prod(self._lattice(step, write).shape) * write.shape.channels

    def _lattice(self, step: int, write: Mapped) -> Lattice:
        return self._kernels[step].writes or Lattice.whole(write.shape)

    def _fetch(self, read: Read, wanted: Lattice | None = None, pad: int = 0) -> Fetch:
        region = read.region
        if isinstance(region, Flat):
            return self._through_bytes(read)

        whole = Lattice.whole(region.shape)
        parts = []
        for piece in read.pieces:
            write = self._writes[piece.step]
            first = region.first_channel_of(write)
            if isinstance(write, Mapped) and first is not None:
                parts.append((_value_of(piece.step), self._lattice(piece.step, write), first, write.shape.channels))
        if read.unwritten or len(parts) < len(read.pieces):
            planes = self._through_bytes(read)
            parts = [(lambda values: planes(values).transpose(0, 2, 3, 1), whole, 0, region.shape[0])]
        return _assemble(parts, wanted or whole, region.shape.channels, pad)

    def _through_bytes(self, read: Read) -> Fetch:
        gather, steps = self._gather(read), {piece.step for piece in read.pieces}

        def tensor(values: Values) -> Array:
            return read.region.from_bytes(gather(values))

        return lambda values: tape.call(tensor, {step: values[step] for step in steps})

    def _gather(self, read: Read) -> Fetch:
        """The bytes of a region, as real memory would hold them."""
        size = read.region.stop - read.region.start
        sources = [(piece, self._bytes_of(piece.step)) for piece in read.pieces]
        if len(sources) == 1 and not read.unwritten and read.pieces[0].read == slice(0, size):
            only, source = sources[0]
            return lambda values: source(values)[:, only.written]

        def gather(values: Values) -> Array:
            data = np.full((max((len(values[piece.step]) for piece in read.pieces), default=1), size), JUNK, np.uint8)
            for piece, source in sources:
                where = True if piece.mask is None else piece.mask
                np.copyto(data[:, piece.read], source(values)[:, piece.written], where=where)
            return data

        return gather

    def _bytes_of(self, step: int) -> Fetch:
        write = self._writes[step]
        if isinstance(write, Flat):
            return lambda values: write.to_bytes(values[step])
        channels = write.shape.channels
        part = _value_of(step), self._lattice(step, write), 0, channels
        whole = _assemble([part], Lattice.whole(write.shape), channels, JUNK)
        return lambda values: write.to_bytes(whole(values).transpose(0, 3, 1, 2))


def _value_of(step: int) -> Fetch:
    return lambda values: values[step]


def _assemble(parts: list[tuple[Fetch, Lattice, int, int]], wanted: Lattice, channels: int, pad: int) -> Fetch:
    """The wanted pixels of a map, from parts (source, its pixels, where its channel 0 goes, its channel count)."""
    copies = []
    for source, lattice, first, count in parts:
        shared = lattice.intersection(wanted)
        low, high = max(first, 0), min(first + count, channels)
        taken = (*lattice.locate(shared), slice(low - first, high - first))
        if len(parts) == 1 and shared.shape == wanted.shape and high - low == channels:
            return lambda values: source(values)[taken]
        copies.append((source, taken, (*wanted.locate(shared), slice(low, high))))

    def assemble(values: Values) -> Array:
        arrays = [source(values)[taken] for source, taken, _ in copies]
        result = tape.full((max(map(len, arrays), default=1), *wanted.shape, channels), pad, np.uint8)
        for array, (_, _, place) in zip(arrays, copies, strict=True):
            tape.assign(result[place], array)
        return result

    return assemble
