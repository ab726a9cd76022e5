"""convert: read, simplify, then per target lower, quantize, plan memory, encode, run the bytes and compare."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from edgednn.data import Data
from edgednn.data.images import Fit
from edgednn.errors import EdgeDNNError, UnsupportedLayers
from edgednn.manifest import Manifest
from edgednn.options import Labels, Options, PathName, as_part, as_path
from edgednn.outputs.fidelity import Fidelity
from edgednn.outputs.scoring import Scores
from edgednn.pipeline.checking import Checked, check, scores_of
from edgednn.pipeline.compilation import Candidate, compile_for
from edgednn.pipeline.output import require_folder, write_build
from edgednn.pipeline.preparation import Prepared, prepare
from edgednn.pipeline.source_file import converted_source
from edgednn.targets import TARGETS
from firmware_sim.batching import serial_blas

# Here the error is a sixth of the signal.
_DOUBTFUL_DB = 15.0


@dataclass(frozen=True)
class BuiltFile:
    target: str
    path: Path
    format: str
    file_bytes: int
    # Working memory beside the file: a kmodel's main memory, or TFLite Micro's estimated arena.
    ram_bytes: int
    # Each output of the written bytes against the float source.
    fidelity: tuple[Fidelity, ...] = field(repr=False)
    # Against the data's answers, on the samples of the check.
    scores: Scores = field(repr=False)


@dataclass(frozen=True)
class Build:
    """It serves wherever a model's path does."""

    manifest_path: Path
    manifest: Manifest = field(repr=False)
    files: tuple[BuiltFile, ...]
    # Where the preprocessing of images comes from.
    evidence: str = field(repr=False)
    # Whether it was calibrated on real samples.
    has_data: bool = field(repr=False)
    # Such as "100 samples", or "32 generated images".
    calibrated_on: str
    checked_on: str = field(repr=False)
    # The float model against the data's answers: on the samples of the check, and on so many of calibration's.
    float_scores: Scores = field(repr=False)
    calibration_scores: Scores = field(repr=False)
    scored_samples: int = field(repr=False)
    notes: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.manifest_path)


def convert(
    model: PathName | Any,
    data: Data | None = None,
    output_dir: PathName = ".",
    *,
    target: str | None = None,
    inputs: str | None = None,
    outputs: str | Sequence[str] = (),
    input_kind: str | None = None,
    input_size: tuple[int, int] | None = None,
    input_range: tuple[float, float] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    bgr: bool = False,
    fit: Fit | None = None,
    front_end: str | None = None,
    force: bool = False,
    labels: Labels = (),
    anchors: Sequence[float] | Sequence[tuple[float, float]] = (),
    kmodel_version: Literal[3, 4] | None = None,
    board: str | None = None,
    firmware: str | None = None,
    runtime: str | None = None,
    per_tensor_dense: bool = False,
    overlap: bool = False,
    ram: int | None = None,
    flash: int | None = None,
) -> Build:
    """Compile a Keras model, or a Keras, TFLite or ONNX file. Write NAME.kmodel, NAME.tflite and NAME.edgednn.json.

    The keywords are the options of `edgednn convert`. Nothing is written unless the files follow the float model.
    A Build or a manifest stands for its source, with the preprocessing and labels that it has.
    """
    part = as_part(inputs, outputs)
    options, folder = Options.of(locals()), as_path(output_dir, "output_dir")
    require_folder(folder)
    # BLAS's threads gain little here, and their order of summing would make the bytes depend on the core count.
    with converted_source(model) as source, serial_blas:
        read, known = source.read(options)
        prepared = prepare(read, data, options, known=known, earlier=source.earlier).without_source_weights()
        del read
        candidates, refusals = _compile_all(prepared, options)
        checked = [check(candidate, prepared, options) for candidate in candidates]
        candidates = [each.candidate for each in checked]
        notes = [*prepared.warnings, *refusals.values(), *_notes(checked, options)]
        manifest_path, manifest, changes = write_build(source, folder, prepared, candidates, list(refusals), options)

    def built(file: Checked) -> BuiltFile:
        name, compiled = file.candidate.target.name, file.candidate.compiled
        path = folder / manifest.compiled_for(name).file.path
        format, size = compiled.layout.format, len(compiled.data)
        return BuiltFile(name, path, format, size, compiled.ram, file.fidelity, file.scores)

    calibrated_on = f"{len(prepared.feed.calibration.samples)} {prepared.origin}"
    if prepared.has_source_scales and not all(each.recalibrated for each in checked):
        calibrated_on = f"the source's own scales, and {calibrated_on} where the target needs others"
    return Build(
        manifest_path,
        manifest,
        tuple(map(built, checked)),
        evidence=prepared.feed.evidence,
        has_data=prepared.has_data,
        calibrated_on=calibrated_on,
        checked_on=prepared.checked_on,
        float_scores=scores_of(prepared.reference, prepared),
        calibration_scores=prepared.baseline.scores if prepared.baseline else Scores(),
        scored_samples=prepared.baseline.samples if prepared.baseline else 0,
        notes=(*notes, *changes),
    )


def _compile_all(prepared: Prepared, options: Options) -> tuple[list[Candidate], dict[str, str]]:
    """The files for every target that can take the model, and why the others cannot."""
    candidates, refusals = [], {}
    for target in TARGETS.chosen(options.target):
        try:
            candidates.append(compile_for(target, prepared, options))
        except UnsupportedLayers as refusal:
            if target.demands(options) or options.target:
                raise
            refusals[target.name] = str(refusal)
    if not candidates:
        raise EdgeDNNError("\n".join(refusals.values()))
    return candidates, refusals


def _notes(checked: Sequence[Checked], options: Options) -> Iterator[str]:
    """Raises if a file does not fit a device that the user named."""
    for file in checked:
        candidate = file.candidate
        verdict, format = candidate.verdict, candidate.compiled.layout.format
        if file.sqnr_db < _DOUBTFUL_DB:
            yield (
                f"The {format} follows the float model only loosely. Before you rely on it, "
                "run edgednn verify on real samples: it gives the accuracy, and the layer where the error enters."
            )
        yield from candidate.caveats
        if verdict.fits is False:
            if not verdict.usable and any(getattr(options, name) for name in candidate.target.device_options):
                raise EdgeDNNError(f"{verdict}\n  Nothing was written. To see every layer: edgednn inspect MODEL")
            yield str(verdict)
        elif len(verdict.loaders) < len(verdict.firmwares):
            yield f"These firmwares load a {format}: {', '.join(verdict.loaders)}."
    for target in TARGETS.chosen():
        if all(file.candidate.target is not target for file in checked) and (unmet := target.demands(options)):
            yield f"Not checked: {', '.join(unmet)}. That is for the {target.name} target, which --target leaves out."
