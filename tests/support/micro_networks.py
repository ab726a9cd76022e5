"""Random int8 networks of several layers, and many one-operator models in one."""

import math
from dataclasses import replace

import numpy as np

from firmware_sim.formats.tflite import ABSENT, Quantization
from firmware_sim.kernels.windows import Window
from tests.support.micro_cases import Case

_FROM_INT8 = {"float32": "DEQUANTIZE", "uint8": "QUANTIZE"}


def side_by_side(models):
    """Each model reads the start of one long int8 input."""
    case, qparams, outputs = Case(0), Quantization.of(0.11), []
    source = case.tensor((max(model.tensors[model.inputs[0]].size for model in models),), qparams)
    for model in models:
        port = model.tensors[model.inputs[0]]
        fed = case.add("SLICE", [source, case.numbers([0]), case.numbers([port.size])], (port.size,), qparams)
        if port.type in _FROM_INT8:
            fed = case.add(_FROM_INT8[port.type], [fed], (port.size,), port.quantization, port.type)
        first = len(case.tensors)
        case.tensors += model.tensors
        case.add("RESHAPE", [fed, case.numbers(port.shape)], port.shape, port.quantization, port.type)
        renumbered = {number: first + number for number in range(len(model.tensors))}
        renumbered |= {ABSENT: ABSENT, model.inputs[0]: len(case.tensors) - 1}
        for operator in model.operators:
            inputs, results = (tuple(map(renumbered.get, numbers)) for numbers in (operator.inputs, operator.outputs))
            case.operators.append(replace(operator, inputs=inputs, outputs=results))
        outputs += map(renumbered.get, model.outputs)
    return case.model(tuple(outputs))


class Network(Case):
    """Most channels keep their values lively. With `extreme`, others saturate, vanish, overflow or are dead."""

    def __init__(self, seed, extreme=True):
        super().__init__(seed)
        self.extreme = extreme

    def shape_of(self, x):
        return self.tensors[x].shape

    def lively(self, activation):
        if not self.extreme:
            return Quantization.of(1 / 32, 0 if activation == "NONE" else -128)
        return Quantization.of(self.scale(-6, -4), self.pick(-128 * (activation != "NONE"), self.between(-60, 40)))

    def weighted(self, kind, x, shape, result, activation, **options):
        axis = 3 * (kind == "DEPTHWISE_CONV_2D")
        channels, output = shape[axis], self.lively(activation)
        weights = self.rng.integers(-127, 128, shape, np.int8)
        gains = np.full(channels, 1 / (90 * math.sqrt(math.prod(shape) / channels)))
        if self.extreme:
            gains *= [self.pick(*[1] * 12, self.scale(-30, 14), self.scale(-2, 2)) for _ in range(channels)]
            for side in (np.moveaxis(weights, each, 0) for each in (0, -1) if shape[each] > 3):
                side[self.rng.random(len(side)) < self.pick(0, 0, 0.5)] = 0
        scales = gains * output.scales[0] / self.tensors[x].scale
        biases = (self.rng.normal(10, 20, channels) / gains).clip(-(2**30), 2**30).astype(np.int32)
        filters = self.tensor(shape, Quantization.of(scales, 0, axis), data=weights)
        bias = self.tensor((channels,), Quantization.of(scales * self.tensors[x].scale), "int32", biases)
        return self.add(kind, [x, filters, bias], result, output, activation=activation, **options)

    def sliding(self, x, size, stride, padding, dilation=1):
        _, height, width, _ = self.shape_of(x)
        window = Window(size, (stride, stride), (dilation, dilation))
        padding = padding if window.span[0] <= height and window.span[1] <= width else "SAME"
        sides = (window.same(height, width) if padding == "SAME" else window).output_size(height, width)
        return (1, *sides), {"padding": padding, "stride_h": stride, "stride_w": stride}

    def conv(self, x, outputs=None, size=(3, 3), stride=1, padding="SAME", activation="RELU", dilation=1):
        """Without `outputs`, a depthwise convolution."""
        channels = self.shape_of(x)[3]
        sides, options = self.sliding(x, size, stride, padding, dilation)
        options |= {"dilation_h": dilation, "dilation_w": dilation}
        kind, shape = "CONV_2D" if outputs else "DEPTHWISE_CONV_2D", (outputs or 1, *size, channels)
        return self.weighted(kind, x, shape, (*sides, outputs or channels), activation, **options)

    def dense(self, x, units, activation="NONE"):
        depth = self.tensors[x].size
        flat = self.add("RESHAPE", [x, self.numbers([1, depth])], (1, depth), self.tensors[x].quantization)
        return self.weighted("FULLY_CONNECTED", flat, (units, depth), (1, units), activation)

    def pool(self, x, kind, size, stride, padding="VALID"):
        sides, options = self.sliding(x, size, stride, padding)
        shape, qparams = (*sides, self.shape_of(x)[3]), self.tensors[x].quantization
        return self.add(kind, [x], shape, qparams, filter_h=size[0], filter_w=size[1], **options)

    def pad(self, x, rows, columns):
        amounts = np.array([(0, 0), rows, columns, (0, 0)])
        shape = self.shape_of(x) + amounts.sum(axis=1)
        return self.add("PAD", [x, self.numbers(amounts)], shape, self.tensors[x].quantization)

    def pointwise(self, kind, *inputs, activation="NONE", **options):
        options |= {"activation": activation} if len(inputs) > 1 else {}
        return self.add(kind, inputs, self.shape_of(inputs[0]), self.lively(activation), **options)


def _any_conv(n, x):
    outputs, size = n.pick(None, None, n.between(1, 9), 8, 16, 24), n.pick((1, 1), (3, 3), (3, 3), n.shape(2, 6))
    stride, padding = n.pick(1, 1, 1, 2), n.pick("SAME", "SAME", "VALID")
    return n.conv(x, outputs, size, stride, padding, n.activation(), n.pick(1, 1, 1, 2))


def _residual(n, x):
    channels, stride = n.pick(n.shape_of(x)[3], 12), n.pick(1, 1, 2)
    branch = n.conv(n.conv(x, n.pick(None, 16), stride=stride), channels, n.pick((1, 1), (3, 3)), activation="NONE")
    if n.shape_of(branch) != n.shape_of(x):
        x = n.conv(x, channels, (1, 1), stride, activation="NONE")
    return n.pointwise("ADD", *[x, branch][:: n.pick(1, -1)], activation=n.activation())


def _excite(n, x):
    mean = n.pool(x, "AVERAGE_POOL_2D", n.shape_of(x)[1:3], 1)
    return n.pointwise("MUL", x, n.conv(mean, n.shape_of(x)[3], (1, 1)))


def _enlarge(n, x):
    (_, height, width, channels), size = n.shape_of(x), n.shape(2, 4)
    shape, options = (1, 2 * height, 2 * width, 6), {"stride_h": 2, "stride_w": 2, "padding": "SAME"}
    weights = n.constant((6, *size, channels), Quantization.of(1 / (100 * math.sqrt(channels))))
    enlarged = n.add("TRANSPOSE_CONV", [n.numbers(shape), weights, x], shape, n.lively("NONE"), **options)
    return n.conv(enlarged, 4, stride=2)


_BLOCKS = [
    *[_any_conv] * 3,
    *[_residual] * 2,
    _excite,
    _enlarge,
    lambda n, x: _any_conv(n, n.pad(x, *n.rng.integers(0, 4, (2, 2)))),
    lambda n, x: n.conv(n.conv(n.conv(x, 24, (1, 1)), stride=n.pick(1, 2)), 8, (1, 1)),
    lambda n, x: n.pool(x, n.pick("MAX_POOL_2D", "AVERAGE_POOL_2D"), n.shape(2, 3), n.pick(1, 2), "SAME"),
    lambda n, x: n.pointwise("LEAKY_RELU", n.conv(x, 12, activation="NONE"), alpha=0.25),
    lambda n, x: n.pointwise(n.pick("ADD", "SUB"), x, n.conv(x)),
]


def random_network(seed, blocks=4):
    n = Network(seed)
    x = n.tensor((1, n.between(12, 30), n.between(1, 14), n.pick(1, 3, 4, 10)), n.lively("NONE"))
    outputs = []
    for _ in range(blocks):
        outputs += n.pick([], [], [], [], [x])
        x = n.pick(*_BLOCKS)(n, x)
    return n.model((*outputs, x, *n.pick([], [n.dense(x, n.between(1, 9))])))
