"""The kinds of step that the CPU layers of both kmodel versions are made of."""

import math
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from firmware_sim.formats.kpu import Map
from firmware_sim.k210.arithmetic import scaled_positions
from firmware_sim.k210.lattice import Lattice
from firmware_sim.k210.memory import Flat, Mapped, Region
from firmware_sim.k210.program import Kernel, MemoryStep
from firmware_sim.kernels import Array


def computed(
    sources: Sequence[Flat],
    target: Flat,
    compute: Callable[..., Array],
    needs: Callable[..., Sequence[Array]] | None = None,
    earliest: Callable[[int], Array] | None = None,
) -> MemoryStep:
    """Results and masks may have any shape. By default, every element of the result depends on all that is read."""

    def flat_needs(mask: Array, *constants: Array | None) -> list[Array]:
        return (
            [needed.ravel() for needed in needs(mask, *constants)]
            if needs
            else [np.ones(s.elements, bool) for s in sources]
        )

    kernel = Kernel(lambda *operands: compute(*operands).reshape(-1, target.elements))
    return MemoryStep(tuple(sources), target, lambda mask: kernel, flat_needs, earliest)


def elementwise(sources: Sequence[Flat], target: Flat, compute: Callable[..., Array]) -> MemoryStep:
    return computed(
        sources, target, compute, lambda mask: [mask] * len(sources), lambda operand: np.arange(target.elements)
    )


def tabulated(table: Callable[[], Array]) -> Callable[[Array, Array], Array]:
    """Any function of two bytes, through its table [256, 256], which is made when it is first needed."""
    lookup = cache(table)
    return lambda a, b: lookup().take(a.astype(np.uint16) << 8 | b)


def copy(source: Flat, target: Flat) -> MemoryStep:
    return elementwise([source], target, lambda x: x)


def overlapping_freely(step: MemoryStep) -> MemoryStep:
    """For a step that acts as if it read everything before writing anything."""
    return step._replace(earliest=lambda operand: np.full(step.write.shape, step.write.stop))


def rowwise(source: Flat, target: Flat, rows: int, compute: Callable[[Array], Array]) -> MemoryStep:
    """Each row of the result depends on the whole of one row of the source. `compute` takes [batch, rows, length]."""
    length = source.elements // max(rows, 1)
    return computed(
        [source],
        target,
        lambda x: compute(x.reshape(-1, rows, length)),
        lambda mask: [mask.reshape(rows, -1).any(axis=1).repeat(length)],
        lambda operand: np.arange(target.elements) * length // max(target.elements // rows, 1),
    )


def moved(
    source: Flat, shape: Sequence[int], target: Flat, move: Callable[[Array], Array], fill: bytes | None = None
) -> MemoryStep:
    """Elements change places as `move` rearranges an array of their numbers. Where it puts -1, `fill` goes."""

    @cache
    def index() -> Array:
        return move(np.arange(source.elements).reshape(shape)).ravel()

    def compute(x: Array) -> Array:
        if fill is not None:
            x = np.concatenate([x, np.broadcast_to(np.frombuffer(fill, x.dtype, 1), (len(x), 1))], axis=1)
        return x.take(index(), axis=1, mode="wrap")

    def needs(mask: Array) -> list[Array]:
        needed = np.zeros(source.elements + 1, bool)
        needed[index()[mask]] = True
        return [needed[:-1]]

    return computed([source], target, compute, needs, lambda operand: index() % (source.elements + 1))


def resized(source: Flat, shape: Sequence[int], target: Flat, size: tuple[int, int]) -> MemoryStep:
    """Nearest-neighbour, on the last two axes."""

    def move(x: Array) -> Array:
        return x[..., scaled_positions(shape[-2], size[0])[1], :][..., scaled_positions(shape[-1], size[1])[1]]

    return moved(source, shape, target, move)


def constant(target: Flat, data: bytes) -> MemoryStep:
    return computed([], target, lambda: np.frombuffer(data, np.uint8))


def undefined(target: Flat, reason: str) -> MemoryStep:
    return constant(target, bytes(target.elements))._replace(undefined=reason)


def entry(target: Region) -> MemoryStep:
    """Puts the caller's sample in memory."""
    if isinstance(target, Flat):
        return MemoryStep((), target, lambda mask: Kernel(lambda x: x.reshape(len(x), -1)), lambda mask: [])
    return MemoryStep((), target, lambda mask: _to_map(target.shape, mask), lambda mask: [])


def upload(source: Flat, target: Mapped) -> MemoryStep:
    return MemoryStep((source,), target, lambda mask: _to_map(target.shape, mask), lambda mask: [mask.ravel()])


def download(source: Mapped, target: Flat) -> MemoryStep:
    """The target may be shorter than the map."""
    shape = source.shape

    def needs(mask: Array) -> list[Array]:
        return [np.concatenate([mask, np.zeros(shape.size - len(mask), bool)]).reshape(shape)]

    def prepare(mask: Array) -> Kernel:
        pixels = Lattice.around(needs(mask)[0])
        place = Lattice.whole(shape).locate(pixels)

        def compute(x: Array) -> Array:
            planes = np.zeros((len(x), *shape), np.uint8)
            planes.transpose(0, 2, 3, 1)[place] = x
            return planes.reshape(len(x), -1)[:, : target.elements]

        return Kernel(compute, reads=pixels)

    return MemoryStep((source,), target, prepare, needs)


def _to_map(shape: Map, mask: Array) -> Kernel:
    pixels = Lattice.around(mask)
    place = Lattice.whole(shape).locate(pixels)
    return Kernel(lambda x: x.reshape(-1, *shape).transpose(0, 2, 3, 1)[place], writes=pixels)


def transfer_instructions(shape: Sequence[int], per_byte: int = 0) -> int:
    """To or from KPU RAM. Unless a row fills whole lines, it takes a call for each row, or a loop over its bytes."""
    size, width = math.prod(shape), max(shape[-1], 1)
    if width % 64 == 0:
        return block_copy_instructions(size)
    return per_byte * size or size // width * block_copy_instructions(width)


def block_copy_instructions(size: int) -> int:
    return 20 + size // 3
