"""The text of a model's header and source."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgednn.deploy.c_export import syntax
from edgednn.deploy.standalone import code, self_test
from edgednn.inference.model import CompiledModel
from edgednn.manifest import Encoding
from edgednn.outputs.base import Output
from edgednn.targets.micro.standalone import Program
from edgednn.templates import render
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array
from firmware_sim.model import Port

_FILTERS: dict[str, Callable[..., object]] = {
    "text": syntax.text,
    "real": syntax.real,
    "type": syntax.type_name,
    "numbers": syntax.numbers,
    "entries": code.entries,
    "index": code.index,
    "product": math.prod,
}


class _Result(NamedTuple):
    # What tells its macros from those of other outputs.
    suffix: str
    spec: Output
    port: Port
    scales: Array
    zero_points: Array


def sources(name: str, model: CompiledModel, records: tflite.Model, program: Program) -> dict[str, str]:
    """By file name."""
    several = len(model.outputs) > 1
    results = enumerate(zip(model.outputs, model.firmware.outputs, model.layout.outputs, strict=True))
    context = {
        "name": name,
        "NAME": name.upper(),
        "model": model,
        "code": code.Code(records, program),
        "buffer_bytes": program.buffer_bytes,
        "input_encoding": _input_encoding(model),
        "outputs": [_Result(f"_{n}" * several, spec, port, *_arrays(held)) for n, (spec, port, held) in results],
        "trials": self_test.trials(model.firmware),
        "scatter": self_test.SCATTER,
        "real_step": self_test.REAL_STEP,
    }
    folder = Path(__file__).parent
    return {f"{name}.{kind}": render(folder / f"model.{kind}.jinja", _FILTERS, **context) for kind in "hc"}


def _arrays(encoding: Encoding) -> tuple[Array, Array]:
    return np.array(encoding.scale, np.float32), np.array(encoding.zero_point, np.float32)


def _input_encoding(model: CompiledModel) -> tuple[Array, Array] | None:
    """None if the model takes only pixels. Without a manifest, what looks like an image may be a spectrogram."""
    if not model.input.image_shape:
        return _arrays(model.layout.input)
    port = model.firmware.input
    return None if model.manifest_path else _arrays(Encoding((port.scale or 1.0,), (port.zero_point,)))
