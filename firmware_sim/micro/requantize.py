"""From sums of products to 8-bit values, with both of TFLite Micro's roundings folded into one.

For a total T, a mantissa M and a right shift s > 0, the runtime computes h = floor(T M / 2^31 + 1/2) and then rounds
h / 2^s with halves away from zero. Nested floors merge, so with m = M / 2^(31 + s) and d = 2^-(s + 1):

    result = floor(T m + 1/2 + d sign(T)) = rint(T m + e + d sign(T))

where e, half the spacing 2^-(31 + s) of the values T m, only rules out ties. Since |m| >= d, the last term is
T m clipped to [-d, d]; after a ReLU it can be the constant d. That leaves one multiplication, one addition and one
rounding in float64, which are exact while the numbers fit 53 bits. A channel whose numbers do not fit is compared with
the integer arithmetic on both sides of each of its steps, which settles it because both are monotonic. If it differs,
or if 32 bits can overflow, the layer keeps to integers.
"""

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro.fixed_point import Multiplier

# Constants are repeated up to this length, because NumPy is slow to broadcast a short row.
_ROW_LENGTH = 8192
# Above any unsaturated result.
_SATURATED = 512


class Requantizer:
    """clip(multiplier * (sums + bias), *limits) as float32, for integer sums [..., channels] of at most `bound`.

    `size` is the number of sums in one sample.
    """

    def __init__(
        self, multiplier: Multiplier, limits: tuple[int, int], size: int, bound: Array | int, bias: Array | int = 0
    ) -> None:
        constants = np.broadcast_arrays(*np.atleast_1d(*multiplier, bound, bias))
        mantissa, exponent, self._bound, self._bias = (values.astype(np.int64) for values in constants)
        self._multiplier = Multiplier(mantissa, exponent)
        self._low, self._high = (np.array(limit, np.float32) for limit in limits)
        self._signed = limits[0] < 0
        shift = np.maximum(-exponent, 0)
        slope = np.ldexp(mantissa, exponent - 31)
        nudge = np.ldexp(shift > 0, -shift - 1, dtype=np.float64)
        offset = self._bias * slope + np.ldexp(1.0, -32 - shift) + (0 if self._signed else nudge)
        folded = np.array([slope, offset, -nudge, nudge] if self._signed else [slope, offset])
        self.folded = self._is_exact(folded)

        pixels = size // len(slope)
        counts = np.arange(1, max(min(_ROW_LENGTH // len(slope), pixels), 1) + 1)
        rows = np.tile(folded, counts[pixels % counts == 0][-1])
        self._rows = tuple(rows[:, None])
        self._row_length = rows.shape[1]

    def __call__(self, sums: Array) -> Array:
        if not self.folded:
            return self._by_integers(sums.astype(np.int64), slice(None))
        return self._by_floats(sums.reshape(-1, self._row_length), self._rows).reshape(sums.shape)

    def _by_floats(self, sums: Array, constants: tuple[Array, ...]) -> Array:
        scaled = sums.astype(np.float64)
        scaled *= constants[0]
        scaled += constants[1]
        if self._signed:
            nudge = np.maximum(scaled, constants[2])
            scaled += np.minimum(nudge, constants[3], out=nudge)
        result: Array = np.rint(scaled, scaled).astype(np.float32)
        return result.clip(self._low, self._high, result)

    def _by_integers(self, sums: Array, channels: Array | slice) -> Array:
        mantissa, exponent = self._multiplier
        result = Multiplier(mantissa[channels], exponent[channels]).times(sums + self._bias[channels])
        clipped: Array = result.astype(np.float32).clip(self._low, self._high)
        return clipped

    def _is_exact(self, folded: Array) -> bool:
        (slope, offset), exponent = folded[:2], self._multiplier.exponent
        largest = self._bound + np.abs(self._bias)
        if (np.ldexp(largest, np.maximum(exponent, 0)) >= 2**31).any():
            return False
        # Multiples of e are exact below this, and a larger product saturates whatever the offset.
        room = np.ldexp(1.0, 21 + np.minimum(exponent, 0))
        reach = np.minimum(self._bound * np.abs(slope) + 1, _SATURATED)
        doubtful = np.flatnonzero(np.abs(offset) + reach >= room)
        if not len(doubtful):
            return True
        bound = self._bound[doubtful]
        ends = self._by_integers(np.array([-bound, bound]), doubtful).astype(np.int64)
        step_counts = np.ptp(ends, axis=0)
        channels = doubtful.repeat(step_counts)
        # Each step leads up to one level; its place is known to within a sum or two.
        levels = np.arange(len(channels)) + (ends.max(axis=0) - step_counts.cumsum() + 1).repeat(step_counts)
        nudge = np.where(levels > 0, folded[3, channels], folded[2, channels]) if self._signed else 0
        places = np.rint((levels - 0.5 - nudge - offset[channels]) / slope[channels]).astype(np.int64)
        near = (places + np.array([[-1], [0], [1]])).clip(-self._bound[channels], self._bound[channels])
        expected = self._by_integers(near, channels)
        return bool(
            ((expected.min(axis=0) < levels) & (levels <= expected.max(axis=0))).all()
            and np.array_equal(self._by_floats(near, tuple(folded[:, channels])), expected)
            and np.array_equal(self._by_floats(np.array([-bound, bound]), tuple(folded[:, doubtful])), ends)
        )
