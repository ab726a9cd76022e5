"""What a kmodel's CPU can do with spans of main memory. Each file version fills in its own layers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import QuantParams
from edgednn.graph.ops import Conv, Resize, Shape
from edgednn.quantize.contract import IntegerWeights
from edgednn.targets.k210.program import KModelProgram, MapBlock, Span
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

# Bytes that have to pass through floats do so this many at a time, to keep main memory small.
FLOAT_CHUNK = 4096
# Listing a piece takes up to 20 bytes of the file.
_SHORTEST_PIECE = 96
# With these parameters, the real value of a byte is the byte itself.
CODES = QuantParams.uniform(1.0, 0, 1)


class Cpu(ABC):
    """Maps are packed planes. Every operation returns a new span unless it says otherwise."""

    version: int
    # How many separate pieces one copy may list before the file grows unreasonably.
    most_pieces: int

    def __init__(self, program: KModelProgram) -> None:
        self.program = program

    @abstractmethod
    def dumps(self, source: Span | MapBlock, shape: kpu.Map, outputs: Sequence[Span], main_memory: int) -> bytes: ...

    @abstractmethod
    def kpu_record(self, layer: kpu.Layer, mirror: Span | None) -> Any: ...

    @abstractmethod
    def receive(self, count: int) -> Span:
        """The model's input, as floats."""

    @abstractmethod
    def upload(self, source: Span, target: MapBlock) -> None: ...

    def upload_vector(self, source: Span, target: MapBlock) -> None:
        """To the first pixel of a 4x4 map."""
        beyond = (0, kpu.MIN_SIDE - 1)
        self.upload(self.pad(source, kpu.Map(source.count, 1, 1), (beyond, beyond), 0), target)

    @abstractmethod
    def crop(self, source: Span, shape: kpu.Map, rows: range, columns: range) -> Span: ...

    def copies_well(self, pieces: int, length: int) -> bool:
        """Whether block copies of this many pieces, each so long, are worth their entries in the file."""
        return length >= _SHORTEST_PIECE and pieces <= self.most_pieces

    def cut(self, source: Span, shape: kpu.Map, rows: range, columns: range) -> Span:
        """As `crop`, but by block copies where those are worth it."""
        if (len(rows), len(columns)) == shape[1:]:
            return source
        whole_rows = len(columns) == shape.width and rows.step == 1
        length = len(columns) * (len(rows) if whole_rows else 1)
        first_rows = np.arange(shape.channels)[:, None] * shape.height + (rows[:1] if whole_rows else rows)
        if columns.step > 1 or not self.copies_well(first_rows.size, length):
            return self.crop(source, shape, rows, columns)
        return self.gather(source, first_rows.ravel() * shape.width + columns[0], length)

    @abstractmethod
    def pad(self, source: Span, shape: kpu.Map, amounts: tuple[Pair, Pair], fill: int) -> Span: ...

    @abstractmethod
    def max_pool(self, source: Span, shape: kpu.Map, window: Window) -> Span: ...

    @abstractmethod
    def resize(self, source: Span, shape: kpu.Map, resize: Resize) -> Span:
        """Nearest on bytes or bilinear on floats, as the firmware aligns pixels."""

    @abstractmethod
    def copy(self, pieces: Sequence[Span]) -> Span: ...

    @abstractmethod
    def lookup(self, source: Span, table: Array) -> Span: ...

    @abstractmethod
    def quantize(self, source: Span, gain: Array, offset: Array) -> Span:
        """code = x * gain + offset, with constants for every element."""

    def to_codes(self, source: Span, zero_point: float = 0) -> Span:
        """Round floats that already count in steps of their scale."""
        return self.quantize(source, np.ones(source.count), np.full(source.count, zero_point))

    @abstractmethod
    def dequantize(self, source: Span, qparams: QuantParams) -> Span:
        """The source holds one plane for each of the scales."""

    @abstractmethod
    def dequantize_onto(self, source: Span, qparams: QuantParams, offsets: Array) -> Span:
        """Also adds an offset to each plane."""

    @abstractmethod
    def average(self, source: Span, shape: kpu.Map, window: Window, qparams: QuantParams) -> Span:
        """From bytes to floats."""

    @abstractmethod
    def dense(self, source: Span, weights: Array, bias: Array) -> Span: ...

    @abstractmethod
    def softmax(self, source: Span, target: Span, row: int, floor: float) -> Span:
        """In every row, the largest value is known to be at least `floor`."""

    @abstractmethod
    def logistic(self, source: Span, target: Span) -> Span: ...

    @abstractmethod
    def l2_normalize(self, source: Span, target: Span, row: int) -> Span: ...

    def multiply(self, a: Span, b: Span, qparams_of: Sequence[QuantParams]) -> Span:
        """`qparams_of` are those of both operands and of the result."""
        raise Refusal(f"kmodel v{self.version} cannot multiply two tensors")

    def matmul(self, a: Span, b: Span, shape: Shape, inner: int) -> Span:
        """Two stacks of float matrices, row by row. `shape` is the result's."""
        raise Refusal(f"kmodel v{self.version} cannot multiply two computed matrices")

    def convolve(
        self, source: Span, shape: kpu.Map, conv: Conv, weights: IntegerWeights, qparams_of: Sequence[QuantParams]
    ) -> Span:
        """`qparams_of` are those of the operand and of the result. The activation is left out."""
        raise Refusal(f"this convolution does not suit the KPU, and kmodel v{self.version} has none on the CPU")

    def concatenate(self, pieces: Sequence[Span]) -> Span:
        """Free where the pieces can be written side by side in the first place."""
        flush = all(piece.offset == 0 for piece in pieces[1:]) and all(p.room == p.size for p in pieces[:-1])
        blocks = [block for piece in pieces for block in piece.blocks]
        if not flush or len(set(blocks)) < len(blocks):
            return self.copy(pieces)
        for first, second in pairwise(blocks):
            if not first.can_precede(second):
                return self.copy(pieces)
            first.precede(second)
        return Span(tuple(blocks), pieces[0].offset, sum(piece.count for piece in pieces), pieces[0].floats)

    def interleave(self, sources: Sequence[Span], rounds: int) -> Span:
        """Each round takes the next equal share of every source."""
        self._limit_pieces(rounds * len(sources))
        shares = [(source, source.count // rounds) for source in sources]
        return self.copy([source.part(turn * share, share) for turn in range(rounds) for source, share in shares])

    def transpose(self, source: Span, shape: Shape, order: tuple[int, ...]) -> Span:
        """The shape has no axes of size 1, and no neighbours that stay together."""
        return self.gather(source, np.arange(math.prod(shape)).reshape(shape).transpose(order).ravel())

    def gather(self, source: Span, starts: Array, length: int = 1) -> Span:
        """`length` elements from each of the starts."""
        runs = _runs(np.diff(starts) != length)
        self._limit_pieces(len(runs))
        pieces = [source.part(int(starts[run.start]), len(run) * length) for run in runs]
        return pieces[0] if len(pieces) == 1 else self.copy(pieces)

    def _limit_pieces(self, pieces: int) -> None:
        if pieces > self.most_pieces:
            raise Refusal(
                f"kmodel v{self.version} would have to reorder its values in {pieces:,} pieces, "
                f"against a limit of {self.most_pieces:,}"
            )


def _runs(breaks: Array) -> list[range]:
    return [range(*bounds) for bounds in pairwise([0, *(np.flatnonzero(breaks) + 1).tolist(), len(breaks) + 1])]


def consecutive_runs(values: Array) -> list[range]:
    """The stretches of positions over which the values count up by one."""
    return _runs(np.diff(values) != 1)


def constant_runs(*arrays: Array) -> list[range]:
    """The stretches of positions over which no array changes."""
    return _runs(np.count_nonzero(np.diff(arrays), axis=0))


def pooled(shape: kpu.Map, window: Window) -> kpu.Map:
    return kpu.Map(shape.channels, *window.output_size(shape.height, shape.width))
