"""The v4 runtime's own operators. Its minimum and maximum keep their first operand on NaN and on ties."""

from collections.abc import Callable
from typing import Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.kmodel_v4 import BinaryOp, ReduceOp, UnaryOp
from firmware_sim.k210.arithmetic import ONE, exp, library
from firmware_sim.kernels import Array


def minimum(a: Any, b: Any) -> Array:
    return np.asarray(np.where(b < a, b, a))


def maximum(a: Any, b: Any) -> Array:
    return np.asarray(np.where(b > a, b, a))


def clamp(x: Any, low: Any, high: Any) -> Array:
    return np.where(x < low, low, minimum(x, high))


def rescale(value: Any, mul: int, shift: int) -> Array:
    """value * mul / 2**shift in 32-bit integers, with ties rounded upward."""
    shift = checked_shift(shift)
    product = np.asarray(value).astype(np.int32).astype(np.int64) * mul
    result: Array = ((product + (1 << shift >> 1)) >> shift).astype(np.int32)
    return result


def checked_shift(shift: int) -> int:
    if shift & 0xFF > 63:
        raise FirmwareError(f"it shifts by {shift}, outside 0 to 63")
    return shift & 0xFF


BINARY: dict[BinaryOp, Callable[[Any, Any], Array]] = {
    BinaryOp.ADD: np.add,
    BinaryOp.SUB: np.subtract,
    BinaryOp.MUL: np.multiply,
    BinaryOp.DIV: np.divide,
    BinaryOp.MIN: minimum,
    BinaryOp.MAX: maximum,
}
REDUCE: dict[ReduceOp, Callable[[Any, Any], Array]] = {
    ReduceOp.MEAN: np.add,
    ReduceOp.MIN: minimum,
    ReduceOp.MAX: maximum,
    ReduceOp.SUM: np.add,
}
UNARY: dict[UnaryOp, Callable[[Any], Array]] = {
    UnaryOp.ABS: np.abs,
    UnaryOp.CEIL: np.ceil,
    UnaryOp.COS: library(np.cos),
    UnaryOp.EXP: exp,
    UnaryOp.FLOOR: np.floor,
    UnaryOp.LOG: library(np.log),
    UnaryOp.NEG: np.negative,
    UnaryOp.RSQRT: lambda x: ONE / np.sqrt(x),
    UnaryOp.SIN: library(np.sin),
    UnaryOp.SQUARE: np.square,
}
