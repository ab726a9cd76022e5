"""Pooling, taped. Positions outside the map take no part."""

import numpy as np

from firmware_sim.kernels import Array, tape
from firmware_sim.kernels.windows import Window, patches


def max_pool(x: Array, window: Window) -> Array:
    lowest = -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    (top_bottom, left_right), none = window.padding, (0, 0)
    # Rows first: whole rows make long inner loops, and leave less for the columns.
    rows = Window((window.size[0], 1), (window.stride[0], 1), window.dilation, (top_bottom, none))
    columns = Window((1, window.size[1]), (1, window.stride[1]), window.dilation, (none, left_right))
    return _fold(np.maximum, patches(_fold(np.maximum, patches(x, rows, lowest)), columns, lowest))


def sum_pool(x: Array, window: Window) -> Array:
    """Sums in row-major order, in the type of x."""
    taps = patches(x, window)
    # Integers come out the same in any order, so a large window need not cost a call for each position.
    if x.dtype.kind != "f" and window.size[0] * window.size[1] > taps.shape[1] * taps.shape[2]:
        sums = tape.empty((*taps.shape[:3], taps.shape[5]), x.dtype)
        tape.do(np.einsum, "nhwijc->nhwc", taps, out=sums)
        return sums
    return _fold(np.add, taps)


def taps_inside(height: int, width: int, window: Window) -> Array:
    """How many positions of each window lie inside the map, as [out height, out width, 1]."""
    counts: Array = sum_pool(np.ones((1, height, width, 1), np.int32), window)[0]
    return counts


def _fold(combine: np.ufunc, taps: Array) -> Array:
    result = tape.copy(taps[:, :, :, 0, 0])
    for row, column in list(np.ndindex(taps.shape[3:5]))[1:]:
        tape.do(combine, result, taps[:, :, :, row, column], out=result)
    return result
