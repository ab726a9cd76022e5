"""A whole KPU layer: its registers, its weights, and the two tables that turn its sums into bytes."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.kpu.bits import Bits, bit_fields
from firmware_sim.formats.kpu.geometry import Geometry
from firmware_sim.formats.kpu.registers import Registers
from firmware_sim.formats.records import Reader
from firmware_sim.kernels import Array

# The safe envelope of the tables' entries.
MAX_NORM_SHIFT = 15
MAX_NORM_ADD = 2**31 - 1
MAX_ACTIVATION_SHIFT = 43
VALUE_LIMIT = 2**35  # what enters the activation must lie in [-VALUE_LIMIT, VALUE_LIMIT)

SEGMENTS = 16


def _read_entries(table: Any, reader: Reader, count: int) -> list[Array]:
    words = reader.array("<i8", (count,))
    return [bits.extract(words) for bits in bit_fields(table).values()]


def _pack_entries(table: Any) -> bytes:
    layout = bit_fields(type(table))
    fields = [bits.place(name, np.asarray(getattr(table, name), np.int64)) for name, bits in layout.items()]
    return np.asarray(sum(fields), "<i8").tobytes()


class BatchNorm(NamedTuple):
    """v = ((accumulator * mul) >> shift) + add, with one entry per output channel."""

    mul: Annotated[Array, Bits(0, 0, 24, signed=True)]
    add: Annotated[Array, Bits(0, 24, 32, signed=True)]
    shift: Annotated[Array, Bits(0, 56, 4)]

    @classmethod
    def read(cls, reader: Reader, channels: int) -> Self:
        return cls(*_read_entries(cls, reader, channels))

    def pack(self) -> bytes:
        return _pack_entries(self)


class Activation(NamedTuple):
    """y = round((v - x_start) * y_mul / 2**shift) + bias, in the last of 16 segments whose x_start is below v."""

    shift: Annotated[Array, Bits(0, 0, 8)]
    y_mul: Annotated[Array, Bits(0, 8, 16, signed=True)]
    x_start: Annotated[Array, Bits(0, 24, 36, signed=True)]
    bias: Array

    @classmethod
    def of(cls, segments: list[tuple[int, int, int, int]]) -> Self:
        """From up to 15 ascending (x_start, y_mul, shift, bias). Left of the first, the result is 0."""
        parked = [(VALUE_LIMIT - SEGMENTS + index, 0, 0, 255) for index in range(1 + len(segments), SEGMENTS)]
        table = np.array([(-VALUE_LIMIT, 0, 0, 0), *segments, *parked], np.int64).reshape(SEGMENTS, 4)
        x_start, y_mul, shift, bias = table.T
        return cls(shift, y_mul, x_start, bias)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        shift, y_mul, x_start = _read_entries(cls, reader, SEGMENTS)
        return cls(shift, y_mul, x_start, reader.array("u1", (SEGMENTS,)).astype(np.int64))

    def pack(self) -> bytes:
        return _pack_entries(self) + bytes(np.asarray(self.bias).tolist())


class Offsets(NamedTuple):
    """Where a layer's blocks lie in its file."""

    weights: int
    batch_norm: int
    activation: int


BLOCK_ALIGNMENT = Offsets(weights=128, batch_norm=128, activation=256)


@dataclass(frozen=True, eq=False)
class Layer:
    """Convolution, batch norm, activation and pooling, from one map in KPU RAM to another."""

    registers: Registers
    weights: Array  # uint8 or uint16, of shape Geometry.weights_shape
    batch_norm: BatchNorm
    activation: Activation
    offsets: Offsets | None = None  # set only by `loads`

    @property
    def geometry(self) -> Geometry:
        return self.registers.geometry(self.weights.itemsize)

    def blocks(self) -> tuple[bytes, bytes, bytes]:
        """The weights, the batch-norm table and the activation table."""
        if self.weights.dtype not in (np.uint8, np.uint16):
            raise FirmwareError(f"KPU weights are uint8 or uint16, not {self.weights.dtype}")
        weights = self.weights.reshape(self.geometry.weights_shape)
        return weights.tobytes(), self.batch_norm.pack(), self.activation.pack()
