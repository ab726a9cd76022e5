"""From sums [..., channels] to 8-bit levels, along a line for each channel. All of it is taped."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from firmware_sim.kernels import Array, tape

# From this many sums on, an estimate saves more than its corrections cost.
MANY_SUMS = 2**17
# NumPy is slow to broadcast a row that is shorter than its buffers.
_ROW_LENGTH = 8192
# In levels. With a larger error, too many values need correcting.
_LARGEST_ERROR = 1 / 64


class PerChannel:
    """One number for each channel, repeated along a row."""

    def __init__(self, values: Array, dtype: DTypeLike) -> None:
        self._values = self._row = values.astype(dtype)

    def apply(self, function: np.ufunc, x: Array, out: Array) -> None:
        """For flat arrays."""
        channels = len(self._values)
        if channels <= 1:
            tape.do(function, x, self._values.squeeze(), out)
            return
        # Rows of equal length mostly leave no rest.
        pixels = max(len(x) // max(len(x) // _ROW_LENGTH, 1) // channels, 1)
        if len(row := self._row) < pixels * channels:
            row = tape.aligned((pixels * channels,), row.dtype)
            row.reshape(pixels, channels)[...] = self._values
            self._row = row
        row = row[: pixels * channels]
        whole = len(x) - len(x) % len(row)
        shape = (-1, len(row)) if whole > len(row) else (-1,)
        tape.do(function, x[:whole].reshape(shape), row, out[:whole].reshape(shape))
        if whole < len(x):
            tape.do(function, x[whole:], row[: len(x) - whole], out[whole:])


class Line:
    """sums * gain + offset in the given float type, as a new flat array."""

    def __init__(self, gain: Array, offset: Array, dtype: DTypeLike) -> None:
        self._gain, self._offset, self._dtype = PerChannel(gain, dtype), PerChannel(offset, dtype), dtype

    def __call__(self, sums: Array) -> Array:
        if sums.dtype == self._dtype and sums.flags.c_contiguous:
            x, result = sums.reshape(-1), tape.empty((sums.size,), self._dtype)
        else:
            x = result = tape.copy(sums, self._dtype).reshape(-1)
        self._gain.apply(np.multiply, x, result)
        self._offset.apply(np.add, result, result)
        return result


def estimator(
    gain: Array, offset: Array, slack: float, limits: tuple[int, int], exactly: Callable[[Array, Array], Array]
) -> Callable[[Array], Array] | None:
    """`exactly(sums, channels)` as float32, by an estimate that leaves to it only the few sums close to a step.

    It must equal clip(floor(sums * gain + offset + e), *limits) for some |e| <= slack. None if too many are close.
    """
    # Five roundings to float32, of numbers no larger than a level plus the offset.
    error = slack + 5 * 2.0**-24 * (257 + np.abs(offset).max())
    if error > _LARGEST_ERROR:
        return None
    # Raised by the error, so that the true value lies at most twice the error below.
    line, doubt = Line(gain, offset + error, np.float32), np.array(2 * error, np.float32)
    low, high = (np.array(limit + 0.5, np.float32) for limit in limits)

    def correct(levels: Array, sums: Array, is_close: Array) -> None:
        if len(close := is_close.nonzero()[0]):
            levels[close] = exactly(sums.take(close), close % len(gain))

    def estimate(sums: Array) -> Array:
        value = line(sums)
        levels, is_close = tape.empty(value.shape, np.float32), tape.empty(value.shape, bool)
        tape.do(value.clip, low, high, value)
        tape.do(np.floor, value, levels)
        tape.do(np.subtract, value, levels, value)
        tape.do(np.less_equal, value, doubt, is_close)
        tape.do(correct, levels, sums, is_close)
        return levels.reshape(sums.shape)

    return estimate
