"""kmodel v4: nodes in execution order, over a constant pool, main memory and KPU RAM. Images are N, C, H, W."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kpu
from firmware_sim.formats.bodies import ALIGNMENT, append_layers, read_bodies, read_table
from firmware_sim.formats.records import I32, Buffer, Counted, Numbers, Reader, Record, Struct, align
from firmware_sim.kernels import Array

MAGIC = b"LDMK"
VERSION = 4
FLOAT_MAX = float(np.finfo(np.float32).max)
NO_CLAMP = (-FLOAT_MAX, FLOAT_MAX)
TABLE_ALIGNMENT = 256

Memory = IntEnum("Memory", "CONSTANT MAIN KPU", start=0)
DataType = IntEnum("DataType", "FLOAT32 UINT8", start=0)
BinaryOp = IntEnum("BinaryOp", "ADD SUB MUL DIV MIN MAX", start=0)
ReduceOp = IntEnum("ReduceOp", "MEAN MIN MAX SUM", start=0)
UnaryOp = IntEnum("UnaryOp", "ABS CEIL COS EXP FLOOR LOG NEG RSQRT SIN SQUARE", start=0)


class Instruction(IntEnum):
    """The bytecode of NnilUnaryMethod, a stack machine that runs once per element."""

    NOP = 0x00
    DUP = 0x01
    POP = 0x02
    LOAD_INPUT = 0x03
    LOAD_0 = 0x04
    LOAD_1 = 0x05
    LOAD_CONSTANT = 0x06  # an f32 follows
    UNARY = 0x20  # plus a UnaryOp
    BINARY = 0x40  # plus a BinaryOp
    CLAMP = 0x80  # value, low, high
    RETURN = 0xA0


Shape = Annotated[tuple[int, ...], Struct("4i")]  # lower ranks get leading ones
Pair = Annotated[tuple[int, int], Struct("2i")]
Clamp = Annotated[tuple[float, float], Struct("2f")]


class Range(Record):
    """Start and size are in bytes, in KPU RAM too."""

    memory: Memory
    datatype: DataType
    start: int
    size: int


class Window(Record):
    """Taps outside the input are skipped. The last three pairs are (vertical, horizontal)."""

    vertical_padding: Pair
    horizontal_padding: Pair
    size: Pair
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)


class Rescale(Record):
    offset: I32
    mul: I32
    shift: I32


class Requantization(Record):
    """y = round(sum((x + input_offset) * (w + filter_offset)) * mul / 2**shift) + output_offset."""

    input_offset: I32
    filter_offset: I32
    mul: I32
    shift: I32
    output_offset: I32


class _Unary(Record):
    source: Range
    target: Range


class _Binary(Record):
    a: Range
    b: Range
    target: Range


class Broadcast(_Binary):
    op: BinaryOp
    a_shape: Shape
    b_shape: Shape
    out_shape: Shape


class Binary(Broadcast):
    clamp: Clamp = NO_CLAMP


class QuantizedBinary(Broadcast):
    a_rescale: Rescale  # the offset is added before scaling
    b_rescale: Rescale
    output_rescale: Rescale  # the offset is added after scaling


class Concat(Record):
    """Each of `outer_size` rounds appends `inner_size * dims[i]` bytes of every input i."""

    target: Range
    inner_size: I32
    outer_size: I32
    sources: Annotated[tuple[Range, ...], Counted(Range)]
    dims: Annotated[Array, Numbers("<i4", lambda node: (len(node.sources),))]


def _filters(node: Any, outputs: int) -> tuple[int, ...]:
    if node.groups < 1 or node.in_shape[1] % node.groups or outputs % node.groups:
        raise FirmwareError(f"{node.groups} groups do not divide {node.in_shape[1]} inputs and {outputs} outputs")
    return outputs, node.in_shape[1] // node.groups, *node.window.size


class _Convolution(_Unary):
    in_shape: Shape
    groups: I32
    out_channels: I32
    window: Window


class Conv2D(_Convolution):
    clamp: Clamp
    weights: Annotated[Array, Numbers("<f4", lambda node: _filters(node, node.out_channels))]
    bias: Annotated[Array, Numbers("<f4", lambda node: (node.out_channels,))]


class QuantizedConv2D(_Convolution):
    requantization: Requantization
    bias: Annotated[Array, Numbers("<i4", lambda node: (node.out_channels,))]
    weights: Annotated[Array, Numbers("u1", lambda node: _filters(node, node.out_channels))]


class Conv2DTranspose(_Unary):
    in_shape: Shape
    out_shape: Shape
    groups: I32
    window: Window
    clamp: Clamp
    weights: Annotated[Array, Numbers("<f4", lambda node: _filters(node, node.out_shape[1]))]
    bias: Annotated[Array, Numbers("<f4", lambda node: (node.out_shape[1],))]  # the firmware never adds it


class Quantize(_Unary):
    zero_point: I32
    scale: float  # codes per real unit


class Dequantize(_Unary):
    zero_point: I32
    scale: float  # codes per real unit


class _Product(_Binary):
    a_rows: I32
    a_cols: I32
    b_cols: I32


class MatMul(_Product):
    clamp: Clamp
    bias: Annotated[Array, Numbers("<f4", lambda node: (node.b_cols,))]


class QuantizedMatMul(_Product):
    requantization: Requantization
    bias: Annotated[Array, Numbers("<i4", lambda node: (node.b_cols,))]


class Pad(_Unary):
    in_shape: Shape
    paddings: Annotated[Array, Numbers("<i4", lambda node: (4, 2))]  # negative amounts crop
    value: Annotated[bytes, Struct("4x4s")]  # one element's bytes


class Reduce(_Unary):
    op: ReduceOp
    in_shape: Shape
    out_shape: Shape
    initial: float


class ReduceWindow2D(_Unary):
    op: ReduceOp
    in_shape: Shape
    window: Window
    initial: float
    clamp: Clamp = NO_CLAMP


class MemoryCopy(_Unary):
    """Copies whole groups of four bytes, and loses the rest."""


class ResizeImage(_Unary):
    in_shape: Shape
    size: Pair
    nearest: int  # 0 is bilinear
    align_corners: Annotated[bool, Struct("?3x")] = False


class Softmax(_Unary):
    inner_size: I32
    outer_size: I32
    beta: float = 1.0


class Transpose(_Unary):
    in_shape: Shape
    permutation: Shape


class StridedSlice(_Unary):
    in_shape: Shape
    begin: Shape
    end: Shape
    strides: Shape
    masks: Annotated[tuple[int, ...], Struct("5i")] = (0,) * 5  # the firmware ignores them


class Unary(_Unary):
    op: UnaryOp


class TableLookup1D(Record):
    source: Range
    table: Range
    target: Range


class _Remainder:
    def read(self, reader: Reader, earlier: Any) -> bytes:
        return bytes(reader.take(reader.end - reader.position))

    def pack(self, value: bytes, earlier: Any) -> bytes:
        return value


class NnilUnaryMethod(_Unary):
    bytecode: Annotated[bytes, _Remainder()]


class _CpuConvolution(_Unary):
    """The nodes whose names start with Cpu work on N, H, W, C tensors. Their quantized forms subtract the offsets."""

    in_shape: Shape
    out_channels: I32
    window: Window


class CpuConv2D(_CpuConvolution):
    clamp: Clamp
    weights: Annotated[Array, Numbers("<f4", lambda node: (node.out_channels, *node.window.size, node.in_shape[3]))]
    bias: Annotated[Array, Numbers("<f4", lambda node: (node.out_channels,))]


class CpuQuantizedConv2D(_CpuConvolution):
    requantization: Requantization
    weights: Annotated[Array, Numbers("u1", lambda node: (node.out_channels, *node.window.size, node.in_shape[3]))]
    bias: Annotated[Array, Numbers("<i4", lambda node: (node.out_channels,))]


class _CpuDepthwise(_Unary):
    in_shape: Shape
    window: Window


class CpuDepthwiseConv2D(_CpuDepthwise):
    clamp: Clamp
    weights: Annotated[Array, Numbers("<f4", lambda node: (node.in_shape[3], *node.window.size))]
    bias: Annotated[Array, Numbers("<f4", lambda node: (node.in_shape[3],))]


class CpuQuantizedDepthwiseConv2D(_CpuDepthwise):
    requantization: Requantization
    weights: Annotated[Array, Numbers("u1", lambda node: (node.in_shape[3], *node.window.size))]
    bias: Annotated[Array, Numbers("<i4", lambda node: (node.in_shape[3],))]


class CpuReduceWindow2D(ReduceWindow2D):
    pass


class KpuUpload(_Unary):
    in_shape: Shape


@dataclass(frozen=True, eq=False)
class KpuConv2D:
    """A KPU layer, run on `batches` maps that follow each other. With a target, the result is also copied there."""

    layer: kpu.Layer
    target: Range | None = None
    batches: int = 1


Node = Record | KpuConv2D

OPCODES: dict[int, type[Node]] = {
    0x00: Binary,
    0x01: Concat,
    0x02: Conv2D,
    0x03: Dequantize,
    0x04: MatMul,
    0x05: Pad,
    0x06: Quantize,
    0x07: Reduce,
    0x08: ReduceWindow2D,
    0x09: MemoryCopy,
    0x0A: ResizeImage,
    0x0B: Softmax,
    0x0C: Transpose,
    0x0D: StridedSlice,
    0x0E: Unary,
    0x0F: QuantizedConv2D,
    0x10: QuantizedMatMul,
    0x11: QuantizedBinary,
    0x12: TableLookup1D,
    0x13: Conv2DTranspose,
    0x14: NnilUnaryMethod,
    0x1001: CpuConv2D,
    0x1002: CpuDepthwiseConv2D,
    0x1003: CpuReduceWindow2D,
    0x1004: CpuQuantizedConv2D,
    0x1005: CpuQuantizedDepthwiseConv2D,
    0x2001: KpuUpload,
    0x2002: KpuConv2D,
}
OPCODE_IDS = {record: number for number, record in OPCODES.items()}


@dataclass(frozen=True, eq=False)
class KModel:
    layers: tuple[Node, ...]
    inputs: tuple[Range, ...]
    input_shapes: tuple[tuple[int, ...], ...]
    outputs: tuple[Range, ...]
    main_memory: int
    constants: bytes = b""
    bodies: tuple[range, ...] = ()  # where each node lies in the file; set only by `loads`


class _Header(Record):
    magic: Annotated[bytes, Struct("4s")]
    version: int
    flags: int
    target: int
    constants: int
    main_memory: int
    nodes: int
    inputs: int
    outputs: int
    reserved: int = 0


class _KpuHead(Record):
    target: Range
    batches: Annotated[int, Struct("i4x")]


_K210 = 1  # the header's target


def loads(data: Buffer) -> KModel:
    """Bytes after the last body are ignored. Arrays are views of `data`."""
    reader = Reader(data)
    header = _Header.read(reader)
    if header.magic != MAGIC or header.version != VERSION or header.target > _K210:
        raise FirmwareError(f"not a kmodel v4 for the K210: version {header.version}, target {header.target}")
    inputs = Range.read_many(reader, header.inputs)
    shapes = tuple(map(tuple, reader.array("<i4", (header.inputs, 4)).tolist()))
    outputs = Range.read_many(reader, header.outputs)
    constants = bytes(reader.take(header.constants))
    opcodes, bodies = read_table(reader, header.nodes)
    nodes = read_bodies(reader, opcodes, bodies, _read)
    return KModel(nodes, inputs, shapes, outputs, header.main_memory, constants, bodies)


def dumps(model: KModel) -> bytes:
    constants = model.constants.ljust(align(len(model.constants), ALIGNMENT), b"\0")
    counts = len(model.layers), len(model.inputs), len(model.outputs)
    head = [
        _Header(MAGIC, VERSION, 0, _K210, len(constants), model.main_memory, *counts).pack(),
        *(source.pack() for source in model.inputs),
        np.array(model.input_shapes, "<i4").reshape(len(model.inputs), 4).tobytes(),
        *(output.pack() for output in model.outputs),
        constants,
    ]
    return append_layers(b"".join(head), model.layers, [OPCODE_IDS[type(node)] for node in model.layers], _pack)


def _read(opcode: int, body: Reader) -> Node:
    if opcode not in OPCODES:
        raise FirmwareError(f"no firmware executes opcode {opcode:#x}; a board would wait for ever")
    record = OPCODES[opcode]
    if issubclass(record, Record):
        return record.read(body)
    head = _KpuHead.read(body)
    registers = kpu.Registers.read(body)
    geometry = registers.geometry()
    # In the file, the three address fields hold the length of the padding before their block.
    body.take(registers.bwsx_base_addr)
    batch_norm_at, batch_norm = body.position, kpu.BatchNorm.read(body, geometry.out_channels)
    body.take(registers.active_addr)
    activation_at, activation = body.position, kpu.Activation.read(body)
    body.take(registers.para_start_addr)
    offsets = kpu.Offsets(body.position, batch_norm_at, activation_at)
    layer = kpu.Layer(registers, body.array("u1", geometry.weights_shape), batch_norm, activation, offsets)
    return KpuConv2D(layer, head.target if head.target.size else None, head.batches)


def _pack(node: Node, position: int) -> bytes:
    if isinstance(node, Record):
        return node.pack()
    if node.layer.weights.itemsize != 1:
        raise FirmwareError("kmodel v4 has no 16-bit weights")
    head = _KpuHead(node.target or Range(Memory.CONSTANT, DataType.FLOAT32, 0, 0), node.batches).pack()
    weights, batch_norm, activation = node.layer.blocks()
    start = position + len(head) + len(node.layer.registers.pack())
    blocks, gaps = b"", []
    for block in (batch_norm, activation, weights):
        gaps.append(-(start + len(blocks)) % TABLE_ALIGNMENT)
        blocks += bytes(gaps[-1]) + block
    registers = node.layer.registers._replace(
        bwsx_base_addr=gaps[0], active_addr=gaps[1], para_start_addr=gaps[2], send_data_out=int(bool(node.target))
    )
    return head + registers.pack() + blocks
