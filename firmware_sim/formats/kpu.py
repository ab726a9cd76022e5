"""One KPU layer as both kmodel versions store it: geometry, registers, weights and tables.

Field names are those of the vendor's driver. docs/hardware.md explains the arithmetic and the limits.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import Reader
from firmware_sim.kernels import Array

LINE_BYTES = 64
RAM_LINES = 32768
RAM_BYTES = RAM_LINES * LINE_BYTES

# The safe envelope: what published models use or a vendor compiler emits. Some register fields allow more.
MIN_SIDE = 4
MAX_WIDTH = 512
MAX_HEIGHT = 256
MAX_CHANNELS = 1024
MAX_OUTPUT_PIXELS = 65536
MAX_LOADS = 64
MAX_NORM_SHIFT = 15
MAX_NORM_ADD = 2**31 - 1
MAX_ACTIVATION_SHIFT = 43
VALUE_LIMIT = 2**35  # what enters the activation must lie in [-VALUE_LIMIT, VALUE_LIMIT)

SEGMENTS = 16
WEIGHTS_PER_LOAD = 30720
WEIGHT_BUFFER_BYTES = 36864


class Map(NamedTuple):
    """The shape of a feature map, and how KPU RAM holds it: narrow maps put several channels side by side."""

    channels: int
    height: int
    width: int

    @property
    def size(self) -> int:
        return self.channels * self.height * self.width

    @property
    def channels_per_line(self) -> int:
        return 4 if self.width <= 16 else 2 if self.width <= 32 else 1

    @property
    def lines_per_row(self) -> int:
        return -(-self.width // LINE_BYTES)

    @property
    def lines_per_group(self) -> int:
        """Lines taken by `channels_per_line` channels."""
        return self.lines_per_row * self.height

    @property
    def lines(self) -> int:
        return -(-self.channels // self.channels_per_line) * self.lines_per_group

    def offset(self, channel: Any, row: Any = 0, column: Any = 0) -> Any:
        """Bytes from the start of the map to an element; the arguments may be arrays."""
        group, slot = divmod(channel, self.channels_per_line)
        line = group * self.lines_per_group + row * self.lines_per_row
        return line * LINE_BYTES + slot * (LINE_BYTES // self.channels_per_line) + column


class Pool(IntEnum):
    NONE = 0
    MAX_2 = 1
    MEAN_2 = 2
    MAX_4 = 3
    MEAN_4 = 4
    TOP_LEFT_2 = 5
    TOP_RIGHT_2 = 6
    TOP_LEFT_4 = 7
    MEAN_2_STRIDE_1 = 8
    MAX_2_STRIDE_1 = 9

    @property
    def stride(self) -> int:
        return (1, 2, 2, 4, 4, 2, 2, 4, 1, 1)[self]


@dataclass(frozen=True)
class Geometry:
    """All that the hardware-only register fields depend on."""

    input: Map
    out_channels: int
    kernel: int = 1
    depthwise: bool = False
    pool: Pool = Pool.NONE
    weight_bytes: int = 1

    @property
    def output(self) -> Map:
        return Map(self.out_channels, self.input.height // self.pool.stride, self.input.width // self.pool.stride)

    @property
    def weights_shape(self) -> tuple[int, int, int, int]:
        return self.out_channels, 1 if self.depthwise else self.input.channels, self.kernel, self.kernel

    @property
    def weights_per_output(self) -> int:
        return self.weights_shape[1] * self.kernel**2

    @property
    def macs(self) -> int:
        return self.input.height * self.input.width * self.out_channels * self.weights_per_output

    @property
    def channels_per_load(self) -> int:
        """How many output channels' weights the KPU fetches at a time."""
        if self.depthwise:
            return self.out_channels
        channels = min(self.out_channels, WEIGHTS_PER_LOAD // self.weights_per_output)
        if self.kernel == 1 and self.weight_bytes == 1:
            # On the chip, each eight weights of a 1x1 kernel take the nine bytes of a 3x3 one.
            channels = min(channels, (WEIGHT_BUFFER_BYTES - 1) // (9 * -(-self.input.channels // 8)))
        return max(channels, 1)

    @property
    def loads(self) -> int:
        return -(-self.out_channels // self.channels_per_load)

    def problems(self) -> list[str]:
        """Each way in which the layer leaves the safe envelope."""
        source, output = self.input, self.output
        ranges = [
            ("input width", source.width, MIN_SIDE, MAX_WIDTH),
            ("input height", source.height, MIN_SIDE, MAX_HEIGHT),
            ("number of input channels", source.channels, 1, MAX_CHANNELS),
            ("output width", output.width, MIN_SIDE, MAX_WIDTH),
            ("output height", output.height, MIN_SIDE, MAX_HEIGHT),
            ("number of output channels", output.channels, 1, MAX_CHANNELS),
            ("number of output pixels", output.height * output.width, 0, MAX_OUTPUT_PIXELS),
            ("number of weight loads", self.loads, 1, MAX_LOADS),
            ("number of KPU RAM lines for input and output", source.lines + output.lines, 0, RAM_LINES),
        ]
        rules = [
            (self.kernel in (1, 3), f"the kernel is {self.kernel}x{self.kernel}; the KPU takes 1x1 and 3x3"),
            (not self.depthwise or self.pool is Pool.NONE, "a depthwise layer cannot pool"),
            (not self.depthwise or source.channels == output.channels, "a depthwise layer keeps its channel count"),
            (self.pool is not Pool.TOP_LEFT_4, "no published model or vendor compiler uses pool type 7"),
        ]
        return [
            f"the {name} is {value:,}; the KPU takes {low:,} to {high:,}"
            for name, value, low, high in ranges
            if not low <= value <= high
        ] + [problem for holds, problem in rules if not holds]


class Bits(NamedTuple):
    """Where a field lies among 64-bit words."""

    word: int
    bit: int
    width: int
    signed: bool = False

    def extract(self, word: Any) -> Any:
        value = (word >> self.bit) & ((1 << self.width) - 1)
        return value - (value >> (self.width - 1) << self.width) if self.signed else value

    def place(self, name: str, value: Any) -> Any:
        field = (value & ((1 << self.width) - 1)) << self.bit
        if np.any(self.extract(field) != value):
            raise FirmwareError(f"{name} = {value} does not fit the KPU's {self.width}-bit field")
        return field


def _layout(record: Any) -> dict[str, Bits]:
    annotations = record.__annotations__.items()
    return {name: kind.__metadata__[0] for name, kind in annotations if hasattr(kind, "__metadata__")}


class Registers(NamedTuple):
    """The twelve words that start a layer. Counts and sizes are stored minus one, except para_size."""

    int_en: Annotated[int, Bits(0, 0, 1)] = 0
    ram_flag: Annotated[int, Bits(0, 1, 1)] = 0
    full_add: Annotated[int, Bits(0, 2, 1)] = 0
    depth_wise_layer: Annotated[int, Bits(0, 3, 1)] = 0
    image_src_addr: Annotated[int, Bits(1, 0, 15)] = 0
    image_dst_addr: Annotated[int, Bits(1, 32, 15)] = 0
    i_ch_num: Annotated[int, Bits(2, 0, 10)] = 0
    o_ch_num: Annotated[int, Bits(2, 32, 10)] = 0
    o_ch_num_coef: Annotated[int, Bits(2, 48, 10)] = 0
    i_row_wid: Annotated[int, Bits(3, 0, 10)] = 0
    i_col_high: Annotated[int, Bits(3, 10, 9)] = 0
    o_row_wid: Annotated[int, Bits(3, 32, 10)] = 0
    o_col_high: Annotated[int, Bits(3, 42, 9)] = 0
    kernel_type: Annotated[int, Bits(4, 0, 3)] = 0
    pad_type: Annotated[int, Bits(4, 3, 1)] = 0
    pool_type: Annotated[int, Bits(4, 4, 4)] = 0
    first_stride: Annotated[int, Bits(4, 8, 1)] = 0
    bypass_conv: Annotated[int, Bits(4, 9, 1)] = 0
    load_para: Annotated[int, Bits(4, 10, 1)] = 1
    dma_burst_size: Annotated[int, Bits(4, 16, 8)] = 15
    pad_value: Annotated[int, Bits(4, 24, 8)] = 0
    bwsx_base_addr: Annotated[int, Bits(4, 32, 32)] = 0
    load_coor: Annotated[int, Bits(5, 0, 1)] = 1
    load_time: Annotated[int, Bits(5, 1, 6)] = 0
    para_size: Annotated[int, Bits(5, 15, 17)] = 0
    para_start_addr: Annotated[int, Bits(5, 32, 32)] = 0
    coef_column_offset: Annotated[int, Bits(6, 0, 4)] = 0
    coef_row_offset: Annotated[int, Bits(6, 4, 12)] = 0
    channel_switch_addr: Annotated[int, Bits(7, 0, 15)] = 0
    row_switch_addr: Annotated[int, Bits(7, 16, 4)] = 0
    coef_size: Annotated[int, Bits(7, 20, 8)] = 0
    coef_group: Annotated[int, Bits(7, 28, 3)] = 0
    load_act: Annotated[int, Bits(7, 31, 1)] = 1
    active_addr: Annotated[int, Bits(7, 32, 32)] = 0
    wb_channel_switch_addr: Annotated[int, Bits(8, 0, 15)] = 0
    wb_row_switch_addr: Annotated[int, Bits(8, 16, 4)] = 0
    wb_group: Annotated[int, Bits(8, 20, 3)] = 0
    shr_w: Annotated[int, Bits(9, 0, 4)] = 0
    shr_x: Annotated[int, Bits(9, 4, 4)] = 0
    arg_w: Annotated[int, Bits(9, 8, 24, signed=True)] = 0
    arg_x: Annotated[int, Bits(9, 32, 24, signed=True)] = 0
    arg_add: Annotated[int, Bits(10, 0, 40, signed=True)] = 0
    send_data_out: Annotated[int, Bits(11, 0, 1)] = 0
    channel_byte_num: Annotated[int, Bits(11, 16, 16)] = 0
    dma_total_byte: Annotated[int, Bits(11, 32, 32)] = 0
    stray_bits: bool = False  # as read, a bit outside every field was set

    @classmethod
    def derive(
        cls, geometry: Geometry, source_line: int, target_line: int, input_zero: int = 0, weight_zero: int = 0
    ) -> Self:
        """The registers of a layer that accumulates (x - input_zero) * (w - weight_zero) and pads with input_zero."""
        source, output = geometry.input, geometry.output
        return cls(
            depth_wise_layer=int(geometry.depthwise),
            image_src_addr=source_line,
            image_dst_addr=target_line,
            i_ch_num=source.channels - 1,
            o_ch_num=output.channels - 1,
            o_ch_num_coef=geometry.channels_per_load - 1,
            i_row_wid=source.width - 1,
            i_col_high=source.height - 1,
            o_row_wid=output.width - 1,
            o_col_high=output.height - 1,
            kernel_type=geometry.kernel // 2,
            pool_type=geometry.pool,
            pad_value=input_zero,
            load_time=geometry.loads - 1,
            para_size=geometry.channels_per_load * geometry.weights_per_output * geometry.weight_bytes,
            channel_switch_addr=source.lines_per_group,
            row_switch_addr=source.lines_per_row,
            coef_group=source.channels_per_line,
            wb_channel_switch_addr=output.lines_per_group,
            wb_row_switch_addr=output.lines_per_row,
            wb_group=output.channels_per_line,
            arg_w=-int(input_zero),
            arg_x=-int(weight_zero),
            arg_add=geometry.kernel**2 * int(input_zero) * int(weight_zero),
            channel_byte_num=output.height * output.width - 1,
            dma_total_byte=output.size - 1,
        )

    def geometry(self, weight_bytes: int = 1) -> Geometry:
        if self.kernel_type > 1 or self.pool_type > max(Pool):
            raise FirmwareError(f"the KPU has no kernel type {self.kernel_type} with pool type {self.pool_type}")
        source = Map(self.i_ch_num + 1, self.i_col_high + 1, self.i_row_wid + 1)
        kernel, depthwise = 2 * self.kernel_type + 1, bool(self.depth_wise_layer)
        return Geometry(source, self.o_ch_num + 1, kernel, depthwise, Pool(self.pool_type), weight_bytes)

    @classmethod
    def read(cls, reader: Reader) -> Self:
        words = reader.array("<u8", (12,)).tolist()
        fields = {name: bits.extract(words[bits.word]) for name, bits in _REGISTER_BITS.items()}
        stray = any(word & ~used for word, used in zip(words, _USED_BITS, strict=True))
        return cls(**fields, stray_bits=stray)

    def pack(self) -> bytes:
        words = [0] * 12
        for name, bits in _REGISTER_BITS.items():
            words[bits.word] |= bits.place(name, int(getattr(self, name)))
        return np.array(words, "<u8").tobytes()


_REGISTER_BITS = _layout(Registers)
_USED_BITS = [sum((2**b.width - 1) << b.bit for b in _REGISTER_BITS.values() if b.word == word) for word in range(12)]


def _read_entries(table: Any, reader: Reader, count: int) -> list[Array]:
    words = reader.array("<i8", (count,))
    return [bits.extract(words) for bits in _layout(table).values()]


def _pack_entries(table: Any) -> bytes:
    fields = [bits.place(name, np.asarray(getattr(table, name), np.int64)) for name, bits in _layout(table).items()]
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
