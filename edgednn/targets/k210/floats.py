"""The CPU steps that work on floats: the input's normalisation, averages, resizing and the outputs' tail."""

import math

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, QuantParams, ops
from edgednn.targets.k210 import front_end, packed
from edgednn.targets.k210.cpu import FLOAT_CHUNK
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.ops import Dequantize, Logistic
from edgednn.targets.k210.packed import Packed
from edgednn.targets.k210.program import Span
from edgednn.targets.k210.tensors import Tensors
from edgednn.targets.k210.v4 import CpuV4
from firmware_sim.kernels import Array


def compute(tensors: Tensors, node: Node) -> Packed:
    match node.op:
        case front_end.Analysed(prelude=prelude):
            if not isinstance(tensors.cpu, CpuV4):
                raise Refusal("kmodel v3 has no float arithmetic for its front end")
            tensors.samples = tensors.cpu.receive(prelude.length * prelude.channels)
            planes = front_end.features(tensors.cpu, tensors.samples, prelude)
            return packed.reshape(
                tensors.cpu, Packed(planes, (prelude.frames, node.size // prelude.frames)), node.shape
            )
        case ops.Input():
            return Packed(tensors.cpu.receive(node.size), node.shape, planar=False)
        case ops.Affine():
            # The `Requantize` that follows applies it.
            return tensors.floats(node.inputs[0])
        case Dequantize(units):
            qparams = tensors.qparams_of[node.inputs[0]]
            scaled = QuantParams(qparams.scale * units.scale, qparams.zero_point)
            return Packed(tensors.cpu.dequantize_onto(tensors.planes(node.inputs[0]), scaled, units.shift), node.shape)
        case ops.AveragePool():
            return Packed(average(tensors, node, np.ones(node.shape[-1])), node.shape)
    operands = [tensors.floats(source) for source in node.inputs]
    x = operands[0]
    match node.op:
        case ops.Conv():
            weights, bias = tensors.quantized.float_weights[node]
            rows = x.stored(np.arange(x.span.count).reshape(x.shape))
            return Packed(tensors.cpu.dense(x.span, weights.reshape(len(rows), -1)[rows], bias), node.shape)
        case ops.MatMul(inner):
            swapped = packed.transpose(tensors.cpu, operands[1], (0, 2, 1))
            a, b = (packed.in_layout(tensors.cpu, operand, planar=False).span for operand in (x, swapped))
            return Packed(tensors.cpu.matmul(a, b, node.shape, inner), node.shape, planar=False)
        case ops.Resize():
            return resize(tensors, node, packed.in_layout(tensors.cpu, x, planar=True).span)
        case Logistic():
            return Packed(tensors.cpu.logistic(x.span, _overwritable(tensors, node, x)), node.shape, x.planar)
        case ops.Softmax() | ops.L2Normalize():
            x = packed.in_layout(tensors.cpu, x, planar=False)
            spans, row = (x.span, _overwritable(tensors, node, x)), node.shape[-1]
            if isinstance(node.op, ops.L2Normalize):
                return Packed(tensors.cpu.l2_normalize(*spans, row), node.shape, planar=False)
            floor = _floor(tensors, node.inputs[0], row)
            return Packed(tensors.cpu.softmax(*spans, row, floor), node.shape, planar=False)
    return packed.move(tensors.cpu, node, operands)


def _overwritable(tensors: Tensors, node: Node, operand: Packed) -> Span:
    """Floats that were dequantized for this node alone can take its result."""
    return operand.span if node.inputs[0] in tensors.qparams_of else Span.new(node.size, floats=True)


def _floor(tensors: Tensors, node: Node, row: int) -> float:
    """A bound that the largest value of each row is sure to reach."""
    if qparams := tensors.qparams_of.get(node):
        return -qparams.zero_point * float(qparams.scale.max())
    if isinstance(node.op, ops.Move | ops.AveragePool):
        return min(_floor(tensors, source, row if isinstance(node.op, ops.Reshape) else 0) for source in node.inputs)
    if not isinstance(node.op, ops.Conv) or node.size != row:
        return -math.inf
    source = node.inputs[0]
    while source not in tensors.qparams_of and isinstance(source.op, ops.Reshape | ops.AveragePool):
        (source,) = source.inputs
    qparams = tensors.qparams_of.get(source)
    if qparams is None or len(qparams.scale) != node.inputs[0].shape[-1]:
        return -math.inf
    # The largest logit is at least the mean one, whose weights nearly cancel.
    weights, bias = (values.mean(axis=-1) for values in tensors.quantized.float_weights[node])
    extremes = [weights * qparams.scale * (code - qparams.zero_point) for code in (0, 255)]
    return float(np.minimum(*extremes).sum() + bias)


def quantize(tensors: Tensors, node: Node) -> Packed:
    (x,), qparams = node.inputs, tensors.qparams_of[node]
    scale, shift = (x.op.scale, x.op.shift) if isinstance(x.op, ops.Affine) else (np.ones(()), np.zeros(()))
    planes = packed.in_layout(tensors.cpu, tensors.floats(x), planar=True)
    gain, offset = planes.stored(scale / qparams.scale), planes.stored(shift / qparams.scale + qparams.zero_point)
    return Packed(tensors.cpu.quantize(planes.span, gain, offset), node.shape)


def resize(tensors: Tensors, node: Node, planes: Span) -> Packed:
    op, (x,) = node.op_as(ops.Resize), node.inputs
    return Packed(tensors.cpu.resize(planes, as_map(x.shape), op), node.shape)


def average(tensors: Tensors, node: Node, unit: Array) -> Span:
    """The averages as floats, in the given unit for each channel."""
    (x,), window = node.inputs, node.op_as(ops.AveragePool).window
    shape, planes, qparams = as_map(x.shape), tensors.planes(x), tensors.qparams_of[x]
    pixels = shape.height * shape.width
    # An even number of channels keeps each chunk's floats aligned, so that they can lie side by side.
    chunk = max(FLOAT_CHUNK // pixels // 2, 1) * 2
    results = []
    for first in range(0, shape.channels, chunk):
        part = QuantParams((qparams.scale / unit)[first : first + chunk], qparams.zero_point)
        source = planes.part(first * pixels, len(part.scale) * pixels)
        results.append(tensors.cpu.average(source, shape._replace(channels=len(part.scale)), window, part))
    return tensors.cpu.concatenate(results)
