"""Works out what the header says, and writes the two files."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgednn.data import Data
from edgednn.deploy.c_export import syntax
from edgednn.deploy.c_export.arena_sizes import arena_sizes
from edgednn.deploy.c_export.registration import registrations
from edgednn.deploy.c_export.vectors import self_test_vectors
from edgednn.errors import EdgeDNNError, naming
from edgednn.files import write_keeping
from edgednn.inference.loading import amended
from edgednn.inference.model import CompiledModel
from edgednn.inference.resolving import Resolved
from edgednn.manifest import Encoding
from edgednn.options import Options
from edgednn.outputs.fragments import CSlot
from edgednn.targets.micro import is_quantized
from edgednn.targets.micro.planning import overlaps_tensors
from edgednn.targets.micro.runtime_choice import hazards, runtime_of
from edgednn.templates import render
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import tflite
from firmware_sim.kernels import Array
from firmware_sim.micro.model import port_of
from firmware_sim.micro.program import prepare
from firmware_sim.model import Port

_MOST_SUBGRAPHS = 64
_PORT_TYPES = ("int8", "uint8", "int16", "int32", "int64", "bool", "float32")


@dataclass(frozen=True)
class Export:
    model: Path
    header: Path
    source: Path
    # Every C name starts with this, in upper case for macros.
    prefix: str
    model_bytes: int
    runtime: str
    # Activations and scratch, and an estimate of the rest with a margin. It is enough for every build of the runtime,
    # but for those with a figure of their own, which the header picks where the compiler shows the chip.
    arena_bytes: int
    arena_bytes_with: dict[str, int]
    activation_bytes: int
    operators: tuple[str, ...]
    reference_kernels_only: bool
    # 0 if the simulator cannot run the file.
    test_vectors: int
    # On what some builds make of the file, and on files of the user's that were kept as backups.
    notes: tuple[str, ...] = ()


class _End(NamedTuple):
    """An input or an output."""

    # What tells its C names from those of the others.
    suffix: str
    port: Port
    name: str
    meaning: str = ""
    # The scales and the zero points of its values, unless its tensor declares them.
    units: Array | None = None


def export_for_micro(found: Resolved, folder: Path, name: str | None, options: Options, data: Data | None) -> Export:
    (file,) = found.files
    prefix = syntax.identifier(name or file.path.stem)
    with naming("export", file.path):
        graphs = _subgraphs(file.data)
        obstacle = None if file.entry else simulator_refusal(graphs[0])
        loaded = None if obstacle else amended(found.load(file), options)
        methods, build = registrations(graphs), runtime_of(graphs[0], options.runtime)
        arenas = arena_sizes(graphs, build, simulated=not obstacle)
    vectors = self_test_vectors(loaded, data) if loaded else None
    notes = list(hazards(graphs[0], build))
    if obstacle:
        notes.append(f"There is no self-test, and the arena is a rougher estimate. {obstacle}")
    # The ending keeps a model called "math" or "time" from hiding a system header.
    stem = folder / (prefix if prefix.endswith("model") else f"{prefix}_model")
    result = Export(
        file.path,
        stem.with_suffix(".h"),
        stem.with_suffix(".c"),
        prefix,
        model_bytes=len(file.data),
        runtime=build.name,
        arena_bytes=arenas.otherwise,
        arena_bytes_with={kernels.title: size for kernels, size in arenas.by_chip.items()},
        activation_bytes=arenas.activations,
        operators=tuple(method.kind for method in methods),
        reference_kernels_only=overlaps_tensors(graphs[0]),
        test_vectors=len(vectors.inputs) if vectors else 0,
    )
    context = _described(loaded) if loaded else _declared(graphs[0], options.labels)
    context |= {"export": result, "name": prefix, "NAME": prefix.upper(), "data": file.data}
    context |= {"methods": methods, "arenas": arenas, "vectors": vectors}
    context["decoder"] = _decoder(loaded, prefix) if loaded else {}
    templates = {path: Path(__file__).with_name(f"model{path.suffix}.jinja") for path in (result.header, result.source)}
    contents = {path: render(template, syntax.FILTERS, **context).encode() for path, template in templates.items()}
    return replace(result, notes=(*notes, *write_keeping(contents)))


def _subgraphs(data: bytes) -> list[tflite.Model]:
    main = tflite.loads(data)
    if main.subgraphs > _MOST_SUBGRAPHS:
        raise FirmwareError(f"It has {main.subgraphs:,} subgraphs; the limit is {_MOST_SUBGRAPHS}.")
    return [main, *(replace(tflite.loads(data, number), metadata={}) for number in range(1, main.subgraphs))]


def simulator_refusal(model: tflite.Model) -> str | None:
    """Why the simulator cannot run a file that TFLite Micro may. Any other fault is left for loading to report."""
    try:
        prepare(model)
    except FirmwareError as refusal:
        ends = [model.tensors[number] for number in model.inputs + model.outputs]
        if is_quantized(model) and model.inputs and model.outputs and all(end.type in _PORT_TYPES for end in ends):
            return str(refusal)
    return None


def _described(model: CompiledModel) -> dict[str, object]:
    firmware = model.firmware
    # Only a manifest knows an image from a spectrogram.
    image = model.input.image_shape if model.manifest_path else None
    features = _own_units(firmware.input, model.layout.input) if model.manifest_path and not image else None
    results = zip(_suffixes(model.outputs), firmware.outputs, model.outputs, model.layout.outputs, strict=True)
    logits = ". They are the logits: the source's final log-softmax is left out"
    return {
        "inputs": [_End("", firmware.input, "", units=features)],
        "image": image,
        "spec": model.input,
        "prelude": model.input.prelude,
        "channels_first": model.manifest_path and model.input.channels_first,
        "outputs": [
            _End(
                suffix,
                port,
                spec.name,
                spec.meaning + logits * (spec.log_softmax_axis is not None),
                _own_units(port, held),
            )
            for suffix, port, spec, held in results
        ],
        "labels": model.labels,
        "tables": [table for output in model.outputs for table in output.c_tables],
    }


def _decoder(model: CompiledModel, name: str) -> dict[str, str]:
    """Stand-alone C's `declarations` and `definitions` for boxes, points or a mask. A vector needs none."""
    output, held = model.outputs[0], model.layout.outputs
    plain = all(port.dtype == np.int8 for port in model.firmware.outputs) and all(len(each.scale) == 1 for each in held)
    if not (plain and output.c_template and output.size > max(output.shape)):
        return {}
    encodings = np.array([(*each.scale, *each.zero_point) for each in held], np.float32)
    facts = {"name": name, "output": output, "slot": CSlot(name), "encodings": encodings}
    template = Path(__file__).parents[1] / "standalone" / "decoders.jinja"
    return {part: render(template, syntax.FILTERS, part=part, **facts) for part in ("declarations", "definitions")}


def _declared(model: tflite.Model, labels: Sequence[str]) -> dict[str, object]:
    """What the tensors say of themselves."""

    def ends(numbers: Sequence[int]) -> list[_End]:
        pairs = zip(_suffixes(numbers), (model.tensors[number] for number in numbers), strict=True)
        return [_End(suffix, _scaled_port(tensor), tensor.name, "as the file declares it") for suffix, tensor in pairs]

    plain = {"image": None, "prelude": None, "channels_first": False, "tables": ()}
    return {"inputs": ends(model.inputs), "outputs": ends(model.outputs), "labels": labels, **plain}


def _scaled_port(tensor: tflite.Tensor) -> Port:
    if not 0 <= tensor.scale < math.inf:
        raise EdgeDNNError(f"The file is damaged: the scale of {tensor.name!r} is not a positive number.")
    port = port_of(tensor)
    return replace(port, scale=tensor.scale or None, zero_point=tensor.zero_point) if tensor.type == "int16" else port


def _suffixes(ends: Sequence[object]) -> list[str]:
    return [f"_{index}" for index in range(len(ends))] if len(ends) > 1 else [""]


def _own_units(port: Port, encoding: Encoding) -> Array | None:
    declared = (encoding.scale, encoding.zero_point) == ((port.scale or 1.0,), (port.zero_point,))
    return None if declared else np.array([encoding.scale, encoding.zero_point])
