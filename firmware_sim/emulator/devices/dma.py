"""The DMA controller. A transfer happens all at once, as soon as its source has the data."""

import numpy as np

from firmware_sim.emulator.bus import PAGE, Bus, Line, Peripheral
from firmware_sim.kernels import Array

CHANNELS = 6
_ENABLE, _RESET = 0x18, 0x58
_CHANNEL_BYTES = 0x100
_SOURCE, _DESTINATION, _COUNT, _CONTROL = 0, 8, 0x10, 0x18
_INTERRUPT_ENABLE, _STATUS, _CLEAR = 0x80, 0x88, 0x98
_FIXED_SOURCE, _FIXED_DESTINATION, _DONE = 1 << 4, 1 << 6, 2
_MOST_ITEMS = 2**22


class Dma(Peripheral):
    def __init__(self, bus: Bus, lines: list[Line]) -> None:
        super().__init__()
        self._bus, self._lines = bus, lines

    def write(self, offset: int, value: int) -> None:
        registers = self.registers
        if offset == _ENABLE:
            changed = value >> 8 & 2**CHANNELS - 1
            registers[_ENABLE] = registers[_ENABLE] & ~changed | value & changed
            self.resume()
        elif offset % _CHANNEL_BYTES == _CLEAR and 1 <= offset // _CHANNEL_BYTES <= CHANNELS:
            registers[offset - _CLEAR + _STATUS] &= ~value
            self._update(offset // _CHANNEL_BYTES - 1)
        elif offset != _RESET:
            registers[offset] = value

    def resume(self) -> None:
        """Receivers are armed before their device has data, so a device calls this when it has."""
        registers = self.registers
        for channel in range(registers[_ENABLE].bit_length()):
            base = _CHANNEL_BYTES * (channel + 1)
            if registers[_ENABLE] >> channel & 1 and (items := self._fetch(base)) is not None:
                registers[_ENABLE] &= ~(1 << channel)
                self._store(base, items)
                registers[base + _STATUS] |= _DONE
                self._update(channel)

    def _fetch(self, base: int) -> Array | None:
        address, control = self.registers[base + _SOURCE], self.registers[base + _CONTROL]
        count = self.registers[base + _COUNT] % _MOST_ITEMS + 1
        item = np.dtype(f"<u{1 << (control >> 8 & 3)}")
        if device := self._bus.device_at(address):
            return device.supply(address % PAGE, count, item)
        if control & _FIXED_SOURCE:
            return self._bus.memory(address, item.itemsize, "DMA").view(item).repeat(count)
        return self._bus.memory(address, count * item.itemsize, "DMA").view(item)

    def _store(self, base: int, items: Array) -> None:
        address = self.registers[base + _DESTINATION]
        if device := self._bus.device_at(address):
            device.accept(address % PAGE, items)
        else:
            items = items[-1:] if self.registers[base + _CONTROL] & _FIXED_DESTINATION else items
            self._bus.memory(address, items.nbytes, "DMA")[:] = items.view(np.uint8)

    def _update(self, channel: int) -> None:
        base = _CHANNEL_BYTES * (channel + 1)
        self._lines[channel](bool(self.registers[base + _STATUS] & self.registers[base + _INTERRUPT_ENABLE]))
