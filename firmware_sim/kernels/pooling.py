"""Pooling. Positions outside the map take no part."""

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window, patches


def max_pool(x: Array, window: Window) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return _fold(np.maximum, patches(x, window, lowest))


def sum_pool(x: Array, window: Window) -> Array:
    """Sums in row-major order, in the type of x."""
    return _fold(np.add, patches(x, window))


def taps_inside(height: int, width: int, window: Window) -> Array:
    """How many positions of each window lie inside the map, as [out height, out width, 1]."""
    counts: Array = sum_pool(np.ones((1, height, width, 1), np.int32), window)[0]
    return counts


def _fold(combine: np.ufunc, taps: Array) -> Array:
    result = taps[:, :, :, 0, 0].copy()
    for row, column in list(np.ndindex(taps.shape[3:5]))[1:]:
        combine(result, taps[:, :, :, row, column], out=result)
    return result
