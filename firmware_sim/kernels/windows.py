"""The geometry of a window that slides over a feature map."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firmware_sim.kernels import Array, tape

Pair = tuple[int, int]


@dataclass(frozen=True)
class Window:
    """Each field is (vertical, horizontal); padding is (before, after) on each axis and never negative."""

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: tuple[Pair, Pair] = ((0, 0), (0, 0))

    @property
    def span(self) -> Pair:
        return (self.size[0] - 1) * self.dilation[0] + 1, (self.size[1] - 1) * self.dilation[1] + 1

    @property
    def padded(self) -> bool:
        return self.padding != ((0, 0), (0, 0))

    def output_size(self, height: int, width: int) -> Pair:
        rows, columns = (
            (extent + sum(padding) - span) // stride + 1
            for extent, padding, span, stride in zip((height, width), self.padding, self.span, self.stride, strict=True)
        )
        return rows, columns

    def tap(self, x: Array, row: int, column: int) -> Array:
        """A view of what one position of the window reads as it slides over x, which is taken as padded already."""
        rows, columns = (
            slice(at * dilation, extent - span + at * dilation + 1, stride)
            for at, extent, span, stride, dilation in zip(
                (row, column), x.shape[1:3], self.span, self.stride, self.dilation, strict=True
            )
        )
        return x[:, rows, columns]

    def same(self, height: int, width: int) -> "Window":
        """This window with TensorFlow's "same" padding, which puts the odd pixel after."""
        rows, columns = (
            max((-(-extent // stride) - 1) * stride + span - extent, 0)
            for extent, span, stride in zip((height, width), self.span, self.stride, strict=True)
        )
        return replace(self, padding=((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)))


def pad(x: Array, window: Window, fill: float, dtype: np.dtype[Any]) -> Array:
    """The map with the window's padding around it, contiguous and of the given type. It may be x itself."""
    if not window.padded:
        return tape.contiguous(x, dtype)
    batch, height, width, channels = x.shape
    (top, bottom), (left, right) = window.padding
    padded = tape.full((batch, top + height + bottom, left + width + right, channels), fill, dtype)
    tape.assign(padded[:, top : top + height, left : left + width], x)
    return padded


def tap_strides(shape: tuple[int, ...], item_bytes: int, window: Window) -> tuple[int, ...]:
    """The strides of `patches` for contiguous maps of shape (height, width, channels)."""
    height, width, channels = shape
    column = channels * item_bytes
    row = (width + sum(window.padding[1])) * column
    sample = (height + sum(window.padding[0])) * row
    (down, across), (tap_down, tap_across) = window.stride, window.dilation
    return sample, row * down, column * across, row * tap_down, column * tap_across, item_bytes


def patches(x: Array, window: Window, fill: float = 0) -> Array:
    """A view [batch, out height, out width, window height, window width, channels] of the padded map."""
    batch, height, width, channels = x.shape
    shape = (batch, *window.output_size(height, width), *window.size, channels)
    view = np.ndarray(shape, x.dtype, pad(x, window, fill, x.dtype), 0, tap_strides(x.shape[1:], x.itemsize, window))
    view.flags.writeable = False
    return view
