"""Running the float source: in its own runtime where that is installed, and otherwise as we read it."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgednn.graph.evaluation import evaluate
from edgednn.outputs.fidelity import ErrorMeter
from edgednn.part import WHOLE
from edgednn.readers import Source
from firmware_sim.kernels import Array

Run = Callable[[Array], list[Array]]

# Float arithmetic in another order differs by far less; rounding in a quantized source is not held to this.
_SAME_MODEL_DB = 50


@dataclass(frozen=True)
class FloatRuntime:
    name: str
    # From the graph's input, channels last, to outputs in the source's shapes.
    run: Run
    warnings: tuple[str, ...] = ()


def own_runtime(source: Source, *warnings: str) -> FloatRuntime:
    return FloatRuntime("edgednn's float evaluation", partial(evaluate, source.graph), warnings)


def best_runtime(path: Path, source: Source, probe: Array) -> FloatRuntime:
    """Taking the `source` ensures that no other library opens a file that our reader refused.

    `probe` is a small batch on which the runtime is tried, and held against our own reading of the file.
    """
    if source.resized or source.regrouped or source.part != WHOLE:
        return own_runtime(source)
    try:
        opened = {"keras": _keras, "onnx": _onnxruntime, "tflite": _litert}[source.format](path)
        if opened is None:
            return own_runtime(source)
        name, run = opened[0], partial(_in_source_layout, opened[1], source)
        theirs = run(probe)
    # These libraries raise anything, at files that are merely old.
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        return own_runtime(source, f"Its own runtime cannot run {path} ({cause:.200}), so edgednn's is used.")
    meter = ErrorMeter(name)
    for reference, ours in zip(theirs, evaluate(source.graph, probe), strict=True):
        meter.add(reference, ours)
    quantized = any(node.qparams for node in source.graph.nodes)
    if not quantized and (sqnr := meter.result().sqnr_db) < _SAME_MODEL_DB:
        return FloatRuntime(name, run, (f"edgednn's float reading of {path} is only {sqnr:.0f} dB from {name}'s.",))
    return FloatRuntime(name, run)


def _in_source_layout(run: Run, source: Source, x: Array) -> list[Array]:
    results = zip(run(np.moveaxis(x, -1, 1) if source.channels_first else x), source.graph.outputs, strict=True)
    return [np.asarray(result, np.float32).reshape(len(x), *node.shape) for result, node in results]


def _one_by_one(run: Run, x: Array) -> list[Array]:
    """Most exported files have their batch size fixed at 1."""
    return [np.stack(parts) for parts in zip(*(run(x[row : row + 1]) for row in range(len(x))), strict=True)]


def _keras(path: Path) -> tuple[str, Run] | None:
    if not (path.is_file() and find_spec("keras") and find_spec("tensorflow")):
        return None
    from edgednn.readers.keras.vetting import multi_backend, version_if_harmless

    # Today's Keras neither flips Theano's kernels nor upsamples as those releases did.
    if (version := version_if_harmless(path)) is None or multi_backend(version):
        return None
    # TensorFlow announces oneDNN on stderr at any log level.
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    library = import_module("tf_keras" if version < "3" and find_spec("tf_keras") else "keras")
    model = library.models.load_model(path, compile=False, safe_mode=True)
    # With the tensors listed, outputs come in Keras's order even where the model returns a dictionary.
    flat = library.Model(model.inputs[0], model.outputs)

    def run(x: Array) -> list[Array]:
        results = flat.predict_on_batch(x)
        return list(results) if isinstance(results, list | tuple) else [results]

    return f"Keras {library.__version__}", run


def _onnxruntime(path: Path) -> tuple[str, Run] | None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    port = session.get_inputs()[0]

    def run(x: Array) -> list[Array]:
        return list(session.run(None, {port.name: np.ascontiguousarray(x[0] if x.ndim > len(port.shape) else x)}))

    return f"onnxruntime {onnxruntime.__version__}", partial(_one_by_one, run)


def _litert(path: Path) -> tuple[str, Run] | None:
    if not find_spec("ai_edge_litert"):
        return None
    from ai_edge_litert import __version__
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    plain_kernels = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    interpreter = Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=plain_kernels)
    interpreter.allocate_tensors()
    (port,), outputs = interpreter.get_input_details(), interpreter.get_output_details()

    def real(output: dict[str, Any]) -> Array:
        scale, zero_point = output["quantization"]
        values: Array = (interpreter.get_tensor(output["index"]).astype(np.float32) - zero_point) * (scale or 1)
        return values

    def run(x: Array) -> list[Array]:
        scale, zero_point = port["quantization"]
        if scale:
            codes = np.iinfo(port["dtype"])
            x = (np.rint(x / scale) + zero_point).clip(codes.min, codes.max)
        # An LSTM would carry its state over from the sample before.
        interpreter.reset_all_variables()
        interpreter.set_tensor(port["index"], x.astype(port["dtype"]).reshape(port["shape"]))
        interpreter.invoke()
        return [real(output) for output in outputs]

    return f"LiteRT {__version__}", partial(_one_by_one, run)
