"""A kmodel of either version as steps that read and write byte-addressed memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kpu
from firmware_sim.k210.lattice import Lattice
from firmware_sim.k210.memory import MAX_MAIN_BYTES, Flat, Memory, Region, describe_region, overlap
from firmware_sim.kernels import Array

Record = TypeVar("Record")

# All are many times what any published model needs.
MAX_STEPS = 100_000
MAX_BYTES_MOVED = 2**28
MAX_WEIGHT_BYTES = 2**26
MAX_INSTRUCTIONS = 2**34


class Finding(NamedTuple):
    """Something wrong with a file, in a layer or in the whole."""

    layer: int | None
    message: str

    def __str__(self) -> str:
        return self.message if self.layer is None else f"layer {self.layer}: {self.message}"


class Kernel(NamedTuple):
    """A step, ready to run. Flat tensors are [batch, elements], and maps [batch, rows, columns, channels].

    A tensor that is the same for all samples may have a batch of one. `compute` must not write to its arguments.
    """

    compute: Callable[..., Array]
    reads: Lattice | None = None  # the pixels it takes of a map; by default all
    writes: Lattice | None = None  # the pixels it gives of a map; by default all
    pad: int = 0  # stands in for pixels outside the map


class MemoryStep(NamedTuple):
    reads: tuple[Region, ...]
    write: Region
    # Both are given the mask of the written elements that matter.
    prepare: Callable[[Array], Kernel]
    needs: Callable[..., Sequence[Array]]  # a mask for each read
    # For each element in writing order, the first that it reads of an operand. Without this, nothing works in place.
    earliest: Callable[[int], Array] | None = None
    needs_constants: bool = False  # `needs` is also given each operand's values if they are constant, or else None
    touches: Array | None = None  # if it writes only some elements, their mask
    fills_gaps: bool = False  # the KPU may write anything between the rows of its map
    undefined: str = ""  # why the result cannot be relied on


class LoadedLayer(NamedTuple):
    steps: Sequence[MemoryStep]
    shape: tuple[int, ...]  # of its result
    instructions: int  # an estimate of the CPU's work
    macs: int = 0
    weight_bytes: int = 0
    result: Sequence[Region] = ()  # by default, what its steps write
    geometry: kpu.Geometry | None = None  # of a KPU layer, which runs once for each region of its result

    @property
    def results(self) -> Sequence[Region]:
        return self.result or [step.write for step in self.steps]


class K210Program(NamedTuple):
    setup: Sequence[MemoryStep]  # the first is handed the input
    input_shape: tuple[int, ...]
    layers: Sequence[LoadedLayer]
    outputs: Sequence[Region]
    maixpy_type: np.dtype[Any]  # MaixPy takes every output for this, whatever it holds
    main_bytes: int
    constants: bytes = b""

    def faults(self) -> Iterator[Finding]:
        """Whatever would corrupt a board's memory or stop it."""
        excess = list(self._excess())
        yield from excess
        if excess:
            return
        for step in self.setup:
            yield from (Finding(None, f"the input {fault}") for fault in self._misplaced(step.write))
        for number, layer in enumerate(self.layers):
            faults = [fault for step in layer.steps for fault in self._step_faults(step)]
            yield from (Finding(number, f"it {fault}") for fault in faults[:3])
        for number, output in enumerate(self.outputs):
            yield from (Finding(None, f"output {number} {fault}") for fault in self._misplaced(output))

    def _excess(self) -> Iterator[Finding]:
        steps = [step for layer in self.layers for step in layer.steps]
        regions = [*self.outputs, *(region for step in steps for region in (*step.reads, step.write))]
        # A region beyond all memory gets a more telling message of its own.
        moved = sum(region.stop - region.start for region in regions if region.stop <= self._size(region.memory))
        for name, amount, limit in [
            ("bytes of main memory", self.main_bytes, MAX_MAIN_BYTES),
            ("reads and writes", len(regions), 2 * MAX_STEPS),
            ("bytes of reading and writing", moved, MAX_BYTES_MOVED),
            ("bytes of weights", sum(layer.weight_bytes for layer in self.layers), MAX_WEIGHT_BYTES),
            ("CPU instructions", sum(layer.instructions for layer in self.layers), MAX_INSTRUCTIONS),
        ]:
            if amount > limit:
                yield Finding(None, f"the file asks for {amount:,} {name}, far beyond a K210 (the limit is {limit:,})")

    def _size(self, memory: Memory) -> int:
        return (
            self.main_bytes if memory is Memory.MAIN else kpu.RAM_BYTES if memory is Memory.KPU else len(self.constants)
        )

    def _misplaced(self, region: Region) -> Iterator[str]:
        size = self._size(region.memory)
        alignment = region.dtype.itemsize if isinstance(region, Flat) else kpu.LINE_BYTES
        if region.stop > size:
            yield f"uses {describe_region(region)}, which has {size:,}"
        if region.start % alignment:
            yield f"uses {describe_region(region)}, but has to start on a multiple of {alignment}"

    def _step_faults(self, step: MemoryStep) -> list[str]:
        return [fault for region in (*step.reads, step.write) for fault in self._misplaced(region)] or [
            f"writes {describe_region(step.write)}, over input that it has yet to read"
            for operand, source in enumerate(step.reads)
            if overlap(source, step.write) and not _reads_before_writing(step, operand)
        ]


def _reads_before_writing(step: MemoryStep, operand: int) -> bool:
    if step.earliest is None:
        return False
    source = step.reads[operand]
    addresses = source.start + step.earliest(operand).astype(np.int64) * source.dtype.itemsize
    still_to_read = np.minimum.accumulate(addresses[::-1])[::-1][1:]
    written_up_to = step.write.start + np.arange(1, len(addresses)) * step.write.dtype.itemsize
    return bool((written_up_to <= still_to_read).all())


def translate(records: Sequence[Record], layer_of: Callable[[Record], LoadedLayer]) -> list[LoadedLayer]:
    layers, steps = [], 0
    for number, record in enumerate(records):
        try:
            layers.append(layer_of(record))
        except FirmwareError as error:
            raise FirmwareError(f"layer {number}: {error}") from None
        steps += len(layers[-1].steps)
        if steps > MAX_STEPS:
            raise FirmwareError(f"the file asks for more than {MAX_STEPS:,} steps, far beyond a K210")
    return layers
