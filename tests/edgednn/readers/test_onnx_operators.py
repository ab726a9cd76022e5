"""ONNX operators with random options, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto

from edgednn.errors import UnsupportedLayers
from edgednn.graph import ops
from tests.support.onnx_models import Builder, inner_transposes, nodes_of

TO_FIRST, TO_LAST = [0, 3, 1, 2], [0, 2, 3, 1]


def drawing(seed):
    random = np.random.default_rng(seed)
    return random, lambda low, high, count=None: np.asarray(random.integers(low, high + 1, count)).tolist()


@pytest.mark.parametrize("seed", range(40))
def test_convolution(seed, tmp_path):
    random, draw = drawing(seed)
    rank, groups, inputs, outputs = draw(1, 2), draw(1, 3), draw(1, 3), draw(1, 3)
    model = Builder(["n", groups * inputs, *draw(9, 14, rank)], seed=seed)
    options = {"pads": draw(0, 2, 2 * rank), "dilations": draw(1, 2, rank)}
    if seed % 2:
        options = {"auto_pad": str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))}
    weights, bias = model.weights(groups * outputs, inputs, *draw(1, 4, rank)), model.weights(groups * outputs)
    source = model.check(tmp_path, model.Conv("x", weights, bias, group=groups, strides=draw(1, 3, rank), **options))
    assert not nodes_of(source, ops.Transpose)[1:]


@pytest.mark.parametrize("seed", range(60))
def test_transposed_convolution(seed, tmp_path):
    random, draw = drawing(seed)
    rank, groups, inputs = draw(1, 2), draw(1, 2), draw(1, 3)
    size, strides, kernel = draw(5, 7, rank), draw(1, 3, rank), draw(1, 4, rank)
    model = Builder([1, groups * inputs, *size], seed=seed)
    full = [(extent - 1) * stride + taps for extent, stride, taps in zip(size, strides, kernel, strict=True)]
    options = [
        {
            "pads": draw(0, 2, 2 * rank),
            "dilations": draw(1, 2, rank),
            "output_padding": [draw(0, s - 1) for s in strides],
        },
        {"auto_pad": str(random.choice(["SAME_UPPER", "SAME_LOWER", "VALID"]))},
        {"output_shape": [extent - draw(0, 1) * (taps > 1) for extent, taps in zip(full, kernel, strict=True)]},
    ][seed % 3]
    weights, bias = model.weights(groups * inputs, 2, *kernel), model.weights(2 * groups)
    model.check(tmp_path, model.ConvTranspose("x", weights, bias, group=groups, strides=strides, **options))


@pytest.mark.parametrize("seed", range(100))
def test_pooling(seed, tmp_path):
    _, draw = drawing(seed)
    rank = draw(1, 2)
    model, kernel = Builder(["n", 2, *draw(5, 11, rank)], seed=seed), draw(1, 4, rank)
    options = {"kernel_shape": kernel, "strides": draw(1, 3, rank), "ceil_mode": draw(0, 1)}
    options["pads"] = [draw(0, taps - 1) for taps in kernel * 2]
    if seed % 3:
        model.check(tmp_path, model.AveragePool("x", count_include_pad=draw(0, 1), **options))
    else:
        model.check(tmp_path, model.MaxPool("x", **options))


@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric", "align_corners"])
@pytest.mark.parametrize("mode", ["linear", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("size", [(10, 12), (15, 6), (7, 9), (3, 4)])
def test_resize(coordinates, mode, size, tmp_path):
    model = Builder([1, 2, 5, 6])
    options = {"mode": "linear"} if mode == "linear" else {"nearest_mode": mode}
    resized = model.Resize(
        model.Conv("x", model.weights(2, 2, 1, 1)),
        "",
        "",
        [1, 2, *size],
        coordinate_transformation_mode=coordinates,
        **options,
    )
    assert not inner_transposes(model.check(tmp_path, resized))


@pytest.mark.parametrize(
    ("scale", "options"),
    [(2.0, {"mode": "cubic"}), (1.3, {"mode": "linear"}), (0.5, {"mode": "linear", "antialias": 1})],
)
def test_resize_that_the_graph_cannot_do_is_refused(scale, options, tmp_path):
    model = Builder([1, 2, 6, 6])
    with pytest.raises(UnsupportedLayers, match="Resize"):
        model.check(tmp_path, model.Resize("x", "", [1, 1, scale, scale], **options))


def squeeze_and_excite(m, x):
    pooled = m.Flatten(m.GlobalAveragePool(x))
    gate = m.HardSigmoid(m.Add(m.MatMul(pooled, m.weights(4, 4)), m.weights(4)))
    return m.Mul(x, m.Unsqueeze(gate, [2, 3]))


def repeated(m, x):
    return m.Reshape(m.Expand(m.Reshape(x, [0, 4, 6, 1, 8, 1]), [1, 1, 1, 2, 1, 2]), [-1, 4, 12, 16])


# Each takes a map of (4, 6, 8), channels first, and gives one with 4 channels.
BLOCKS = {
    "residual": lambda m, x: m.Add(x, m.Conv(x, m.weights(4, 1, 3, 3), group=4, pads=[1] * 4)),
    "squeeze and excite": squeeze_and_excite,
    "spatial attention": lambda m, x: m.Mul(m.Sigmoid(m.ReduceMax(x, [1])), x),
    "split and join": lambda m, x: m.Concat(*m.Split(x, [1, 3], axis=1, outputs=2)[::-1], axis=-3),
    "even split": lambda m, x: m.Max(*m.Split(x, axis=3, num_outputs=2, outputs=2)),
    "join rows": lambda m, x: m.Concat(x, m.Neg(x), axis=2),
    "slice": lambda m, x: m.Slice(x, [1, -1], [2**62, -(2**62)], [2, 3], [2, -1]),
    "gather": lambda m, x: m.Gather(x, [3, -3, 1, 0], axis=1),
    "zero padding": lambda m, x: m.Pad(x, [0, 0, 1, -1, 0, 0, 2, 3]),
    "constant padding": lambda m, x: m.Pad(x, [1, 2], 0.5, [-1]),
    "reflection": lambda m, x: m.Pad(x, [0, 0, 2, 1, 0, 0, 1, 2], mode="reflect"),
    "edge padding": lambda m, x: m.Pad(x, [0, 0, 2, 0, 0, 0, 0, 1], mode="edge"),
    "batch norm": lambda m, x: m.BatchNormalization(x, *m.weights(3, 4), np.abs(m.weights(4)) + 0.1),
    "normalisation": lambda m, x: m.Div(m.Sub(x, m.weights(1, 4, 1, 1)), np.arange(1.0, 5).reshape(4, 1, 1)),
    "constant first": lambda m, x: m.Sub(m.weights(6, 8), x),
    "bounds": lambda m, x: m.Min(m.Max(x, -0.5), m.weights(4, 1, 1)),
    "prelu": lambda m, x: m.PRelu(x, m.weights(4, 1, 1)),
    "clip": lambda m, x: m.Clip(m.Clip(x, "", 0.5), -0.25),
    "square": lambda m, x: m.Pow(x, 2.0),
    "softmax": lambda m, x: m.Softmax(x, axis=1),
    "unit length": lambda m, x: m.LpNormalization(x, axis=1),
    "PyTorch's normalize": lambda m, x: m.Div(x, m.Expand(m.Clip(m.ReduceL2(x, [1]), 1e-12), m.Shape(x))),
    "TensorFlow's normalize": lambda m, x: m.Mul(x, m.Reciprocal(m.Sqrt(m.Max(m.ReduceSum(m.Mul(x, x), [1]), 1e-12)))),
    "row sums": lambda m, x: m.ReduceSum(x, [3]),
    "global maximum": lambda m, x: m.GlobalMaxPool(x),
    "linear over channels": lambda m, x: m.Transpose(
        m.MatMul(m.Transpose(x, perm=TO_LAST), m.weights(4, 4)), perm=TO_FIRST
    ),
    "repeat": repeated,
    "tile": lambda m, x: m.Tile(x, [1, 1, 2, 1]),
    "pixel shuffle": lambda m, x: m.DepthToSpace(m.Conv(x, m.weights(16, 4, 1, 1)), blocksize=2, mode="CRD"),
    "depth to space": lambda m, x: m.DepthToSpace(m.Concat(x, x, m.Relu(x), m.Abs(x), axis=1), blocksize=2),
    "no-ops": lambda m, x: m.Cast(m.Dropout(m.Identity(x)), to=TensorProto.FLOAT),
    **{
        name: lambda m, x, name=name: getattr(m, name)(x)
        for name in "Elu Exp Gelu HardSwish LeakyRelu Mish Selu Softplus Softsign Tanh".split()  # noqa: SIM905
    },
}
REAL_REARRANGEMENTS = {
    "channel shuffle": lambda m, x: m.Reshape(
        m.Transpose(m.Reshape(x, [-1, 2, 2, 6, 8]), perm=[0, 2, 1, 3, 4]), [-1, 4, 6, 8]
    ),
    "space to depth and back": lambda m, x: m.DepthToSpace(m.SpaceToDepth(x, blocksize=2), blocksize=2, mode="CRD"),
    "softmax over rows": lambda m, x: m.Softmax(x, axis=2),
    "linear over columns": lambda m, x: m.MatMul(x, m.weights(8, 3)),
}


@pytest.mark.parametrize("channels_first", [True, False])
@pytest.mark.parametrize("name", BLOCKS | REAL_REARRANGEMENTS)
def test_layout_changes_cancel_around(name, channels_first, tmp_path):
    m = Builder(["n", 3, 6, 8] if channels_first else ["n", 6, 8, 3], opset=20)
    x = m.Conv("x" if channels_first else m.Transpose("x", perm=TO_FIRST), m.weights(4, 3, 3, 3), pads=[1] * 4)
    y = m.Conv((BLOCKS | REAL_REARRANGEMENTS)[name](m, x), m.weights(2, 4, 1, 1))

    source = m.check(tmp_path, y if channels_first else m.Transpose(y, perm=TO_LAST))

    assert (source.channels_first, source.graph.input.shape) == (channels_first, (6, 8, 3))
    assert bool(inner_transposes(source)) == (name in REAL_REARRANGEMENTS)
    assert channels_first or name in REAL_REARRANGEMENTS or not nodes_of(source, ops.Transpose)


def test_repeating_is_one_resize(tmp_path):
    model = Builder([1, 4, 6, 8])
    (resize,) = nodes_of(model.check(tmp_path, repeated(model, model.Conv("x", model.weights(4, 4, 1, 1)))), ops.Resize)
    assert resize.shape == (12, 16, 4)


@pytest.mark.parametrize("batch", [1, 5, "n"])
def test_flattening_goes_into_the_weights(batch, tmp_path):
    m = Builder([batch, 3, 5, 6])
    x = m.Conv("x", m.weights(4, 3, 3, 3))
    shape = m.Concat(m.Unsqueeze(m.Gather(m.Shape(x), 0), [0]), [-1], axis=0) if batch == "n" else [batch, 48]
    y = m.Gemm(m.Relu(m.Reshape(x, shape)), m.weights(7, 48), m.weights(7), transB=1, alpha=0.5, beta=2.0)
    assert not nodes_of(m.check(tmp_path, y), ops.Transpose)


@pytest.mark.parametrize(
    ("shape", "expected"), [([1, 1, 20, 3], (20, 3, 1)), ([1, 8, 5, 4], (5, 4, 8)), ([1, 1, 9], (9, 1))]
)
def test_the_layers_decide_where_the_channels_are(shape, expected, tmp_path):
    m = Builder(shape)
    source = m.check(tmp_path, m.Conv("x", m.weights(2, shape[1], *[3] * (len(shape) - 2))))
    assert (source.channels_first, source.graph.input.shape) == (True, expected)


def test_softmax_before_opset_13_takes_all_later_axes(tmp_path):
    m = Builder([1, 2, 5, 6], opset=11)
    m.check(tmp_path, m.Softmax("x"), m.Squeeze(m.ReduceMean("x", axes=[2, 3]), axes=[2, 3]))


def test_half_precision_weights(tmp_path):
    m = Builder([1, 6])
    m.check(tmp_path, m.MatMul("x", m.Cast(m.weights(6, 3).astype(np.float16), to=TensorProto.FLOAT)))


@pytest.mark.parametrize("seed", range(60))
def test_random_rearrangements_between_layers(seed, tmp_path):
    random, draw = drawing(seed)
    m, x, shape = Builder([1, 3, 4, 6], seed=seed), "x", [3, 4, 6]
    for _ in range(6):
        axis = draw(0, len(shape) - 1)
        match draw(0, 6):
            case 0:
                order = random.permutation(len(shape)).tolist()
                x, shape = m.Transpose(x, perm=[0, *(a + 1 for a in order)]), [shape[a] for a in order]
            case 1:
                size = int(np.prod(shape))
                first = int(random.choice([factor for factor in range(1, size + 1) if size % factor == 0]))
                shape = [first, size // first] if size // first % 2 else [first, 2, size // first // 2]
                x = m.Reshape(x, [1, *shape])
            case 2:
                x = m.Mul(x, m.weights(*(size if draw(0, 1) else 1 for size in shape)))
            case 3:
                x = m.Concat(x, m.Softmax(x, axis=draw(1, len(shape))), axis=axis + 1)
                shape[axis] *= 2
            case 4:
                x = m.Sub(x, m.ReduceMean(x, [axis + 1]))
            case 5:
                x = m.MatMul(x, m.weights(shape[-1], 4))
                shape[-1] = 4
            case 6:
                x = m.Conv(x, m.weights(2, shape[0], *[1] * (len(shape) - 1)))
                shape[0] = 2
    m.check(tmp_path, x)
