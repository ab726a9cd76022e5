"""The address space: RAM that both cores share, and devices behind 32-bit registers."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from firmware_sim.formats import kpu
from firmware_sim.kernels import Array

PAGE = 0x1000
RAM = 0x80000000
UNCACHED_RAM = 0x40000000  # the same bytes again
RAM_BYTES = 8 * 2**20
KPU_RAM = UNCACHED_RAM + RAM_BYTES - kpu.RAM_BYTES

Line = Callable[[bool], None]  # sets the level of an interrupt source


class Crash(Exception):
    """The program did something that the chip does not survive. The message is a clause that says what."""


class Peripheral:
    """Registers that keep what is written to them, until a subclass gives them a meaning."""

    size = PAGE

    def __init__(self) -> None:
        self.registers: defaultdict[int, int] = defaultdict(int)

    def read(self, offset: int) -> int:
        return self.registers[offset]

    def write(self, offset: int, value: int) -> None:
        self.registers[offset] = value

    def accept(self, offset: int, items: Array) -> None:
        """A whole DMA transfer to one register."""

    def supply(self, offset: int, count: int, item: np.dtype) -> Array | None:
        """A whole DMA transfer from one register, or None while the device has no data."""
        return np.zeros(count, item)


class Bus:
    def __init__(self) -> None:
        self.ram = np.zeros(RAM_BYTES, np.uint8)
        self.devices: dict[int, Peripheral] = {}
        # Registers that are only memory cost no call into Python.
        self.plain: dict[int, Array] = {}
        # For such pages that need to know of a store: what to call after it.
        self.after_store: dict[int, Callable[[], None]] = {}

    def add_plain(self, address: int, size: int = PAGE) -> Array:
        words = self.plain[address] = np.zeros(size // 4, "<u4")
        return words

    def memory(self, address: int, size: int, user: str) -> Array:
        """A view of RAM, for a device that reads or writes it."""
        for start in (RAM, UNCACHED_RAM):
            if start <= address and address + size <= start + RAM_BYTES:
                return self.ram[address - start : address - start + size]
        raise Crash(f"{user} was sent to address {address:#x}, where there is no memory for {size:,} bytes")

    def device_at(self, address: int) -> Peripheral | None:
        return self.devices.get(address & -PAGE)
