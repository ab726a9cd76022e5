"""What can be told about someone else's compiled file, which has no manifest."""

import math
from typing import TYPE_CHECKING, cast

import numpy as np

from edgednn.inference.model import CompiledModel
from edgednn.manifest import Encoding, InputSpec, Layout, OutputKind, OutputSpec, Preprocessing
from firmware_sim.errors import FirmwareError
from firmware_sim.model import Model, Port

if TYPE_CHECKING:
    from firmware_sim.k210 import K210Model


def describe(firmware: Model, data: bytes) -> CompiledModel:
    """Arrays go in and come out in the file's own layout. Images go only where the input has 8 bits."""
    if not firmware.outputs or any(0 in port.shape for port in firmware.outputs):
        raise FirmwareError("it is damaged: it has no output, or an empty one")
    if not all(0 <= (port.scale or 0) < math.inf for port in (firmware.input, *firmware.outputs)):
        raise FirmwareError("it is damaged: the scale of its input or of an output is not a positive number")
    planar = firmware.format != "tflite"
    spec, encoding = _input(firmware.input, planar)
    outputs = _kmodel_outputs(cast("K210Model", firmware)) if planar else _tflite_outputs(firmware, data)
    layout = Layout(firmware.format, encoding, tuple(map(_encoding, firmware.outputs)), layers=(), steps=())
    return CompiledModel(firmware, spec, outputs, layout)


def _encoding(port: Port, planar: bool = False) -> Encoding:
    return Encoding((port.scale or 1.0,), (port.zero_point,), planar)


def _input(port: Port, planar: bool) -> tuple[InputSpec, Encoding]:
    shape = (*port.shape[1:], *port.shape[:1]) if planar else port.shape or (1,)
    if port.dtype.itemsize > 1 or len(shape) != 3 or shape[2] not in (1, 3):
        return InputSpec("features", shape, planar), _encoding(port, planar)
    # The 256 codes are the 256 grey levels, whichever real values they stand for.
    lowest = np.iinfo(port.dtype).min
    low, high = ((port.scale or 1.0) * (code - port.zero_point) for code in (lowest, lowest + 255))
    spec = InputSpec("image", shape, planar, (shape[0], shape[1], shape[2]), Preprocessing((low, high)))
    return spec, Encoding((1.0,), (lowest,), planar)


def _kmodel_outputs(firmware: "K210Model") -> tuple[OutputSpec, ...]:
    """A kmodel's outputs are flat. One as large as the last KPU map has that map's shape, as MaixPy assumes too."""
    last = firmware.last_kpu_map
    grid = (last.channels, last.height, last.width) if last and last.height * last.width > 1 else ()
    ends_in_softmax = len(firmware.outputs) == 1 and type(firmware.file.layers[-1]).__name__ == "Softmax"
    return tuple(
        OutputSpec(
            f"output {number}",
            grid if grid and math.prod(grid) == math.prod(port.shape) else port.shape,
            "probabilities" if ends_in_softmax else "values",
        )
        for number, port in enumerate(firmware.outputs)
    )


def _tflite_outputs(firmware: Model, data: bytes) -> tuple[OutputSpec, ...]:
    from firmware_sim.formats import tflite

    model = tflite.loads(data)
    kinds: dict[int, OutputKind] = {}
    for operator in model.operators:
        for tensor in operator.outputs:
            if operator.kind == "SOFTMAX":
                kinds[tensor] = "probabilities"
            elif operator.kind == "LOGISTIC":
                kinds[tensor] = "binary" if model.tensors[tensor].size == 1 else "scores"
            elif operator.kind in ("RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE"):
                kinds[tensor] = kinds.get(operator.inputs[0], "values")
    return tuple(
        OutputSpec(model.tensors[tensor].name, port.shape or (1,), kinds.get(tensor, "values"))
        for tensor, port in zip(model.outputs, firmware.outputs, strict=True)
    )
