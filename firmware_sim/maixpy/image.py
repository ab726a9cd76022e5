"""The `image` module. An image has two buffers: its methods and the screen use one, and the KPU reads the other."""

import io
import math
from collections.abc import Callable
from functools import wraps
from types import ModuleType
from typing import Any, NoReturn, Self

import numpy as np
import PIL.Image

from firmware_sim.board.profiles import QVGA
from firmware_sim.formats.records import align
from firmware_sim.kernels import Array
from firmware_sim.maixpy import drawing, pixels
from firmware_sim.maixpy.drawing import WHITE
from firmware_sim.maixpy.heap import HeapBlock
from firmware_sim.maixpy.session import Session, SessionBound, script_position
from firmware_sim.maixpy.values import REAL_FIRMWARE, Single, explained, integer, missing, module, uncovered

RGB565, GRAYSCALE = 2, 4
Method = Callable[..., Any]


def lenient(coordinates: int = 0, after: int = 0) -> Callable[[Method], Method]:
    """The firmware's argument parsing: coordinates come one by one or as a tuple, and spare arguments are ignored."""

    def decorate(method: Method) -> Method:
        known = method.__code__.co_varnames[: method.__code__.co_argcount]

        @wraps(method)
        def call(self: Any, *args: Any, **keywords: Any) -> Any:
            first, rest = args[:after], args[after:]
            if coordinates and rest and isinstance(rest[0], tuple | list):
                if len(rest[0]) != coordinates:
                    raise ValueError(f"requested length {coordinates} but object has length {len(rest[0])}")
                rest = (*rest[0], *rest[1:])
            args = (*first, *map(integer, rest[:coordinates]), *rest[coordinates:])
            named = dict(zip(known[1:], args, strict=False)) | {key: keywords[key] for key in known if key in keywords}
            if isinstance(named.get("color"), int):
                named["color"] = _as_stored(self, named["color"])
            return method(self, **named)

        return call

    return decorate


class Jpeg:
    """A compressed image. Its bytes are Pillow's, not those of the firmware's encoder."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def size(self) -> int:
        return len(self._content)

    def to_bytes(self) -> bytes:
        return self._content


class Image(SessionBound):
    pixels: Array
    ai: Array | None = None
    # Why the AI buffer does not show what the pixels show.
    staleness: str | None = None
    origin = ""
    _pixel_block: HeapBlock | None = None
    _ai_block: HeapBlock | None = None

    def __init__(
        self, path: Any = None, copy_to_fb: bool = False, *, size: Any = None, from_bytes: bool = False, **ignored: Any
    ) -> None:
        if path is None:
            width, height = map(integer, size or self.session.hardware.board.screen or QVGA)
            self._allocate("Image()", width, height, np.uint16, copy_to_fb)
            return
        content = path if from_bytes else self.session.files.read(path) if isinstance(path, str) else path.read()
        try:
            with PIL.Image.open(io.BytesIO(content), formats=["JPEG", "BMP", "PPM"]) as decoded:
                grey = decoded.mode == "L"
                self._allocate("Image()", *decoded.size, np.uint8 if grey else np.uint16, copy_to_fb)
                self.pixels[:] = decoded if grey else pixels.from_rgb(np.asarray(decoded.convert("RGB")))
        except (OSError, ValueError, PIL.Image.DecompressionBombError):
            cause = "This is not a whole JPEG, BMP, PGM or PPM file, and the firmware reads no other kind."
            raise self.session.fail(OSError("Unsupported format!"), "image-file", cause) from None

    @classmethod
    def over(cls, origin: str, values: Array, ai: Array | None = None) -> Self:
        """An image in memory that belongs to the camera or to a model."""
        made = cls.__new__(cls)
        made.pixels, made.ai, made.origin = values, ai, _called(origin)
        return made

    def _allocate(self, origin: str, width: int, height: int, dtype: Any, in_frame_buffer: bool = False) -> None:
        if width <= 0 or height <= 0:
            raise ValueError("width and height must > 0")
        size = width * height * np.dtype(dtype).itemsize
        if not in_frame_buffer or size > self.session.system_heap.capacity:
            self._pixel_block = self.session.allocate("images", size)
        self.pixels, self.origin = np.zeros((height, width), dtype), _called(origin)
        self.session.work(2 * size)

    def _new(self, origin: str, width: int, height: int, dtype: Any = None) -> Self:
        made = type(self).__new__(type(self))
        made._allocate(origin, width, height, dtype or self.pixels.dtype)
        self.session.work(17 * width * height)
        return made

    def _changed(self, by: str) -> Self:
        if self.ai is not None and not self.staleness and not np.may_share_memory(self.ai, self.pixels):
            self.staleness = f"the image from before {_called(by)}"
        return self

    def _rewrite(self, by: str, values: Array) -> Self:
        self.session.work(13 * self.pixels.size)
        if values.shape == self.pixels.shape and values.dtype == self.pixels.dtype:
            self.pixels[:] = values
        else:
            self.pixels = values.copy()
        return self._changed(by)

    def __getattr__(self, name: str) -> NoReturn:
        missing("Image", name, uncovered(f"{name}() for images"))

    def __repr__(self) -> str:
        kind = "grayscale" if pixels.is_grey(self.pixels) else "rgb565"
        return f'{{"w":{self.width()}, "h":{self.height()}, "type"="{kind}", "size":{self.size()}}}'

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(map(self.__getitem__, range(self.pixels.size)[index]))
        y, x = divmod(range(self.pixels.size)[index], self.width())
        return self.get_pixel(x, y)

    def __setitem__(self, index: int, colour: Any) -> None:
        y, x = divmod(range(self.pixels.size)[index], self.width())
        self.set_pixel(x, y, colour)

    def width(self) -> int:
        return int(self.pixels.shape[1])

    def height(self) -> int:
        return int(self.pixels.shape[0])

    def size(self) -> int:
        return self.pixels.nbytes

    def format(self) -> int:
        return GRAYSCALE if pixels.is_grey(self.pixels) else RGB565

    def to_bytes(self) -> bytes:
        return self.pixels.astype(self.pixels.dtype.newbyteorder(">")).tobytes()

    __bytes__ = to_bytes

    def __del__(self) -> None:
        """Scripts call it to be rid of an image. The firmware's frees nothing."""

    @lenient(after=1)
    def save(self, path: str, roi: Any = None, quality: int = 50) -> Self:
        kind = {".bmp": "BMP", ".pgm": "PPM", ".ppm": "PPM"}.get(path[-4:].lower(), "JPEG")
        content = (self.cut(*roi) if roi else self)._encoded(kind, quality)
        with self.session.files.open(path, "wb") as file:
            file.write(content)
        return self

    def compressed(self, quality: int = 50) -> "Jpeg":
        return Jpeg(self._encoded("JPEG", quality))

    def _encoded(self, kind: str, quality: int) -> bytes:
        values, content = self.pixels, io.BytesIO()
        encoded = PIL.Image.fromarray(values if pixels.is_grey(values) else pixels.to_rgb(values))
        encoded.save(content, kind, quality=quality)
        return content.getvalue()

    # The AI buffer

    def pix_to_ai(self) -> None:
        planes = pixels.to_planes(self.pixels)
        if self.ai is None:
            padded_width = self.width() if len(planes) == 1 else align(self.width(), 64)
            self._ai_block = self.session.allocate("AI buffers", padded_width * self.height() * len(planes))
        if self.ai is None or self.ai.shape != planes.shape:
            self.ai = planes
        else:
            self.ai[:] = planes
        self.staleness = None
        self.session.work(9 * planes.size)

    def ai_to_pix(self) -> None:
        planes = self.planes()
        self.pixels[:] = planes[0] if len(planes) == 1 else pixels.from_rgb(planes.transpose(1, 2, 0))
        self.staleness = None

    def planes(self, error: Exception | None = None) -> Array:
        """The AI buffer as the KPU takes it, whatever was last put there."""
        if self.ai is None:
            cause = f"The image from {self.origin} has no AI buffer, which is what the KPU reads."
            raise self.session.fail(
                error or OSError("pix_ai is NULL!"), "missing-ai-buffer", f"{cause} Call its pix_to_ai() first."
            )
        return np.resize(self.ai, (1 if pixels.is_grey(self.pixels) else 3, *self.pixels.shape))

    # New images

    def resize(self, width: int, height: int) -> Self:
        made = self._new("resize()", integer(width), integer(height))
        made.pixels[:] = pixels.resize(self.pixels, width, height)
        read = width * self.height() / height
        if pixels.averages(self.pixels, width, height) and abs(read / self.width() - 1) > 0.02:
            self.session.note(
                "grey-resize",
                f"Shrinking a grey image uses the vertical step on both axes, so this reads {read:.0f} columns of "
                f"{self.width()} instead of changing the shape. Resize in colour, or cut to the new shape first.",
            )
        return made

    def cut(self, x: int, y: int, width: int, height: int, /) -> Self:
        made = self._new("cut()", integer(width), integer(height))
        pixels.paste(made.pixels, self.pixels, -integer(x), -integer(y))
        return made

    @lenient()
    def copy(self, roi: Any = None, x_scale: float = 1, y_scale: float = 1) -> Self:
        x, y, width, height = map(integer, roi or (0, 0, self.width(), self.height()))
        values = self.pixels[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)]
        made = self._new("copy()", int(values.shape[1] * x_scale), int(values.shape[0] * y_scale))
        made.pixels[:] = pixels.nearest(values, made.width(), made.height(), 1 / np.array([x_scale, y_scale], "f4"))
        return made

    @lenient()
    def crop(self, roi: Any = None, x_scale: float = 1, y_scale: float = 1, copy: bool = False) -> Self:
        made: Self = self.copy(roi, x_scale, y_scale)
        return made if copy else self._rewrite("crop()", made.pixels)

    def mean_pooled(self, across: int, down: int) -> Self:
        made = self._new("mean_pooled()", self.width() // integer(across), self.height() // integer(down))
        made.pixels[:] = pixels.mean_pool(self.pixels, across, down)
        return made

    @lenient()
    def to_grayscale(self, copy: bool = False) -> Self:
        small_table = self.session.hardware.firmware.small_colour_table
        return self._convert("to_grayscale()", pixels.to_grey(self.pixels, small_table), copy)

    @lenient()
    def to_rgb565(self, copy: bool = False) -> Self:
        if pixels.is_grey(self.pixels) and not copy:
            raise explained(OSError("Can't convert to rgb565 in place!"), "Use to_rgb565(copy=True).")
        return self._convert("to_rgb565()", pixels.to_rgb565(self.pixels), copy)

    def _convert(self, by: str, values: Array, copy: bool) -> Self:
        if copy:
            made = self._new(by, self.width(), self.height(), values.dtype)
            made.pix_to_ai()
            made.pixels[:] = values
            made.staleness = f"memory that {_called(by)} allocated and never filled"
            return made
        if values.dtype != self.pixels.dtype:
            self._rewrite(by, values)
            if self.ai is not None and pixels.is_grey(values):
                self.staleness = f"only the red plane of {self.staleness}"
        return self

    # Changes in place

    def clear(self) -> Self:
        return self._rewrite("clear()", np.zeros_like(self.pixels))

    def invert(self) -> Self:
        return self._rewrite("invert()", ~self.pixels)

    negate = invert

    def mean_pool(self, across: int, down: int) -> Self:
        return self._rewrite("mean_pool()", pixels.mean_pool(self.pixels, integer(across), integer(down)))

    def strech_char(self, de_dark: int) -> None:
        if pixels.is_grey(self.pixels):
            self._rewrite("strech_char()", pixels.stretch(self.pixels, bool(de_dark)))
        else:
            self.session.print("only support grayscale now")

    stretch = strech_char

    @lenient()
    def replace(self, image: Any = None, hmirror: bool = False, vflip: bool = False, transpose: bool = False) -> Self:
        values = (image or self).pixels[:: -1 if vflip else 1, :: -1 if hmirror else 1]
        return self._rewrite("replace()", values.T if transpose else values)

    set = assign = replace

    @lenient()
    def rotation_corr(
        self,
        x_rotation: float = 0,
        y_rotation: float = 0,
        z_rotation: float = 0,
        x_translation: float = 0,
        y_translation: float = 0,
        zoom: float = 1,
    ) -> Self:
        if not (firmware := self.session.hardware.firmware).full_image_library:
            missing("Image", "rotation_corr", f"The {firmware.name} firmware has a reduced image library, without it.")
        if x_rotation % 180 or y_rotation % 180:
            raise explained(NotImplementedError("the simulator tilts images by half turns only"), REAL_FIRMWARE)
        cosine, sine = math.cos(math.radians(z_rotation)), math.sin(math.radians(z_rotation))
        mirror = [-1 if y_rotation % 360 else 1, -1 if x_rotation % 360 else 1]
        turn = np.array([[cosine, -sine], [sine, cosine]]) * mirror / zoom
        centre = (np.array([self.width(), self.height()]) - 1) / 2
        to_source = np.column_stack([turn, centre - turn @ (centre + np.array([x_translation, y_translation]))])
        return self._rewrite("rotation_corr()", pixels.warp(self.pixels, to_source, self.width(), self.height()))

    # Drawing

    @lenient(2)
    def get_pixel(self, x: int, y: int, rgbtuple: bool | None = None) -> Any:
        if not (0 <= x < self.width() and 0 <= y < self.height()):
            return None
        value = self.pixels[y, x]
        as_tuple = not pixels.is_grey(value) if rgbtuple is None else rgbtuple
        return tuple(pixels.to_rgb(value).tolist()) if as_tuple else _as_stored(self, int(value))

    @lenient(2)
    def set_pixel(self, x: int, y: int, color: Any = WHITE) -> Self:
        drawing.fill(self.pixels, x, y, 1, 1, color)
        return self._changed("set_pixel()")

    @lenient(4)
    def draw_rectangle(
        self, x: int, y: int, w: int, h: int, color: Any = WHITE, thickness: int = 1, fill: bool = False
    ) -> Self:
        if fill:
            drawing.fill(self.pixels, x, y, w, h, color)
        else:
            drawing.outline(self.pixels, x, y, w, h, color, integer(thickness))
        return self._changed("draw_rectangle()")

    @lenient(4)
    def draw_line(self, x0: int, y0: int, x1: int, y1: int, color: Any = WHITE, thickness: int = 1) -> Self:
        with drawing.pen(self.pixels, color) as pen:
            pen.line((x0, y0, x1, y1), 1, thickness)
        return self._changed("draw_line()")

    @lenient(4)
    def draw_arrow(
        self, x0: int, y0: int, x1: int, y1: int, color: Any = WHITE, size: int = 10, thickness: int = 1
    ) -> Self:
        tip, shaft = complex(x1, y1), complex(x1 - x0, y1 - y0)
        barbs = (tip - size * shaft / (abs(shaft) or 1) * turn for turn in (1 + 0.5j, 1 - 0.5j))
        with drawing.pen(self.pixels, color) as pen:
            for end in (tip - shaft, *barbs):
                pen.line((end.real, end.imag, x1, y1), 1, thickness)
        return self._changed("draw_arrow()")

    @lenient(3)
    def draw_circle(self, x: int, y: int, r: int, color: Any = WHITE, thickness: int = 1, fill: bool = False) -> Self:
        with drawing.pen(self.pixels, color) as pen:
            pen.circle((x, y), abs(r), 1 if fill else None, 1, thickness)
        return self._changed("draw_circle()")

    @lenient(2)
    def draw_cross(self, x: int, y: int, color: Any = WHITE, size: int = 5, thickness: int = 1) -> Self:
        drawing.fill(self.pixels, x - size, y - thickness // 2, 2 * size + 1, thickness, color)
        drawing.fill(self.pixels, x - thickness // 2, y - size, thickness, 2 * size + 1, color)
        return self._changed("draw_cross()")

    @lenient(2)
    def draw_string(
        self,
        x: int,
        y: int,
        text: str | bytes,
        color: Any = WHITE,
        scale: float = 1,
        x_spacing: int = 0,
        y_spacing: int = 2,
        mono_space: bool = False,
    ) -> Self:
        drawing.text(self.pixels, x, y, text, color, scale, (x_spacing, y_spacing))
        self.session.work(round(3000 * len(text) * scale**1.5))
        check_font(self.session, text)
        return self._changed("draw_string()")

    @lenient(2, after=1)
    def draw_image(
        self, other: Self, x: int, y: int, x_scale: float = 1, y_scale: float = 1, alpha: int = 256, mask: Any = None
    ) -> Self:
        drawing.blend(self.pixels, other.pixels, (x, y), (x_scale, y_scale), alpha, mask.pixels if mask else None)
        self.session.work(40 * other.pixels.size)
        return self._changed("draw_image()")


def _as_stored(image: Image, value: int) -> int:
    """A number for a colour is the pixel as it lies in memory, high byte first. Swapping twice undoes it."""
    return value if pixels.is_grey(image.pixels) else (value & 0xFF) << 8 | value >> 8 & 0xFF


def check_font(session: Session, text: str | bytes) -> None:
    if not text.isascii():
        session.note("font", "The built-in font has only ASCII. A board draws garbage where the simulator draws '?'.")


def _called(name: str) -> str:
    return f"{name} at line {script_position()[1]}"


def get_affine_transform(source: Any, target: Any) -> list[float]:
    """The 3x3 matrix, row by row, of the turn, scale and shift that best take one set of points to the other."""
    before, after = (np.array([complex(*point) for point in points]) for points in (source, target))
    turn, shift = np.linalg.lstsq(np.column_stack([before, np.ones(len(before))]), after)[0]
    return [Single(value) for value in (turn.real, -turn.imag, shift.real, turn.imag, turn.real, shift.imag, 0, 0, 1)]


def warp_affine_ai(source: Image, target: Image, matrix: Any) -> None:
    to_source = np.linalg.pinv(np.array(matrix, np.float64).reshape(3, 3))
    target.planes()
    target.ai = pixels.warp(source.planes(), to_source, target.width(), target.height())
    # A script that asks for the source's AI buffer means to leave out what it has drawn since.
    target.staleness = None


def image_module(session: Session) -> ModuleType:
    affine = {"get_affine_transform": get_affine_transform, "warp_affine_ai": warp_affine_ai}
    return module("image", Image=Image.bind(session), RGB565=RGB565, GRAYSCALE=GRAYSCALE, **affine)
