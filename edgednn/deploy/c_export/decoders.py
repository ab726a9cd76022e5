"""The C that makes boxes, points or a mask of a model's maps. It is that of the stand-alone export."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np

from edgednn.inference.model import CompiledModel
from edgednn.outputs.answers import DETECTION_THRESHOLD
from edgednn.templates import render

_TEMPLATE = Path(__file__).parents[1] / "standalone" / "decoders.jinja"


def decoder(model: CompiledModel, name: str, filters: Mapping[str, Callable[..., object]]) -> dict[str, str]:
    """Its `declarations` and `definitions`. None for a vector, which the header's own functions read well enough."""
    output, held = model.outputs[0], model.layout.outputs
    plain = all(port.dtype == np.int8 for port in model.firmware.outputs) and all(len(each.scale) == 1 for each in held)
    if not (plain and output.c_template and output.size > max(output.shape)):
        return {}
    slot = {"name": name, "NAME": name.upper(), "number": 0, "suffix": "", "threshold": DETECTION_THRESHOLD}
    encodings = np.array([(*each.scale, *each.zero_point) for each in held], np.float32)
    facts = {"name": name, "output": output, "slot": slot, "encodings": encodings}
    return {part: render(_TEMPLATE, filters, part=part, **facts) for part in ("declarations", "definitions")}
