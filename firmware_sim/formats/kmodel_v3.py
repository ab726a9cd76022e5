"""kmodel v3: a flat list of layers over one scratch buffer, main memory. Tensors are packed CHW.

`source`, `target`, `a` and `b` are byte addresses in main memory; `line` is an address in KPU RAM.
"""

import struct
from dataclasses import dataclass
from typing import Annotated, Any

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kpu
from firmware_sim.formats.bodies import append_layers, read_bodies, read_table
from firmware_sim.formats.records import I32, Buffer, Counted, Numbers, Reader, Record, Struct, align
from firmware_sim.kernels import Array

VERSION = 3


class _Reversed(Struct):
    """Shapes are stored as width, height, channels, and pairs as horizontal, vertical."""

    def read(self, reader: Reader, earlier: Any) -> Any:
        values = super().read(reader, earlier)[::-1]
        return kpu.Map(*values) if len(values) == 3 else values

    def pack(self, value: Any, earlier: Any) -> bytes:
        return super().pack(value[::-1], earlier)


Shape = Annotated[kpu.Map, _Reversed("3I")]
Pair = Annotated[tuple[int, int], _Reversed("2i")]  # (vertical, horizontal)


class Span(Record):
    """Bytes of main memory."""

    start: int
    size: int


class Add(Record):
    a: int
    b: int
    target: int
    count: int


class Rescale(Record):
    offset: I32
    mul: I32
    shift: I32


class QuantizedAdd(Record):
    """Works on whole groups of 8 bytes. Rounds wrongly wherever the sum is negative."""

    a: int
    b: int
    target: int
    count: int
    a_rescale: Rescale
    b_rescale: Rescale
    output_rescale: Rescale


class _Unary(Record):
    source: int
    target: int


class GlobalAveragePool(_Unary):
    pixels: int
    channels: int


class Pooling(_Unary):
    input: Shape
    output: Shape
    kernel: Pair
    stride: Pair
    padding: Pair  # before; a negative amount crops


class QuantizedMaxPool(Pooling):
    """With a 1x1 kernel, it crops, subsamples, or pads with byte 0."""


class AveragePool(Pooling):
    activation: int = 0  # no runtime applies it


class _Elementwise(_Unary):
    count: int


class Quantize(_Elementwise):
    scale: float
    bias: float  # the real value of byte 0


class Dequantize(_Elementwise):
    scale: float
    bias: float


class Requantize(_Elementwise):
    table: Annotated[Array, Numbers("u1", lambda layer: (256,))]


class L2Normalization(_Elementwise):
    pass


class Softmax(_Elementwise):
    pass


class Logistic(_Elementwise):
    pass


class Concat(Record):
    """MaixPy takes the result for floats."""

    target: int
    parts: Annotated[tuple[Span, ...], Counted(Span)]


class QuantizedConcat(Concat):
    """The same copy; MaixPy takes the result for bytes."""


class FullyConnected(_Unary):
    in_channels: int
    out_channels: int
    activation: int  # 1 is ReLU and 2 is ReLU6, but MaixPy ignores it
    weights: Annotated[Array, Numbers("<f4", lambda layer: (layer.out_channels, layer.in_channels))]
    bias: Annotated[Array, Numbers("<f4", lambda layer: (layer.out_channels,))]


class Flatten(_Unary):
    """CHW to HWC."""

    input: Shape


class QuantizedFlatten(Flatten):
    """Only MaixPy executes it."""


class ResizeNearest(_Unary):
    input: Shape
    size: Pair
    align_corners: int = 0  # no runtime applies it


class QuantizedResizeNearest(ResizeNearest):
    pass


class ChannelwiseDequantize(_Unary):
    channels: int
    pixels: int
    scale_and_bias: Annotated[Array, Numbers("<f4", lambda layer: (layer.channels, 2))]


class AddPadding(Record):
    """Puts a vector at pixel (0, 0) of a 4x4 map in KPU RAM."""

    source: int
    line: int
    channels: int


class RemovePadding(_Unary):
    """Takes every 16th byte: one pixel of a packed 4x4 map."""

    channels: int


class Upload(Record):
    source: int
    line: int
    input: Shape


@dataclass(frozen=True, eq=False)
class Conv:
    """A KPU layer. With a target, its result is also copied to main memory."""

    layer: kpu.Layer
    target: int | None = None


AnyLayer = Record | Conv

TYPES: dict[int, type[AnyLayer]] = {
    1: Add,
    2: QuantizedAdd,
    5: GlobalAveragePool,
    8: QuantizedMaxPool,
    9: AveragePool,
    11: Quantize,
    12: Dequantize,
    13: Requantize,
    14: L2Normalization,
    15: Softmax,
    16: Concat,
    17: QuantizedConcat,
    18: FullyConnected,
    20: Flatten,
    21: QuantizedFlatten,
    22: ResizeNearest,
    23: QuantizedResizeNearest,
    24: ChannelwiseDequantize,
    25: Logistic,
    10240: Conv,
    10241: AddPadding,
    10242: RemovePadding,
    10243: Upload,
}
TYPE_IDS = {record: number for number, record in TYPES.items()}


@dataclass(frozen=True, eq=False)
class KModel:
    layers: tuple[AnyLayer, ...]
    outputs: tuple[Span, ...]
    main_memory: int
    bodies: tuple[range, ...] = ()  # where each layer lies in the file; set only by `loads`


class _Header(Record):
    version: int
    flags: int
    arch: int
    layers: int
    lowest_line: int
    main_memory: int
    outputs: Annotated[tuple[Span, ...], Counted(Span)]


_EIGHT_BIT_WEIGHTS = 1  # in the header's flags
_MAIN_MEM_OUT = 1  # in the flags of a KPU layer
_FLAGS = struct.Struct("<I")  # every body starts with them
_CONV = struct.Struct("<5I")  # target, then the file offsets of registers, weights, batch norm and activation


def loads(data: Buffer) -> KModel:
    """Bytes after the last body are ignored. Arrays are views of `data`."""
    reader = Reader(data)
    header = _Header.read(reader)
    if header.version != VERSION or header.arch != 0:
        raise FirmwareError(f"not a kmodel v3 for the K210: version {header.version}, architecture {header.arch}")
    types, bodies = read_table(reader, header.layers)
    weight_bytes = 1 if header.flags & _EIGHT_BIT_WEIGHTS else 2

    def read(kind: int, body: Reader) -> AnyLayer:
        if kind not in TYPES:
            raise FirmwareError(f"no firmware executes layer type {kind}; a board would stop on a failed assertion")
        record = TYPES[kind]
        (flags,) = _FLAGS.unpack(body.take(_FLAGS.size))
        return record.read(body) if issubclass(record, Record) else _read_conv(body, flags, weight_bytes)

    return KModel(read_bodies(reader, types, bodies, read), header.outputs, header.main_memory, bodies)


def dumps(model: KModel) -> bytes:
    convolutions = [layer.layer for layer in model.layers if isinstance(layer, Conv)]
    widths = {layer.weights.itemsize for layer in convolutions}
    if len(widths) > 1:
        raise FirmwareError("the KPU layers of one kmodel cannot mix 8-bit and 16-bit weights")
    lines = [min(layer.registers.image_src_addr, layer.registers.image_dst_addr) for layer in convolutions]
    flags, lowest_line = 0 if 2 in widths else _EIGHT_BIT_WEIGHTS, min(lines, default=kpu.RAM_LINES)
    header = _Header(VERSION, flags, 0, len(model.layers), lowest_line, model.main_memory, model.outputs)
    return append_layers(header.pack(), model.layers, [TYPE_IDS[type(layer)] for layer in model.layers], _pack)


def _read_conv(body: Reader, flags: int, weight_bytes: int) -> Conv:
    target, at, *blocks = _CONV.unpack(body.take(_CONV.size))
    offsets = kpu.Offsets(*blocks)
    registers = kpu.Registers.read(Reader(body.data, at))
    geometry = registers.geometry(weight_bytes)
    weights = Reader(body.data, offsets.weights).array(f"<u{weight_bytes}", geometry.weights_shape)
    batch_norm = kpu.BatchNorm.read(Reader(body.data, offsets.batch_norm), geometry.out_channels)
    activation = kpu.Activation.read(Reader(body.data, offsets.activation))
    layer = kpu.Layer(registers, weights, batch_norm, activation, offsets)
    return Conv(layer, target if flags & _MAIN_MEM_OUT else None)


def _pack(layer: AnyLayer, position: int) -> bytes:
    if isinstance(layer, Record):
        return _FLAGS.pack(0) + layer.pack()
    start = position + _FLAGS.size + _CONV.size
    blocks, offsets = b"", []
    contents = (layer.layer.registers.pack(), *layer.layer.blocks())
    for block, alignment in zip(contents, (8, *kpu.BLOCK_ALIGNMENT), strict=True):
        offsets.append(align(start + len(blocks), alignment))
        blocks = blocks.ljust(offsets[-1] - start, b"\0") + block
    flags = 0 if layer.target is None else _MAIN_MEM_OUT
    return _FLAGS.pack(flags) + _CONV.pack(layer.target or 0, *offsets) + blocks
