"""Any model's layers, memory and time, and whether it fits, before anything is flashed or even trained."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from edgednn import manifest, readers
from edgednn.analysis.costs import MICRO_MEGAHERTZ, Layer, Step, kmodel_costs, tflite_costs
from edgednn.analysis.untrained import revived
from edgednn.analysis.verification import read_source
from edgednn.analysis.wrapping import KMODEL_SUFFIXES, kmodel_remarks, tflite_remarks
from edgednn.errors import EdgeDNNError, naming
from edgednn.graph import Graph
from edgednn.graph.ops import Shape, Weighted
from edgednn.inference import bare
from edgednn.manifest import CompiledFile, InputKind, Layout, Manifest, Target
from edgednn.pipeline.fit import Verdict, decoder_room, verdict_for
from edgednn.pipeline.options import Options
from edgednn.readers.source import Source
from firmware_sim import k210
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import files, tflite
from firmware_sim.k210.timing import CLOCK_HZ, Milliseconds
from firmware_sim.micro import MicroModel

_SOURCE_SUFFIXES = (".h5", ".hdf5", ".keras", ".onnx", ".pb")


@dataclass(frozen=True)
class FileInspection:
    target: Target
    # None for a trial compilation, which is not written.
    path: Path | None
    format: str
    file_bytes: int
    # Estimated, for one run.
    milliseconds: Milliseconds
    verdict: Verdict
    # What the kmodel checker objects to.
    findings: tuple[str, ...]
    notes: tuple[str, ...]
    layers: tuple[Layer, ...]
    steps: tuple[Step, ...]

    @property
    def clock(self) -> str:
        """What the times assume."""
        if self.target == "k210":
            return f"at {CLOCK_HZ / 1e6:.0f} MHz"
        return f"on a {MICRO_MEGAHERTZ} MHz Cortex-M4 with CMSIS-NN, by rule of thumb"


@dataclass(frozen=True)
class Inspection:
    name: str
    input_kind: InputKind
    input_shape: Shape
    # Of the source model, where that is at hand. The weights are those of convolutions and dense layers.
    macs: int | None
    weights: int | None
    files: tuple[FileInspection, ...]
    # Why a target cannot take the model.
    refusals: dict[Target, str]


def inspect(model: str | os.PathLike[str], **options: Any) -> Inspection:
    """`model` is a source model, a manifest, or anyone's .kmodel, .kfpkg or .tflite. Nothing is written.

    `options` are the fields of `Options`; a source model is compiled with them in memory, on a few made-up samples.
    """
    path, chosen = Path(model), Options(**options)
    suffix = path.suffix.lower()
    if suffix == ".json" or (path.is_dir() and any(path.glob(f"*{manifest.SUFFIX}"))):
        manifest_path = manifest.locate(path)
        described = manifest.read(manifest_path)
        listed = (described.compiled_for(chosen.target),) if chosen.target else described.compiled
        contents = {
            (file := manifest_path.parent / entry.file.path): (
                entry,
                manifest.read_compiled(file, entry, manifest_path),
            )
            for entry in listed
        }
        return _inspect_set(manifest_path, described, contents, chosen)
    if path.is_file() and suffix not in _SOURCE_SUFFIXES:
        data = files.read(path)
        if tflite.is_tflite(data):
            result = _inspect_listed(path, None, chosen) or _inspect_tflite(path, data, chosen)
            return _noted(result, "tflite", *tflite_remarks(path))
        if kmodel := _kmodel_in(path, data):
            packed = None if kmodel == data else kmodel
            result = _inspect_listed(path, packed, chosen) or _inspect_kmodel(path, kmodel, chosen)
            return _noted(result, "k210", *kmodel_remarks(path, data, kmodel))
    return inspect_source(readers.read(path, chosen.input_size), path.resolve().stem, chosen)


def inspect_source(source: Source, name: str, options: Options) -> Inspection:
    # Imported here, so that looking at a compiled file does not wait for the compilers to load.
    from edgednn.pipeline.caveats import maixpy_caveats
    from edgednn.pipeline.compilation import compile_for
    from edgednn.pipeline.preparation import prepare

    prepared = prepare(source, None, options, draft=True)
    prepared = replace(prepared, graph=revived(prepared.graph, prepared.calibration.samples))
    spec, results, refusals = prepared.input, [], {}
    decoder = decoder_room(prepared.outputs, prepared.anchors, spec.channels_first)
    for target in (options.target,) if options.target else get_args(Target):
        try:
            compiled = compile_for(target, prepared, options)
        except EdgeDNNError as refusal:
            refusals[target] = str(refusal)
            continue
        verdict = verdict_for(target, compiled.data, spec.image_shape is not None, options, decoder)
        result = _inspect_file(target, None, compiled.data, verdict, compiled.layout, source.graph)
        caveats = maixpy_caveats(prepared) if target == "k210" else ()
        results.append(replace(result, notes=(*compiled.notes, *caveats)))
    return Inspection(
        name, spec.kind, spec.image_shape or spec.source_shape, *_size(source.graph), tuple(results), refusals
    )


def _inspect_listed(path: Path, packed: bytes | None, options: Options) -> Inspection | None:
    """None for a file that no manifest beside it lists."""
    if (listed := manifest.beside(path, packed)) is None:
        return None
    manifest_path, described, entry = listed
    _require_target(path, entry.target, options)
    data = packed or manifest.read_compiled(path, entry, manifest_path)
    return _inspect_set(manifest_path, described, {path: (entry, data)}, options)


def _inspect_set(
    manifest_path: Path, described: Manifest, contents: dict[Path, tuple[CompiledFile, bytes]], options: Options
) -> Inspection:
    spec, source_path, graph = described.input, manifest_path.parent / described.source.path, None
    manifest.check_source(described, source_path)
    # A set may travel without its source.
    with suppress(EdgeDNNError):
        graph = read_source(source_path, spec).graph
    decoder, results = decoder_room(described.outputs, described.anchors, spec.channels_first), []
    for path, (entry, data) in contents.items():
        with naming("inspect", path):
            verdict = verdict_for(entry.target, data, spec.image_shape is not None, _on_device(entry, options), decoder)
            results.append(_inspect_file(entry.target, path, data, verdict, entry.layout, graph))
    return Inspection(
        described.name, spec.kind, spec.image_shape or spec.source_shape, *_size(graph), tuple(results), {}
    )


def _on_device(entry: CompiledFile, options: Options) -> Options:
    board, firmware = entry.device(options.board, options.firmware)
    return replace(options, board=board, firmware=firmware)


def _kmodel_in(path: Path, data: bytes) -> bytes | None:
    """Content decides. A file that is no kmodel is left to the readers, unless it claims to be one."""
    try:
        with naming("inspect", path):
            return bytes(files.find_kmodel(data)[1])
    except EdgeDNNError:
        if path.suffix.lower() in KMODEL_SUFFIXES or data.startswith(b"LDMK"):
            raise
    return None


def _inspect_kmodel(path: Path, data: bytes, options: Options) -> Inspection:
    _require_target(path, "k210", options)
    with naming("inspect", path):
        spec = bare.describe(k210.load(data), data).input
        verdict = verdict_for("k210", data, spec.image_shape is not None, options)
        result = _inspect_file("k210", path, data, verdict, None, None)
    return Inspection(path.stem, spec.kind, spec.image_shape or spec.source_shape, None, None, (result,), {})


def _inspect_tflite(path: Path, data: bytes, options: Options) -> Inspection:
    """Such a file is both: a source for the K210 and, if TFLite Micro runs it in 8 bits, a compiled file."""
    with naming("inspect", path):
        file = tflite.loads(data)
    if options.target == "k210" or not any(each.quantization and each.data is None for each in file.tensors):
        return _as_source(path, options, f"{path.name} computes in float; this is the int8 file that convert writes.")
    try:
        firmware = MicroModel(data)
    except FirmwareError as error:
        return _as_source(path, options, f"This is the file that convert would write, not {path.name}. {error}")
    with naming("inspect", path):
        own = _inspect_file("tflite", path, data, verdict_for("tflite", data, False, options), None, None)
    spec = bare.describe(firmware, data).input
    alone = Inspection(path.stem, spec.kind, spec.shape, None, None, (own,), {})
    if options.target:
        return alone
    try:
        other = inspect_source(readers.read(path), path.stem, replace(options, target="k210"))
    except EdgeDNNError as refusal:
        return replace(alone, refusals={"k210": str(refusal)})
    return replace(other, files=(own, *other.files))


def _as_source(path: Path, options: Options, why: str) -> Inspection:
    return _noted(inspect_source(readers.read(path, options.input_size), path.stem, options), "tflite", why)


def _noted(result: Inspection, target: Target, *notes: str) -> Inspection:
    noted = (replace(file, notes=(*notes, *file.notes)) if file.target == target else file for file in result.files)
    return replace(result, files=tuple(noted))


def _inspect_file(
    target: Target, path: Path | None, data: bytes, verdict: Verdict, layout: Layout | None, source: Graph | None
) -> FileInspection:
    if target == "tflite":
        costs, findings, kind = tflite_costs(data, layout, source), [], "tflite"
    else:
        costs, kind = kmodel_costs(data, layout, source), f"kmodel v{files.find_kmodel(data)[0]}"
        # Compiling has checked a trial already.
        findings = k210.check(data, strict=True) if path else []
    facts = target, path, kind, len(data), costs.milliseconds
    return FileInspection(*facts, verdict, tuple(map(str, findings)), (), costs.layers, costs.steps)


def _size(graph: Graph | None) -> tuple[int | None, int | None]:
    if graph is None:
        return None, None
    layers = [node.op for node in graph.nodes if isinstance(node.op, Weighted)]
    return sum(node.op.macs(node.shape) for node in graph.nodes), sum(op.weights.size for op in layers)


def _require_target(path: Path, target: Target, options: Options) -> None:
    if options.target not in (None, target):
        raise EdgeDNNError(f"{path} is compiled for {target}. Leave out the target, or name the source model.")
