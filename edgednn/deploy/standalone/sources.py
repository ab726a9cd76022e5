"""The text of a model's header and source."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgednn.data import Data
from edgednn.deploy.c_export import syntax, vectors
from edgednn.deploy.standalone import code
from edgednn.inference.model import CompiledModel
from edgednn.inputs.base import Input
from edgednn.manifest import Encoding
from edgednn.outputs.base import Output
from edgednn.outputs.fragments import CSlot
from edgednn.targets.micro.standalone import Program
from edgednn.templates import render
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array
from firmware_sim.model import Port

FILTERS: dict[str, Callable[..., object]] = {**syntax.FILTERS, "entries": code.entries, "index": code.index}


class _Part(NamedTuple):
    """The template has the macros `declarations`, `definitions` and `example`, which take the other two."""

    template: str
    spec: Input | Output
    slot: CSlot


class _Result(NamedTuple):
    # What tells its macros from those of other outputs.
    suffix: str
    spec: Output
    port: Port
    scales: Array
    zero_points: Array


class Sources:
    def __init__(
        self, name: str, model: CompiledModel, records: tflite.Model, program: Program, data: Data | None = None
    ) -> None:
        several = len(model.outputs) > 1
        results = enumerate(zip(model.outputs, model.firmware.outputs, model.layout.outputs, strict=True))
        self.name, self.self_test = name, vectors.self_test_vectors(model, data)
        self._context = {
            "name": name,
            "NAME": name.upper(),
            "model": model,
            "code": code.Code(records, program),
            "buffer_bytes": program.buffer_bytes,
            "input_encoding": _input_encoding(model),
            "outputs": [_Result(f"_{n}" * several, spec, port, *_arrays(held)) for n, (spec, port, held) in results],
            "input_parts": _input_parts(name, model),
            "output_parts": _output_parts(name, model),
            "self_test": self.self_test,
            "scatter": vectors.SCATTER,
            "real_step": vectors.REAL_STEP,
        }
        self.header, self.source = self.render("model.h.jinja"), self.render("model.c.jinja")

    def render(self, template: str) -> str:
        return render(Path(__file__).with_name(template), FILTERS, **self._context)


def _input_parts(name: str, model: CompiledModel) -> list[_Part]:
    slot = CSlot(name, black=round(model.layout.input.zero_point[0]), trigger=model.trigger)
    return [_Part(str(model.input.c_template), model.input, slot)] if model.input.c_template else []


def _output_parts(name: str, model: CompiledModel) -> list[_Part]:
    decoded = {number: output for number, output in model.answering.items() if output.c_template}
    templates = [output.c_template for output in decoded.values()]
    parts = []
    for number, output in decoded.items():
        suffix = f"_{number}" if templates.count(output.c_template) > 1 else ""
        slot = CSlot(name, number=number, suffix=suffix, labelled=len(model.labels) == output.classes)
        parts.append(_Part(str(output.c_template), output, slot))
    return parts


def _arrays(encoding: Encoding) -> tuple[Array, Array]:
    return np.array(encoding.scale, np.float32), np.array(encoding.zero_point, np.float32)


def _input_encoding(model: CompiledModel) -> tuple[Array, Array] | None:
    """None if the model takes only pixels. Without a manifest, what looks like an image may be a spectrogram."""
    if not model.input.image_shape:
        return _arrays(model.layout.input)
    port = model.firmware.input
    return None if model.manifest_path else _arrays(Encoding((port.scale or 1.0,), (port.zero_point,)))
