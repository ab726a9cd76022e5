"""convert: read, simplify, then per target lower, quantize, plan memory, encode, run the bytes and compare."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, get_args

from edgednn import readers
from edgednn.data import Data, source_input
from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.inference.fidelity import Fidelity, evaluate
from edgednn.manifest import Manifest, Target
from edgednn.pipeline.caveats import caveats
from edgednn.pipeline.compilation import Checked, compile_for, run_against_source
from edgednn.pipeline.fit import decoder_room, judge_fit
from edgednn.pipeline.options import Options
from edgednn.pipeline.output import require_folder, write_build
from edgednn.pipeline.preparation import Prepared, prepare
from firmware_sim.batching import serial_blas


@dataclass(frozen=True)
class BuiltFile:
    target: Target
    path: Path
    format: str
    file_bytes: int
    # Working memory beside the file: a kmodel's main memory, or TFLite Micro's estimated arena.
    ram_bytes: int
    # Each output of the written bytes against the float source.
    fidelity: tuple[Fidelity, ...]


@dataclass(frozen=True)
class Build:
    manifest_path: Path
    manifest: Manifest
    files: tuple[BuiltFile, ...]
    # Where the preprocessing of images comes from.
    evidence: str
    # Such as "100 samples", or "32 generated images".
    calibrated_on: str
    checked_on: str
    notes: tuple[str, ...]


def convert(
    model: str | PathLike[str], data: Data | None = None, output_dir: str | PathLike[str] = ".", **options: Any
) -> Build:
    """Compile a Keras, TFLite or ONNX model, and write NAME.kmodel, NAME.tflite and NAME.edgednn.json.

    `options` are the fields of `Options`. Nothing is written unless the files follow the float model.
    """
    chosen = Options(**options)
    require_folder(Path(output_dir))
    # BLAS's threads gain little here, and their order of summing would make the bytes depend on the core count.
    with serial_blas:
        prepared = prepare(readers.read(Path(model), chosen.input_size), data, chosen)
        results, refusals = compile_all(prepared, chosen)
    notes = [*prepared.warnings, *map(str, refusals.values()), *caveats(prepared, results, chosen)]
    decoder = decoder_room(prepared.outputs, prepared.anchors, prepared.input.channels_first)
    for result in results:
        notes += [*result.compiled.notes, *judge_fit(result.target, result.compiled, prepared.input, chosen, decoder)]
    manifest_path, manifest, changes = write_build(
        Path(model), Path(output_dir), prepared, results, list(refusals), chosen
    )

    def built(result: Checked) -> BuiltFile:
        path, compiled = manifest_path.with_name(manifest.compiled_for(result.target).file.path), result.compiled
        return BuiltFile(result.target, path, compiled.layout.format, len(compiled.data), compiled.ram, result.fidelity)

    calibrated_on = f"{len(prepared.calibration.samples)} {prepared.origin}"
    if all(node.qparams for node in prepared.source.graph.outputs):
        calibrated_on = f"the source's own scales, and {calibrated_on} where the target needs others"
    checked_on = f"{len(prepared.check_samples)} of those"
    files = tuple(map(built, results))
    return Build(manifest_path, manifest, files, prepared.evidence, calibrated_on, checked_on, (*notes, *changes))


def compile_all(prepared: Prepared, options: Options) -> tuple[list[Checked], dict[Target, UnsupportedLayers]]:
    """The files for every target that can take the model, in memory, and why the other cannot."""
    compiled, refusals = {}, {}
    for target in (options.target,) if options.target else get_args(Target):
        try:
            compiled[target] = compile_for(target, prepared, options)
        except UnsupportedLayers as refusal:
            if options.demands_on(target) or options.target:
                raise
            refusals[target] = refusal
    if not compiled:
        raise EdgeDNNError("\n".join(map(str, refusals.values())))
    reference = evaluate(prepared.source.graph, source_input(prepared.input, prepared.check_samples))
    return [run_against_source(target, file, prepared, reference) for target, file in compiled.items()], refusals
