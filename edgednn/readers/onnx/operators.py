"""The ONNX operators that can be read, and how."""

import math

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import compose, ops
from edgednn.graph.activations import HARD_SWISH, RELU, SELU_ALPHA, SELU_GAIN, SIGMOID, SWISH, TANH, Clip, Curve, Leaky
from edgednn.graph.layout import View
from edgednn.readers.dataflow import layers, moves
from edgednn.readers.dataflow.batch import full_shape, rearranging
from edgednn.readers.dataflow.call import Call, Translation, Value, axis_of
from edgednn.readers.dataflow.layer_norm import normalised
from edgednn.readers.dataflow.quantization import along, dequantize
from edgednn.readers.hints import WITHOUT_ARG_MAX, WITHOUT_BOX_DECODING, WITHOUT_LOOPS, WITHOUT_SAMPLE_STATISTICS
from edgednn.readers.onnx import protobuf, spatial
from edgednn.readers.onnx.attributes import with_checked_attributes
from edgednn.readers.onnx.recurrent import recurrent
from firmware_sim.kernels import Array


def _gemm(call: Call) -> Value:
    x, weights, options = call.view(), call.constant(1), call.options
    x = moves.transpose(x, (1, 0)) if options.get("transA") else x
    weights = weights.T if options.get("transB") else weights
    weights = weights.astype(np.float32) * options.get("alpha", 1.0)
    beta = np.array(options.get("beta", 1.0), np.float32)
    if not call.has(2):
        return layers.dense(call, x, weights)
    if isinstance(addend := call.value(2), View) or addend.size not in (1, addend.shape[-1:] and addend.shape[-1]):
        addend = layers.combine("multiply", addend, beta, call.name)
        return layers.combine("add", layers.dense(call, x, weights), addend, call.name)
    return layers.dense(call, x, weights, layers.finite(layers.bias_of(call, 2, weights.shape[1]) * beta))


def _matmul(call: Call) -> View:
    a, b = call.view(), call.value(1)
    return layers.matmul(call, a, b) if isinstance(b, View) else layers.dense(call, a, b)


def _layer_norm(call: Call) -> Value:
    x = call.view()
    axes = list(range(axis_of(call.options.get("axis", -1), x.ndim), x.ndim))
    return normalised(call, x, axes, call.options.get("epsilon", 1e-5), gamma=1)


def _batch_norm(call: Call) -> View:
    x = call.view()
    if call.options.get("training_mode"):
        raise Refusal("it normalises with the batch's own statistics", "Call model.eval() before you export.")
    gamma, beta, mean, variance = (x.spread(along(call.constant(index), 1, x.ndim)) for index in range(1, 5))
    epsilon = call.options.get("epsilon", 1e-5)
    return layers.pointwise(x, lambda node: compose.batch_norm(node, call.name, gamma, beta, mean, variance, epsilon))


def _clip(call: Call) -> Value:
    x, low, high = call.value(), call.constant(1, -math.inf).item(), call.constant(2, math.inf).item()
    if not isinstance(x, View):
        return np.clip(x, low, high).astype(x.dtype)
    # Exporters write the largest float for "no bound".
    bounds = (bound * math.inf if abs(bound) > 1e38 else float(bound) for bound in (low, high))
    return layers.activate(x, Clip(*bounds), call.name)


def _hard_sigmoid(call: Call) -> View:
    slope, offset = call.options.get("alpha", 0.2), call.options.get("beta", 0.5)
    return layers.pointwise(call.view(), lambda node: compose.hard_sigmoid(node, call.name, slope, offset))


def _fixed_curve(name: str, **standard: float) -> Translation:
    """A curve that we have only with its standard parameters."""

    def translate(call: Call) -> View:
        for option, value in standard.items():
            if not math.isclose(call.options.get(option, value), value, rel_tol=1e-5):
                raise Refusal(f"{call.step.operator} is supported with {option} {value:.6g} only")
        return layers.activate(call.view(), Curve(name), call.name)

    return translate


def _gelu(call: Call) -> View:
    curve = Curve("gelu_tanh" if call.options.get("approximate") == "tanh" else "gelu")
    return layers.activate(call.view(), curve, call.name)


def _softmax(call: Call) -> Value:
    x, op = call.view(), ops.LogSoftmax() if call.step.operator == "LogSoftmax" else ops.Softmax()
    if call.options["opset"] >= 13:
        return layers.along_axis(op, x, call.options.get("axis", -1), call.name)
    # Before opset 13, it takes all axes from the given one on together.
    axis = axis_of(call.options.get("axis", 1), x.ndim)
    rearranging(x, [axis])
    rows = x.reshape((*x.shape[:axis], math.prod(x.shape[axis:])))
    return layers.along_axis(op, rows, -1, call.name).reshape(x.shape)


def _lp_normalization(call: Call) -> View:
    if call.options.get("p", 2) != 2:
        raise Refusal("of the norms, only L2 is supported")
    axes = call.integers(1, "axes") or [call.options.get("axis", -1)]
    if len(axes) > 1 or not call.options.get("keepdims", 1) or call.constant(2, 0).max() > 1e-6:
        raise Refusal("L2 normalisation is supported along one axis, with an epsilon of at most 1e-6")
    return layers.along_axis(ops.L2Normalize(), call.view(), axes[0], call.name)


def _reduce(kind: layers.Reduction) -> Translation:
    def translate(call: Call) -> Value:
        x, axes = call.value(), call.integers(1, "axes")
        if not axes and not call.options.get("noop_with_empty_axes"):
            axes = list(range(x.ndim))
        return layers.reduce(kind, x, axes, bool(call.options.get("keepdims", 1)), call.name)

    return translate


def _global_pool(kind: layers.Reduction) -> Translation:
    return lambda call: layers.reduce(kind, call.view(), range(2, call.view().ndim), True, call.name)


def _reshape(call: Call) -> Value:
    x, shape = call.value(), call.integers(1)
    if not call.options.get("allowzero"):
        shape = [size or full_shape(x)[axis] for axis, size in enumerate(shape)]
    return moves.reshape(call, shape)


def _flatten(call: Call) -> Value:
    shape, axis = full_shape(call.value()), call.options.get("axis", 1)
    return moves.reshape(call, (math.prod(shape[:axis]), math.prod(shape[axis:])))


def _shape(call: Call) -> Array:
    return np.array(full_shape(call.value())[call.options.get("start") : call.options.get("end")], np.int64)


def _slice(call: Call) -> Value:
    starts, ends = call.integers(1), call.integers(2)
    axes, steps = call.integers(3) or range(len(starts)), call.integers(4) or [1] * len(starts)
    return moves.sliced(call, dict(zip(axes, map(slice, starts, ends, steps), strict=True)))


def _split(call: Call) -> list[Value]:
    x, axis, count = call.value(), call.options.get("axis", 0), len(call.step.outputs)
    share = -(-x.shape[axis] // count)
    sizes = call.integers(1, "split") or [*[share] * (count - 1), x.shape[axis] - share * (count - 1)]
    return moves.split(x, axis, sizes, call.name)


def _pad(call: Call) -> Value:
    x, pads, mode = call.value(), call.integers(1), call.options.get("mode", "constant")
    amounts = [(0, 0)] * x.ndim
    for axis, before, after in zip(
        call.integers(3) or range(x.ndim), pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True
    ):
        amounts[axis] = (before, after)
    if mode == "constant":
        return moves.pad(x, amounts, call.name, call.constant(2, 0).item())
    if mode not in ("reflect", "edge", "wrap"):
        raise Refusal(f"the padding mode {mode!r} is not supported")
    return moves.pad_from_inside(x, amounts, mode, call.name)


def _constant(call: Call) -> Array:
    (value,) = call.options.values()
    return np.asarray(value, np.float32 if {"value_float", "value_floats"} & call.options.keys() else None)


def _dropout(call: Call) -> Value:
    if call.constant(2, 0).any():
        raise Refusal("it drops values at random", "Call model.eval() before you export.")
    return call.value()


def _cast_like(call: Call) -> Value:
    like = call.value(1)
    return layers.cast(call.value(), np.dtype(np.float32) if isinstance(like, View) else like.dtype)


def _qparams(call: Call) -> tuple[Array, Array]:
    if call.options.get("block_size"):
        raise Refusal("quantization in blocks is not supported", "Quantize per tensor or per channel.")
    if call.has(2):
        return call.constant(1), call.constant(2)
    stored = call.options.get("output_dtype") if call.step.operator == "QuantizeLinear" else None
    return call.constant(1), np.zeros((), protobuf.dtype(stored) if stored else np.uint8)


def _quantize(call: Call) -> Value:
    x, (scale, zero_point), axis = call.value(), _qparams(call), call.options.get("axis", 1)
    if isinstance(x, View):
        call.quantization.scales[call.step.outputs[0]] = scale
        return call.quantization.assign_qparams(x, scale, zero_point, zero_point.dtype)
    if np.isnan(x).any():
        raise Refusal("its weights are NaN")
    bounds = np.iinfo(zero_point.dtype)
    codes = np.rint(x / along(scale, axis, x.ndim)) + along(zero_point, axis, x.ndim)
    return np.asarray(np.clip(codes, bounds.min, bounds.max), zero_point.dtype)


def _dequantize(call: Call) -> Value:
    """A view holds real values all along. Only an integer input learns here what its codes stand for."""
    x, (scale, zero_point) = call.value(), _qparams(call)
    if isinstance(x, View):
        if not np.allclose(call.quantization.scales.get(call.step.inputs[0], scale), scale, atol=0):
            raise Refusal("it dequantizes with another scale than the tensor was quantized with")
        is_new = isinstance(x.node.op, ops.Input) and call.has(2)
        return call.quantization.assign_qparams(x, scale, zero_point, zero_point.dtype) if is_new else x
    call.quantization.scales[call.step.outputs[0]] = scale
    return dequantize(x, scale, zero_point, call.options.get("axis", 1))


_TRANSLATIONS: dict[str, Translation] = {
    # Layers
    "AveragePool": spatial.pool,
    "BatchNormalization": _batch_norm,
    "Conv": spatial.conv,
    "ConvTranspose": spatial.conv_transpose,
    "Gemm": _gemm,
    "GlobalAveragePool": _global_pool("mean"),
    "GlobalMaxPool": _global_pool("max"),
    "LayerNormalization": _layer_norm,
    "LogSoftmax": _softmax,
    "LpNormalization": _lp_normalization,
    "MatMul": _matmul,
    "MaxPool": spatial.pool,
    "ReduceMax": _reduce("max"),
    "ReduceMean": _reduce("mean"),
    "ReduceSum": _reduce("sum"),
    "Resize": spatial.resize,
    "Softmax": _softmax,
    **dict.fromkeys(("GRU", "LSTM", "RNN"), recurrent),
    # Activations
    "Abs": layers.activation(Leaky(-1.0)),
    "Clip": _clip,
    "Elu": lambda call: layers.activate(call.view(), Curve("elu", float(call.options.get("alpha", 1))), call.name),
    "Erf": layers.activation(Curve("erf")),
    "Exp": layers.activation(Curve("exp")),
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": layers.activation(HARD_SWISH),
    "LeakyRelu": lambda call: layers.activate(call.view(), Leaky(float(call.options.get("alpha", 0.01))), call.name),
    "Mish": layers.activation(Curve("mish")),
    "PRelu": layers.prelu,
    "Relu": layers.activation(RELU),
    "Selu": _fixed_curve("selu", alpha=SELU_ALPHA, gamma=SELU_GAIN),
    "Sigmoid": layers.activation(SIGMOID),
    "Softplus": layers.activation(Curve("softplus")),
    "Softsign": layers.activation(Curve("softsign")),
    "Swish": _fixed_curve(SWISH.name, alpha=1.0),
    "Tanh": layers.activation(TANH),
    # Arithmetic
    "Add": layers.arithmetic("add"),
    "Div": layers.arithmetic("divide"),
    "Max": layers.arithmetic("maximum"),
    "Min": layers.arithmetic("minimum"),
    "Mul": layers.arithmetic("multiply"),
    "Neg": layers.negate,
    "Pow": layers.power,
    "Sub": layers.arithmetic("subtract"),
    "Sum": layers.arithmetic("add"),
    # Moving values
    "Concat": lambda call: moves.concat(call.values(), call.options["axis"], call.name),
    "DepthToSpace": spatial.depth_to_space,
    "Dropout": _dropout,
    "Expand": moves.expand,
    "Flatten": _flatten,
    "Gather": lambda call: moves.gather(call.value(), call.constant(1), call.options.get("axis", 0), call.name),
    "Identity": Call.value,
    "Pad": _pad,
    "Reshape": _reshape,
    "Slice": _slice,
    "SpaceToDepth": spatial.space_to_depth,
    "Split": _split,
    "Squeeze": lambda call: moves.squeeze(call.value(), call.integers(1, "axes")),
    "Tile": moves.tile,
    "Transpose": lambda call: moves.transpose(call.value(), call.options.get("perm", range(call.value().ndim)[::-1])),
    "Unsqueeze": lambda call: moves.unsqueeze(call.value(), call.integers(1, "axes")),
    # Types
    "Cast": lambda call: layers.cast(call.value(), protobuf.dtype(call.options["to"])),
    "CastLike": _cast_like,
    "DequantizeLinear": _dequantize,
    "QuantizeLinear": _quantize,
    # On shapes and constants only
    "And": layers.folded(np.logical_and),
    "Ceil": layers.folded(np.ceil),
    "Constant": _constant,
    "ConstantOfShape": lambda call: moves.fill(call.integers(0), call.options.get("value", np.zeros(1, np.float32))),
    "Equal": layers.folded(np.equal),
    "Floor": layers.folded(np.floor),
    "Greater": layers.folded(np.greater),
    "Less": layers.folded(np.less),
    "Mod": lambda call: layers.folded(np.fmod if call.options.get("fmod") else np.mod)(call),
    "Not": layers.folded(np.logical_not),
    "Range": moves.count,
    "Reciprocal": layers.folded(np.reciprocal),
    "ReduceProd": _reduce("prod"),
    "Shape": _shape,
    "Size": lambda call: np.array(math.prod(full_shape(call.value()))),
    "Sqrt": layers.folded(np.sqrt),
    "Where": layers.folded(np.where),
}

OPERATORS = {name: with_checked_attributes(name, translate) for name, translate in _TRANSLATIONS.items()}

_USE_FLOATS = "Cast or dequantize the tensor to float first."
_USE_QDQ = "Use the float model, or quantize in the QDQ format."

_HINTS = {
    "ArgMax": WITHOUT_ARG_MAX,
    "NonMaxSuppression": WITHOUT_BOX_DECODING,
    **dict.fromkeys(
        ("ConvInteger", "DynamicQuantizeLinear", "MatMulInteger", "QLinearConv", "QLinearMatMul"), _USE_QDQ
    ),
    **dict.fromkeys(("Loop", "Scan"), WITHOUT_LOOPS),
    **dict.fromkeys(("GroupNormalization", "InstanceNormalization"), WITHOUT_SAMPLE_STATISTICS),
}
HINTS = _HINTS | {f"{name} on integers": _HINTS.get(name, _USE_FLOATS) for name in (*OPERATORS, *_HINTS)}
