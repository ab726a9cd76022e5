"""A KPU layer's registers. Field names are those of the vendor's driver."""

from typing import Annotated, NamedTuple, Self

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.kpu.bits import Bits, bit_fields
from firmware_sim.formats.kpu.geometry import Geometry, Map, Pool
from firmware_sim.formats.records import Reader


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


_REGISTER_BITS = bit_fields(Registers)
_USED_BITS = [sum((2**b.width - 1) << b.bit for b in _REGISTER_BITS.values() if b.word == word) for word in range(12)]
