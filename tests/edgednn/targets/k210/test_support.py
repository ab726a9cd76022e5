"""Every row of the table of supported ops, compiled."""

import numpy as np
import pytest

from edgednn.errors import UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import CURVES, LINEAR, RELU, SIGMOID, TANH, Curve
from edgednn.targets.k210.support import OPS
from firmware_sim import k210
from firmware_sim.kernels.windows import Window
from tests.support.k210_trials import try_on_k210
from tests.support.micro_graphs import Layers
from tests.support.random_graphs import sqnr

MAP = (16, 16, 3)
ONE = ((1, 1), (1, 1))
TRANSFERS = ("upload", "copy out of the KPU", "pick the result's pixel", "dequantize", "quantize", "unwind")


def under_test(node):
    return Node(node.op, node.inputs, "tested")


def between(make, shape=MAP, channels=8, activation=RELU, last=False):
    """The op between two convolutions. `make` is an op, or a function of (layers, operand)."""

    def build():
        n = Layers()
        x = n.conv(n(ops.Input(shape)), channels, activation, Window())
        tested = under_test(make(n, x) if callable(make) else n(make, x))
        if last:
            return Graph((tested,))
        return Graph((n.conv(tested, 4, window=Window()) if len(tested.shape) == 3 else n.dense(tested, 4, RELU),))

    return build


def conv(size, outputs=8, groups=1, around=(MAP, 8), **window):
    return between(lambda n, x: n.conv(x, outputs, window=Window(size, **window), groups=groups), *around)


def pair(op):
    return between(lambda n, x: n(op, x, n.conv(x, 8)))


def gated(n, x):
    return n(ops.Multiply(), x, n.conv(n(ops.AveragePool(Window(x.shape[:2])), x), 8, SIGMOID, Window()))


def on_a_vector(op):
    return between(lambda n, x: n(op, n.dense(n.flatten(x), 10)), last=True)


def forked(op):
    def build():
        n = Layers()
        x = n.conv(n(ops.Input(MAP)), 8, TANH)
        return Graph((n.conv(under_test(n(op, x)), activation=LINEAR), n.conv(x)))

    return build


def whole(*kept):
    return ops.Slice(tuple(range(size)[cut] for size, cut in zip((16, 16, 8), kept, strict=True)))


SCALE = ops.Affine(np.linspace(0.5, 2, 8, dtype=np.float32), np.ones(8, np.float32))
HALVE = ops.MaxPool(Window((2, 2), (2, 2)))

# In the order of each op's rows.
EXAMPLES = {
    ops.Conv: (
        [conv((1, 1)), conv((3, 3), padding=ONE), conv((3, 3), groups=8, padding=ONE)],
        [conv((3, 3), stride=(2, 2), padding=ONE)],
        [conv((3, 3), around=(MAP, 8, RELU, True), stride=(3, 3))],
        [conv((5, 5)), conv((1, 7)), conv((3, 3), dilation=(2, 2))],
        [conv((3, 3), groups=2), conv((3, 3), 16, groups=8)],
        [conv((1, 1), around=((4, 4, 3), 1100))],
        [conv((1, 3), around=((1, 512, 2), 8))],
        [conv((1, 3), around=((1, 513, 2), 8))],
        [conv((5, 5), 65, groups=65, around=((8, 8, 3), 65))],
        [conv((3, 3), around=((260, 8, 1), 2))],
        [conv((3, 3), around=((8, 513, 1), 2))],
    ),
    ops.Dense: (
        [between(lambda n, x: n.dense(n.flatten(x), 20, RELU), channels=width) for width in (2, 40)],
        [between(lambda n, x: n.dense(n.flatten(x), 2), last=True)],
    ),
    ops.Affine: ([between(SCALE, activation=LINEAR)], [forked(SCALE)]),
    ops.Activate: (
        [between(ops.Activate(Curve(name)), activation=LINEAR) for name in CURVES],
        [forked(ops.Activate(RELU))],
        [between(ops.Activate(SIGMOID), activation=LINEAR, last=True)],
    ),
    ops.PRelu: ([between(ops.PRelu(np.linspace(0, 0.5, 8, dtype=np.float32)), activation=LINEAR)],),
    **{op: ([pair(op())],) for op in (ops.Add, ops.Subtract, ops.Maximum, ops.Minimum)},
    ops.Multiply: ([between(gated)], [pair(ops.Multiply())]),
    ops.MaxPool: (
        [between(HALVE), between(ops.MaxPool(Window((4, 4), (4, 4))))],
        [forked(HALVE)],
        [between(ops.MaxPool(window)) for window in (Window((3, 3), (2, 2)), Window((3, 3), padding=ONE))],
        [between(ops.MaxPool(Window((5, 5), padding=((2, 2), (2, 2)))))],
        [between(ops.MaxPool(Window((5, 5), (3, 3)))), between(ops.MaxPool(Window((1, 2), (1, 2))))],
        [between(ops.MaxPool(Window((2, 2), dilation=(2, 2))))],
    ),
    ops.AveragePool: (
        [between(ops.AveragePool(Window((2, 2), (2, 2))))],
        [between(ops.AveragePool(window)) for window in (Window((16, 16)), Window((3, 3), padding=ONE))],
    ),
    **{
        op: ([on_a_vector(op())], [between(op(), activation=LINEAR, last=True)])
        for op in (ops.Softmax, ops.L2Normalize)
    },
    ops.Reshape: ([between(ops.Reshape((2048,)))], [between(ops.Reshape((16, 8, 16)))]),
    ops.MatMul: ([pair(ops.MatMul(8))],),
    ops.Transpose: ([between(ops.Transpose((1, 0, 2)))],),
    ops.Concat: ([pair(ops.Concat(2))], [pair(ops.Concat(0)), pair(ops.Concat(1))]),
    ops.Pad: (
        [between(ops.Pad((*ONE, (0, 0))))],
        [between(ops.Pad(((0, 0), (0, 0), (1, 2))), last=True)],
        [between(ops.Pad((*ONE, (0, 0))), last=True)],
    ),
    ops.Slice: (
        [between(whole(np.s_[2:], np.s_[:10], np.s_[4:]))],
        [between(whole(np.s_[::-1], np.s_[:], np.s_[:]))],
    ),
    ops.DepthToSpace: ([between(ops.DepthToSpace((2, 2)), last=True)],),
    ops.Resize: (
        [between(ops.Resize((32, 32)), last=True)],
        [between(ops.Resize((32, 32), "bilinear"), last=True)],
        [between(ops.Resize((20, 20), "bilinear", alignment), last=True) for alignment in ("corners", "origin")],
        [between(ops.Resize((8, 8), "bilinear"))],
        [between(ops.Resize((20, 11), method)) for method in ("nearest", "bilinear")],
    ),
}
CASES = [
    pytest.param(row, build, id=f"{op.__name__}, {row.case}")
    for op, rows in OPS.items()
    for row, builds in zip(rows, EXAMPLES[op], strict=True)
    for build in builds
]


def test_every_op_that_reaches_the_compiler_has_a_row():
    concrete = {kind for kind in vars(ops).values() if isinstance(kind, type) and issubclass(kind, ops.Op)}
    abstract = {ops.Op, ops.Move, ops.Weighted, ops.Elementwise}
    assert concrete - set(OPS) == abstract | {ops.Input, ops.Requantize, ops.LogSoftmax}


@pytest.mark.parametrize(("row", "build"), CASES)
def test_a_row_is_true(row, build):
    graph = build()
    image = graph.input.shape[0] > 1
    if row.runs_on == "refused":
        with pytest.raises(UnsupportedLayers, match="'tested'"):
            try_on_k210(graph, image, count=2)
        return
    trial = try_on_k210(graph, image, count=4)
    served = zip(k210.describe(trial.compiled.data).layers, trial.compiled.layout.steps, strict=True)
    own = [(layer.on_kpu, purpose) for layer, (name, purpose) in served if name == "tested"]
    # A dense layer's inputs are laid out as a map on the way in.
    transfers = (*TRANSFERS, "pad", "crop", "gather") if row in OPS[ops.Dense] else TRANSFERS
    units = {"KPU" if on_kpu else "CPU" for on_kpu, purpose in own if not purpose.startswith(transfers)}
    runs_on = "both" if len(units) == 2 else units.pop() if units else "free"
    assert (runs_on, trial.compiled.layout.format) == (row.runs_on, f"kmodel v{row.version}"), own
    assert sqnr(trial.source[0], trial.actual[0]) > 15
