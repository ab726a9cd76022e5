"""The camera interface, which writes each frame to RAM as RGB565 pixels and as planes for the KPU."""

from collections.abc import Callable

import numpy as np

from firmware_sim.board.profiles import Size
from firmware_sim.emulator.bus import Bus, Line, Peripheral
from firmware_sim.emulator.clock import Clock
from firmware_sim.kernels import Array
from firmware_sim.maixpy import pixels
from firmware_sim.maixpy.sensor import FRAME_TIME

_CONFIG, _PLANES, _STATUS, _PIXELS = 0, (4, 8, 0xC), 0x20, 0x28
_START_INTERRUPT, _FINISH_INTERRUPT, _WRITE_PLANES, _WRITE_PIXELS, _LONG_BURSTS, _GREY = 1, 2, 4, 8, 1 << 8, 3 << 9
# A write acts on one of these only together with the next higher bit.
_STARTED, _FINISHED, _CAPTURING = 1, 1 << 8, 1 << 16


class Camera(Peripheral):
    def __init__(self, bus: Bus, clock: Clock, line: Line, scene: Callable[[Size], Array]) -> None:
        """`scene` gives the sensor's output of a size, as uint8 [height, width, 3]."""
        super().__init__()
        self._bus, self._clock, self._line, self._scene = bus, clock, line, scene
        self._running = False

    def write(self, offset: int, value: int) -> None:
        if offset == _STATUS:
            chosen = value & value >> 1
            value = self.registers[_STATUS] & ~(chosen & (_STARTED | _FINISHED)) | chosen & _CAPTURING
        self.registers[offset] = value
        if not self._running and self.registers[_CONFIG] & (_START_INTERRUPT | _FINISH_INTERRUPT):
            self._running = True
            self._then(self._start)
        self._update()

    def _start(self) -> None:
        self.registers[_STATUS] |= _STARTED
        self._then(self._finish)

    def _finish(self) -> None:
        if self.registers[_STATUS] & _CAPTURING:
            self._capture()
            self.registers[_STATUS] ^= _CAPTURING
            self.registers[_STATUS] |= _FINISHED
        self._then(self._start)

    def _then(self, event: Callable[[], None]) -> None:
        self._clock.set(event, self._clock.now + self._clock.cycles(FRAME_TIME / 2))
        self._update()

    def _capture(self) -> None:
        config = self.registers[_CONFIG]
        size = (config >> 12 & 0xFF) * (32 if config & _LONG_BURSTS else 8), config >> 20 & 0x3FF
        if not min(size):
            return
        scene = self._scene(size)
        if config & _WRITE_PLANES:
            grey = config & _GREY == _GREY
            planes = [pixels.luminance(scene)] if grey else scene.transpose(2, 0, 1)
            for register, plane in zip(_PLANES, planes, strict=False):
                self._store(register, plane)
        if config & _WRITE_PIXELS:
            self._store(_PIXELS, pixels.from_rgb(scene).reshape(-1, 2)[:, ::-1])

    def _store(self, register: int, values: Array) -> None:
        self._bus.memory(self.registers[register], values.nbytes, "the camera")[:] = values.ravel().view(np.uint8)

    def _update(self) -> None:
        config, status = self.registers[_CONFIG], self.registers[_STATUS]
        starting = config & _START_INTERRUPT and status & _STARTED
        self._line(bool(starting or (config & _FINISH_INTERRUPT and status & _FINISHED)))
