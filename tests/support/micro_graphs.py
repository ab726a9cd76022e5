"""Small graphs that between them reach every path of the TFLite compiler, and the steps that compile one."""

import math
from itertools import count

import numpy as np

from edgednn.graph import Graph, Node, compose, ops
from edgednn.graph.activations import CURVES, LINEAR, RELU, RELU6, SIGMOID, TANH, Clip, Curve, Leaky
from edgednn.graph.simplify import simplify
from edgednn.quantize import Calibration, quantize
from edgednn.targets.micro import compiler as micro
from edgednn.targets.micro.support import ACTIVATIONS
from firmware_sim.kernels.windows import Window


class Layers:
    """Makes named nodes with seeded weights, whose channels differ in size so that equalisation has work to do."""

    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.numbers = count()

    def __call__(self, op, *inputs):
        return Node(op, inputs, f"{type(op).__name__.lower()}_{next(self.numbers)}")

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def normal(self, *shape):
        return self.rng.normal(size=shape).astype(np.float32)

    def weights(self, *shape):
        gains = self.rng.uniform(0.3, 1.8, shape[-1]).astype(np.float32)
        return self.normal(*shape) * gains / math.sqrt(math.prod(shape[:-1])), self.normal(shape[-1]) * 0.3

    def conv(self, x, outputs=6, activation=RELU, window=None, groups=1):
        window = window or Window((3, 3)).same(*x.shape[:2])
        weights = self.weights(*window.size, x.shape[2] // groups, outputs)
        return self(ops.Conv(*weights, window, groups, activation=activation), x)

    def dense(self, x, outputs=5, activation=LINEAR):
        return self(ops.Dense(*self.weights(x.shape[-1], outputs), activation=activation), x)

    def flatten(self, x):
        return self(ops.Reshape((x.size,)), x)

    def average(self, x):
        return self(ops.AveragePool(Window(x.shape[:2])), x)


def _pair(op):
    return lambda n, x: n(op, n.conv(x), n.conv(x, activation=LINEAR))


def _after_conv(op, activation=LINEAR):
    return lambda n, x: n(op, n.conv(x, activation=activation))


def _windowed(outputs=6, groups=1, **window):
    return lambda n, x: n.conv(n.conv(x), outputs, window=Window(**window), groups=groups)


def _excite(n, x):
    x = n.conv(x)
    return n(ops.Multiply(), x, n.dense(n.dense(n.average(x), 3, RELU), 6, SIGMOID))


def _shuffle(n, x):
    x = n.conv(x)
    halves = [n(ops.Slice((*map(range, x.shape[:2]), kept)), x) for kept in (range(3), range(3, 6))]
    joined = n(ops.Concat(2), halves[0], n(ops.Add(), halves[1], n.conv(halves[1], 3)))
    grouped = n(ops.Reshape((*x.shape[:2], 2, 3)), joined)
    return n(ops.Reshape(x.shape), n(ops.Transpose((0, 1, 3, 2)), grouped))


def _transposed(stride):
    def block(n, x):
        size = (x.shape[0] * stride[0], x.shape[1] * stride[1])
        weights = n.weights(3, 3, x.shape[2], 4)
        return compose.transposed_conv(x, f"up_{next(n.numbers)}", *weights, stride=stride, crop=(0, 0), size=size)

    return block


def _slice(rows, columns, channels):
    def block(n, x):
        x = n.conv(x)
        return n(
            ops.Slice(tuple(range(size)[cut] for size, cut in zip(x.shape, (rows, columns, channels), strict=True))), x
        )

    return block


ONE = ((1, 1), (1, 1))
CLIPS = {"relu6": RELU6, "unit": Clip(-1, 1), "relu1": Clip(0, 1), "odd": Clip(-0.3, 0.8), "above": Clip(0.5)}
LEAKS = {"leaky": Leaky(0.1), "absolute": Leaky(-1.0), "steep": Leaky(2.0), "elu_half": Curve("elu", 0.5)}
CURVE_CASES = {name: Curve(name) for name in CURVES if name in ACTIVATIONS}

# Each takes a `Layers` and a map of at least 5x5, and gives a map.
BLOCKS = {
    "valid": _windowed(size=(3, 2)),
    "strided": _windowed(size=(3, 3), stride=(2, 2), padding=ONE),
    "lopsided": _windowed(size=(2, 3), stride=(1, 2), padding=((2, 0), (1, 3))),
    "dilated": _windowed(size=(3, 3), dilation=(2, 1), padding=((2, 2), (1, 1))),
    "depthwise": _windowed(groups=6, size=(3, 3), padding=ONE),
    "depthwise_strided": _windowed(groups=6, size=(3, 3), stride=(2, 2), padding=ONE),
    "multiplier": _windowed(12, 6, size=(3, 3), stride=(2, 2)),
    "grouped": _windowed(4, 2, size=(3, 3), padding=ONE),
    "transposed": _transposed((2, 2)),
    "transposed_unevenly": _transposed((3, 2)),
    "dense_on_map": lambda n, x: n.dense(n.conv(x), 4, RELU),
    "affine": lambda n, x: n(ops.Affine(n.normal(6), n.normal(6)), n.conv(x)),
    "affine_by_place": lambda n, x: n(ops.Affine(n.normal(x.shape[1], 1), n.normal(6)), n.conv(x)),
    "prelu": lambda n, x: n(ops.PRelu(n.normal(6) * 0.3), n.conv(x, activation=LINEAR)),
    "add": _pair(ops.Add(RELU)),
    "add_clipped": _pair(ops.Add(Clip(0, 1.5))),
    "add_broadcast": lambda n, x: n(ops.Add(TANH), n.conv(x, 1), n.conv(x)),
    "add_twice": lambda n, x: n(ops.Add(), x, x),
    "residual": lambda n, x: n(ops.Add(), x, n.conv(x, x.shape[2])),
    "subtract": _pair(ops.Subtract()),
    "multiply": _pair(ops.Multiply(RELU6)),
    "maximum": _pair(ops.Maximum(Clip(0, 1))),
    "minimum": _pair(ops.Minimum()),
    "excite": _excite,
    "max_pool": _after_conv(ops.MaxPool(Window((2, 2), (2, 2))), RELU),
    "max_pool_padded": _after_conv(ops.MaxPool(Window((3, 3), (2, 2), padding=ONE))),
    "average_pool": _after_conv(ops.AveragePool(Window((3, 3), padding=ONE))),
    "average_pool_padded": _after_conv(ops.AveragePool(Window((3, 3), (2, 2), padding=((1, 1), (2, 0))))),
    "average_pool_dilated": _after_conv(ops.AveragePool(Window((2, 2), dilation=(2, 2)))),
    "global_average": lambda n, x: n.average(n.conv(x)),
    "softmax": _after_conv(ops.Softmax()),
    "l2": _after_conv(ops.L2Normalize()),
    "matmul": lambda n, x: n(ops.MatMul(6), n.conv(x), n.conv(x)),
    "concat": _pair(ops.Concat(2)),
    "concat_rows": _pair(ops.Concat(0)),
    "concat_many": lambda n, x: n(ops.Concat(2), *(n.conv(x, 1) for _ in range(21))),
    "concat_fixed": lambda n, x: n(ops.Concat(2), x, n.conv(x, 2, SIGMOID), n.conv(x, 2, TANH), n.conv(x, 2, RELU6)),
    "concat_leaky": lambda n, x: n(ops.Concat(2), n.conv(x, 3, Leaky(0.1)), n.conv(x, 2, Clip(0, 1))),
    "shuffle": _shuffle,
    "transpose": _after_conv(ops.Transpose((2, 0, 1))),
    "pad": _after_conv(ops.Pad(((1, 0), (0, 2), (1, 1)))),
    "slice": _slice(slice(1, None), slice(4), slice(2, 5)),
    "slice_strided": _slice(slice(None, None, -2), slice(1, None, 2), slice(4, 0, -1)),
    **{
        f"{method}_{alignment}": _after_conv(ops.Resize((12, 7), method, alignment), RELU)
        for method in ("nearest", "bilinear")
        for alignment in ("half_pixel", "corners", "origin")
    },
    **{
        f"conv_{name}": lambda n, x, activation=activation: n.conv(x, activation=activation)
        for name, activation in (CLIPS | LEAKS | CURVE_CASES).items()
    },
    **{
        f"lone_{name}": lambda n, x, clip=clip: n(ops.Activate(clip), n(ops.AveragePool(Window((1, 2))), x))
        for name, clip in (CLIPS | {"relu": RELU}).items()
    },
}


def random_network(seed):
    """A few blocks, some side by side on one map, with a second output now and then."""
    n = Layers(seed)
    x = n(ops.Input((n.pick(5, 8, 9), n.pick(6, 7), n.pick(1, 3))))
    extra = []
    for _ in range(4):
        branches = [n.pick(*BLOCKS.values())(n, x) for _ in range(n.pick(1, 1, 2, 3))]
        size = n.pick((5, 6), (8, 7))
        x = n(ops.Concat(2), *(n(ops.Resize(size), branch) for branch in branches))
        x = n.conv(x, 4) if x.shape[2] > 12 else x
        extra += n.pick([], [], [], [branches[0]])
    return Graph((n.dense(n.flatten(x)), *extra))


def features_for(graph, count=32):
    return np.random.default_rng(1).uniform(-2, 2, (count, *graph.input.shape)).astype(np.float32)


def quantize_for_micro(graph, samples, per_tensor_dense=True):
    lowered = micro.lower(simplify(graph))
    return quantize(lowered, micro.rules(lowered, per_tensor_dense), Calibration(samples))
