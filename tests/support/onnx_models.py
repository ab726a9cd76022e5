"""Small ONNX models built by hand, and ONNX Runtime's verdict on them."""

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from edgednn.graph import ops
from edgednn.readers import read


class Builder:
    """`model.Conv(x, weights, pads=...)` adds a node and gives its output's name. Arrays and lists become constants."""

    def __init__(self, shape, opset=19, seed=0, input_type=TensorProto.FLOAT):
        self.shape, self.opset, self.input_type = shape, opset, input_type
        self.random = np.random.default_rng(seed)
        self.nodes, self.constants = [], []

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, name="", **attributes):
            results = [f"t{len(self.nodes)}_{index}" for index in range(outputs)]
            self.nodes.append(helper.make_node(operator, list(map(self._key, inputs)), results, name, **attributes))
            return results if outputs > 1 else results[0]

        return add

    def _key(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def proto(self, *outputs):
        inputs = [helper.make_tensor_value_info("x", self.input_type, self.shape)]
        results = [helper.make_empty_tensor_value_info(name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.constants)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", self.opset)], ir_version=9)

    def save(self, folder, *outputs):
        path = folder / "model.onnx"
        path.write_bytes(self.proto(*outputs).SerializeToString())
        return path

    def check(self, folder, *outputs, tolerance=1e-4):
        """Reads the model, compares it with ONNX Runtime, and gives the Source."""
        path = self.save(folder, *outputs)
        source = read(path)
        x = self.random.normal(size=[size if isinstance(size, int) else 2 for size in self.shape]).astype(np.float32)
        for ours, theirs in zip(evaluate(source, x), run_onnx(path, x), strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=tolerance, strict=True)
        return source


def run_onnx(path, x):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    return session.run(None, {session.get_inputs()[0].name: x})


def evaluate(source, x):
    """The float outputs for a batch in the file's own layout."""
    return source.graph.evaluate(np.moveaxis(x, 1, -1) if source.channels_first else x)


def nodes_of(source, kind):
    return [node for node in source.graph.nodes if isinstance(node.op, kind)]


def inner_transposes(source):
    return [node for node in nodes_of(source, ops.Transpose) if node not in source.graph.outputs]


def fake_quantize(m, x, scale, zero_point):
    return m.DequantizeLinear(m.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def varied_model():
    m = Builder(["n", 2, 6, 6])
    x = m.Conv(fake_quantize(m, "x", 0.1, np.int8(0)), m.weights(4, 1, 1, 1), group=2, pads=[1] * 4, strides=[2, 2])
    x = m.Resize(m.Clip(m.Pad(x, [0, 0, 1, 1] * 2, mode="reflect"), 0.0, 6.0), "", [1.0, 1, 2, 2], mode="linear")
    x = m.AveragePool(
        m.Concat(*m.Split(x, axis=1, outputs=2), axis=2), kernel_shape=[3, 3], strides=[4, 4], ceil_mode=1
    )
    x = m.ConvTranspose(m.Slice(m.PRelu(x, m.weights(2, 1, 1)), [0], [2], [2]), m.weights(2, 1, 2, 2), strides=[2, 2])
    x = m.Reshape(m.ReduceMean(m.Transpose(x, perm=[0, 2, 3, 1]), [2]), m.Concat(m.Shape(x, end=1), [-1], axis=0))
    return m.proto(m.Softmax(m.Gemm(x, m.weights(4, 2), m.weights(2)))).SerializeToString()
