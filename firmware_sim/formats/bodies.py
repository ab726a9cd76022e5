"""The list of layers as kmodel v3 and v4 both store it: a table of (type, size), then the bodies back to back."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import MAX_LAYERS, Reader, align

Body = TypeVar("Body")

ALIGNMENT = 8


def read_table(reader: Reader, count: int) -> tuple[list[int], tuple[range, ...]]:
    """Each layer's type, and where its body lies in the file."""
    if not 1 <= count <= MAX_LAYERS:
        raise FirmwareError(f"the file is damaged: it claims {count:,} layers, not 1 to {MAX_LAYERS:,}")
    types, sizes = reader.array("<u4", (count, 2)).T.astype(np.int64)
    ends = reader.position + sizes.cumsum()
    return types.tolist(), tuple(map(range, (ends - sizes).tolist(), ends.tolist()))


def read_bodies(
    reader: Reader, types: Iterable[int], bodies: Sequence[range], read: Callable[[int, Reader], Body]
) -> tuple[Body, ...]:
    # The vendor's compilers leave out the last body's padding.
    if bodies[-1].stop - reader.end >= ALIGNMENT:
        raise FirmwareError(f"the file is cut short or damaged: it has {reader.end:,} of {bodies[-1].stop:,} bytes")
    layers = []
    for number, (kind, body) in enumerate(zip(types, bodies, strict=True)):
        try:
            layers.append(read(kind, Reader(reader.data, body.start, body.stop)))
        except FirmwareError as error:
            raise FirmwareError(f"layer {number}: {error}") from None
    return tuple(layers)


def append_layers(
    head: bytes, layers: Sequence[Body], types: Sequence[int], pack: Callable[[Body, int], bytes]
) -> bytes:
    """The whole file. `pack` is told each body's file offset; every body is padded to end on a multiple of 8."""
    position = len(head) + 8 * len(layers)
    bodies = []
    for layer in layers:
        body = pack(layer, position)
        end = align(position + len(body), ALIGNMENT)
        bodies.append(body.ljust(end - position, b"\0"))
        position = end
    table = np.array([types, [len(body) for body in bodies]], "<u4").T
    return b"".join([head, table.tobytes(), *bodies])
