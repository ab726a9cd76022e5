"""The CPU nodes of kmodel v4."""

import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import QuantParams
from edgednn.graph.ops import Conv, Resize, Shape
from edgednn.quantize.contract import IntegerWeights
from edgednn.targets.k210.cpu import CODES, Cpu, constant_runs, pooled
from edgednn.targets.k210.program import MAIN_ALIGNMENT, KModelProgram, MapBlock, Span
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

_MOST_OUTPUTS = 16
_Code, _Op = v4.Instruction, v4.BinaryOp


def with_constant(op: v4.BinaryOp, constant: float) -> tuple[int, ...]:
    """Bytecode that combines the value on top of the stack with a constant."""
    return _Code.LOAD_CONSTANT, *struct.pack("<f", constant), _Code.BINARY + op


_SIGMOID = (
    *(_Code.LOAD_1, _Code.LOAD_1, _Code.LOAD_INPUT, _Code.UNARY + v4.UnaryOp.NEG, _Code.UNARY + v4.UnaryOp.EXP),
    *(_Code.BINARY + _Op.ADD, _Code.BINARY + _Op.DIV, _Code.RETURN),
)


def _range(place: Span | MapBlock | v4.Range) -> v4.Range:
    if isinstance(place, Span):
        return v4.Range(
            v4.Memory.MAIN, v4.DataType.FLOAT32 if place.floats else v4.DataType.UINT8, place.start, place.size
        )
    if isinstance(place, MapBlock):
        return v4.Range(v4.Memory.KPU, v4.DataType.UINT8, place.address, place.size)
    return place


def four_axes(*shape: int) -> tuple[int, ...]:
    return (1,) * (4 - len(shape)) + shape


def _window(window: Window) -> v4.Window:
    return v4.Window(*window.padding, window.size, window.stride, window.dilation)


def _fixed_point(multiplier: float) -> Pair:
    shift = int(np.clip(30 - math.frexp(multiplier)[1], 0, 62))
    return min(round(multiplier * 2**shift), 2**31 - 1), shift


class CpuV4(Cpu):
    version = 4
    most_pieces = 16384

    def __init__(self, program: KModelProgram) -> None:
        super().__init__(program)
        self._pool = bytearray()

    def node(self, purpose: str, kind: Callable[..., Any], places: Sequence[Span | Array], *fields: Any) -> Span:
        """The last of the places is the result. An array goes into the pool of constants."""
        *sources, target = (place for place in places if isinstance(place, Span))
        operands = [place if isinstance(place, Span) else self._constant(place) for place in places]
        return self.program.compute(purpose, sources, target, lambda: kind(*map(_range, operands), *fields))

    def _constant(self, values: Array) -> v4.Range:
        self._pool += bytes(-len(self._pool) % MAIN_ALIGNMENT)
        floats = values.dtype.kind == "f"
        data = values.astype("<f4" if floats else "u1").tobytes()
        self._pool += data
        kind = v4.DataType.FLOAT32 if floats else v4.DataType.UINT8
        return v4.Range(v4.Memory.CONSTANT, kind, len(self._pool) - len(data), len(data))

    def combine(self, purpose: str, op: v4.BinaryOp, a: Span, b: Span | Array, rows: int = 0) -> Span:
        """Element by element or, if a has so many `rows`, with one value of b for each."""
        shapes = (four_axes(rows, a.count // rows), four_axes(rows, 1)) if rows else (four_axes(a.count),) * 2
        return self.node(purpose, v4.Binary, (a, b, Span.new(a.count, floats=True)), op, *shapes, shapes[0])

    def product(
        self,
        purpose: str,
        a: Span | Array,
        b: Span | Array,
        rows: int,
        bias: Array | None = None,
        target: Span | None = None,
    ) -> Span:
        """Of two matrices, of which the first has so many rows."""
        a_count, b_count = (each.count if isinstance(each, Span) else each.size for each in (a, b))
        inner = a_count // rows
        columns = b_count // inner
        fields = rows, inner, columns, v4.NO_CLAMP, np.zeros(columns) if bias is None else bias
        return self.node(purpose, v4.MatMul, (a, b, target or Span.new(rows * columns, floats=True)), *fields)

    def each(self, purpose: str, source: Span, *code: int, target: Span | None = None) -> Span:
        """Runs bytecode on every element, which it finds on top of the stack."""
        places = source, target or Span.new(source.count, floats=True)
        return self.node(purpose, v4.NnilUnaryMethod, places, bytes([_Code.LOAD_INPUT, *code, _Code.RETURN]))

    def dumps(self, source: Span | MapBlock, shape: kpu.Map, outputs: Sequence[Span], main_memory: int) -> bytes:
        if len(outputs) > _MOST_OUTPUTS:
            raise Refusal(f"MaixPy reads {_MOST_OUTPUTS} outputs of a v4, not {len(outputs)}", "Concatenate some.")
        nodes = tuple(step.record() for step in self.program.steps)
        ports = (_range(source),), (four_axes(*shape),), tuple(map(_range, outputs))
        return v4.dumps(v4.KModel(nodes, *ports, main_memory, bytes(self._pool)))

    def kpu_record(self, layer: kpu.Layer, mirror: Span | None) -> v4.KpuConv2D:
        return v4.KpuConv2D(layer, _range(mirror) if mirror else None)

    def receive(self, count: int) -> Span:
        return Span.new(count, floats=True)

    def upload(self, source: Span, target: MapBlock) -> None:
        shape = four_axes(*target.map)
        self.program.add(
            "upload", [*source.blocks, target], lambda: v4.KpuUpload(_range(source), _range(target), shape)
        )

    def crop(self, source: Span, shape: kpu.Map, rows: range, columns: range) -> Span:
        places = source, Span.new(shape.channels * len(rows) * len(columns))
        begin, end = (0, 0, rows[0], columns[0]), (1, shape.channels, rows[-1] + 1, columns[-1] + 1)
        strides = 1, 1, rows.step, columns.step
        return self.node("crop", v4.StridedSlice, places, four_axes(*shape), begin, end, strides)

    def pad(self, source: Span, shape: kpu.Map, amounts: tuple[Pair, Pair], fill: int) -> Span:
        places = source, Span.new(pooled(shape, Window(padding=amounts)).size)
        paddings = np.array([(0, 0), (0, 0), *amounts], np.int32)
        return self.node("pad", v4.Pad, places, four_axes(*shape), paddings, bytes([fill, 0, 0, 0]))

    def _reduce(self, purpose: str, op: v4.ReduceOp, source: Span, shape: kpu.Map, window: Window) -> Span:
        places = source, Span.new(pooled(shape, window).size, floats=True)
        # With channels as the batch, the channels-last node reads planes too, and is several times faster.
        return self.node(purpose, v4.CpuReduceWindow2D, places, op, (*shape, 1), _window(window), 0.0)

    def max_pool(self, source: Span, shape: kpu.Map, window: Window) -> Span:
        codes = self.dequantize(source, CODES)
        largest = self._reduce("max pooling that the KPU lacks", v4.ReduceOp.MAX, codes, shape, window)
        return self.to_codes(largest)

    def resize(self, source: Span, shape: kpu.Map, resize: Resize) -> Span:
        places = source, Span.new(kpu.Map(shape.channels, *resize.size).size, source.floats)
        mode = int(resize.method == "nearest"), resize.method == "bilinear" and resize.alignment == "corners"
        return self.node("resize", v4.ResizeImage, places, four_axes(*shape), resize.size, *mode)

    def copy(self, pieces: Sequence[Span]) -> Span:
        return self.interleave(pieces, 1)

    def interleave(self, sources: Sequence[Span], rounds: int) -> Span:
        target = Span.new(sum(source.count for source in sources), sources[0].floats)
        shares = np.array([source.count // rounds for source in sources], np.int32)
        return self.program.compute(
            "gather",
            sources,
            target,
            lambda: v4.Concat(_range(target), target.item, rounds, tuple(map(_range, sources)), shares),
        )

    def transpose(self, source: Span, shape: Shape, order: tuple[int, ...]) -> Span:
        if len(shape) > 4:
            return super().transpose(source, shape, order)
        added = 4 - len(shape)
        permutation = (*range(added), *(axis + added for axis in order))
        places = source, Span.new(source.count, source.floats)
        return self.node("transpose", v4.Transpose, places, four_axes(*shape), permutation)

    def lookup(self, source: Span, table: Array) -> Span:
        return self.node("table lookup", v4.TableLookup1D, (source, table, Span.new(source.count)))

    def quantize(self, source: Span, gain: Array, offset: Array) -> Span:
        if np.ptp(gain) or np.ptp(offset) or offset[0] % 1:
            source = self.combine("scale", _Op.MUL, source, gain)
            source = self.combine("shift", _Op.ADD, source, offset.astype(float))
            gain, offset = np.ones(1), np.zeros(1)
        target, even, fields = Span.new(source.count), source.count & ~1, (int(offset[0]), float(gain[0]))
        if even:
            self.node("quantize", v4.Quantize, (source.part(0, even), target.part(0, even)), *fields)
        if even < source.count:
            # MaixPy rounds elements in pairs, and truncates one that is left over.
            last = self.combine("quantize", _Op.ADD, source.part(even, 1), 0.5 / gain[:1])
            self.node("quantize", v4.Quantize, (last, target.part(even, 1)), *fields)
        return target

    def dequantize(self, source: Span, qparams: QuantParams) -> Span:
        plane = source.count // len(qparams.scale)
        if plane == 1 and not qparams.is_uniform:
            steps = self.dequantize(source, QuantParams.uniform(1.0, qparams.zero_point, 1))
            return self.combine("scale", _Op.MUL, steps, qparams.scale)
        target = Span.new(source.count, floats=True)
        for run in constant_runs(qparams.scale):
            places = [span.part(run.start * plane, len(run) * plane) for span in (source, target)]
            self.node("dequantize", v4.Dequantize, places, int(qparams.zero_point), 1 / float(qparams.scale[run.start]))
        return target

    def dequantize_onto(self, source: Span, qparams: QuantParams, offsets: Array) -> Span:
        each = offsets.repeat(source.count // len(offsets))
        return self.combine("offset", _Op.ADD, self.dequantize(source, qparams), each)

    def average(self, source: Span, shape: kpu.Map, window: Window, qparams: QuantParams) -> Span:
        if pooled(shape, window).size > shape.channels:
            return self._reduce("average", v4.ReduceOp.MEAN, self.dequantize(source, qparams), shape, window)
        steps = self.dequantize(source, QuantParams.uniform(1.0, qparams.zero_point, 1))
        means = self._reduce("average", v4.ReduceOp.MEAN, steps, shape, window)
        return self.combine("scale", _Op.MUL, means, qparams.scale)

    def dense(self, source: Span, weights: Array, bias: Array) -> Span:
        return self.product("small last layer, kept in float", source, weights, 1, bias)

    def matmul(self, a: Span, b: Span, shape: Shape, inner: int) -> Span:
        (stack, rows, _), target = shape, Span.new(math.prod(shape), floats=True)
        for left, right, result in zip(a.split(stack), b.split(stack), target.split(stack), strict=True):
            self.product("matrix product, which the KPU lacks", left, right, rows, target=result)
        return target

    def softmax(self, source: Span, target: Span, row: int, floor: float) -> Span:
        return self.node("softmax", v4.Softmax, (source, target), row, source.count // row)

    def logistic(self, source: Span, target: Span) -> Span:
        return self.node("sigmoid", v4.NnilUnaryMethod, (source, target), bytes(_SIGMOID))

    def l2_normalize(self, source: Span, target: Span, row: int) -> Span:
        purpose, rows = "L2 normalisation", source.count // row
        squares = self.node(purpose, v4.Unary, (source, Span.new(source.count, floats=True)), v4.UnaryOp.SQUARE)
        fields = v4.ReduceOp.SUM, four_axes(rows, row), four_axes(rows, 1), 0.0
        sums = self.node(purpose, v4.Reduce, (squares, Span.new(rows, floats=True)), *fields)
        self.each(purpose, sums, *with_constant(_Op.MAX, 1e-12), _Code.UNARY + v4.UnaryOp.RSQRT, target=sums)
        return self.combine(purpose, _Op.MUL, source, sums, rows)

    def multiply(self, a: Span, b: Span, qparams_of: Sequence[QuantParams]) -> Span:
        *operands, result = qparams_of
        multiplier = float(operands[0].scale[0] * operands[1].scale[0] / result.scale[0])
        rescales = [v4.Rescale(-int(qparams.zero_point), 1, 0) for qparams in operands]
        rescales.append(v4.Rescale(int(result.zero_point), *_fixed_point(multiplier)))
        fields = _Op.MUL, *[four_axes(a.count)] * 3, *rescales
        return self.node("product, which the KPU lacks", v4.QuantizedBinary, (a, b, Span.new(a.count)), *fields)

    def convolve(
        self, source: Span, shape: kpu.Map, conv: Conv, weights: IntegerWeights, qparams_of: Sequence[QuantParams]
    ) -> Span:
        operand, result = qparams_of
        multiplier = _fixed_point(float(weights.scale[0] / result.scale[0]))
        requantization = v4.Requantization(-int(operand.zero_point), -128, *multiplier, int(result.zero_point))
        bias = np.rint(weights.bias / weights.scale).astype(np.int32)
        codes = (weights.codes.transpose(3, 2, 0, 1).astype(np.int16) + 128).astype(np.uint8)
        places = source, Span.new(pooled(shape._replace(channels=len(bias)), conv.window).size)
        fields = four_axes(*shape), conv.groups, len(bias), _window(conv.window), requantization, bias, codes
        return self.node("convolution too long or too wide for the KPU", v4.QuantizedConv2D, places, *fields)
