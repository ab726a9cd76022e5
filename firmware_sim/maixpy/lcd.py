"""The `lcd` module."""

from typing import Any

import numpy as np

from firmware_sim.board.budget import screen_bytes
from firmware_sim.board.profiles import QVGA
from firmware_sim.maixpy import drawing, pixels
from firmware_sim.maixpy.heap import HeapBlock
from firmware_sim.maixpy.image import Image, check_font
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.system import ignore
from firmware_sim.maixpy.values import integer

DIRECTIONS = "XY_RLUD YX_RLUD XY_LRUD YX_LRUD XY_RLDU YX_RLDU XY_LRDU YX_LRDU"


class Lcd:
    BLACK, NAVY, DARKGREEN, DARKCYAN, MAROON, PURPLE, OLIVE = 0x0000, 0x000F, 0x03E0, 0x03EF, 0x7800, 0x780F, 0x7BE0
    LIGHTGREY, DARKGREY, BLUE, GREEN, CYAN, RED, MAGENTA = 0xC618, 0x7BEF, 0x001F, 0x07E0, 0x07FF, 0xF800, 0xF81F
    YELLOW, WHITE, ORANGE, GREENYELLOW, PINK = 0xFFE0, 0xFFFF, 0xFD20, 0xAFE5, 0xF81F

    def __init__(self, session: Session) -> None:
        self._session = session
        self._size = session.hardware.board.screen or QVGA
        self._canvas = np.zeros(self._size[::-1], np.uint16)
        self._block: HeapBlock | None = None
        self._hertz = 15_000_000
        self._rotation = 0
        self._mirrored = False
        self._drawn = False
        session.before_frame = self._show
        vars(self).update({name: number << 5 for number, name in enumerate(DIRECTIONS.split())})
        vars(self).update(dict.fromkeys(("register", "set_backlight", "bgr_to_rgb"), ignore))

    def init(
        self,
        type: int = 1,
        freq: int = 15_000_000,
        color: Any = BLACK,
        width: int = 0,
        height: int = 0,
        *wiring: int,
        **ignored: Any,
    ) -> None:
        size = integer(width) or self._size[0], integer(height) or self._size[1]
        if type != (needed := self.type()) != 1:
            self._session.note("screen", f"This board's screen stays dark without lcd.init(type={needed}).")
        self.deinit()
        self._block = self._session.reserve("screen", screen_bytes(size), OSError(12, "ENOMEM"))
        self._size, self._hertz, self._rotation = size, freq, 0
        self._canvas = np.zeros(size[::-1], np.uint16)
        self.clear(color)

    def deinit(self) -> None:
        self._block = None

    def type(self) -> int:
        return self._session.hardware.board.screen_type

    def get_backlight(self) -> bool:
        return True

    def width(self) -> int:
        return int(self._canvas.shape[1])

    def height(self) -> int:
        return int(self._canvas.shape[0])

    def freq(self, hertz: int | None = None) -> int:
        self._hertz = hertz or self._hertz
        return self._hertz

    def rotation(self, turns: int | None = None) -> int:
        """The screen is shown as someone holding the board the right way up sees it, so only its shape changes."""
        if turns is not None:
            if integer(turns) not in range(4):
                raise ValueError("value:[0,3]")
            if (turns - self._rotation) % 2:
                self._canvas = self._canvas.T.copy()
            self._rotation = turns
        return self._rotation

    def mirror(self, enable: bool | None = None) -> bool:
        self._mirrored = self._mirrored if enable is None else bool(enable)
        return self._mirrored

    def direction(self, direction: int) -> None:
        self.rotation(0 if integer(direction) & 0x20 else 1)

    def clear(self, color: Any = BLACK, *spare: Any, **ignored: Any) -> None:
        self._canvas[:] = drawing.ink(self._canvas, color)

    def fill_rectangle(self, x: int, y: int, width: int, height: int, color: Any) -> None:
        drawing.fill(self._canvas, integer(x), integer(y), integer(width), integer(height), color)
        self._send(width * height)

    def draw_string(self, x: int, y: int, text: str, foreground: Any = RED, background: Any = BLACK) -> None:
        """In cells of 8x16 pixels."""
        self.fill_rectangle(x, y, 8 * len(text), 16, background)
        drawing.text(self._canvas, x + 1, y + 2, text, foreground, 1, (8 - drawing.GLYPH_WIDTH, 0))
        check_font(self._session, text)

    def display(self, image: Image, roi: Any = None, oft: Any = None, **ignored: Any) -> None:
        if not isinstance(image, Image):
            raise TypeError("Can't convert to Image")
        if not self._session.record.frames:
            self._show()  # no frames mark the time, so every image counts
        values = image.pixels
        if roi:
            x, y, width, height = map(integer, roi)
            values = values[max(y, 0) : y + height, max(x, 0) : x + width]
        centred = int((self.width() - values.shape[1]) / 2), int((self.height() - values.shape[0]) / 2)
        pixels.paste(self._canvas, pixels.to_rgb565(values), *map(integer, oft or centred))
        self._send(min(values.size, self._canvas.size))

    def _send(self, pixel_count: int) -> None:
        if not self._block:
            self._session.note("screen", "The screen stays dark, because lcd.init() has not been called.")
            return
        self._drawn = True
        self._session.pulse(2 * max(pixel_count, 0) / self._hertz)  # the bus carries a byte per clock

    def _show(self) -> None:
        if self._drawn and self._session.hardware.screen:
            self._drawn = False
            with self._session.on_the_pc():
                self._session.hardware.screen(pixels.to_rgb(self._canvas))
