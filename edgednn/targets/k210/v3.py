"""The CPU layers of kmodel v3, steering clear of the bugs in its runtimes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import QuantParams
from edgednn.graph.ops import Resize, Shape
from edgednn.targets.k210.cpu import CODES, FLOAT_CHUNK, Cpu, constant_runs, pooled
from edgednn.targets.k210.program import MAIN_ALIGNMENT, MapBlock, Span
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

# MaixPy keeps an output's length in 16 bits.
_LONGEST_OUTPUT = 65535
# Softmax does not subtract a negative maximum, so rows far below zero underflow.
_SAFE_LOGIT = -80.0
_LONGEST_CENTRED_ROW = 64
# Softmax and L2 normalisation take one layer per row.
MOST_ROWS = 16


class CpuV3(Cpu):
    version = 3
    most_pieces = 4096

    def _layer(self, purpose: str, kind: Callable[..., Any], source: Span, target: Span, *fields: Any) -> Span:
        return self.program.compute(purpose, [source], target, lambda: kind(source.start, target.start, *fields))

    def dumps(self, source: Span | MapBlock, shape: kpu.Map, outputs: Sequence[Span], main_memory: int) -> bytes:
        if (longest := max(output.count for output in outputs)) > _LONGEST_OUTPUT:
            raise Refusal(f"an output has {longest:,} values, and MaixPy reads at most {_LONGEST_OUTPUT:,} from a v3")
        layers = tuple(step.record() for step in self.program.steps)
        return v3.dumps(v3.KModel(layers, tuple(v3.Span(span.start, span.size) for span in outputs), main_memory))

    def kpu_record(self, layer: kpu.Layer, mirror: Span | None) -> v3.Conv:
        return v3.Conv(layer, mirror.start if mirror else None)

    def receive(self, count: int) -> Span:
        # The runtime copies floats in only for a dense first layer. One without outputs does nothing else.
        features = Span.new(count, floats=True)
        nothing = np.zeros((0, count), np.float32), np.zeros(0, np.float32)
        self.program.add(
            "receive the input",
            features.blocks,
            lambda: v3.FullyConnected(features.start, features.start, count, 0, 0, *nothing),
        )
        return features

    def upload(self, source: Span, target: MapBlock) -> None:
        self.program.add("upload", [*source.blocks, target], lambda: v3.Upload(source.start, target.line, target.map))

    def upload_vector(self, source: Span, target: MapBlock) -> None:
        blocks = [*source.blocks, target]
        self.program.add("upload", blocks, lambda: v3.AddPadding(source.start, target.line, source.count))

    def _slide(self, purpose: str, source: Span, shapes: tuple[kpu.Map, kpu.Map], *window: Pair) -> Span:
        return self._layer(purpose, v3.QuantizedMaxPool, source, Span.new(shapes[1].size), *shapes, *window)

    def crop(self, source: Span, shape: kpu.Map, rows: range, columns: range) -> Span:
        result = kpu.Map(shape.channels, len(rows), len(columns))
        if shape[1:] == (4, 4) and result[1:] == (1, 1):
            skipped = 4 * rows[0] + columns[0]
            pixel = source.part(skipped, source.count - skipped)
            return self._layer("pick the result's pixel", v3.RemovePadding, pixel, Span.new(result.size), result.size)
        steps, first = (rows.step, columns.step), (-rows[0], -columns[0])
        return self._slide("crop", source, (shape, result), (1, 1), steps, first)

    def pad(self, source: Span, shape: kpu.Map, amounts: tuple[Pair, Pair], fill: int) -> Span:
        # A 1x1 max pool pads with byte 0 only, so other fills rotate the codes there and back.
        if fill:
            rotated = self.lookup(source, np.roll(np.arange(256), fill))
            return self.lookup(self.pad(rotated, shape, amounts, 0), np.roll(np.arange(256), -fill))
        (top, bottom), (left, right) = amounts
        result = pooled(shape, Window(padding=amounts))
        if max(bottom, right) <= 1:
            return self._slide("pad", source, (shape, result), (1, 1), (1, 1), (top, left))
        # It adds at most one pixel on the far sides. But what precedes one row or plane also follows the one before.
        early = self.pad(source, shape, ((top + bottom, 0), (left + right, 0)), 0)
        surplus = bottom * result.width + right
        return self.copy([early.part(surplus, result.size - surplus), early.part(0, surplus)])

    def max_pool(self, source: Span, shape: kpu.Map, window: Window) -> Span:
        shapes = shape, pooled(shape, window)
        return self._slide("max pooling that the KPU lacks", source, shapes, *_undilated(window))

    def resize(self, source: Span, shape: kpu.Map, resize: Resize) -> Span:
        if resize.method != "nearest":
            raise Refusal("kmodel v3 has no bilinear resize")
        target = Span.new(kpu.Map(shape.channels, *resize.size).size)
        return self._layer("resize", v3.QuantizedResizeNearest, source, target, shape, resize.size)

    def copy(self, pieces: Sequence[Span]) -> Span:
        target = Span.new(sum(piece.count for piece in pieces), pieces[0].floats)
        kind = v3.Concat if target.floats else v3.QuantizedConcat
        return self.program.compute(
            "gather", pieces, target, lambda: kind(target.start, tuple(v3.Span(p.start, p.size) for p in pieces))
        )

    def interleave(self, sources: Sequence[Span], rounds: int) -> Span:
        if rounds * len(sources) <= self.most_pieces or any(s.floats or s.count != rounds for s in sources):
            return super().interleave(sources, rounds)
        # Too many single bytes to list, and only floats can be transposed.
        woven, chunk = [], max(FLOAT_CHUNK // len(sources) // MAIN_ALIGNMENT, 1) * MAIN_ALIGNMENT
        for first in range(0, rounds, chunk):
            count = min(chunk, rounds - first)
            codes = self.dequantize(self.copy([source.part(first, count) for source in sources]), CODES)
            woven.append(self.to_codes(self.transpose(codes, (len(sources), count), (1, 0))))
        return self.concatenate(woven)

    def transpose(self, source: Span, shape: Shape, order: tuple[int, ...]) -> Span:
        if not source.floats or len(shape) > 2:
            return super().transpose(source, shape, order)
        target = Span.new(source.count, floats=True)
        return self._layer("transpose", v3.Flatten, source, target, kpu.Map(shape[0], 1, shape[1]))

    def lookup(self, source: Span, table: Array) -> Span:
        target = Span.new(source.count)
        return self._layer("table lookup", v3.Requantize, source, target, source.count, table.astype(np.uint8))

    def quantize(self, source: Span, gain: Array, offset: Array) -> Span:
        target = Span.new(source.count)
        gain = np.where(np.abs(gain) < 1e-30, 1e-30, gain)
        offset = offset + 0.5  # MaixPy's QUANTIZE truncates
        for run in constant_runs(gain, offset):
            parts = source.part(run.start, len(run)), target.part(run.start, len(run))
            self._layer("quantize", v3.Quantize, *parts, len(run), 1 / gain[run.start], -(offset / gain)[run.start])
        return target

    def dequantize(self, source: Span, qparams: QuantParams) -> Span:
        return self.dequantize_onto(source, qparams, np.zeros(1))

    def dequantize_onto(self, source: Span, qparams: QuantParams, offsets: Array) -> Span:
        target = Span.new(source.count, floats=True)
        constants = np.stack([qparams.scale, offsets - qparams.zero_point * qparams.scale], axis=1).astype(np.float32)
        if (constants == constants[0]).all():
            return self._layer("dequantize", v3.Dequantize, source, target, source.count, *constants[0].tolist())
        planes = len(constants), source.count // len(constants)
        return self._layer("dequantize", v3.ChannelwiseDequantize, source, target, *planes, constants)

    def average(self, source: Span, shape: kpu.Map, window: Window, qparams: QuantParams) -> Span:
        result = pooled(shape, window)
        spans = self.dequantize(source, qparams), Span.new(result.size, floats=True)
        if window.size == shape[1:] and not window.padded:
            return self._layer("average", v3.GlobalAveragePool, *spans, shape.size // shape.channels, shape.channels)
        return self._layer("average", v3.AveragePool, *spans, shape, result, *_undilated(window))

    def dense(self, source: Span, weights: Array, bias: Array) -> Span:
        target = Span.new(len(bias), floats=True)
        fields = *weights.shape, 0, weights.T.astype(np.float32), bias.astype(np.float32)
        return self._layer("small last layer, kept in float", v3.FullyConnected, source, target, *fields)

    def _by_rows(self, purpose: str, kind: Callable[..., Any], source: Span, target: Span, row: int) -> Span:
        if source.count > MOST_ROWS * row:
            raise Refusal(f"kmodel v3 would need a {purpose} layer for each of {source.count // row:,} rows")
        for first in range(0, source.count, row):
            self._layer(purpose, kind, source.part(first, row), target.part(first, row), row)
        return target

    def softmax(self, source: Span, target: Span, row: int, floor: float) -> Span:
        if floor < _SAFE_LOGIT:
            if source.count > min(row, _LONGEST_CENTRED_ROW):
                raise Refusal(f"its logits may all lie below {_SAFE_LOGIT:.0f}, where the softmax of kmodel v3 fails")
            source = self.dense(source, np.eye(row) - 1 / row, np.zeros(row))
            self.program.steps[-1].purpose = "centre the logits, so that softmax cannot underflow"
        return self._by_rows("softmax", v3.Softmax, source, target, row)

    def logistic(self, source: Span, target: Span) -> Span:
        return self._layer("sigmoid", v3.Logistic, source, target, source.count)

    def l2_normalize(self, source: Span, target: Span, row: int) -> Span:
        return self._by_rows("L2 normalisation", v3.L2Normalization, source, target, row)


def _undilated(window: Window) -> tuple[Pair, Pair, Pair]:
    if window.span != window.size:
        raise Refusal("kmodel v3 has no dilated pooling")
    return window.size, window.stride, (window.padding[0][0], window.padding[1][0])
