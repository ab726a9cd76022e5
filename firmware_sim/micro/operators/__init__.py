"""The operators that run here, each with the operands it takes and the function that prepares its kernel."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from firmware_sim.micro.op_context import Kernel, OpContext
from firmware_sim.micro.operators import arithmetic, movement, reductions, resize, unary, weighted


class Use(Enum):
    """A kernel is called with its VALUE operands alone.

    A CONSTANT is stored in the file, a KNOWN one may be computed from constants and shapes, and of an UNREAD one at
    most the shape matters.
    """

    VALUE = auto()
    CONSTANT = auto()
    KNOWN = auto()
    UNREAD = auto()


class Operand(NamedTuple):
    types: tuple[str, ...]
    use: Use = Use.VALUE
    # Whether the kernel computes with its scale.
    scaled: bool = False


class Definition(NamedTuple):
    """Without an `output` of its own, an operator has one type in all its values, in and out."""

    prepare: Callable[[OpContext], Kernel]
    operands: tuple[Operand, ...]
    output: Operand | None = None
    optional: int = 0
    most_axes: int = 6
    # Whether the last operand, or the output, may be repeated.
    many_inputs: bool = False
    many_outputs: bool = False


_INT8 = Operand(("int8",), scaled=True)
_CODES = Operand(("int8",))
_REAL = Operand(("int8", "float32"))
_MOVED = Operand(("int8", "int32", "float32"))
ANY = Operand(("int8", "uint8", "int32", "float32"))
_INT32 = Operand(("int32",))
_WEIGHTS = Operand(("int8",), Use.CONSTANT, scaled=True)
_NUMBERS = Operand(("int32",), Use.CONSTANT)
_AXES = Operand(("int32",), Use.KNOWN)
_BOUNDS = Operand(("int32", "int64"), Use.KNOWN)
_SHAPE = Operand(("int32", "int64"), Use.UNREAD)

DEFINITIONS: dict[str, Definition] = {
    "CONV_2D": Definition(weighted.convolution, (_INT8, _WEIGHTS, _NUMBERS), _INT8, optional=1),
    "DEPTHWISE_CONV_2D": Definition(weighted.depthwise_convolution, (_INT8, _WEIGHTS, _NUMBERS), _INT8, optional=1),
    "TRANSPOSE_CONV": Definition(
        weighted.transposed_convolution, (_SHAPE, _WEIGHTS, _INT8, _NUMBERS), _INT8, optional=1
    ),
    "FULLY_CONNECTED": Definition(weighted.fully_connected, (_INT8, _WEIGHTS, _NUMBERS), _INT8, optional=1),
    "BATCH_MATMUL": Definition(weighted.batch_matmul, (_INT8, _INT8), _INT8, most_axes=5),
    "AVERAGE_POOL_2D": Definition(reductions.average_pool, (_INT8,), _INT8),
    "MAX_POOL_2D": Definition(reductions.max_pool, (_INT8,), _INT8),
    "MEAN": Definition(reductions.mean, (_INT8, _AXES), _INT8),
    "REDUCE_MAX": Definition(reductions.reduce_max, (_CODES, _AXES)),
    "ARG_MAX": Definition(reductions.arg_max, (_REAL, _AXES), _INT32),
    "SOFTMAX": Definition(reductions.softmax, (_INT8,), _INT8),
    "L2_NORMALIZATION": Definition(reductions.l2_normalization, (_CODES,)),
    "ADD": Definition(arithmetic.add, (_INT8, _INT8), _INT8),
    "SUB": Definition(arithmetic.subtract, (_INT8, _INT8), _INT8),
    "MUL": Definition(arithmetic.multiply, (_INT8, _INT8), _INT8),
    "PRELU": Definition(arithmetic.prelu, (_INT8, _INT8), _INT8),
    "MINIMUM": Definition(arithmetic.minimum, (_MOVED, _MOVED)),
    "MAXIMUM": Definition(arithmetic.maximum, (_MOVED, _MOVED)),
    "RELU": Definition(unary.relu, (_INT8,), _INT8),
    "RELU6": Definition(unary.relu6, (_INT8,), _INT8),
    "LEAKY_RELU": Definition(unary.leaky_relu, (_INT8,), _INT8),
    "ELU": Definition(unary.elu, (_INT8,), _INT8),
    "HARD_SWISH": Definition(unary.hard_swish, (_INT8,), _INT8),
    "LOGISTIC": Definition(unary.logistic, (_INT8,), _INT8),
    "TANH": Definition(unary.tanh, (_INT8,), _INT8),
    "QUANTIZE": Definition(
        unary.quantize, (Operand(("int8", "uint8", "float32"), scaled=True),), Operand(("int8", "uint8"), scaled=True)
    ),
    "DEQUANTIZE": Definition(unary.dequantize, (Operand(("int8", "uint8"), scaled=True),), Operand(("float32",))),
    "RESHAPE": Definition(movement.reshape, (ANY, _SHAPE), optional=1),
    "SQUEEZE": Definition(movement.reshape, (ANY,)),
    "EXPAND_DIMS": Definition(movement.reshape, (_REAL, _NUMBERS)),
    "TRANSPOSE": Definition(movement.transpose, (_REAL, _NUMBERS), most_axes=5),
    "DEPTH_TO_SPACE": Definition(movement.depth_to_space, (_CODES,)),
    "SLICE": Definition(movement.slice_, (_MOVED, _BOUNDS, _BOUNDS), most_axes=5),
    "STRIDED_SLICE": Definition(movement.strided_slice, (_MOVED, _NUMBERS, _NUMBERS, _NUMBERS), most_axes=4),
    "SPLIT": Definition(movement.split, (_NUMBERS, _MOVED), many_outputs=True),
    "PAD": Definition(movement.pad, (_MOVED, _NUMBERS), most_axes=5),
    "PADV2": Definition(movement.pad, (_CODES, _NUMBERS, Operand(("int8",), Use.CONSTANT)), optional=1, most_axes=5),
    "CONCATENATION": Definition(movement.concatenation, (_MOVED,), many_inputs=True),
    "PACK": Definition(movement.pack, (_MOVED,), many_inputs=True),
    "SHAPE": Definition(movement.shape, (Operand(ANY.types, Use.UNREAD),), _INT32),
    "RESIZE_NEAREST_NEIGHBOR": Definition(resize.nearest, (_CODES, _NUMBERS)),
    "RESIZE_BILINEAR": Definition(resize.bilinear, (_CODES, _NUMBERS)),
}
