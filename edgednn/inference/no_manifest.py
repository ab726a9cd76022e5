"""What can be told about someone else's compiled file, which has no manifest."""

import math
from dataclasses import replace

import numpy as np

from edgednn.inference.model import CompiledModel
from edgednn.inputs.base import Input
from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.manifest import Encoding, Layout
from edgednn.options import Options
from edgednn.outputs.base import recognise_outputs
from edgednn.targets.base import Target
from firmware_sim.errors import FirmwareError
from firmware_sim.model import Port


def describe(target: Target, data: bytes) -> CompiledModel:
    """Arrays go in and come out in the file's own layout. Images go where the input has or at once gets 8 bits."""
    firmware = target.load(data)
    if not firmware.outputs or any(0 in port.shape for port in firmware.outputs):
        raise FirmwareError("it is damaged: it has no output, or an empty one")
    if not all(
        0 <= (port.scale or 0) < math.inf
        for port in (target.first_bytes(firmware, data), firmware.input, *firmware.outputs)
    ):
        raise FirmwareError("it is damaged: the scale of its input or of an output is not a positive number")
    spec, encoding = _input(firmware.input, target.first_bytes(firmware, data), target.planar)
    layout = Layout(firmware.format, encoding, tuple(map(_encoding, firmware.outputs)))
    tensors = [replace(tensor, source=spec.shape) for tensor in target.tensors(firmware, data)]
    return CompiledModel(firmware, spec, recognise_outputs(tensors, Options()), layout)


def _encoding(port: Port, planar: bool = False) -> Encoding:
    return Encoding((port.scale or 1.0,), (port.zero_point,), planar)


def _input(port: Port, codes: Port, planar: bool) -> tuple[Input, Encoding]:
    shape = (*port.shape[1:], *port.shape[:1]) if planar else port.shape or (1,)
    if codes.dtype.itemsize > 1 or len(shape) != 3 or shape[2] not in (1, 3):
        return FeatureInput(shape, planar), _encoding(port, planar)
    # The 256 codes are the 256 grey levels, whichever real values they stand for.
    lowest = np.iinfo(codes.dtype).min
    low, high = ((codes.scale or 1.0) * (code - codes.zero_point) for code in (lowest, lowest + 255))
    spec = ImageInput.of((shape[0], shape[1], shape[2]), Preprocessing((low, high)), planar)
    return spec, Encoding((1.0,), (lowest,), planar) if port == codes else Encoding(
        (255 / (high - low),), (low,), planar
    )
