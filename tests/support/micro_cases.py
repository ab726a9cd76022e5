"""Random one-operator .tflite models with extreme scales and zero points, kept to what TFLite Micro survives."""

import math

import numpy as np

from firmware_sim.formats.tflite import ABSENT, Model, Operator, Options, Quantization, Tensor
from firmware_sim.kernels.windows import Window

CORPUS_MODELS = [
    "ad01_int8", "kws_int8", "mbnet128_0.25_q", "micro_speech", "mnist_dw_q", "person_detect", "resnet8_int8",
    "vww_96_int8",
]  # fmt: skip
# Below this, RELU6's bound overflows and the runtime refuses the file.
SMALLEST_CLIPPED_SCALE = 2**-28


class Case:
    """Builds a model. Tensors go by number, and the first one that is no constant is the input."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.tensors, self.operators = [], []

    def between(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def scale(self, low=-16, high=4):
        """Often a power of two, which makes ties common."""
        exponent = self.rng.uniform(low, high)
        return float(np.float32(2.0 ** self.pick(exponent, exponent, math.ceil(exponent))))

    def qparams(self, scale=None):
        return Quantization.of(scale or self.scale(), self.pick(-128, 127, 0, self.between(-128, 127)))

    def shape(self, rank=None, largest=6):
        return tuple(self.between(1, largest) for _ in range(rank or self.between(1, 4)))

    def map_shape(self):
        return self.pick(1, 1, 2), self.between(1, 12), self.between(1, 12), self.between(1, 9)

    def codes(self, shape):
        spread = self.pick(128, 128, 8)
        return self.rng.integers(-spread, spread, shape, np.int8)

    def activation(self):
        return self.pick("NONE", "NONE", "RELU", "RELU6", "RELU_N1_TO_1")

    def tensor(self, shape, qparams=None, type="int8", data=None):
        self.tensors.append(Tensor(f"t{len(self.tensors)}", tuple(map(int, shape)), type, qparams, data))
        return len(self.tensors) - 1

    def numbers(self, values):
        data = np.array(values, np.int32)
        return self.tensor(data.shape, type="int32", data=data)

    def constant(self, shape, qparams):
        return self.tensor(shape, qparams, data=self.codes(shape))

    def add(self, kind, inputs, shape, qparams=None, type="int8", **options):
        output = self.tensor(shape, qparams, type)
        self.operators.append(Operator(kind, tuple(inputs), (output,), Options(**options)))
        return output

    def model(self, outputs=None):
        source = next(number for number, tensor in enumerate(self.tensors) if tensor.data is None)
        return Model(tuple(self.tensors), tuple(self.operators), (source,), outputs or self.operators[-1].outputs)


def samples_for(model):
    """Noise, a narrow band of it, and the ends of the range."""
    rng, tensor = np.random.default_rng(0), model.tensors[model.inputs[0]]
    codes = rng.integers(-128, 128, (6, *tensor.shape))
    codes[0], codes[1], codes[2] = -128, 127, np.clip(codes[2] // 32 + tensor.zero_point, -128, 127)
    codes[3] = np.resize(np.arange(-128, 128), tensor.shape)
    if tensor.type == "float32":
        return (codes * 1.5 * model.tensors[model.operators[0].outputs[0]].scale).astype(np.float32)
    return codes.astype(tensor.type)


def _window(case, height, width, dilated):
    size, stride = case.shape(2, 4), case.shape(2, 3)
    window = Window(size, stride, case.pick((1, 1), case.shape(2, 3)) if dilated else (1, 1))
    same = case.pick(True, False) or window.span[0] > height or window.span[1] > width
    options = {"padding": "SAME" if same else "VALID", "stride_h": stride[0], "stride_w": stride[1]}
    if dilated:
        options |= {"dilation_h": window.dilation[0], "dilation_w": window.dilation[1]}
    return size, (window.same(height, width) if same else window).output_size(height, width), options


def _weights(case, source, shape, axis):
    """Weights, bias and output qparams. Some channels are nearly dead, with a huge bias, and some saturate."""
    channels, input_scale = shape[axis], case.tensors[source].scale
    base, gain = case.scale(), case.pick(case.scale(-12, -6), case.scale(-12, -6), case.scale(-36, 3))
    scales = [base * case.pick(1, case.scale(-2, 2), case.scale(-20, 0)) for _ in range(case.pick(1, channels))]
    weights = case.constant(shape, Quantization.of(np.array(scales), 0, axis))
    multipliers = np.broadcast_to(np.array(scales) / base * gain, channels)
    data = (case.rng.normal(0, 40, channels) / multipliers).clip(-(2**30), 2**30).astype(np.int32)
    bias = case.tensor((channels,), Quantization.of(np.array(scales) * input_scale), "int32", data)
    return weights, bias, case.qparams(max(input_scale * base / gain, SMALLEST_CLIPPED_SCALE))


def convolution(case, kind):
    batch, height, width, channels = case.map_shape()
    size, output_size, options = _window(case, height, width, dilated=True)
    multiplier, groups = case.between(1, 3), case.pick(1, 1, 2, 3)
    if kind == "CONV_2D":
        outputs = case.between(1, 6) * groups
        shape, axis, channels = (outputs, *size, channels), 0, channels * groups
    else:
        outputs = channels * multiplier
        shape, axis, options = (1, *size, outputs), 3, options | {"depth_multiplier": multiplier}
    source = case.tensor((batch, height, width, channels), case.qparams())
    weights, bias, qparams = _weights(case, source, shape, axis)
    inputs = case.pick([source, weights, bias], [source, weights, bias], [source, weights])
    case.add(kind, inputs, (batch, *output_size, outputs), qparams, activation=case.activation(), **options)


def transposed_convolution(case, kind):
    shape = batch, height, width, outputs = case.map_shape()
    size, input_size, options = _window(case, height, width, dilated=False)
    channels = case.between(1, 6)
    source = case.tensor((batch, *input_size, channels), case.qparams())
    weights, bias, qparams = _weights(case, source, (outputs, *size, channels), 0)
    inputs = [case.numbers(shape), weights, source, bias][: case.pick(3, 4, 4)]
    case.add(kind, inputs, shape, qparams, activation=case.activation(), **options)


def fully_connected(case, kind):
    rows, depth, units = case.shape(case.between(1, 3), 3), case.pick(1, 7, 40, 1500), case.between(1, 20)
    source, keep_dims = case.tensor((*rows, depth), case.qparams()), case.pick(True, False)
    weights, bias, qparams = _weights(case, source, (units, depth), 0)
    shape = (*rows, units) if keep_dims else (math.prod(rows), units)
    inputs = [source, weights, case.pick(bias, bias, ABSENT)]
    case.add(kind, inputs, shape, qparams, activation=case.activation(), keep_dims=keep_dims)


def pool(case, kind):
    shape, qparams = case.map_shape(), case.qparams()
    size, output_size, options = _window(case, *shape[1:3], dilated=False)
    options |= {"filter_h": size[0], "filter_w": size[1], "activation": case.activation()}
    case.add(kind, [case.tensor(shape, qparams)], (shape[0], *output_size, shape[3]), qparams, **options)


def reduction(case, kind):
    shape, qparams = case.shape(largest=9), case.qparams()
    axes = [case.between(-len(shape), len(shape) - 1) for _ in range(1 if kind == "ARG_MAX" else case.between(1, 3))]
    keep_dims = kind != "ARG_MAX" and case.pick(True, False)
    result = np.zeros(shape).sum(tuple({axis % len(shape) for axis in axes}), keepdims=keep_dims).shape
    inputs = [case.tensor(shape, qparams), case.numbers(axes)]
    if kind == "ARG_MAX":
        case.add(kind, inputs, result or (1,), type="int32")
    else:
        rescaled = case.pick(qparams, case.qparams(qparams.scales[0] * case.scale(-4, 2)), case.qparams())
        case.add(kind, inputs, result or (1,), rescaled if kind == "MEAN" else qparams, keep_dims=keep_dims)


def binary(case, kind):
    shape, qparams = case.shape(), case.qparams()
    source = case.tensor(shape, qparams)
    other_qparams = case.pick(qparams, case.qparams(qparams.scales[0] * case.scale(-2, 2)), case.qparams())
    other_shape = case.pick(shape, tuple(case.pick(1, size) for size in shape)[case.between(0, len(shape) - 1) :])
    inputs = [source, case.pick(*[case.constant(other_shape, other_qparams)] * 3, source)]
    scales = [case.tensors[number].scale for number in inputs]
    typical = math.prod(scales) * 64 if kind == "MUL" else max(scales)
    output = case.qparams(max(typical * case.pick(case.scale(-2, 2), case.scale(-17, 12)), SMALLEST_CLIPPED_SCALE))
    options = {"activation": case.activation()} if kind in ("ADD", "SUB", "MUL") else {}
    case.add(kind, inputs[:: 1 if kind == "PRELU" else case.pick(1, -1)], shape, output, **options)


def unary(case, kind):
    shape = case.pick((1, 256), (2, 8, 4, 5))
    qparams = case.qparams(case.pick(case.scale(), case.scale(-7, -2)))
    lowest = -6 if kind == "HARD_SWISH" else -20
    output = {"LOGISTIC": Quantization.of(1 / 256, -128), "TANH": Quantization.of(1 / 128)}.get(kind)
    output = output or case.qparams(qparams.scales[0] * case.pick(case.scale(-2, 2), case.scale(lowest, 14)))
    options = {"alpha": float(np.float32(case.pick(0, 0.1, 0.3, -0.5, 2.5)))} if kind == "LEAKY_RELU" else {}
    case.add(kind, [case.tensor(shape, qparams)], shape, output, **options)


def normalisation(case, kind):
    shape = (*case.shape(case.between(1, 3), 2), case.pick(1, 2, 10, 300))
    source = case.tensor(shape, case.qparams(case.pick(case.scale(-20, 8), case.scale(-6, -1))))
    if kind == "SOFTMAX":
        case.add(kind, [source], shape, Quantization.of(1 / 256, -128), beta=case.pick(1.0, 1.0, 0.375, 7.0))
    else:
        case.add(kind, [source], shape, Quantization.of(1 / 128))


def conversion(case, kind):
    def qparams(type, scale=None):
        signed = case.qparams(scale)
        return (
            None if type == "float32" else Quantization.of(signed.scales, signed.zero_points + 128 * (type == "uint8"))
        )

    source, target = case.pick(("float32", "int8"), ("int8", "int8"), ("uint8", "int8"), ("int8", "uint8"))
    if kind == "DEQUANTIZE":
        source, target = target, "float32"
    scale = case.scale()
    output = qparams(target, scale * case.pick(1, case.scale(-2, 2), case.scale(-20, 14)))
    case.add(kind, [case.tensor((1, 256), qparams(source, scale), source)], (1, 256), output, target)


def reshape(case, kind):
    shape, qparams = case.shape(case.between(1, 3)), case.qparams()
    if kind == "SQUEEZE":
        case.add(kind, [case.tensor((1, *shape), qparams)], shape, case.qparams(), squeeze_dims=(0,))
    elif kind == "EXPAND_DIMS":
        case.add(kind, [case.tensor(shape, qparams), case.numbers([-1])], (*shape, 1), qparams)
    else:
        case.add(kind, [case.tensor(shape, qparams), case.numbers(shape[::-1])], shape[::-1], case.qparams())


def transpose(case, kind):
    shape, qparams = case.shape(case.between(1, 5), 4), case.qparams()
    order = case.rng.permutation(len(shape))
    case.add(kind, [case.tensor(shape, qparams), case.numbers(order)], np.take(shape, order), qparams)


def depth_to_space(case, kind):
    (batch, height, width, channels), block, qparams = case.map_shape(), case.between(1, 3), case.qparams()
    source = case.tensor((batch, height, width, channels * block**2), qparams)
    case.add(kind, [source], (batch, height * block, width * block, channels), qparams, block_size=block)


def slice_(case, kind):
    shape, qparams = case.shape(), case.qparams()
    begins = [case.between(0, extent - 1) for extent in shape]
    rests = np.subtract(shape, begins)
    sizes = [case.pick(-1, case.between(1, rest)) for rest in rests]
    inputs = [case.tensor(shape, qparams), case.numbers(begins), case.numbers(sizes)]
    case.add(kind, inputs, np.where(np.less(sizes, 0), rests, sizes), qparams)


def strided_slice(case, kind):
    shape, qparams, result = case.shape(), case.qparams(), np.zeros(0)
    while not result.size:
        bounds = [(case.between(-n - 2, n + 2), case.between(-n - 2, n + 2), case.pick(1, 1, 2, -1, -3)) for n in shape]
        masks = [case.between(0, 2 ** len(shape) - 1) for _ in range(2)]
        cuts = [
            slice(None if masks[0] >> axis & 1 else begin, None if masks[1] >> axis & 1 else end, step)
            for axis, (begin, end, step) in enumerate(bounds)
        ]
        shrink = len(shape) > 1 and case.pick(True, False)
        if shrink:
            index = case.between(-shape[0], shape[0] - 1)
            bounds[0], cuts[0], masks = (index, index + 1, 1), index, [mask & ~1 for mask in masks]
        result = np.zeros(shape)[tuple(cuts)]
    inputs = [case.tensor(shape, qparams), *(case.numbers(column) for column in zip(*bounds, strict=True))]
    case.add(kind, inputs, result.shape, qparams, begin_mask=masks[0], end_mask=masks[1], shrink_axis_mask=int(shrink))


def split(case, kind):
    part, qparams, count = case.shape(), case.qparams(), case.between(1, 3)
    axis = case.between(-len(part), len(part) - 1)
    source = case.tensor(np.zeros(part).repeat(count, axis).shape, qparams)
    outputs = tuple(case.tensor(part, qparams) for _ in range(count))
    case.operators.append(Operator(kind, (case.numbers(axis), source), outputs, Options(count=count)))


def pad(case, kind):
    shape, qparams = case.shape(), case.qparams()
    amounts = case.rng.integers(0, 3, (len(shape), 2))
    inputs = [case.tensor(shape, qparams), case.numbers(amounts)] + [case.constant((1,), qparams)] * (kind == "PADV2")
    case.add(kind, inputs, shape + amounts.sum(axis=1), qparams)


def join(case, kind):
    shape, qparams = case.shape(case.between(1, 3)), case.qparams()
    source, axis = case.tensor(shape, qparams), case.between(-len(shape), len(shape) - 1)
    inputs = [source, *(case.pick(source, case.constant(shape, qparams)) for _ in range(case.between(1, 3)))][::-1]
    result = (np.stack if kind == "PACK" else np.concatenate)([np.zeros(shape)] * len(inputs), axis).shape
    case.add(kind, inputs, result, qparams, axis=axis, **({"count": len(inputs)} if kind == "PACK" else {}))


def batch_matmul(case, kind):
    stack, (rows, depth, columns) = case.shape(3, 3)[: case.between(0, 3)], case.shape(3, 9)
    adj_x, adj_y = case.pick(False, True), case.pick(False, True)
    left = case.tensor((*stack, *((depth, rows) if adj_x else (rows, depth))), case.qparams(case.scale(-8, 0)))
    shape = (*stack[case.between(0, len(stack)) :], *((columns, depth) if adj_y else (depth, columns)))
    right = case.constant(shape, case.qparams(case.scale(-8, 0)))
    scale = case.tensors[left].scale * case.tensors[right].scale * case.scale(4, 10)
    case.add(kind, [left, right], (*stack, rows, columns), case.qparams(scale), adj_x=adj_x, adj_y=adj_y)


def shape_of(case, kind):
    shape = case.shape()
    case.add(kind, [case.tensor(shape, case.qparams())], (len(shape),), type="int32")


def resize(case, kind):
    shape, qparams, size = case.map_shape(), case.qparams(), case.shape(2, 25)
    options = case.pick({}, {"align_corners": True}, {"half_pixel_centers": True})
    case.add(kind, [case.tensor(shape, qparams), case.numbers(size)], (shape[0], *size, shape[3]), qparams, **options)


BUILDERS = {
    kind: builder
    for kinds, builder in [
        ("CONV_2D DEPTHWISE_CONV_2D", convolution),
        ("TRANSPOSE_CONV", transposed_convolution),
        ("FULLY_CONNECTED", fully_connected),
        ("AVERAGE_POOL_2D MAX_POOL_2D", pool),
        ("MEAN REDUCE_MAX ARG_MAX", reduction),
        ("ADD SUB MUL PRELU MINIMUM MAXIMUM", binary),
        ("RELU RELU6 LEAKY_RELU ELU HARD_SWISH LOGISTIC TANH", unary),
        ("SOFTMAX L2_NORMALIZATION", normalisation),
        ("QUANTIZE DEQUANTIZE", conversion),
        ("RESHAPE SQUEEZE EXPAND_DIMS", reshape),
        ("TRANSPOSE", transpose),
        ("DEPTH_TO_SPACE", depth_to_space),
        ("SLICE", slice_),
        ("STRIDED_SLICE", strided_slice),
        ("SPLIT", split),
        ("PAD PADV2", pad),
        ("CONCATENATION PACK", join),
        ("BATCH_MATMUL", batch_matmul),
        ("SHAPE", shape_of),
        ("RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR", resize),
    ]
    for kind in kinds.split()
}


def random_model(kind, seed):
    case = Case([seed, *kind.encode()])
    BUILDERS[kind](case, kind)
    return case.model()


def residual_model():
    """Convolution, depthwise convolution, their sum, its mean, and a softmax."""
    case, qparams, maps = Case(0), Quantization.of(0.125, 3), (1, 12, 12, 8)
    source, weights = case.tensor((1, 12, 12, 3), qparams), Quantization.of(0.002)
    filters = case.tensor((8, 3, 3, 3), weights, data=case.rng.integers(-127, 128, (8, 3, 3, 3), np.int8))
    shortcut = case.add("CONV_2D", [source, filters], maps, qparams, padding="SAME", activation="RELU")
    branch = case.add(
        "DEPTHWISE_CONV_2D", [shortcut, case.constant((1, 3, 3, 8), weights)], maps, qparams, padding="SAME"
    )
    mean = case.add("MEAN", [case.add("ADD", [shortcut, branch], maps, qparams), case.numbers([1, 2])], (1, 8), qparams)
    case.add("SOFTMAX", [mean], (1, 8), Quantization.of(1 / 256, -128))
    return case.model()
