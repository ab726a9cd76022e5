"""From sums of products to 8-bit values, with TFLite Micro's two roundings done in floats.

For a total T, a mantissa M and a right shift s > 0, the runtime computes h = floor(T M / 2^31 + 1/2) and then rounds
h / 2^s with halves away from zero. Nested floors merge, so with m = M / 2^(31 + s) and d = 2^-(s + 1):

    result = floor(T m + 1/2 + d sign(T)) = rint(T m + e + d sign(T))

where e, half the spacing 2^-(31 + s) of the values T m, only rules out ties. After a ReLU the last term can be the
constant d, which leaves one multiplication, one addition and one rounding. Signed results round twice, as the runtime
does. In float64 these are exact while the numbers fit 53 bits. A channel whose numbers do not fit is compared with
the integer arithmetic on both sides of each of its steps, which settles it because both are monotonic. If it differs,
or if 32 bits can overflow, the layer keeps to integers.
"""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from firmware_sim.kernels import Array, tape
from firmware_sim.kernels.rescaling import MANY_SUMS, Line, PerChannel, estimator
from firmware_sim.micro.fixed_point import Multiplier

# Above any unsaturated result.
_SATURATED = 512
# Moves a half away from zero, and no other unsaturated multiple of 2^-31 past a half.
_TIE_BREAK = 2**-48


class Requantizer:
    """clip(multiplier * (sums + bias), *limits) as float32, for integer sums [..., channels] of at most `bound`."""

    def __init__(
        self, multiplier: Multiplier, limits: tuple[int, int], bound: Array | int, bias: Array | int = 0
    ) -> None:
        constants = np.broadcast_arrays(*np.atleast_1d(*multiplier, bound, bias))
        mantissa, exponent, self._bound, self._bias = (values.astype(np.int64) for values in constants)
        self._multiplier, self._limits = Multiplier(mantissa, exponent), limits
        self._low, self._high = (np.array(limit, np.float32) for limit in limits)
        self._signed = limits[0] < 0
        self._shift = np.maximum(-exponent, 0)
        self._slope = np.ldexp(mantissa, exponent - 31)
        self._nudge = np.ldexp(self._shift > 0, -self._shift - 1, dtype=np.float64)
        self._offset = self._bias * self._slope + np.ldexp(1.0, -32 - self._shift)
        self._overflows = bool((np.ldexp(self._bound + np.abs(self._bias), np.maximum(exponent, 0)) >= 2**31).any())
        self._by_floats = self._in_float64(slice(None))
        self.folded = not self._overflows and self._is_exact()

    def __call__(self, sums: Array) -> Array:
        """Taped."""
        if sums.size >= MANY_SUMS and self._by_estimate:
            return self._by_estimate(sums)
        result: Array = self._by_floats(sums) if self.folded else tape.call(self._by_integers, sums)
        return result

    @cached_property
    def _by_estimate(self) -> Callable[[Array], Array] | None:
        if self._overflows:
            return None
        nudge, slack = (0, self._nudge.max()) if self._signed else (self._nudge, 0)
        return estimator(self._slope, self._offset + nudge + 0.5, slack, self._limits, self._by_integers)

    def _in_float64(self, channels: Array | slice) -> Callable[[Array], Array]:
        slope, offset, shift = self._slope[channels], self._offset[channels], self._shift[channels]
        if self._signed:
            line = Line(np.ldexp(slope, shift), np.ldexp(offset, shift), np.float64)
            shift_right = PerChannel(np.ldexp(1 + _TIE_BREAK, -shift), np.float64)
        else:
            line = Line(slope, offset + self._nudge[channels], np.float64)

        def requantize(sums: Array) -> Array:
            scaled = line(sums)
            if self._signed:
                tape.do(np.rint, scaled, scaled)
                shift_right.apply(np.multiply, scaled, scaled)
            tape.do(np.rint, scaled, scaled)
            result = tape.copy(scaled, np.float32)
            tape.do(result.clip, self._low, self._high, result)
            return result.reshape(sums.shape)

        return requantize

    def _by_integers(self, sums: Array, channels: Array | slice = slice(None)) -> Array:
        mantissa, exponent = self._multiplier
        result = Multiplier(mantissa[channels], exponent[channels]).times(sums.astype(np.int64) + self._bias[channels])
        clipped: Array = result.astype(np.float32).clip(self._low, self._high)
        return clipped

    def _is_exact(self) -> bool:
        slope, offset, nudge = self._slope, self._offset, self._nudge
        # Multiples of e are exact below this, and a larger product saturates whatever the offset.
        room = np.ldexp(1.0, 21 - self._shift)
        reach = np.minimum(self._bound * np.abs(slope) + 1, _SATURATED)
        doubtful = np.flatnonzero(np.abs(offset) + nudge + reach >= room)
        if not len(doubtful):
            return True
        bound = self._bound[doubtful]
        ends = self._by_integers(np.array([-bound, bound]), doubtful).astype(np.int64)
        step_counts = np.ptp(ends, axis=0)
        channels = doubtful.repeat(step_counts)
        # Each step leads up to one level; its place is known to within a sum or two.
        levels = np.arange(len(channels)) + (ends.max(axis=0) - step_counts.cumsum() + 1).repeat(step_counts)
        nudge = np.where(levels > 0, 1, -1) * nudge[channels]
        places = np.rint((levels - 0.5 - nudge - offset[channels]) / slope[channels]).astype(np.int64)
        near = (places + np.array([[-1], [0], [1]])).clip(-self._bound[channels], self._bound[channels])
        expected = self._by_integers(near, channels)
        return bool(
            ((expected.min(axis=0) < levels) & (levels <= expected.max(axis=0))).all()
            and np.array_equal(self._in_float64(channels)(near), expected)
            and np.array_equal(self._in_float64(doubtful)(np.array([-bound, bound])), ends)
        )
