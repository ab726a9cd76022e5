"""Works out what the header says, and writes the two files."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from edgednn.deploy.c_export import syntax
from edgednn.files import write_keeping
from edgednn.inference.loading import amended
from edgednn.inference.model import CompiledModel
from edgednn.inference.resolving import resolve
from edgednn.manifest import Encoding
from edgednn.options import Labels, Options, PathName, as_path, typed
from edgednn.targets.micro import MICRO
from edgednn.targets.micro.planning import overlaps_tensors
from edgednn.templates import render
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array
from firmware_sim.micro.arena import arena, buffers
from firmware_sim.micro.persistent import persistent_bytes, planning_bytes
from firmware_sim.model import Model, Port

# The header's arena also serves a test on a PC, and the runtime's records change a little between releases.
_POINTER_BYTES = 8
_MARGIN = 1.1
_ARENA_STEP = 256
_FILTERS: dict[str, Callable[..., str]] = {
    "text": syntax.text,
    "real": syntax.real,
    "type": syntax.type_name,
    "numbers": syntax.numbers,
    "octets": syntax.octets,
}


@dataclass(frozen=True)
class Export:
    model: Path
    header: Path
    source: Path
    # Every C name starts with this, in upper case for macros.
    prefix: str
    model_bytes: int
    # The activations' part is exact for the reference kernels. The rest of the arena is an estimate with a margin.
    arena_bytes: int
    activation_bytes: int
    operators: tuple[str, ...]
    reference_kernels_only: bool
    # On files of the user's that were kept as backups.
    notes: tuple[str, ...] = ()


def export(
    model: PathName | None = None, output_dir: PathName = ".", name: str | None = None, labels: Labels = ()
) -> Export:
    """`model` is a Build, a manifest or anyone's int8 .tflite; by default the one manifest in the current folder."""
    options, found = Options.of(locals()), resolve(model, MICRO.name)
    (file,) = found.files
    loaded, data = amended(found.load(file), options), file.data
    records, prefix = tflite.loads(data), syntax.identifier(typed(str | None, name, "name") or file.path.stem)
    # The ending keeps a model called "math" or "time" from hiding a system header.
    stem = as_path(output_dir, "output_dir") / (prefix if prefix.endswith("model") else f"{prefix}_model")
    activations = arena(records).head
    result = Export(
        file.path,
        stem.with_suffix(".h"),
        stem.with_suffix(".c"),
        prefix,
        model_bytes=len(data),
        arena_bytes=_arena_bytes(records, activations),
        activation_bytes=activations,
        operators=tuple(sorted({operator.kind for operator in records.operators})),
        reference_kernels_only=overlaps_tensors(records),
    )
    context = _context(result, loaded) | {"data": data}
    templates = {path: Path(__file__).with_name(f"model{path.suffix}.jinja") for path in (result.header, result.source)}
    contents = {path: render(template, _FILTERS, **context).encode() for path, template in templates.items()}
    return replace(result, notes=tuple(write_keeping(contents)))


def resolver_method(kind: str) -> str:
    """MicroMutableOpResolver's methods are the operators' names in camel case."""
    return "AddPadV2" if kind == "PADV2" else "Add" + kind.title().replace("_", "")


def _arena_bytes(model: tflite.Model, activations: int) -> int:
    start_up = planning_bytes(model, len(buffers(model)), _POINTER_BYTES)
    needed = max(activations, start_up * _MARGIN) + persistent_bytes(model, _POINTER_BYTES) * _MARGIN
    return (math.ceil(needed / _ARENA_STEP) + 1) * _ARENA_STEP


def _context(result: Export, model: CompiledModel) -> dict[str, object]:
    firmware, encoding = model.firmware, model.layout.input
    # Only a manifest knows an image from a spectrogram.
    image = model.input.image_shape if model.manifest_path else None
    per_feature = model.manifest_path and not image and not _declares(firmware, encoding.scale, encoding.zero_point)
    test_input, test_outputs = _test_vector(firmware)
    suffixes = [f"_{index}" for index in range(len(model.outputs))] if len(model.outputs) > 1 else [""]
    return {
        "export": result,
        "name": result.prefix,
        "NAME": result.prefix.upper(),
        "methods": [resolver_method(kind) for kind in result.operators],
        "input": firmware.input,
        "image": image,
        "spec": model.input,
        "channels_first": model.manifest_path and model.input.channels_first,
        "features": np.array([encoding.scale, encoding.zero_point]) if per_feature else None,
        "outputs": list(zip(suffixes, firmware.outputs, model.outputs, test_outputs, strict=True)),
        "units": dict(zip(suffixes, map(_own_units, firmware.outputs, model.layout.outputs), strict=False)),
        "labels": model.labels,
        "tables": [table for output in model.outputs for table in output.c_tables],
        "test_input": test_input,
    }


def _own_units(port: Port, encoding: Encoding) -> Array | None:
    """The scales and the zero points of an output's values, unless its tensor declares them."""
    declared = (encoding.scale, encoding.zero_point) == ((port.scale or 1.0,), (port.zero_point,))
    return None if declared else np.array([encoding.scale, encoding.zero_point])


def _declares(firmware: Model, scales: tuple[float, ...], zero_points: tuple[float, ...]) -> bool:
    return (scales, zero_points) == ((firmware.input.scale,), (firmware.input.zero_point,))


def _test_vector(firmware: Model) -> tuple[Array, list[Array]]:
    """Of several noises, the one with the most varied answer: a saturated answer would hide a wrong kernel."""
    port = firmware.input
    noise = np.random.default_rng(0).uniform(-1, 1, port.shape)
    if port.dtype.kind == "f":
        candidates = [noise * reach for reach in (0.25, 1, 4)]
    else:
        codes = np.iinfo(port.dtype)
        centres = (codes.min + codes.max) / 2, port.zero_point
        spread = (centre + noise * reach for centre in centres for reach in (127, 48, 16, 4))
        candidates = [np.clip(np.rint(values), codes.min, codes.max) for values in spread]
    batch = np.array(candidates, port.dtype)
    outputs = firmware.run(batch)
    best = max(range(len(batch)), key=lambda index: sum(len(np.unique(output[index])) for output in outputs))
    return batch[best], [output[best] for output in outputs]
