"""A firmware image behind the serial stand-in, kept from running ahead of the clock on the wall."""

import itertools
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from queue import SimpleQueue

from firmware_sim.emulator.bus import Crash
from firmware_sim.emulator.chip import Chip, Parts
from firmware_sim.emulator.devices.sensors import sensor_for
from firmware_sim.emulator.fat import FolderDisk
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.machine import decode
from firmware_sim.maixpy.hardware import Hardware

_SHORTEST_SLEEP = 0.01


class EmulatedConsole:
    """Runs in a thread of its own, from `start` to `stop`. The camera moves on at each frame that is captured."""

    def __init__(self, hardware: Hardware, image: FirmwareImage, send: Callable[[bytes], None]) -> None:
        self._hardware, self._image, self._send = hardware, image, send
        self._received: SimpleQueue[bytes] = SimpleQueue()
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._frames = itertools.count()

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join()

    def receive(self, data: bytes) -> None:
        self._received.put(data)

    def _run(self) -> None:
        hardware = self._hardware
        sensor = sensor_for(hardware.board.camera)
        try:
            while not self._stopping.is_set():
                with FolderDisk(hardware.card, {}) if hardware.card else nullcontext() as disk:
                    parts = Parts(hardware.flash, sensor, lambda: hardware.scene(next(self._frames)), disk)
                    self._until_reset(Chip(self._image.data, parts))
        except Crash as crash:
            hardware.console(f"\nThe firmware crashed: {crash}. The board hangs until it is flashed.\n")
        # Such as a damaged image for the camera, or a full disk under the card.
        except Exception as error:
            hardware.console(f"\nThe board has stopped: {error}\n")

    def _until_reset(self, chip: Chip) -> None:
        spoken_to, due, cycles = False, time.monotonic(), 0
        while not (self._stopping.is_set() or chip.system.wants_reset):
            while not self._received.empty():
                data = self._received.get()
                if chip.console.listening:
                    spoken_to = True
                    chip.console.receive(data)
            chip.step()
            if output := chip.console.take_sent():
                self._send(output)
                if not spoken_to:
                    self._hardware.console(decode(output))
            # Time that was lost is not made up for, so a delay is never cut short.
            passed, cycles, now = chip.clock.now - cycles, chip.clock.now, time.monotonic()
            due = max(due, now - _SHORTEST_SLEEP) + passed / chip.system.cpu_hertz()
            if due - now > _SHORTEST_SLEEP:
                self._stopping.wait(due - now)
