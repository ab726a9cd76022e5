"""TFLite Micro's 32-bit fixed-point arithmetic, on int64 arrays. Qn has n integer bits and 31 - n after the point."""

import math
from typing import NamedTuple

import numpy as np

from firmware_sim.kernels import Array

# The nearest that Q0 gets to 1.
ONE = 2**31 - 1


class Multiplier(NamedTuple):
    """The non-negative number mantissa * 2 ** (exponent - 31), or one for each channel."""

    mantissa: Array
    exponent: Array

    @classmethod
    def of(cls, real: float | Array) -> "Multiplier":
        fraction, exponent = np.frexp(real)
        mantissa = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
        carry = mantissa == 2**31
        exponent = exponent.astype(np.int64) + carry
        representable = exponent >= -31
        return cls((mantissa >> carry) * representable, exponent * representable)

    def times(self, x: Array) -> Array:
        """Rounds twice: the product to an integer, halves up, and then the shift, halves away from zero."""
        shifted = (x << np.maximum(self.exponent, 0)).astype(np.int32).astype(np.int64)
        return shift_right(multiply(shifted, self.mantissa), np.maximum(-self.exponent, 0))


def multiply(a: Array, b: Array | int, bits: int = 31) -> Array:
    """The rounded high half of the doubled product: Qm times Qn gives Q(m + n)."""
    product: Array = a * b + (1 << bits - 1)
    return product >> bits


def shift_right(x: Array, count: Array | int) -> Array:
    """Rounds halves away from zero."""
    half = (1 << count) >> 1
    shifted: Array = (x + half - ((x < 0) & (count > 0))) >> count
    return shifted


def shift_left(x: Array, count: int, bits: int = 31) -> Array:
    """Saturates."""
    shifted: Array = np.minimum(np.maximum(x << count, -(1 << bits)), (1 << bits) - 1)
    return shifted


def bit_length(x: Array) -> Array:
    length: Array = np.frexp(x)[1].astype(np.int64)
    return length


def exp_of_negative(x: Array, integer_bits: int) -> Array:
    """Q0. A series gives the part within the last quarter; each higher bit then contributes a constant factor."""
    quarter = 1 << 29 - integer_bits
    rest = (x & quarter - 1) - quarter
    result = _exp_near_zero(rest << integer_bits)
    for bit in range(integer_bits + 2):
        factor = _fixed(math.exp(-(2**bit) / 4))
        result = np.where((rest - x) & (quarter << bit), multiply(result, factor), result)
    return np.where(x == 0, ONE, result)


def _exp_near_zero(x: Array) -> Array:
    """For Q0 in [-1/4, 0): four terms of Taylor's series around -1/8."""
    x = x + _fixed(1 / 8)
    square = multiply(x, x)
    higher = multiply(shift_right(multiply(square, square), 2) + multiply(square, x), _fixed(1 / 3))
    centre = _fixed(math.exp(-1 / 8))
    return centre + multiply(x + shift_right(higher + square, 1), centre)


def one_over_one_plus(x: Array) -> Array:
    """Q0 to Q0."""
    return shift_left(_two_over_one_plus(x), 1)


def _two_over_one_plus(x: Array) -> Array:
    """Q0 to Q2, by three steps of Newton's method. The corrections are too small to saturate."""
    half = (x + ONE + 1) >> 1
    result = _fixed(48 / 17, 2) + multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        result = result + (multiply(result, _fixed(1, 2) - multiply(half, result)) << 2)
    return result


def logistic(x: Array) -> Array:
    """Q4 to Q0."""
    upper = one_over_one_plus(exp_of_negative(-np.abs(x), 4))
    return np.select([x > 0, x < 0], [upper, ONE - upper], _fixed(1 / 2))


def tanh(x: Array) -> Array:
    """Q4 to Q0. Reading x as Q5 doubles it."""
    result: Array = np.sign(x) * shift_left(_two_over_one_plus(exp_of_negative(-np.abs(x), 5)) - _fixed(1, 2), 2)
    return result


def inverse_square_root(x: Array) -> Multiplier:
    """Of integers, by five steps of Newton's method in Q3. It takes 0 for 1."""
    # Powers of four bring x into [2 ** 27, 2 ** 29).
    fours = (29 - bit_length(x)) >> 1
    half = shift_right(((x << 2 * np.maximum(fours, 0)) >> 2 * np.maximum(-fours, 0)) >> 1, 1)
    root = np.full_like(x, _fixed(1, 3))
    for _ in range(5):
        cube = shift_left(multiply(multiply(root, root), root), 6)
        root = shift_left(multiply(root, _fixed(3 / 2, 3)) - multiply(half, cube), 3)
    mantissa = multiply(root, _fixed(math.sqrt(1 / 2))) << np.maximum(fours - 11, 0)
    return Multiplier(np.where(x > 1, mantissa, ONE), np.where(x > 1, np.minimum(fours - 11, 0), 0))


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round(math.ldexp(real, 31 - integer_bits))
