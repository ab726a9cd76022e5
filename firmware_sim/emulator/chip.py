"""A K210 from one reset to the next: its devices at their addresses, and its two cores taking turns."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from firmware_sim.board.flash import Flash
from firmware_sim.emulator.bus import PAGE, Bus, Line, Peripheral
from firmware_sim.emulator.clock import Clock
from firmware_sim.emulator.devices import dma, i2c, spi
from firmware_sim.emulator.devices.camera import Camera
from firmware_sim.emulator.devices.card import EmptySlot, SdCard
from firmware_sim.emulator.devices.flash import FlashChip
from firmware_sim.emulator.devices.gpio import FUNCTIONS_AT_RESET, PINS, FastGpio, Gpio
from firmware_sim.emulator.devices.i2s import I2s
from firmware_sim.emulator.devices.kpu import Kpu
from firmware_sim.emulator.devices.screen import Screen
from firmware_sim.emulator.devices.sensors import ImageSensor
from firmware_sim.emulator.devices.system import SystemControl
from firmware_sim.emulator.devices.timers import Timers
from firmware_sim.emulator.devices.uart import ConsoleUart, GeneralUart
from firmware_sim.emulator.fat import FolderDisk
from firmware_sim.emulator.idling import IdleDetector
from firmware_sim.emulator.interrupts import Clint, Plic
from firmware_sim.emulator.processor import Core
from firmware_sim.kernels import Array

# Instructions in one turn. After a rest, turns start short, since most interrupts lead straight to the next rest.
_SHORTEST_TURN, _LONGEST_TURN = 4000, 256_000
_SECOND_CORE_TURN = 2_000_000
_BOOT_INSTRUCTIONS = 50_000_000
_LONGEST_REST = 4_000_000
# The firmware of the M5StickV and of the Amigo does not start unless this I2C address answers.
_POWER_CHIP = 0x34
_SYSTEM_CONTROL = 0x50440000
_SCREEN_BYTE_SECONDS = 1 / 15e6
# What keeps its settings and does nothing else: the watchdogs, OTP and the real-time clock.
_INERT = {0x50400000: 0x30000, 0x50460000: PAGE}
_ABSENT = {
    0x42000000: "FFT unit",
    0x50260000: "second I2S unit",
    0x50270000: "third I2S unit",
    0x502C0000: "SHA-256 unit",
    0x50450000: "AES unit",
}


@dataclass
class Parts:
    """What is outside the chip, and outlasts its resets."""

    flash: Flash
    sensor: type[ImageSensor]
    scene: Callable[[], Array]  # what the lens sees, as uint8 [height, width, 3]
    disk: FolderDisk | None = None
    on_output: Callable[[int, int], None] = lambda pin, level: None
    on_absent: Callable[[str], None] = lambda device: None
    # So many words from the microphone, at this rate.
    record: Callable[[int, int], Array] = lambda words, rate: np.zeros(words, np.int32)


class _Absent(Peripheral):
    def __init__(self, report: Callable[[], None]) -> None:
        super().__init__()
        self._report = report

    def write(self, offset: int, value: int) -> None:
        self._report()


class Chip:
    def __init__(self, program: bytes, parts: Parts) -> None:
        self.bus = Bus()
        self.bus.ram[: len(program)] = np.frombuffer(program, np.uint8)
        self.system = SystemControl(self.bus.add_plain(_SYSTEM_CONTROL))
        self.bus.after_store[_SYSTEM_CONTROL] = self._stop_at_reset
        self.clock = Clock(self.system.cpu_hertz)
        self.cores: list[Core] = []
        self._attach_devices(parts)
        self.cores += [Core(number, self.bus, program, self.clock) for number in range(2)]
        self.clock.core = self.cores[0]
        self._idling = IdleDetector(self.cores[0], self.bus.ram)
        self._turn = _LONGEST_TURN
        # Whether the last step found both cores waiting for an interrupt.
        self.resting = False

    @property
    def instructions(self) -> int:
        """Core 0's, without those of loops that wait for the time to pass."""
        return self.cores[0].executed - self.clock.wasted

    @property
    def executed(self) -> int:
        """All instructions of both cores, which is what costs the PC its time."""
        return sum(core.executed for core in self.cores)

    def step(self) -> None:
        """A turn for each core. If neither has anything to do, time moves on to the next alarm. Raises Crash."""
        first, second = self.cores
        self.clock.ring()
        first.run(min(self._turn, self.clock.instructions_until_alarm()))
        if self.system.wants_reset:
            return
        waiting = first.waiting or self._idling.is_idle()
        before = second.executed
        second.run(_SECOND_CORE_TURN)
        self.resting = waiting and second.waiting and second.executed - before < 16
        # The start-up script does not wait for core 1 to mount the card, so that core must hear of its task at once.
        mounting = self._card.awaits_driver and first.executed < _BOOT_INSTRUCTIONS
        self._turn = _SHORTEST_TURN if self.resting or mounting else min(2 * self._turn, _LONGEST_TURN)
        if self.resting:
            self.clock.skip(self.clock.until_alarm(_LONGEST_REST))

    def _stop_at_reset(self) -> None:
        if self.system.wants_reset:
            self.cores[0].end_run()

    def _attach_devices(self, parts: Parts) -> None:
        bus, clock, plic = self.bus, self.clock, Plic(self.cores)

        def lines(first: int, count: int) -> list[Line]:
            return [plic.line(source) for source in range(first, first + count)]

        for address, size in _INERT.items():
            bus.add_plain(address, size)
        matrix = bus.add_plain(0x502B0000)
        matrix[:PINS] = FUNCTIONS_AT_RESET
        transfers = dma.Dma(bus, lines(27, dma.CHANNELS))
        self.console = ConsoleUart(clock, plic.line(33))
        self.uarts = [GeneralUart(clock, line) for line in lines(11, 3)]
        fast_gpio = FastGpio(matrix, parts.on_output, lines(34, 32))
        self.gpio = fast_gpio, Gpio(matrix, parts.on_output)
        self.kpu = Kpu(bus, clock, plic.line(25), transfers.resume)
        self._card = SdCard(parts.disk) if parts.disk else EmptySlot()
        self.sensor = parts.sensor(parts.scene)
        self.screen = Screen(
            fast_gpio.screen_takes_data,
            lambda size: clock.skip(clock.cycles(size * _SCREEN_BYTE_SECONDS)),
        )
        bus.devices = {
            0x02000000: Clint(clock, self.cores),
            0x0C000000: plic,
            0x38000000: self.console,
            0x38001000: fast_gpio,
            0x40800000: self.kpu,
            0x50000000: transfers,
            0x50200000: self.gpio[1],
            0x50250000: I2s(clock, self.system.i2s_hertz, parts.record, partial(parts.on_absent, "speaker")),
            0x50430000: Camera(bus, clock, plic.line(24), self.sensor.frame),
            0x52000000: spi.Spi(self.screen, spi.GENERAL, transfers.resume),
            0x53000000: spi.Spi(self._card, spi.GENERAL, transfers.resume),
            0x54000000: spi.Spi(FlashChip(parts.flash), spi.FLASH, transfers.resume),
        }
        buses: list[dict[int, i2c.I2cPart]] = [{_POWER_CHIP: i2c.I2cPart()}] * 2 + [{self.sensor.address: self.sensor}]
        for number, members in enumerate(buses):
            timers = Timers(clock, lines(14 + 2 * number, 2), partial(self.system.timer_hertz, number))
            for first, device in (
                (0x50210000, self.uarts[number]),
                (0x50280000, i2c.I2c(members)),
                (0x502D0000, timers),
            ):
                bus.devices[first + 0x10000 * number] = device
        bus.devices |= {address: _Absent(partial(parts.on_absent, name)) for address, name in _ABSENT.items()}
