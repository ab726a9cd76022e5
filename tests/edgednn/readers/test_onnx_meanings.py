"""What an operator means depends on the opset, its attributes, its types and the first axis."""

import numpy as np
import pytest
from onnx import TensorProto

from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.readers import read
from tests.support.onnx_models import Builder, evaluate, run_onnx

SCALES = [1.0, 1.0, 2.0, 3.0]


@pytest.mark.parametrize(
    ("opset", "build"),
    [
        *((7, lambda m, mode=mode: m.Upsample("x", scales=SCALES, mode=mode)) for mode in ("nearest", "linear")),
        *((9, lambda m, mode=mode: m.Upsample("x", SCALES, mode=mode)) for mode in ("nearest", "linear")),
        *((10, lambda m, mode=mode: m.Resize("x", SCALES, mode=mode)) for mode in ("nearest", "linear")),
        (10, lambda m: m.Resize("x", [1.0, 1.0, 0.6, 0.4])),
        (10, lambda m: m.Resize("x", [1.0, 1.0, 1.5, 1.3])),
        (9, lambda m: m.Clip(m.Pad("x", pads=[0, 0, 1, 0, 0, 0, 2, 1], value=0.5), min=0.0, max=1.0)),
        (9, lambda m: m.Softmax(m.Slice("x", starts=[1], ends=[4], axes=[3]), axis=2)),
        (7, lambda m: m.Dropout(m.BatchNormalization("x", *np.abs(m.weights(4, 2)), spatial=1), ratio=0.3)),
        (8, lambda m: m.Gemm(m.Flatten(m.PRelu("x", m.weights(2, 1, 1))), m.weights(3, 40), m.weights(3), transB=1)),
    ],
)
def test_old_opsets_keep_their_meaning(opset, build, tmp_path):
    model = Builder([1, 2, 4, 5], opset)
    model.check(tmp_path, build(model))


def test_unknown_attributes_are_refused(tmp_path):
    m = Builder([1, 2, 4, 4])
    outputs = m.Relu("x", threshold=0.5), m.MaxPool("x", kernel_shape=[2, 2], auto_pad="CIRCULAR")
    with pytest.raises(UnsupportedLayers, match=r"(?s)threshold.*CIRCULAR"):
        read(m.save(tmp_path, *outputs))


def test_codes_are_not_taken_for_values(tmp_path):
    m = Builder([1, 4])
    clipped = m.Clip(m.QuantizeLinear("x", 0.1, np.int8(0)), np.int8(-8), np.int8(7))
    with pytest.raises(UnsupportedLayers, match="Clip on integers"):
        read(m.save(tmp_path, m.DequantizeLinear(clipped, 0.1, np.int8(0))))
    m = Builder([1, 4], input_type=TensorProto.UINT8)
    with pytest.raises(UnsupportedLayers, match="Add on integers"):
        read(m.save(tmp_path, m.Add("x", np.uint8(200))))


ACROSS = {
    "mean": lambda m, x: m.ReduceMean(x, [0]),
    "softmax": lambda m, x: m.Softmax(x, axis=0),
    "norm": lambda m, x: m.LpNormalization(x, axis=0),
    "reversal": lambda m, x: m.Slice(x, [-1], [-99], [0], [-1]),
    "difference": lambda m, x: m.Sub(m.Slice(x, [1], [6], [0]), m.Slice(x, [0], [5], [0])),
    "last": lambda m, x: m.Gather(x, -1),
    "flatten": lambda m, x: m.MatMul(m.Reshape(x, [1, -1]), m.weights(36, 2)),
    "transpose": lambda m, x: m.MatMul(m.Transpose(x), m.weights(6, 2)),
    "positions": lambda m, x: m.Add(x, m.weights(6, 6)),
    "attention": lambda m, x: m.MatMul(x, x),
    "join": lambda m, x: m.Concat(x, m.Relu(x), axis=0),
    "convolution": lambda m, x: m.Conv(m.Unsqueeze(x, [0]), m.weights(2, 6, 3)),
    "pad": lambda m, x: m.Pad(x, [1, 0, 0, 0], mode="edge"),
}


@pytest.mark.parametrize("name", ACROSS)
def test_a_first_axis_that_is_worked_across_is_no_batch(name, tmp_path):
    m = Builder([6, 3])
    path, x = m.save(tmp_path, ACROSS[name](m, m.MatMul("x", m.weights(3, 6)))), m.weights(6, 3)
    source = read(path)
    assert source.graph.input.size == x.size
    np.testing.assert_allclose(evaluate(source, x[None])[0].ravel(), run_onnx(path, x)[0].ravel(), atol=1e-5)


def test_a_fixed_batch_is_still_one(tmp_path):
    m = Builder([4, 2, 5, 5])
    x = m.Slice(m.Conv("x", m.weights(3, 2, 3, 3)), [0, 1], [4, 3], [0, 1])
    x = m.Add(m.Reshape(x, m.Concat(m.Shape(x, end=1), [-1], axis=0)), np.tile(m.weights(1, 18), (4, 1)))
    assert m.check(tmp_path, m.Reshape(x, [4, 2, 9])).graph.input.shape == (5, 5, 2)


def test_an_open_length_has_to_be_given(tmp_path):
    m = Builder(["steps", 3])
    path, x = m.save(tmp_path, m.ReduceMax(m.MatMul("x", m.weights(3, 4)), [0])), m.weights(9, 3)
    with pytest.raises(EdgeDNNError, match="no batch"):
        read(path)
    np.testing.assert_allclose(evaluate(read(path, (1, 9)), x[None])[0], run_onnx(path, x)[0], atol=1e-5)


def test_frames_that_are_averaged_are_refused(tmp_path):
    m = Builder([4, 2, 5, 5])
    with pytest.raises(UnsupportedLayers, match="batch size of 1"):
        read(m.save(tmp_path, m.ReduceMean(m.Conv("x", m.weights(3, 2, 3, 3), pads=[1] * 4), [0])))
