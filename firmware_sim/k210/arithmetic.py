"""float32 as the firmware computes it: in a fixed order, and with fused multiply-adds."""

from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_sim.kernels import Array

ONE = np.float32(1)
_BLOCK_ELEMENTS = 2**16


def fma(a: Any, b: Any, c: Any) -> Array:
    """a * b + c. The product is exact in float64; rounding the sum twice errs about once in 2**29."""
    result: Array = (np.multiply(a, b, dtype=np.float64) + c).astype(np.float32)
    return result


def fused_dot(a: Array, b: Array, initial: Any, pairs_first: bool = False) -> Array:
    """`initial` plus the sum of a[k] * b[k] over the first axis, one fma at a time.

    With `pairs_first`, the first two terms of every eight are added to each other before they join the sum.
    """
    total = np.empty(np.broadcast_shapes(a.shape[1:], b.shape[1:], np.shape(initial)), np.float32)
    total[...] = initial
    wide = np.empty(total.shape, np.float64)
    block = 8 * max(_BLOCK_ELEMENTS // 8 // max(total.size, 1), 1)
    for start in range(0, len(a), block):
        terms = np.multiply(a[start : start + block], b[start : start + block], dtype=np.float64, order="C")
        if pairs_first:
            terms[::8] = (terms[::8] + terms[1::8].astype(np.float32)).astype(np.float32)
            terms[1::8] = -0.0
        # Three plain calls are faster than one on mixed types.
        for term in terms:
            wide[...] = total
            wide += term
            total[...] = wide
    return total


def ordered_sum(x: Array) -> Array:
    """The sum over the last axis, which is kept, in index order. NumPy's own sum adds pairwise."""
    return np.cumsum(x, axis=-1)[..., -1:]


def library(function: np.ufunc) -> Callable[[Array], Array]:
    """A C library function, correctly rounded. The firmware's may differ in the last bit."""
    return lambda x: function(x, dtype=np.float64).astype(np.float32)


exp = library(np.exp)


def roundf(x: Array) -> Array:
    """MaixPy and CanMV link their own in place of the C library's, and it drops the fraction."""
    result: Array = np.trunc(x)
    return result


def saturate(x: Array) -> Array:
    """Whole numbers to bytes. NaN becomes 255, as RISC-V converts it to the largest integer."""
    result: Array = np.maximum(np.fmin(x, 255), 0).astype(np.uint8)
    return result


def scaled_positions(extent: int, outputs: int, ratio: Any = None) -> tuple[Array, Array]:
    """For a resize, where each output lies on the input's axis, and the input at or before it."""
    positions = np.arange(outputs, dtype=np.float32) * (
        np.float32(extent) / np.float32(outputs) if ratio is None else ratio
    )
    return positions, np.minimum(positions.astype(np.intp), extent - 1)
