"""The geometry of a window that slides over a feature map."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import as_strided

from firmware_sim.kernels import Array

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

    def same(self, height: int, width: int) -> "Window":
        """This window with TensorFlow's "same" padding, which puts the odd pixel after."""
        rows, columns = (
            max((-(-extent // stride) - 1) * stride + span - extent, 0)
            for extent, span, stride in zip((height, width), self.span, self.stride, strict=True)
        )
        return replace(self, padding=((rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)))


def patches(x: Array, window: Window, fill: float = 0) -> Array:
    """A view [batch, out height, out width, window height, window width, channels] of the padded map."""
    batch, height, width, channels = x.shape
    if window.padded:
        (top, bottom), (left, right) = window.padding
        padded = np.full((batch, top + height + bottom, left + width + right, channels), fill, x.dtype)
        padded[:, top : top + height, left : left + width] = x
        x = padded
    sample, row, column, channel = x.strides
    steps = (row * window.stride[0], column * window.stride[1], row * window.dilation[0], column * window.dilation[1])
    shape = (batch, *window.output_size(height, width), *window.size, channels)
    return as_strided(x, shape, (sample, *steps, channel), writeable=False)
