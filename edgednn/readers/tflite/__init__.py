"""TFLite files: float32, float16, hybrid, int8 and uint8."""

from contextlib import nullcontext
from pathlib import Path

import numpy as np

from edgednn.errors import EdgeDNNError, Refusal
from edgednn.graph.layout import View
from edgednn.readers.dataflow.names import short_names
from edgednn.readers.dataflow.quantization import SourceScales, dequantize
from edgednn.readers.dataflow.walk import OpenShape, SourceProgram
from edgednn.readers.outline import Endpoint, Key, Outline, SourceOp
from edgednn.readers.tflite.loops import unrolled
from edgednn.readers.tflite.operators import HINTS, OPERATORS
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array

__all__ = ["OPERATORS", "open_model", "parse"]

_FLOATS = ("float32", "float16", "float64")
_CONSTANT_TYPES = (*_FLOATS, "int8", "uint8", "int16", "int32", "int64", "bool")
_OTHER_TYPES = "Convert the model in float32, float16 or int8."


def open_model(path: Path) -> nullcontext[SourceProgram]:
    return nullcontext(parse(path.read_bytes(), str(path)))


def parse(data: bytes, name: str) -> SourceProgram:
    """`name` is what messages call the model."""
    try:
        model = unrolled(data)
    except FirmwareError as error:
        raise EdgeDNNError(f"Cannot read {name}. {error}") from error
    tensors: dict[Key, tflite.Tensor] = dict(enumerate(model.tensors))
    # A fused operator's tensor is named after all that went into it, the last layer first.
    paths = {key: tensor.name.partition(";")[0] for key, tensor in tensors.items()}
    if model.signature:
        paths |= {
            number: alias for alias, number in (*model.signature.inputs.items(), *model.signature.outputs.items())
        }
    operators = [operator for operator in model.operators if operator.outputs]
    # QUANTIZE and DEQUANTIZE make no node, and must not use up a layer's name.
    steps_paths = [step.kind if step.kind.endswith("QUANTIZE") else paths[step.outputs[0]] for step in operators]
    names = short_names([*steps_paths, *(paths[number] for number in model.inputs)])
    steps = [
        SourceOp(
            operator.kind,
            layer,
            tuple(None if number == tflite.ABSENT else number for number in operator.inputs),
            operator.outputs,
            {**vars(operator.options), "result_type": tensors[operator.outputs[0]].type},
        )
        for operator, layer in zip(operators, names, strict=False)
    ]
    outline = Outline(
        name,
        [Endpoint(key, layer) for key, layer in zip(model.inputs, names[len(steps) :], strict=True)],
        [Endpoint(key, paths[key]) for key in model.outputs],
        steps,
        aliases=[SourceOp("", tensor.name, (key,), (key,)) for key, tensor in tensors.items()],
        constant=lambda key: _constant(tensors[key])[0],
    )
    return SourceProgram(
        outline,
        "tflite",
        lambda port: _shape(tensors[port.key]),
        OPERATORS,
        HINTS,
        load=lambda key: _constant(tensors[key]),
        finish=lambda key, view, quantization: _stored_as(tensors[key], view, quantization),
    )


def _shape(tensor: tflite.Tensor) -> OpenShape:
    """The converter writes 1 for an open size, and -1 in the signature."""
    return tuple(
        None if size == 1 and tensor.shape_signature[axis : axis + 1] == (-1,) else size
        for axis, size in enumerate(tensor.shape)
    )


def _constant(tensor: tflite.Tensor) -> tuple[Array, Array | None]:
    if tensor.type not in _CONSTANT_TYPES:
        raise Refusal(f"the type {tensor.type} is not supported", _OTHER_TYPES)
    if tensor.data is None:
        # A variable is an LSTM's state, which starts each window at zero.
        if tensor.size and not tensor.variable and tensor.places is None:
            raise Refusal(f"it reads the tensor {tensor.name!r}, which nothing before it computes")
        return np.zeros(tensor.shape, tensor.type), None
    data = tensor.data
    if tensor.places is not None:
        data = np.zeros(tensor.shape, tensor.type)
        data.put(tensor.places, tensor.data)
    if (qparams := tensor.quantization) is None or tensor.type in _FLOATS:
        return data, None
    return dequantize(data, qparams.scales, qparams.zero_points, qparams.axis), qparams.scales


def _stored_as(tensor: tflite.Tensor, view: View, quantization: SourceScales) -> View:
    """A uint8 tensor without a scale is raw pixels on their way to a CAST."""
    qparams = tensor.quantization
    if tensor.type in _FLOATS or (qparams is None and tensor.type == "uint8"):
        return view
    if qparams is None or tensor.type not in ("int8", "uint8"):
        raise Refusal(f"its result has the type {tensor.type}{'' if qparams else ' without a scale'}", _OTHER_TYPES)
    return quantization.assign_qparams(view, qparams.scales, qparams.zero_points, np.dtype(tensor.type))
