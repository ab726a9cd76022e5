"""The KPU's registers. The arithmetic behind them is the simulator's own, and so a model of the silicon."""

import struct
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from firmware_sim.emulator.bus import KPU_RAM, Bus, Crash, Line, Peripheral
from firmware_sim.emulator.clock import Clock
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kpu
from firmware_sim.formats.records import Reader
from firmware_sim.k210 import timing
from firmware_sim.k210.kpu import KpuLayer
from firmware_sim.k210.memory import JUNK, Mapped
from firmware_sim.kernels import Array

_QUEUE_END, _STATUS, _RAW_STATUS, _MASK, _CLEAR, _EIGHT_BIT = 8, 8, 0x10, 0x18, 0x20, 0x40
_LAYER_DONE, _QUEUE_EMPTY = 1, 2
_LAYER = struct.Struct("<24I")
_ACTIVATION_BYTES = 9 * kpu.SEGMENTS


class Kpu(Peripheral):
    def __init__(self, bus: Bus, clock: Clock, line: Line, on_data: Callable[[], None]) -> None:
        super().__init__()
        self._bus, self._clock, self._line, self._on_data = bus, clock, line, on_data
        self._words: list[int] = []
        self._output: bytes | None = None
        self._prepare = lru_cache(maxsize=512)(_prepare)
        self.layers = 0

    def read(self, offset: int) -> int:
        if offset == _STATUS:
            return self.registers[_RAW_STATUS] & ~self.registers[_MASK]
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        if offset < _QUEUE_END:
            self._words.append(value)
            if 4 * len(self._words) < _LAYER.size:
                return
            words, self._words = _LAYER.pack(*self._words), []
            try:
                self._run(_registers(words))
            except FirmwareError as error:
                raise Crash(f"the KPU was given a layer that it cannot run: {error}") from None
        elif offset == _CLEAR:
            self.registers[_RAW_STATUS] &= ~value
        else:
            self.registers[offset] = value
        self._line(bool(self.read(_STATUS)))

    def supply(self, offset: int, count: int, item: np.dtype) -> Array | None:
        output, self._output = self._output, None
        return None if output is None else np.frombuffer(output.ljust(count * item.itemsize, b"\0"), item, count)

    def _run(self, registers: kpu.Registers) -> None:
        geometry = registers.geometry(1 if self.registers[_EIGHT_BIT] & 1 else 2)
        weight_bytes = geometry.out_channels * geometry.weights_per_output * geometry.weight_bytes
        compute = self._prepare(
            registers,
            geometry,
            self._bus.memory(registers.para_start_addr, weight_bytes, "the KPU").tobytes(),
            self._bus.memory(registers.bwsx_base_addr, 8 * geometry.out_channels, "the KPU").tobytes(),
            self._bus.memory(registers.active_addr, _ACTIVATION_BYTES, "the KPU").tobytes(),
        )
        source = Mapped.at_line(registers.image_src_addr, geometry.input)
        target = Mapped.at_line(registers.image_dst_addr, geometry.output)
        result = compute(source.from_bytes(self._lines(source)[None]))
        # Junk between the rows shows up any program that relies on those bytes.
        self._lines(target)[:] = target.to_bytes(result ^ JUNK)[0] ^ JUNK
        self.layers += 1
        self._clock.skip(round(timing.kpu_cycles(geometry)))
        self.registers[_RAW_STATUS] |= _QUEUE_EMPTY | (_LAYER_DONE if registers.int_en else 0)
        if registers.send_data_out:
            self._output = result.tobytes()
            self._on_data()

    def _lines(self, place: Mapped) -> Array:
        return self._bus.memory(KPU_RAM + place.start, place.stop - place.start, "the KPU")


@lru_cache(maxsize=512)
def _registers(words: bytes) -> kpu.Registers:
    return kpu.Registers.read(Reader(words))


def _prepare(
    registers: kpu.Registers, geometry: kpu.Geometry, weights: bytes, batch_norm: bytes, activation: bytes
) -> Callable[[Array], Array]:
    """The layer as a function of maps [1, channels, height, width]."""
    if not geometry.output.size:
        raise FirmwareError("its pooling leaves nothing of its input")
    layer = kpu.Layer(
        registers,
        np.frombuffer(weights, f"<u{geometry.weight_bytes}").reshape(geometry.weights_shape),
        kpu.BatchNorm.read(Reader(batch_norm), geometry.out_channels),
        kpu.Activation.read(Reader(activation)),
    )
    kernel = KpuLayer(layer).step().prepare(np.ones(geometry.output, bool))
    assert kernel.reads
    rows, columns = (slice(axis.start + 1, axis[-1] + 2, axis.step) for axis in kernel.reads)
    channels, height, width = geometry.input
    padded = np.full((1, height + 2, width + 2, channels), kernel.pad, np.uint8)

    def compute(maps: Array) -> Array:
        padded[:, 1:-1, 1:-1] = maps.transpose(0, 2, 3, 1)
        return kernel.compute(padded[:, rows, columns]).transpose(0, 3, 1, 2)

    return compute
