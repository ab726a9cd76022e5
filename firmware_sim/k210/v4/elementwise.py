"""The v4 nodes that work element by element, and softmax."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.k210 import steps
from firmware_sim.k210.arithmetic import ONE, exp, fma, ordered_sum, roundf, saturate
from firmware_sim.k210.memory import BYTE, FLOAT
from firmware_sim.k210.program import LoadedLayer
from firmware_sim.k210.v4.arithmetic import BINARY, UNARY, checked_shift, clamp, rescale
from firmware_sim.k210.v4.bytecode import Bytecode
from firmware_sim.k210.v4.operands import layer_of, tensor, whole
from firmware_sim.kernels import Array

_LIBRARY_CALL = 50
_CALLS_LIBRARY = (v4.UnaryOp.COS, v4.UnaryOp.EXP, v4.UnaryOp.LOG, v4.UnaryOp.SIN)


def _mapping(
    node: Any, types: tuple[np.dtype[Any], np.dtype[Any]], compute: Callable[[Array], Array], instructions: int
) -> LoadedLayer:
    source = whole(node.source, types[0])
    step = steps.elementwise([source], tensor(node.target, source.shape, types[1]), compute)
    return LoadedLayer([step], source.shape, instructions * source.elements)


@layer_of.register
def _quantize(node: v4.Quantize) -> LoadedLayer:
    def compute(x: Array) -> Array:
        scaled = fma(x, node.scale, np.float32(node.zero_point))
        rounded = np.rint(scaled)
        # The firmware works in pairs, and truncates an odd last element.
        if x.shape[1] % 2:
            rounded[:, -1] = roundf(scaled[:, -1])
        return saturate(rounded)

    return _mapping(node, (FLOAT, BYTE), compute, 9)


@layer_of.register
def _dequantize(node: v4.Dequantize) -> LoadedLayer:
    def compute(x: Array) -> Array:
        step = ONE / np.float32(node.scale)
        return fma(np.arange(256), step, np.float32(-node.zero_point) * step).take(x)

    return _mapping(node, (BYTE, FLOAT), compute, 6)


@layer_of.register
def _unary(node: v4.Unary) -> LoadedLayer:
    return _mapping(node, (FLOAT, FLOAT), UNARY[node.op], 8 + _LIBRARY_CALL * (node.op in _CALLS_LIBRARY))


@layer_of.register
def _bytecode(node: v4.NnilUnaryMethod) -> LoadedLayer:
    code = Bytecode(node.bytecode)
    layer = _mapping(node, (FLOAT, FLOAT), code, 44 * len(code.operations))
    # Without a return, the target keeps what it held.
    return layer if code.returns else layer._replace(steps=[], result=layer.results)


@layer_of.register
def _table_lookup(node: v4.TableLookup1D) -> LoadedLayer:
    if node.source.datatype is not v4.DataType.UINT8:
        raise FirmwareError("its input is not declared uint8, so a board would wait for ever")
    source = whole(node.source)

    def compute(x: Array, table: Array) -> Array:
        return table.take(x) if len(table) == 1 else np.take_along_axis(table, x, axis=1)

    operands, target = [source, tensor(node.table, [256], BYTE)], tensor(node.target, source.shape, BYTE)
    step = steps.computed(
        operands,
        target,
        compute,
        lambda mask: [mask, np.ones(256, bool)],
        lambda operand: np.arange(source.elements) * (operand == 0),
    )
    return LoadedLayer([step], source.shape, 9 * source.elements)


@layer_of.register
def _softmax(node: v4.Softmax) -> LoadedLayer:
    def compute(x: Array) -> Array:
        powers = exp((x - x.max(axis=-1, keepdims=True)) * np.float32(node.beta))
        result: Array = powers / ordered_sum(powers)
        return result

    shape = node.outer_size, node.inner_size
    step = steps.rowwise(tensor(node.source, shape, FLOAT), tensor(node.target, shape, FLOAT), shape[0], compute)
    return LoadedLayer([step], shape, (27 + _LIBRARY_CALL) * math.prod(shape))


@layer_of.register
def _binary(node: v4.Binary) -> LoadedLayer:
    return _broadcast(node, FLOAT, lambda a, b: clamp(BINARY[node.op](a, b), *node.clamp), 24, 214)


@layer_of.register
def _quantized_binary(node: v4.QuantizedBinary) -> LoadedLayer:
    for scaling in (node.a_rescale, node.b_rescale, node.output_rescale):
        checked_shift(scaling.shift)

    def table() -> Array:
        a, b = (rescale(np.arange(256) + it.offset, it.mul, it.shift) for it in (node.a_rescale, node.b_rescale))
        combined = _divide(a[:, None], b) if node.op is v4.BinaryOp.DIV else BINARY[node.op](a[:, None], b)
        return saturate(
            rescale(combined, node.output_rescale.mul, node.output_rescale.shift) + node.output_rescale.offset
        )

    return _broadcast(node, BYTE, steps.tabulated(table), 55, 261)


def _divide(a: Array, b: Array) -> Array:
    """Meant to round, which it does when the signs agree. On RISC-V, dividing by zero gives -1."""
    return np.where(b == 0, -1, np.trunc((a + np.trunc(b / 2).astype(np.int32)) / b)).astype(np.int64)


def _broadcast(
    node: v4.Broadcast, dtype: np.dtype[Any], combine: Callable[[Array, Array], Array], flat_cost: int, cost: int
) -> LoadedLayer:
    shapes = node.a_shape, node.b_shape
    operands = [tensor(node.a, node.a_shape, dtype), tensor(node.b, node.b_shape, dtype)]
    if node.a_shape == node.b_shape:
        target = tensor(node.target, node.a_shape, dtype)
        return LoadedLayer([steps.elementwise(operands, target, combine)], node.a_shape, flat_cost * target.elements)
    target = tensor(node.target, node.out_shape, dtype)

    def stretched(x: Array, shape: tuple[int, ...]) -> Array:
        # Beyond an operand's extent, the firmware takes its index 0.
        x = x.reshape(-1, *shape)
        for axis, (extent, wanted) in enumerate(zip(shape, node.out_shape, strict=True), start=1):
            if extent not in (1, wanted):
                x = x.take(np.arange(wanted) * (np.arange(wanted) < extent), axis=axis)
        return np.broadcast_to(x, (len(x), *node.out_shape))

    def index(shape: tuple[int, ...]) -> Array:
        return stretched(np.arange(math.prod(shape)), shape).ravel()

    step = steps.computed(
        operands,
        target,
        lambda a, b: combine(stretched(a, shapes[0]), stretched(b, shapes[1])),
        lambda mask: [np.bincount(index(shape)[mask], minlength=math.prod(shape)) > 0 for shape in shapes],
        lambda operand: index(shapes[operand]),
    )
    return LoadedLayer([step], node.out_shape, cost * target.elements)
