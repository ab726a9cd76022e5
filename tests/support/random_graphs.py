"""Seeded float graphs of every op, in awkward sizes, built without Keras so that hundreds run in seconds."""

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Graph, Node, activations, compose, ops
from firmware_sim.kernels.windows import Window

ACTIVATIONS = (
    *[activations.LINEAR, activations.RELU] * 3,
    activations.RELU6,
    activations.Clip(-1.0, 1.0),
    activations.Leaky(0.1),
    activations.Leaky(-0.5),
    activations.TANH,
    activations.SIGMOID,
    activations.HARD_SWISH,
)


class GraphMaker:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.made = 0

    def pick(self, *options):
        return options[self.rng.integers(len(options))]

    def name(self):
        self.made += 1
        return f"layer{self.made}"

    def node(self, op, *inputs):
        return Node(op, inputs, self.name())

    def normal(self, *shape, std=1.0):
        return self.rng.normal(0, std, shape).astype(np.float32)

    def window(self, x, sizes, dilations=(1,)):
        square = self.pick(True, True, False)

        def pair(*options):
            first = self.pick(*options)
            return first, first if square else self.pick(*options)

        window = Window(pair(*sizes), pair(1, 1, 1, 2, 2, 3), pair(*dilations))
        style = self.pick("same", "same", "valid", "any")
        if style == "any":
            padding = tuple(tuple(self.rng.integers(0, span, 2).tolist()) for span in window.span)
            return Window(window.size, window.stride, window.dilation, padding)
        return window.same(*x.shape[:2]) if style == "same" else window

    def conv(self, x, window=None, outputs=None):
        channels = x.shape[-1]
        window = window or self.window(x, (1, 1, 2, 3, 3, 3, 3, 5, 7), (1, 1, 1, 1, 2))
        groups = 1 if outputs else self.pick(1, 1, channels, *(g for g in (2, 3) if channels % g == 0))
        outputs = outputs or groups * (self.pick(1, 1, 2) if groups == channels > 1 else self.pick(1, 3, 4, 8))
        fan_in = np.prod(window.size) * channels // groups
        weights = self.normal(*window.size, channels // groups, outputs, std=fan_in**-0.5 * 1.4)
        y = self.node(ops.Conv(weights, self.normal(outputs, std=0.1), window, groups), x)
        return self.activation(self.affine(y) if self.pick(0, 0, 1) else y)

    def same_conv(self, x, outputs=None):
        size = self.pick(1, 3)
        return self.conv(x, Window((size, size)).same(*x.shape[:2]), outputs or self.pick(1, 2, 4, 5))

    def dense(self, x, outputs=None):
        outputs = outputs or self.pick(1, 2, 10, 33)
        weights = self.normal(x.shape[-1], outputs, std=x.shape[-1] ** -0.5)
        return self.node(ops.Dense(weights, self.normal(outputs, std=0.1)), x)

    def activation(self, x):
        return self.node(ops.Activate(self.pick(*ACTIVATIONS)), x)

    def affine(self, x):
        shape = self.pick((), x.shape[-1:], x.shape[-1:], x.shape if x.size < 500 else ())
        return self.node(ops.Affine(1 + self.normal(*shape, std=0.3), self.normal(*shape, std=0.2)), x)

    def prelu(self, x):
        return self.node(ops.PRelu(self.normal(*self.pick(x.shape[-1:], x.shape), std=0.3)), x)

    def pool(self, x):
        usual = (Window(size, stride) for size, stride in (((2, 2), (2, 2)), ((4, 4), (4, 4)), ((2, 2), (1, 1))))
        window = self.pick(*usual, Window((2, 2), (2, 2)), self.window(x, (2, 3)))
        window = window.same(*x.shape[:2]) if self.pick(0, 0, 1) else window
        return self.node(self.pick(ops.MaxPool, ops.MaxPool, ops.AveragePool)(window), x)

    def residual(self, x):
        kind = self.pick(ops.Add, ops.Add, ops.Add, ops.Subtract, ops.Maximum, ops.Minimum)
        return self.activation(self.node(kind(), *self.pick(list, reversed)([x, self.same_conv(x, x.shape[-1])])))

    def excite(self, x):
        gate = self.node(ops.Activate(activations.SIGMOID), self.dense(self.squeeze(x), x.shape[-1]))
        return self.node(self.pick(ops.Multiply, ops.Add)(), x, gate)

    def squeeze(self, x):
        return self.node(ops.AveragePool(Window(x.shape[:2])), x)

    def concat(self, x):
        axis = self.pick(2, 2, 2, 0, 1)
        other = self.same_conv(x, None if axis == 2 else x.shape[-1])
        return self.node(ops.Concat(axis), *self.pick([x, other], [other, x], [x, other, x]))

    def crop(self, x):
        cuts = (np.s_[:], np.s_[:], np.s_[1:], np.s_[:-1], np.s_[::2], np.s_[::-1])
        return self.node(ops.Slice(tuple(range(size)[self.pick(*cuts)] for size in x.shape)), x)

    def pad(self, x):
        rows, columns = (tuple(self.rng.integers(0, 3, 2).tolist()) for _ in range(2))
        return self.node(ops.Pad((rows, columns, self.pick((0, 0), (0, 0), (1, 2)))), x)

    def enlarge(self, x):
        if x.size > 1500:
            return x
        if self.pick(0, 1):
            size = x.shape[0] * self.pick(1, 2, 3), x.shape[1] * 2
            return self.node(ops.Resize(size, self.pick("nearest", "bilinear")), x)
        kernel = self.pick(2, 3, 4)
        weights = self.normal(kernel, kernel, x.shape[-1], 3, std=x.shape[-1] ** -0.5)
        geometry = {"stride": (2, 2), "crop": ((kernel - 2) // 2,) * 2, "size": (2 * x.shape[0], 2 * x.shape[1])}
        return self.activation(compose.transposed_conv(x, self.name(), weights, self.normal(3), **geometry))

    def shuffle(self, x):
        return self.node(ops.Transpose(tuple(self.rng.permutation(3).tolist())), x)

    def head(self, x):
        style = self.pick("map", "map", "flat", "pooled", "rows", "planes")
        if style == "rows":
            x = self.node(ops.Reshape((x.size // x.shape[-1], x.shape[-1])), x)
        elif style == "planes":
            x = self.node(ops.Transpose((2, 0, 1)), x)
        elif style != "map":
            x = self.squeeze(x) if style == "pooled" else x
            x = self.dense(self.node(ops.Reshape((x.size,)), x))
            x = self.dense(self.activation(x)) if self.pick(0, 1) else x
        last = self.pick(None, None, None, ops.Softmax(), ops.Activate(activations.SIGMOID), ops.L2Normalize())
        if isinstance(last, ops.L2Normalize):
            # The direction of a vector near zero is all rounding noise.
            x = self.node(ops.Affine(np.float32(1), np.float32(1)), x)
        return self.node(last, x) if last and x.shape[-1] > 2 else x

    def graph(self):
        side = self.pick(3, 4, 5, 8, 9, 12, 16, 17, 20, 32)
        x = self.node(ops.Input((side, self.pick(side, side, side, 1, 7, 16, 33, 64), self.pick(1, 3))))
        layers = [self.conv] * 8 + [self.pool, self.residual, self.concat] * 2
        layers += [self.excite, self.crop, self.pad, self.enlarge, self.prelu, self.affine, self.dense, self.shuffle]
        values = [x]
        for _ in range(self.rng.integers(1, 5)):
            try:
                values.append(self.pick(*layers)(values[-1]))
            except Refusal:
                continue
        if len(values) == 1 or isinstance(values[-1].op, ops.Transpose | ops.Slice):
            values.append(self.same_conv(values[-1]))
        extra = [self.head(self.pick(*values))] if self.pick(0, 0, 0, 1) else []
        return Graph((self.head(values[-1]), *extra))


def random_graph(seed):
    return GraphMaker(seed).graph()


def sqnr(reference, result):
    return 10 * np.log10((np.square(reference).sum() + 1e-12) / (np.square(reference - result).sum() + 1e-18))
