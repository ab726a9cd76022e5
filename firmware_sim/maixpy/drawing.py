"""Shapes and text on an image. Rectangles are placed to the pixel; curves and the font only resemble the board's."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from firmware_sim.kernels import Array
from firmware_sim.maixpy import pixels
from firmware_sim.maixpy.values import buffer, integer

WHITE = (255, 255, 255)
GLYPH_WIDTH, GLYPH_HEIGHT = 6, 11


def ink(canvas: Array, colour: Any) -> int:
    """The pixel value of a colour given as (red, green, blue) or as a pixel value."""
    if not isinstance(colour, tuple | list):
        return integer(colour) & (0xFF if pixels.is_grey(canvas) else 0xFFFF)
    red, green, blue = map(integer, colour)
    value = pixels.from_rgb(np.array([red, green, blue]).clip(0, 255))
    return int(pixels.to_grey(value) if pixels.is_grey(canvas) else value)


def fill(canvas: Array, x: int, y: int, width: int, height: int, colour: Any) -> None:
    canvas[max(y, 0) : max(y + height, 0), max(x, 0) : max(x + width, 0)] = ink(canvas, colour)


def outline(canvas: Array, x: int, y: int, width: int, height: int, colour: Any, thickness: int) -> None:
    """The stroke is centred on the rectangle's outermost pixels."""
    x, y, value = x - thickness // 2, y - thickness // 2, ink(canvas, colour)
    for top in (y, y + height - 1):
        fill(canvas, x, top, width + thickness - 1, thickness, value)
    for left in (x, x + width - 1):
        fill(canvas, left, y, thickness, height + thickness - 1, value)


@contextmanager
def pen(canvas: Array, colour: Any) -> Iterator[ImageDraw.ImageDraw]:
    mask = Image.new("1", canvas.shape[::-1])
    yield ImageDraw.Draw(mask)
    canvas[np.asarray(mask)] = ink(canvas, colour)


def blend(
    canvas: Array, image: Array, corner: tuple[int, int], scale: tuple[float, float], alpha: int, mask: Array | None
) -> None:
    """Draw one image on another. Alpha runs to 256, and only what is bright in the mask is drawn."""
    image = pixels.to_grey(image) if pixels.is_grey(canvas) else pixels.to_rgb565(image)
    rows, columns = (
        (np.arange(min(int(extent * factor), room - start)) / factor).astype(np.intp)
        for extent, factor, room, start in zip(image.shape, scale[::-1], canvas.shape, corner[::-1], strict=True)
    )
    target, source = pixels.overlap(canvas, image[rows][:, columns], *corner)
    if alpha < 256:
        mixed = (pixels.to_rgb(source).astype(np.int32) * alpha + pixels.to_rgb(target) * np.int32(256 - alpha)) // 256
        source = mixed[..., 0] if pixels.is_grey(canvas) else pixels.from_rgb(mixed)
    if mask is not None:
        source = np.where(
            pixels.overlap(canvas, pixels.to_grey(mask)[rows][:, columns], *corner)[1] > 127, source, target
        )
    target[:] = source


def text(canvas: Array, x: int, y: int, string: Any, colour: Any, scale: float, spacing: tuple[int, int]) -> None:
    if not isinstance(string, str | bytes):
        raise TypeError(f"can't convert '{type(string).__name__}' object to str implicitly")
    value = ink(canvas, colour)
    width, height = (min(max(round(side * scale), 1), max(canvas.shape)) for side in (GLYPH_WIDTH, GLYPH_HEIGHT))
    for row, line in enumerate(buffer(string).decode(errors="replace").splitlines()):
        for column, character in enumerate(line):
            corner = x + column * (width + spacing[0]), y + row * (height + spacing[1])
            target, mask = pixels.overlap(canvas, _glyph(character, width, height), *corner)
            target[mask] = value


@lru_cache(maxsize=1024)
def _glyph(character: str, width: int, height: int) -> Array:
    cell = Image.new("1", (GLYPH_WIDTH, GLYPH_HEIGHT))
    ImageDraw.Draw(cell).text((0, 0), character if character.isascii() else "?", fill=1, font=_font())
    return np.asarray(cell.resize((width, height), Image.Resampling.NEAREST))


_font = cache(ImageFont.load_default_imagefont)
