"""TFLite operators, against LiteRT."""

from dataclasses import replace

import numpy as np
import pytest

from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.graph import ops
from edgednn.graph.activations import RELU, RELU6
from edgednn.graph.simplify import simplify
from edgednn.readers import read, tflite
from firmware_sim.formats.tflite import Quantization
from tests.support.damage import survivors
from tests.support.onnx_models import nodes_of
from tests.support.tflite_models import Builder


@pytest.mark.parametrize("seed", range(80))
def test_windows(seed):
    random = np.random.default_rng(seed)
    height, width, rows, columns, stride_h, stride_w = random.integers(
        [7, 7, 1, 1, 1, 1], [12, 12, 5, 5, 4, 4]
    ).tolist()
    m = Builder([1, height, width, 4], seed)
    options = {"stride_h": stride_h, "stride_w": stride_w, "padding": str(random.choice(["SAME", "VALID"]))}
    options["activation"] = str(random.choice(["NONE", "RELU", "RELU6", "RELU_N1_TO_1"]))
    dilation = {"dilation_h": int(random.integers(1, 3)), "dilation_w": int(random.integers(1, 3))}
    match seed % 5:
        case 0:
            y = m.CONV_2D(m.x, m.weights(6, rows, columns, 2 + seed % 2 * 2), m.weights(6), **options, **dilation)
        case 1:
            weights = m.weights(1, rows, columns, 8)
            y = m.DEPTHWISE_CONV_2D(m.x, weights, m.weights(8), depth_multiplier=2, **options, **dilation)
        case 2:
            y = m.MAX_POOL_2D(m.x, filter_h=rows, filter_w=columns, **options)
        case 3:
            y = m.AVERAGE_POOL_2D(m.x, filter_h=rows, filter_w=columns, **options)
        case 4:
            size = np.array([height * stride_h, width * stride_w])
            size += np.maximum([rows - stride_h, columns - stride_w], 0) * (options["padding"] == "VALID")
            y = m.TRANSPOSE_CONV([1, *size, 3], m.weights(3, rows, columns, 4), m.x, m.weights(3), **options)
    m.check(y)


def dilated(m, x):
    blocks = m.SPACE_TO_BATCH_ND(x, [2, 3], [[2, 2], [3, 4]])
    result = m.ADD(m.CONV_2D(blocks, m.weights(3, 3, 3, 4), m.weights(3)), m.weights(3))
    return m.RELU(m.BATCH_TO_SPACE_ND(result, [2, 3], [[0, 0], [0, 1]]))


def dilated_sequence(m, x):
    blocks = m.EXPAND_DIMS(m.SPACE_TO_BATCH_ND(m.RESHAPE(x, [1, 48, 4]), [5], [[10, 2]]), -3)
    result = m.SQUEEZE(m.CONV_2D(blocks, m.weights(3, 1, 3, 4), m.weights(3)), squeeze_dims=(-3,))
    return m.BATCH_TO_SPACE_ND(result, [5], [[0, 2]])


def flattened(m, x):
    batch = m.STRIDED_SLICE(m.SHAPE(x, type="int32"), [0], [1], [1], shrink_axis_mask=1, type="int32")
    flat = m.RESHAPE(x, m.PACK(batch, -1, count=2, type="int32"))
    return m.FULLY_CONNECTED(flat, m.weights(5, 192), m.weights(5), activation="RELU")


def spaced(m, x):
    return m.RESHAPE(x, [1, 6, 1, 8, 1, 4])


# Each takes a map of (6, 8, 4).
UPSAMPLINGS = {
    "tile": lambda m, x: m.RESHAPE(m.TILE(spaced(m, x), [1, 1, 2, 1, 3, 1]), [1, 12, 24, 4]),
    "broadcast": lambda m, x: m.RESHAPE(m.BROADCAST_TO(spaced(m, x), [1, 6, 2, 8, 3, 4]), [1, 12, 24, 4]),
    "times ones": lambda m, x: m.RESHAPE(m.MUL(spaced(m, x), np.ones((1, 1, 2, 1, 3, 1))), [1, 12, 24, 4]),
    "gather": lambda m, x: m.GATHER(m.GATHER(x, np.arange(12) // 2, axis=1), np.arange(24) // 3, axis=2),
    "pack": lambda m, x: m.RESHAPE(m.PACK(x, x, axis=2, count=2), [1, 12, 8, 4]),
}
CASES = {
    **UPSAMPLINGS,
    "dilated": dilated,
    "dilated sequence": dilated_sequence,
    "flattened": flattened,
    "dense on pixels": lambda m, x: m.FULLY_CONNECTED(x, m.weights(5, 4), m.weights(5), keep_dims=True),
    "dense on everything": lambda m, x: m.FULLY_CONNECTED(x, m.weights(5, 192), m.weights(5)),
    "matrix product": lambda m, x: m.BATCH_MATMUL(x, m.weights(1, 5, 8), adj_x=True, adj_y=True),
    "product with a stack of columns": lambda m, x: m.TRANSPOSE(
        m.BATCH_MATMUL(x, m.TRANSPOSE(x, [3, 1, 2, 0]), adj_x=True), [3, 1, 2, 0]
    ),
    "half precision": lambda m, x: m.MUL(x, m.DEQUANTIZE(m.weights(4).astype(np.float16))),
    "gate": lambda m, x: m.MUL(x, m.MEAN(x, [1, 2]), activation="RELU"),
    "arithmetic": lambda m, x: m.DIV(m.SUB(1.0, m.ADD_N(x, m.SQUARE(x), m.NEG(x))), [1.0, 2, 3, 4]),
    "bounds": lambda m, x: m.MINIMUM(m.MAXIMUM(x, m.weights(4)), m.TANH(x)),
    "reductions": lambda m, x: m.SUM(m.REDUCE_MAX(x, [-1], keep_dims=True), [1]),
    "concatenation": lambda m, x: m.CONCATENATION(*m.SPLIT(2, x, count=2, outputs=2)[::-1], axis=-1),
    "uneven split": lambda m, x: m.SPLIT_V(x, [1, -1], 3, count=2, outputs=2)[1],
    "unpack": lambda m, x: m.UNPACK(x, axis=3, count=4, outputs=4)[2],
    "padding": lambda m, x: m.PADV2(m.PAD(x, [[0, 0], [1, 2], [0, 1], [0, 3]]), [[0, 0], [1, 0], [0, 2], [0, 0]], -2.0),
    "mirror": lambda m, x: m.MIRROR_PAD(x, [[0, 0], [1, 2], [2, 0], [0, 0]], mirror_mode="SYMMETRIC"),
    "slice": lambda m, x: m.SLICE(x, [0, 1, 2, 0], [-1, 3, -1, 2]),
    "strides": lambda m, x: m.STRIDED_SLICE(x, [0, -2, 0], [0, 0, 7], [1, -2, 3], begin_mask=1, end_mask=3),
    "ellipsis": lambda m, x: m.STRIDED_SLICE(
        x, [0, -1, 0], [0, 0, 0], [1, 1, 1], ellipsis_mask=1, shrink_axis_mask=2, new_axis_mask=4
    ),
    "reverse": lambda m, x: m.REVERSE_V2(x, [-1]),
    "transpose": lambda m, x: m.TRANSPOSE(x, [0, 2, 3, 1]),
    "depth to space": lambda m, x: m.DEPTH_TO_SPACE(x, block_size=2),
    "space to depth": lambda m, x: m.SPACE_TO_DEPTH(x, block_size=2),
    "softmax": lambda m, x: m.SOFTMAX(x, beta=0.5),
    "leaky": lambda m, x: m.LEAKY_RELU(x, alpha=0.3),
    "prelu": lambda m, x: m.PRELU(x, m.weights(1, 1, 4)),
    "quick gelu": lambda m, x: m.GELU(x, approximate=True),
    **{
        kind: lambda m, x, kind=kind: getattr(m, kind)(x)
        for kind in ("ABS", "ELU", "EXP", "GELU", "HARD_SWISH", "L2_NORMALIZATION", "LOGISTIC", "RELU6", "RELU_0_TO_1")
    },
    **{
        f"{kind} {flag}": lambda m, x, kind=kind, flag=flag: getattr(m, kind)(x, [13, 5], **dict.fromkeys(flag, True))
        for kind in ("RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")
        for flag in ((), ("align_corners",), ("half_pixel_centers",))
    },
}


def simplified_kinds(source):
    return [type(node.op) for node in simplify(source.graph).nodes[1:]]


@pytest.mark.parametrize("name", CASES)
def test_operator(name):
    model = Builder([1, 6, 8, 4])
    source = model.check(CASES[name](model, model.x))
    if name in UPSAMPLINGS:
        assert simplified_kinds(source) == [ops.Resize]
    if name.startswith("dilated"):
        assert [kind for kind in simplified_kinds(source) if kind is not ops.Reshape] == [ops.Conv]


def test_a_file_with_its_channels_first():
    m = Builder([1, 8, 5, 6])
    source = m.check(m.CONV_2D(m.TRANSPOSE(m.x, [0, 2, 3, 1]), m.weights(2, 3, 3, 8), m.weights(2)))
    assert source.channels_first
    assert not nodes_of(source, ops.Transpose)


@pytest.mark.parametrize(("scale", "activation"), [(6 / 255, RELU6), (0.031, RELU)])
def test_old_uint8_files_imply_their_activations(scale, activation):
    m = Builder([1, 6, 6, 3], type="uint8", qparams=Quantization.of(0.03, 120))
    weights = m.constant(m.random.integers(0, 256, (4, 3, 3, 3), np.uint8), Quantization.of(0.003, 131))
    bias = m.constant([100, -2000, 0, 5000], Quantization.of(0.03 * 0.003))
    y = m.CONV_2D(m.x, weights, bias, type="uint8", qparams=Quantization.of(scale, 0))

    image, conv = simplify(m.check(y, tolerance=scale).graph).nodes

    assert (image.qparams.zero_point, conv.qparams.zero_point, conv.op.activation) == (120, 0, activation)
    assert conv.op.weight_scale == pytest.approx([0.003] * 4)


def test_a_rescaled_input_gets_no_activation():
    m = Builder([1, 4], type="int8", qparams=Quantization.of(1.0, -128))
    factor = m.constant(np.array([127], np.int8), Quantization.of(1 / 255 / 255, -128))
    source = m.check(m.MUL(m.x, factor, type="int8", qparams=Quantization.of(1 / 255, -128)), tolerance=0.005)
    assert simplified_kinds(source) == [ops.Affine]


def test_every_problem_is_listed_at_once():
    m = Builder([1, 4])
    broken = m.FULLY_CONNECTED(m.x, np.full((2, 4), np.nan), name="net/dense/MatMul")
    best = m.ARG_MAX(m.SIN(broken, name="net/wave/Sin"), 1, type="int32", name="net/best/ArgMax")
    wide = m.RELU(m.x, type="int16", qparams=Quantization.of(0.1), name="net/wide/Relu")

    with pytest.raises(UnsupportedLayers) as caught:
        tflite.parse(m.dumps(best, wide), "model").read()

    expected = {"dense": "NaN", "wave": "SIN", "best": "final argmax", "wide": "int16"}
    assert [problem.layer for problem in caught.value.problems] == list(expected)
    assert all(expected[problem.layer] in problem.explanation for problem in caught.value.problems)


def test_an_open_image_size_has_to_be_given():
    m = Builder([1, 1, 1, 3])
    m.tensors[0] = replace(m.tensors[0], shape_signature=(-1, -1, -1, 3))
    data = m.dumps(m.RELU(m.x))
    with pytest.raises(EdgeDNNError, match="input size"):
        tflite.parse(data, "model").read()
    assert tflite.parse(data, "model").read((5, 7)).graph.input.shape == (5, 7, 3)


def test_a_damaged_file_gives_a_result_or_an_explanation(tmp_path):
    m, path = Builder([1, 6, 8, 4]), tmp_path / "model.tflite"
    x = m.DEQUANTIZE(m.QUANTIZE(m.x, type="int8", qparams=Quantization.of(0.1, 3)))
    names = ("tile", "dilated", "concatenation", "mirror", "ellipsis", "gate", "RESIZE_BILINEAR ()")
    path.write_bytes(m.dumps(*(CASES[name](m, x) for name in names)))
    assert 0 < survivors(path, lambda: read(path), 1500) < 1500
