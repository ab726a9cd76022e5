"""The firmware's pixel arithmetic. An image is [height, width]: uint16 for RGB565, uint8 for grey."""

from typing import Any

import numpy as np
import PIL.Image

from firmware_sim.k210.arithmetic import fma
from firmware_sim.kernels import Array

_SHIFTS = np.array([11, 5, 0], np.uint16)
_TOPS = np.array([31, 63, 31], np.uint16)


def _fields(pixels: Array) -> Array:
    fields: Array = pixels[..., None] >> _SHIFTS & _TOPS
    return fields


def _pack(fields: Array) -> Array:
    packed: Array = np.bitwise_or.reduce(fields.astype(np.uint16) << _SHIFTS, axis=-1)
    return packed


# The firmware rounds in both directions, where most libraries shift bits.
_EXPANDED = ((_fields(np.arange(2**16, dtype=np.uint16)) * 255 + _TOPS // 2) // _TOPS).astype(np.uint8)
_REDUCED = (np.arange(256, dtype=np.uint16) * _TOPS[:, None] + 127) // 255 << _SHIFTS[:, None]
_GREY = (_EXPANDED @ np.array([299, 587, 114]) // 1000).astype(np.uint8)
# The small table leaves out the low three bits of green, and adds this for them.
_LOW_GREEN = np.array([0, 2, 5, 7, 9, 12, 14, 16], np.uint8)


def is_grey(pixels: Array) -> bool:
    return pixels.itemsize == 1


def from_rgb(rgb: Array) -> Array:
    pixels: Array = _REDUCED[0].take(rgb[..., 0]) | _REDUCED[1].take(rgb[..., 1]) | _REDUCED[2].take(rgb[..., 2])
    return pixels


def to_rgb(pixels: Array) -> Array:
    return np.stack([pixels] * 3, axis=-1) if is_grey(pixels) else _EXPANDED.take(pixels, axis=0)


def to_grey(pixels: Array, small_table: bool = False) -> Array:
    if is_grey(pixels):
        return pixels
    grey: Array = _GREY.take(pixels & 0xFF1F) + _LOW_GREEN.take(pixels >> 5 & 7) if small_table else _GREY.take(pixels)
    return grey


def to_rgb565(pixels: Array) -> Array:
    return from_rgb(to_rgb(pixels)) if is_grey(pixels) else pixels


def as_sensed(scene: Array, size: tuple[int, int]) -> Array:
    """RGB bytes of any size, stretched to the width and height of a sensor's frame."""
    if scene.shape[1::-1] == size:
        return scene
    return np.asarray(PIL.Image.fromarray(scene).resize(size, PIL.Image.Resampling.BILINEAR))


def luminance(scene: Array) -> Array:
    """The grey that a sensor makes of RGB bytes."""
    return np.array(PIL.Image.fromarray(scene).convert("L"))


def to_planes(pixels: Array) -> Array:
    """The layout of the AI buffer."""
    return pixels[None].copy() if is_grey(pixels) else np.ascontiguousarray(to_rgb(pixels).transpose(2, 0, 1))


def averages(pixels: Array, width: int, height: int) -> bool:
    """Whether `resize` takes means, for which it uses the vertical step on both axes."""
    return is_grey(pixels) and height < pixels.shape[0] and width < pixels.shape[1]


def resize(pixels: Array, width: int, height: int) -> Array:
    rows, columns = pixels.shape
    if averages(pixels, width, height):
        return _average(pixels, width, height)
    if is_grey(pixels):
        return _bilinear(pixels[..., None], width, height)[..., 0]
    if columns >= width or rows > height:
        return nearest(pixels, width, height, (columns / width, rows / height))
    # Where a neighbour is missing, on the right or at the bottom, the nearest pixel is copied.
    (y, _), (x, _) = _neighbours(rows, height), _neighbours(columns, width)
    inner = np.outer(y < rows - 1, x < columns - 1)
    return np.where(inner, _pack(_bilinear(_fields(pixels), width, height)), pixels[y[:, None], x])


def nearest(pixels: Array, width: int, height: int, steps: Any) -> Array:
    return pixels.take(_starts(height, steps[1]), axis=0).take(_starts(width, steps[0]), axis=1)


def _starts(count: int, step: float) -> Array:
    return (np.arange(count, dtype=np.float32) * np.float32(step)).astype(np.intp)


def _neighbours(extent: int, count: int) -> tuple[Array, Array]:
    """For each new pixel, the old one before it and the distance. The first few lie outside, and extrapolate."""
    position = ((np.arange(count) + 0.5) * (np.float32(extent) / np.float32(count)) - 0.5).astype(np.float32)
    before = position.astype(np.intp)
    return before, position - before.astype(np.float32)


def _bilinear(values: Array, width: int, height: int) -> Array:
    for axis, count in (1, width), (0, height):
        before, distance = _neighbours(values.shape[axis], count)
        distance = distance.reshape((-1,) + (1,) * (2 - axis))
        low, high = (values.take(index, axis, mode="clip").astype(np.float32) for index in (before, before + 1))
        values = fma(1 - distance, low, distance * high)
    return values.clip(0).astype(np.intp).astype(np.uint8)


def _average(pixels: Array, width: int, height: int) -> Array:
    rows, columns = pixels.shape
    ys, xs = _starts(height + 1, rows / height), _starts(width + 1, rows / height)
    # Boxes include both ends. Past the right edge lies the next row; past the bottom, the last row stands in.
    offsets = np.arange(ys[-1] + 1)[:, None] * columns + np.arange(xs[-1] + 1)
    offsets = np.where(offsets < pixels.size, offsets, pixels.size - columns + offsets % columns)
    table = np.pad(pixels.take(offsets).cumsum(0, np.int64).cumsum(1), ((1, 0), (1, 0)))
    bands = table[ys[1:] + 1] - table[ys[:-1]]
    means: Array = (bands[:, xs[1:] + 1] - bands[:, xs[:-1]]) // np.outer(np.diff(ys) + 1, np.diff(xs) + 1)
    return means.astype(np.uint8)


def mean_pool(pixels: Array, across: int, down: int) -> Array:
    """Means of whole blocks. Spare rows and columns are dropped at the bottom and on the right."""
    height, width = pixels.shape[0] // down, pixels.shape[1] // across
    whole = pixels[: height * down, : width * across]
    values = whole if is_grey(pixels) else _fields(whole)
    means: Array = values.reshape(height, down, width, across, -1).sum(axis=(1, 3)) // (across * down)
    return means[..., 0].astype(np.uint8) if is_grey(pixels) else _pack(means)


def stretch(pixels: Array, darken_corners: bool) -> Array:
    """Grey levels from the mean to the maximum, spread over the whole range."""
    mean = int(pixels.sum()) // pixels.size
    levels: Array = ((pixels.astype(np.int64) - mean) * 255 // max(int(pixels.max()) - mean, 1)).clip(0, 255)
    if darken_corners:
        height, width = pixels.shape
        squared = (np.arange(height)[:, None] - height // 2) ** 2 + (np.arange(width) - width // 2) ** 2
        levels //= 1 + 32 * squared**2 // pixels.size**2
    return levels.astype(np.uint8)


def warp(planes: Array, to_source: Array, width: int, height: int) -> Array:
    """The nearest pixel of [..., height, width] at `to_source @ (x, y, 1)`, and black outside."""
    across, down = np.arange(width), np.arange(height)[:, None]
    x, y = (np.floor(a * across + b * down + c + 0.5).astype(np.intp) for a, b, c in to_source[:2])
    inside = (x >= 0) & (x < planes.shape[-1]) & (y >= 0) & (y < planes.shape[-2])
    warped: Array = planes[..., y * inside, x * inside] * inside
    return warped


def overlap(canvas: Array, patch: Array, x: int, y: int) -> tuple[Array, Array]:
    """Views of the parts of both that coincide when the patch's corner lies at (x, y) on the canvas."""
    canvas, patch = canvas[max(y, 0) :, max(x, 0) :], patch[max(-y, 0) :, max(-x, 0) :]
    height, width = map(min, canvas.shape, patch.shape)
    return canvas[:height, :width], patch[:height, :width]


def paste(canvas: Array, patch: Array, x: int, y: int) -> None:
    target, source = overlap(canvas, patch, x, y)
    target[:] = source
