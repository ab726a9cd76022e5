"""Whole ONNX files: real exports, quantized ones, and those that cannot be read."""

import os

import numpy as np
import onnx as onnx_package
import pytest
from onnx import TensorProto

from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.graph import ops
from edgednn.graph.activations import LINEAR, RELU, RELU6, Clip
from edgednn.graph.simplify import simplify
from edgednn.readers import read
from edgednn.readers.dataflow.names import short_names
from tests.support.damage import survivors
from tests.support.onnx_models import Builder, evaluate, fake_quantize, nodes_of, run_onnx, varied_model


@pytest.mark.parametrize("name", ["torch_resnet", "torch_resnet_legacy", "torch_mlp"])
def test_pytorch_exports(name, corpus):
    path = corpus / "onnx" / f"{name}.onnx"
    source = read(path)
    x = np.moveaxis(np.random.default_rng(0).random((1, *source.graph.input.shape), np.float32), -1, 1)

    np.testing.assert_allclose(evaluate(source, x)[0], run_onnx(path, x)[0], atol=1e-4)
    assert source.channels_first
    assert not nodes_of(source, ops.Transpose)
    assert name == "torch_mlp" or {"b.0", "b.4.f.3", "fc"} <= {node.name for node in source.graph.nodes}


def test_names_are_short_and_distinct():
    paths = [
        "net/net/conv/Conv2D",
        "net/net/conv/BiasAdd:0",
        "net/net/block/pool/MaxPool",
        "Relu",
        "Relu",
        "Relu_1",
        "",
    ]
    assert short_names(paths) == ["conv/Conv2D", "conv", "block/pool", "Relu_2", "Relu", "Relu_1", "layer"]


@pytest.mark.parametrize(
    ("scale", "zero_point", "activation"),
    [
        (0.031, np.int8(-128), RELU),
        (0.031, np.uint8(0), RELU),
        (6 / 255, np.int8(-128), RELU6),
        (2 / 255, np.uint8(128), Clip(-1.0, 1.0)),
        (0.09, np.int8(3), LINEAR),
    ],
)
def test_qdq_keeps_its_scales_and_spells_out_activations(scale, zero_point, activation, tmp_path):
    m = Builder([1, 3, 8, 8])
    weight_scale = np.array([0.001, 0.002, 0.003, 0.0015], np.float32)
    codes = m.random.integers(-127, 128, (4, 3, 3, 3), np.int8)
    weights = m.DequantizeLinear(codes, weight_scale, np.zeros(4, np.int8), axis=0)
    bias = m.DequantizeLinear(np.array([900, -700, 0, 50], np.int32), weight_scale * 0.03, axis=0)
    x = fake_quantize(m, m.Conv(fake_quantize(m, "x", 0.03, np.int8(5)), weights, bias), scale, zero_point)
    x = fake_quantize(m, m.Flatten(m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])), scale, zero_point)
    matrix = m.Transpose(fake_quantize(m, m.weights(5, 36), 0.005, np.int8(0)))

    graph = simplify(m.check(tmp_path, fake_quantize(m, m.MatMul(x, matrix), 0.05, np.int8(0)), tolerance=0.08).graph)

    image, conv, pool, flat, dense = graph.nodes
    code = int(zero_point) + 128 * (zero_point.dtype == np.int8)
    assert [node.qparams.zero_point for node in graph.nodes] == [133, code, code, code, 128]
    assert [len(node.qparams.scale) for node in (image, pool, flat)] == [3, 4, 36]
    assert conv.qparams.scale == pytest.approx(scale)
    assert conv.op.activation == activation
    np.testing.assert_allclose(conv.op.weights / conv.op.weight_scale, codes.transpose(2, 3, 1, 0), atol=1e-4)
    assert dense.op.weight_scale == pytest.approx([0.005] * 5)


@pytest.mark.parametrize(("stored", "zero_point"), [(TensorProto.UINT8, 0), (TensorProto.INT8, 128)])
def test_an_integer_input_keeps_its_scale_without_a_zero_point(stored, zero_point, tmp_path):
    m = Builder([1, 4], input_type=stored)
    qparams = read(m.save(tmp_path, m.Relu(m.DequantizeLinear("x", 0.25)))).graph.input.qparams
    assert (qparams.scale[0], qparams.zero_point) == (0.25, zero_point)


def test_a_tensor_quantized_for_each_reader_is_activated_once(tmp_path):
    m = Builder([1, 4])
    y = m.MatMul("x", m.weights(4, 4))
    total = m.Add(*(fake_quantize(m, y, 0.031, np.uint8(0)) for _ in range(2)))
    _, dense, _ = simplify(m.check(tmp_path, total, tolerance=0.04).graph).nodes
    assert (dense.op.activation, dense.qparams.zero_point) == (RELU, 0)


def test_every_problem_is_listed_at_once(tmp_path):
    m = Builder([1, 3, 8, 8])
    broken = m.Conv("x", np.full((2, 3, 1, 1), np.nan), name="/stem/Conv")
    scores = m.ArgMax(m.Relu(m.LRN(broken, size=3, name="norm")), name="head")
    wide = m.QuantizeLinear("x", 0.1, np.int16(0), name="wide")
    m.Einsum("x", equation="abcd->abcd", name="unused")

    with pytest.raises(UnsupportedLayers) as caught:
        read(m.save(tmp_path, scores, wide, m.Sqrt("x", name="root")))

    found = {problem.layer: problem.explanation for problem in caught.value.problems}
    expected = {
        "stem": "NaN",
        "norm": "LRN",
        "head": "final argmax",
        "QuantizeLinear": "int16",
        "root": "constants only",
    }
    assert found.keys() == expected.keys()
    assert all(words in found[layer] for layer, words in expected.items())


@pytest.mark.parametrize(
    "build",
    [
        lambda m: m.Add("x", m.ConstantOfShape([2**20, 2**20])),
        lambda m: m.Add("x", m.Range(0.0, 1e12, 1.0)),
        lambda m: m.Add("x", m.Add(m.ConstantOfShape([2**16, 1]), m.ConstantOfShape([1, 2**16]))),
        lambda m: m.Tile("x", [1, 2**20, 2**20, 1]),
        lambda m: m.Expand("x", [2**30, 1, 1, 1]),
        lambda m: m.Pad("x", [0, 0, 0, 2**40] * 2, mode="edge"),
        lambda m: m.Resize("x", "", [1, 1, 1e9, 1e9]),
        lambda m: m.Conv("x", m.weights(1, 3, 1, 1), pads=[2**20] * 4, strides=[2**20] * 2),
    ],
)
def test_huge_tensors_are_refused_before_they_are_made(build, tmp_path):
    model = Builder([1, 3, 8, 8])
    with pytest.raises(UnsupportedLayers, match="elements"):
        read(model.save(tmp_path, build(model)))


def test_an_open_image_size_has_to_be_given(tmp_path):
    model = Builder(["n", 3, "height", "width"])
    path = model.save(tmp_path, model.Conv("x", model.weights(2, 3, 3, 3)))
    with pytest.raises(EdgeDNNError, match="input size"):
        read(path)
    assert read(path, (10, 12)).graph.outputs[0].shape == (2, 8, 10)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda model: setattr(model.opset_import[0], "version", 99), "only up to opset"),
        (lambda model: model.graph.input.add(name=model.graph.initializer.pop().name), "'x', 'c0'"),
        (lambda model: setattr(model.graph.input[0].type.tensor_type, "elem_type", TensorProto.STRING), "STRING"),
        (lambda model: setattr(model.graph.initializer[0], "data_type", TensorProto.BFLOAT16), "BFLOAT16"),
        (lambda model: model.graph.initializer.pop(), "nothing before it computes"),
        (lambda model: setattr(model.graph.node[0], "domain", "org.example"), "org.example.MatMul"),
        (lambda model: model.ClearField("graph"), "damaged"),
    ],
)
def test_unreadable_models_are_explained(change, words, tmp_path):
    builder = Builder([1, 4])
    model = builder.proto(builder.MatMul("x", builder.weights(4, 2)))
    change(model)
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(EdgeDNNError, match=words):
        read(tmp_path / "model.onnx")


@pytest.fixture
def with_external_data(tmp_path):
    builder = Builder([1, 4])
    model = builder.proto(builder.MatMul(builder.MatMul("x", builder.weights(4, 3)), builder.weights(3, 2)))
    (tmp_path / "inside").mkdir()
    path = tmp_path / "inside" / "model.onnx"
    onnx_package.save(model, path, save_as_external_data=True, location="weights.data", size_threshold=0)
    return path


def test_external_data_beside_the_model(with_external_data):
    x = np.ones((1, 4), np.float32)
    np.testing.assert_allclose(evaluate(read(with_external_data), x), run_onnx(with_external_data, x), atol=1e-6)


@pytest.mark.parametrize("way", ["parent", "absolute", "link", "pipe", "missing", "short"])
def test_external_data_from_anywhere_else_is_refused(way, with_external_data, tmp_path):
    inside = with_external_data.with_name("weights.data")
    outside = inside.rename(tmp_path / "weights.data")
    if way == "link":
        inside.symlink_to(outside)
    elif way == "pipe":
        os.mkfifo(inside)
    elif way == "short":
        inside.write_bytes(outside.read_bytes()[:-1])
    model = onnx_package.load(with_external_data, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"parent": "../weights.data", "absolute": str(outside)}.get(way, inside.name)
    with_external_data.write_bytes(model.SerializeToString())

    words = {"pipe": "Copy that file", "missing": "Copy that file", "short": "cut short"}.get(way, "outside its own")
    with pytest.raises(EdgeDNNError, match=words):
        read(with_external_data)


def test_a_damaged_file_gives_a_result_or_an_explanation(tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(varied_model())
    assert read(path).graph.outputs[0].shape == (2,)
    assert 0 < survivors(path, lambda: read(path), 2000) < 2000
