"""The TFLite operators that can be read, and how."""

from collections.abc import Callable

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, compose, ops
from edgednn.graph.activations import (
    HARD_SWISH,
    LINEAR,
    RELU,
    RELU6,
    SIGMOID,
    TANH,
    TFLITE_CLIPS,
    Activation,
    Clip,
    Curve,
    Leaky,
)
from edgednn.graph.layout import View
from edgednn.graph.recurrence import LstmCell, split_gates, unroll
from edgednn.readers.dataflow import layers, moves
from edgednn.readers.dataflow.batch import full_shape, rearranging
from edgednn.readers.dataflow.call import Call, Translation, Value
from edgednn.readers.dataflow.sequences import applying, require_plain, sequence_of
from edgednn.readers.hints import WITHOUT_ARG_MAX, WITHOUT_BOX_DECODING
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair, Window

_FUSED: dict[str, Activation] = {**TFLITE_CLIPS, "TANH": TANH}
_MASKS = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")


def _fused(translate: Translation) -> Translation:
    """Adds the activation that is among the operator's options."""

    def activated(call: Call) -> Value:
        result, activation = translate(call), _FUSED[call.options["activation"]]
        assert not isinstance(result, list)
        return layers.activate(result, activation, call.name) if isinstance(result, View) else activation(result)

    return activated


def _window(call: Call, size: tuple[int, ...], extent: tuple[int, ...]) -> Window:
    options = call.options
    stride, dilation = (options["stride_h"], options["stride_w"]), (options["dilation_h"], options["dilation_w"])
    window = Window((size[0], size[1]), stride, dilation)
    return window.same(extent[1], extent[2]) if options["padding"] == "SAME" else window


def _conv(order: tuple[int, ...]) -> Translation:
    def translate(call: Call) -> View:
        x, weights = call.view(), call.constant(1).transpose(order)
        return layers.conv(call, x, weights, _window(call, weights.shape, x.shape))

    return translate


def _transpose_conv(call: Call) -> View:
    shape, weights = tuple(call.integers(0)), call.constant(1).transpose(1, 2, 3, 0)
    x = call.view(2)
    if call.original:
        strides = (0, call.options["stride_h"], call.options["stride_w"], 0)
        shape = tuple(np.add(shape, np.subtract(x.shape, call.original.operand) * strides).tolist())
    return layers.transposed_conv(call, x, weights, 3, _window(call, weights.shape, shape), (shape[1], shape[2]))


def _mediapipe_transpose_conv(call: Call) -> View:
    """Its options are the start of a C struct: the padding (1 is same, 2 valid), and the strides across and down."""
    padding, across, down = np.frombuffer(call.options["custom"], "<i4", 3).tolist()
    if padding not in (1, 2):
        raise Refusal(f"its padding {padding} is unknown")
    x, weights = call.view(), call.constant(1).transpose(1, 2, 3, 0)
    sizes, crops = [], []
    for extent, taps, stride in zip(x.shape[1:3], weights.shape[:2], (down, across), strict=True):
        excess = max(taps - (extent - 1) % stride - 1, 0) if padding == 1 else 0
        sizes.append(stride * (extent - 1) + taps - excess)
        crops.append((excess // 2, 0))
    window = Window((weights.shape[0], weights.shape[1]), (down, across), padding=(crops[0], crops[1]))
    return layers.transposed_conv(call, x, weights, 2, window, (sizes[0], sizes[1]))


def _fully_connected(call: Call) -> Value:
    if call.options["weights_format"]:
        raise Refusal("its weights are shuffled", "Convert the model again.")
    x, weights = call.value(), call.constant(1).T
    inputs, outputs = weights.shape
    rearranging(x, [0] if x.size % inputs else [])
    rows = x if x.shape[-1] == inputs else x.reshape((x.size // inputs, inputs))
    bias = layers.bias_of(call, 2, outputs)
    # The first step of an unrolled recurrent layer takes a constant state.
    result = layers.dense(call, rows, weights, bias) if isinstance(rows, View) else rows @ weights + bias
    return result if call.options["keep_dims"] else result.reshape((x.size // inputs, outputs))


def _batch_matmul(call: Call) -> View:
    a = moves.swap_last_axes(call.view()) if call.options["adj_x"] else call.view()
    b = moves.swap_last_axes(call.value(1)) if call.options["adj_y"] else call.value(1)
    if isinstance(b, View):
        return layers.matmul(call, a, b)
    return layers.dense(call, moves.with_rank(a, b.ndim), b.reshape(b.shape[-2:]))


def _lstm(call: Call) -> View:
    extras = {"peepholes": (9, 10, 11), "a projection": (16, 17), "layer normalisation": range(20, 24)}
    require_plain(call, states=(18, 19), extras=extras)
    if not call.has(1) or call.options["diagonal"]:
        raise Refusal("an LSTM with coupled gates or diagonal weights is not supported", "Use Keras's own LSTM.")
    kernel, recurrent, biases = (
        layers.finite(np.concatenate([call.constant(first + gate) for gate in range(4)]).T) for first in (1, 5, 12)
    )
    activate, squash = (applying(function, call.name) for function in (_FUSED[call.options["activation"]], SIGMOID))
    bound = call.options["cell_clip"]
    clip = Clip(-bound, bound) if bound > 0 else LINEAR
    cell = LstmCell(call.name, split_gates(4, kernel, recurrent, biases), activate, squash, clip)
    rows, _ = unroll(cell, sequence_of(call, call.options["time_major"]))
    return View.of(compose.concat(rows, call.name, 0), (*call.view().shape[:2], len(recurrent)))


def _pool(kind: type[ops.MaxPool | ops.AveragePool]) -> Translation:
    def translate(call: Call) -> View:
        window = _window(call, (call.options["filter_h"], call.options["filter_w"]), call.view().shape)
        return layers.pool(call, kind(window), call.view())

    return translate


def _reduce(kind: layers.Reduction) -> Translation:
    return lambda call: layers.reduce(kind, call.value(), call.integers(1), call.options["keep_dims"], call.name)


def _resize(call: Call) -> View:
    height, width = call.original.size((1, 2), call.view().shape) if call.original else call.integers(1)
    corners, centres = call.options["align_corners"], call.options["half_pixel_centers"]
    if corners and centres:
        raise Refusal("it asks for both aligned corners and half-pixel centres")
    op = ops.Resize(
        (height, width),
        "bilinear" if call.step.operator == "RESIZE_BILINEAR" else "nearest",
        "corners" if corners else "half_pixel" if centres else "origin",
    )
    return View.of(Node(op, (layers.map_of(call.view()),), call.name))


def _softmax(call: Call) -> View:
    x, beta = call.view(), call.options["beta"]
    if beta != 1:
        x = layers.pointwise(x, lambda node: compose.affine(node, call.name, beta))
    return layers.along_axis(ops.Softmax(), x, -1, call.name)


def _gelu(call: Call) -> View:
    return layers.activate(call.view(), Curve("gelu_tanh" if call.options["approximate"] else "gelu"), call.name)


def _pairs(call: Call, index: int) -> list[Pair]:
    numbers = call.integers(index)
    return list(zip(numbers[::2], numbers[1::2], strict=True))


def _pad(call: Call) -> Value:
    return moves.pad(call.value(), _pairs(call, 1), call.name, call.constant(2, 0).item())


def _mirror_pad(call: Call) -> Value:
    return moves.pad_from_inside(call.value(), _pairs(call, 1), call.options["mirror_mode"].lower(), call.name)


def _slice(call: Call) -> Value:
    ranges = zip(call.integers(1), call.integers(2), strict=True)
    slices = (slice(start, None if size == -1 else start + size) for start, size in ranges)
    return moves.sliced(call, dict(enumerate(slices)))


def _strided_slice(call: Call) -> Value:
    x, entries = call.value(), list(zip(call.integers(1), call.integers(2), call.integers(3), strict=True))
    slices: dict[int, slice] = {}
    # For each axis of the result, the axis that it comes from; None for a new one.
    origins: list[int | None] = []
    axis = 0
    for entry, (begin, end, step) in enumerate(entries):
        flags = {mask for mask in _MASKS if call.options[f"{mask}_mask"] >> entry & 1}
        if "ellipsis" in flags:
            later = sum(not call.options["new_axis_mask"] >> other & 1 for other in range(entry + 1, len(entries)))
            origins += range(axis, x.ndim - later)
            axis = x.ndim - later
        elif "new_axis" in flags:
            origins.append(None)
        elif "shrink_axis" in flags:
            start = 0 if "begin" in flags else begin
            slices[axis] = slice(start, start + 1 or None)
            axis += 1
        else:
            stop = begin + end if call.options["offset"] else end
            slices[axis] = slice(None if "begin" in flags else begin, None if "end" in flags else stop, step)
            origins.append(axis)
            axis += 1
    x = moves.sliced(call, slices)
    rearranging(x, [0] if origins[:1] == [None] else [])
    return x.reshape([1 if origin is None else x.shape[origin] for origin in (*origins, *range(axis, x.ndim))])


def _split(call: Call) -> list[Value]:
    (axis,), x, count = call.integers(0), call.value(1), len(call.step.outputs)
    return moves.split(x, axis, [x.shape[axis] // count] * count, call.name)


def _split_unevenly(call: Call) -> list[Value]:
    x, sizes, (axis,) = call.value(), call.integers(1), call.integers(2)
    return moves.split(x, axis, [x.shape[axis] - sum(sizes) - 1 if size == -1 else size for size in sizes], call.name)


def _pack(call: Call) -> Value:
    axis = call.options["axis"]
    return moves.concat([moves.unsqueeze(part, [axis]) for part in call.values()], axis, call.name)


def _unpack(call: Call) -> list[Value]:
    axis = call.options["axis"]
    parts = moves.split(call.value(), axis, [1] * len(call.step.outputs), call.name)
    return [moves.squeeze(part, [axis]) for part in parts]


def _gather(call: Call) -> Value:
    if call.options["batch_dims"]:
        raise Refusal("GATHER with batch axes is not supported")
    return moves.gather(call.value(), call.constant(1), call.options["axis"], call.name)


def _in_blocks(call: Call, x: Value, move: Callable[[View, Pair], View]) -> View:
    block = call.integers(1)
    if not isinstance(x, View) or (x.ndim, len(block)) not in ((4, 2), (3, 1)):
        raise Refusal(f"{call.step.operator} is supported on maps and sequences only")
    *_, rows, columns = 1, *block
    return moves.on_map(x, lambda planes: move(planes, (rows, columns)))


def _space_to_batch(call: Call) -> View:
    padded = moves.pad(call.value(), [(0, 0), *_pairs(call, 2), (0, 0)], call.name)
    return _in_blocks(call, padded, moves.space_to_batch)


def _batch_to_space(call: Call) -> Value:
    x, crops = _in_blocks(call, call.value(), moves.batch_to_space), _pairs(call, 2)
    return moves.pad(x, [(0, 0), *((-before, -after) for before, after in crops), (0, 0)], call.name)


def _cast(call: Call) -> Value:
    return layers.cast(call.value(), np.dtype(call.options["result_type"]))


def _broadcast_shapes(call: Call) -> Array:
    blank = moves.fill(call.integers(0), np.zeros(()))
    return np.array(moves.broadcast(blank, call.integers(1), call.name).shape, np.int32)


OPERATORS: dict[str, Translation] = {
    # Layers
    "AVERAGE_POOL_2D": _fused(_pool(ops.AveragePool)),
    "BATCH_MATMUL": _batch_matmul,
    "CONV_2D": _fused(_conv((1, 2, 3, 0))),
    "CUSTOM:Convolution2DTransposeBias": _mediapipe_transpose_conv,
    "DEPTHWISE_CONV_2D": _fused(_conv((1, 2, 0, 3))),
    "FULLY_CONNECTED": _fused(_fully_connected),
    "L2_NORMALIZATION": _fused(lambda call: layers.along_axis(ops.L2Normalize(), call.view(), -1, call.name)),
    "LOG_SOFTMAX": lambda call: layers.along_axis(ops.LogSoftmax(), call.view(), -1, call.name),
    "MAX_POOL_2D": _fused(_pool(ops.MaxPool)),
    "MEAN": _reduce("mean"),
    "REDUCE_MAX": _reduce("max"),
    "RESIZE_BILINEAR": _resize,
    "RESIZE_NEAREST_NEIGHBOR": _resize,
    "SOFTMAX": _softmax,
    "SUM": _reduce("sum"),
    "TRANSPOSE_CONV": _fused(_transpose_conv),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": _lstm,
    # Activations
    "ABS": layers.activation(Leaky(-1.0)),
    "ELU": layers.activation(Curve("elu")),
    "EXP": layers.activation(Curve("exp")),
    "GELU": _gelu,
    "HARD_SWISH": layers.activation(HARD_SWISH),
    "LEAKY_RELU": lambda call: layers.activate(call.view(), Leaky(call.options["alpha"]), call.name),
    "LOGISTIC": layers.activation(SIGMOID),
    "PRELU": layers.prelu,
    "RELU": layers.activation(RELU),
    "RELU6": layers.activation(RELU6),
    "RELU_0_TO_1": layers.activation(Clip(0.0, 1.0)),
    "RELU_N1_TO_1": layers.activation(_FUSED["RELU_N1_TO_1"]),
    "TANH": layers.activation(TANH),
    # Arithmetic
    "ADD": _fused(layers.arithmetic("add")),
    "ADD_N": layers.arithmetic("add"),
    "DIV": _fused(layers.arithmetic("divide")),
    "MAXIMUM": layers.arithmetic("maximum"),
    "MINIMUM": layers.arithmetic("minimum"),
    "MUL": _fused(layers.arithmetic("multiply")),
    "NEG": layers.negate,
    "POW": layers.power,
    "SQUARE": layers.power,
    "SUB": _fused(layers.arithmetic("subtract")),
    # Moving values
    "BATCH_TO_SPACE_ND": _batch_to_space,
    "BROADCAST_TO": moves.expand,
    "CONCATENATION": _fused(lambda call: moves.concat(call.values(), call.options["axis"], call.name)),
    "DEPTH_TO_SPACE": lambda call: moves.depth_to_space(call.view(), call.options["block_size"], call.name),
    "EXPAND_DIMS": lambda call: moves.unsqueeze(call.value(), call.integers(1)),
    "GATHER": _gather,
    "MIRROR_PAD": _mirror_pad,
    "PACK": _pack,
    "PAD": _pad,
    "PADV2": _pad,
    "RESHAPE": lambda call: moves.reshape(call, call.integers(1, "new_shape")),
    "REVERSE_V2": lambda call: moves.crop(call.value(), dict.fromkeys(call.integers(1), np.s_[::-1]), call.name),
    "SLICE": _slice,
    "SPACE_TO_BATCH_ND": _space_to_batch,
    "SPACE_TO_DEPTH": lambda call: moves.space_to_depth(call.view(), call.options["block_size"]),
    "SPLIT": _split,
    "SPLIT_V": _split_unevenly,
    "SQUEEZE": lambda call: moves.squeeze(call.value(), call.options["squeeze_dims"]),
    "STRIDED_SLICE": _strided_slice,
    "TILE": moves.tile,
    "TRANSPOSE": lambda call: moves.transpose(call.value(), [axis % call.value().ndim for axis in call.integers(1)]),
    "UNPACK": _unpack,
    # Types. Tensors hold real values all along, and each one's own record gives its quantization parameters.
    "CAST": _cast,
    "DENSIFY": Call.value,
    "DEQUANTIZE": Call.value,
    "QUANTIZE": Call.value,
    # On shapes and constants only
    "BROADCAST_ARGS": _broadcast_shapes,
    "FILL": lambda call: moves.fill(call.integers(0), call.constant(1)),
    "FLOOR": layers.folded(np.floor),
    "FLOOR_DIV": layers.folded(np.floor_divide),
    "FLOOR_MOD": layers.folded(np.mod),
    "RANGE": moves.count,
    "REDUCE_PROD": _reduce("prod"),
    "RSQRT": layers.folded(lambda x: 1 / np.sqrt(x)),
    "SHAPE": lambda call: np.array(full_shape(call.value()), np.int32),
    "SQRT": layers.folded(np.sqrt),
}

HINTS = {
    "ARG_MAX": WITHOUT_ARG_MAX,
    "CUSTOM:TFLite_Detection_PostProcess": WITHOUT_BOX_DECODING,
    "WHILE": "Of loops, only a short recurrent layer with a batch size of 1 is read. Give the Keras file.",
}
