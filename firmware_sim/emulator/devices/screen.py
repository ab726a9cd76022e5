"""A screen with an ST7789's commands, as someone holding the board the right way up sees it."""

import struct
from collections.abc import Callable

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.maixpy import pixels

_COLUMNS, _ROWS, _WRITE, _ORIENTATION = 0x2A, 0x2B, 0x2C, 0x36
_EXCHANGED = 0x20
_LONGEST_SIDE = 512


class Screen:
    def __init__(self, is_data: Callable[[], bool], transfer: Callable[[int], None]) -> None:
        """`is_data` reads the line that tells data from commands; `transfer` lets the time for some bytes pass."""
        self._is_data, self._transfer = is_data, transfer
        self._canvas = np.zeros((_LONGEST_SIDE, _LONGEST_SIDE), np.uint16)
        # Panels show a part of the controller's memory, and drivers begin by clearing just that part.
        self._painted = np.zeros(self._canvas.shape, bool)
        self._window = dict.fromkeys((_ROWS, _COLUMNS), slice(0))
        self._command = self._exchanged = 0
        self._data = bytearray()
        self._changed = False

    def exchange(self, sent: bytes, wanted: int) -> bytes:
        self._transfer(len(sent))
        if self._is_data():
            self._data += sent
        elif sent:
            self._finish_command()
            self._command = sent[-1]
        return bytes(wanted)

    def take_image(self) -> Array | None:
        """uint8 [height, width, 3], if anything was drawn since the last call."""
        self._finish_command()
        if not self._changed:
            return None
        self._changed = False
        rows, columns = (np.flatnonzero(self._painted.any(axis=axis)) for axis in (1, 0))
        return pixels.to_rgb(self._canvas[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1])

    def _finish_command(self) -> None:
        data, self._data = self._data, bytearray()
        if self._command in self._window and len(data) >= 4:
            first, last = struct.unpack_from(">HH", data)
            self._window[self._command] = slice(first, last + 1)
        elif self._command == _ORIENTATION and data and data[0] & _EXCHANGED != self._exchanged:
            self._exchanged ^= _EXCHANGED
            self._canvas, self._painted = self._canvas.T, self._painted.T
        elif self._command == _WRITE:
            window = self._window[_ROWS], self._window[_COLUMNS]
            values = np.frombuffer(data, ">u2", min(len(data) // 2, self._canvas[window].size))
            if len(values):
                self._canvas[window].flat[: len(values)] = values
                self._painted[window] = self._changed = True
