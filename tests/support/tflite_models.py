"""Small TFLite models built by hand, and LiteRT's verdict on them."""

from dataclasses import replace

import numpy as np
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from edgednn.readers import tflite as reader
from firmware_sim.formats import tflite


class Builder:
    """`model.ADD(x, y, activation=...)` adds an operator and gives its tensor. Arrays and lists become constants."""

    def __init__(self, shape, seed=0, type="float32", qparams=None):
        self.random = np.random.default_rng(seed)
        self.tensors, self.operators = [], []
        self.x = self._add(tflite.Tensor("x", tuple(shape), type, qparams))

    def weights(self, *shape):
        return (self.random.normal(size=shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    def constant(self, values, qparams=None):
        data = np.asarray(values)
        data = data.astype({"float64": np.float32, "int64": np.int32}.get(data.dtype.name, data.dtype))
        return self._add(tflite.Tensor("", data.shape, data.dtype.name, qparams, data))

    def __getattr__(self, kind):
        def add(*inputs, outputs=1, type="float32", qparams=None, name="", **options):
            numbers = [int((x if isinstance(x, str) else self.constant(x))[1:]) for x in inputs]
            results = [self._add(tflite.Tensor(name, (), type, qparams)) for _ in range(outputs)]
            produced = tuple(int(result[1:]) for result in results)
            self.operators.append(tflite.Operator(kind, tuple(numbers), produced, tflite.Options(**options)))
            return results if outputs > 1 else results[0]

        return add

    def _add(self, tensor):
        key = f"t{len(self.tensors)}"
        self.tensors.append(replace(tensor, name=tensor.name or key))
        return key

    def dumps(self, *outputs):
        numbers = tuple(int(output[1:]) for output in outputs)
        return tflite.dumps(tflite.Model(tuple(self.tensors), tuple(self.operators), (0,), numbers))

    def check(self, *outputs, tolerance=1e-4):
        data = self.dumps(*outputs)
        source = reader.parse(data, "model").read()
        compare_with_litert(source, data, self.random.normal(size=self.tensors[0].shape), tolerance)
        return source


def run_litert(data, x):
    """Real values in and out, one sample at a time; also x as the model got it."""
    resolver = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=data, experimental_op_resolver_type=resolver)
    interpreter.allocate_tensors()
    (port,), x = interpreter.get_input_details(), np.asarray(x, np.float32)
    if port["dtype"] != np.float32:
        (scale, zero_point), bounds = port["quantization"], np.iinfo(port["dtype"])
        x = np.clip(np.rint(x / scale) + zero_point, bounds.min, bounds.max).astype(port["dtype"])
    results = []
    for sample in x:
        interpreter.set_tensor(port["index"], sample[None])
        interpreter.invoke()
        results.append([_real(interpreter.get_tensor(out["index"]), out) for out in interpreter.get_output_details()])
    return _real(x, port), [np.concatenate(parts) for parts in zip(*results, strict=True)]


def _real(values, port):
    scale, zero_point = port["quantization"]
    return values if values.dtype == np.float32 else (values.astype(np.float32) - zero_point) * np.float32(scale)


def compare_with_litert(source, data, x, tolerance=1e-4):
    x, expected = run_litert(data, x)
    results = source.graph.evaluate(np.moveaxis(x, 1, -1) if source.channels_first else x)
    for ours, theirs in zip(results, expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=tolerance, strict=True)
