"""Any model's layers, memory and time, and whether it fits, before anything is flashed or even trained."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from edgednn.analysis.untrained import revived
from edgednn.errors import EdgeDNNError, naming
from edgednn.graph import Graph
from edgednn.graph.ops import Shape, Weighted
from edgednn.inference.resolving import ModelFile, Resolved, resolve
from edgednn.inputs import INPUTS
from edgednn.inputs.base import Input
from edgednn.options import Options, PathName, as_part
from edgednn.pipeline.source_file import source_file
from edgednn.targets import TARGETS
from edgednn.targets.base import Signature, Target
from edgednn.targets.costs import CodeCost, Costs, LayerCost, StepCost
from edgednn.targets.verdict import Verdict
from firmware_sim.k210.timing import Milliseconds


@dataclass(frozen=True, kw_only=True)
class FileInspection:
    target: str
    # None for a trial compilation, which is not written.
    path: Path | None
    format: str
    file_bytes: int
    # Estimated, for one run.
    milliseconds: Milliseconds = field(repr=False)
    verdict: Verdict
    # What the target's checker objects to.
    findings: tuple[str, ...]
    notes: tuple[str, ...]
    layers: tuple[LayerCost, ...] = field(repr=False)
    steps: tuple[StepCost, ...] = field(repr=False)
    legend: tuple[str, ...] = field(repr=False)
    standalone: CodeCost | None

    @property
    def title(self) -> str:
        return TARGETS[self.target].title

    @property
    def clock(self) -> str:
        return TARGETS[self.target].clock

    @property
    def accelerated(self) -> bool:
        return any(layer.unit != "CPU" for layer in self.layers)


@dataclass(frozen=True)
class Inspection:
    name: str
    input_kind: str
    input_shape: Shape
    # Of the source model, where that is at hand. The weights are those of convolutions and dense layers.
    macs: int | None
    weights: int | None
    files: tuple[FileInspection, ...]
    # Why a target cannot take the model.
    refusals: dict[str, str]

    @property
    def input_noun(self) -> str:
        return INPUTS[self.input_kind].noun


def inspect(
    model: PathName | Any = None,
    *,
    target: str | None = None,
    board: str | None = None,
    firmware: PathName | None = None,
    ram: int | None = None,
    flash: int | None = None,
    inputs: str | None = None,
    outputs: str | Sequence[str] = (),
    input_kind: str | None = None,
    input_size: tuple[int, int] | None = None,
    anchors: Sequence[float] | Sequence[tuple[float, float]] = (),
    kmodel_version: Literal[3, 4] | None = None,
    runtime: str | None = None,
    per_tensor_dense: bool = False,
    overlap: bool = False,
) -> Inspection:
    """`model` is a Keras model, a source file, a Build, a manifest, or anyone's .kmodel, .kfpkg or .tflite.

    Nothing is written: a source model is compiled in memory, on a few made-up samples.
    """
    part = as_part(inputs, outputs)
    options = Options.of(locals())
    with source_file(Path() if model is None else model) as given:
        found = resolve(given.path, options.target, need="nothing")
        return inspect_resolved(replace(found, name=given.name) if given.temporary else found, options)


def inspect_resolved(found: Resolved, options: Options) -> Inspection:
    if found.manifest:
        graph = None
        # A set may travel without its source.
        with suppress(EdgeDNNError):
            graph = found.source.graph
        files = [_written(file, found.manifest, graph, options) for file in found.files]
        return _inspection(found.name, found.manifest.input, graph, files, {})
    if not found.files:
        return _trial(found, TARGETS.chosen(options.target), options)
    (file,) = found.files
    with naming("inspect", file.path):
        objection = file.target.objection(file.path, file.data)
    if objection:
        result, notes = (
            _trial(found, TARGETS.chosen(options.target), options),
            (*file.target.packaging(file.path, file.data), objection),
        )
        noted = (
            replace(each, notes=notes + each.notes) if TARGETS[each.target] is file.target else each
            for each in result.files
        )
        return replace(result, files=tuple(noted))
    model = found.load(file)
    alone = _inspection(found.name, model.input, None, [_written(file, model, None, options)], {})
    if options.target or not file.target.is_source:
        return alone
    others = [target for target in TARGETS.chosen() if target is not file.target]
    try:
        result = _trial(found, others, options)
    except EdgeDNNError as refusal:
        return replace(alone, refusals={target.name: str(refusal) for target in others})
    return replace(result, files=alone.files + result.files)


def _trial(found: Resolved, targets: Iterable[Target], options: Options) -> Inspection:
    # Imported here, so that looking at a compiled file does not wait for the compilers to load.
    from edgednn import recognition
    from edgednn.pipeline.compilation import compile_for
    from edgednn.pipeline.preparation import prepare

    (source, known), files, refusals = recognition.read(found.source_path, options), [], {}
    prepared = prepare(source, None, options, draft=True, known=known)
    source = prepared.source
    feed = prepared.feed
    prepared = replace(prepared, feed=replace(feed, graph=revived(feed.graph, feed.calibration.samples)))
    for target in targets:
        try:
            candidate = compile_for(target, prepared, options)
        except EdgeDNNError as refusal:
            refusals[target.name] = str(refusal)
            continue
        data = candidate.compiled.data
        costs = target.on_device(data, target.costs(data, prepared, candidate.compiled.layout, source.graph), options)
        files.append(_file(target, None, data, costs, candidate.verdict, candidate.caveats))
    return _inspection(found.name, prepared.input, source.graph, files, refusals)


def _written(file: ModelFile, model: Signature, source: Graph | None, options: Options) -> FileInspection:
    target, path, data = file.target, file.path, file.data
    with naming("inspect", path):
        device = file.on_its_device(options)
        verdict = target.verdict(data, model, device)
        layout = file.entry.layout if file.entry else None
        costs = target.on_device(data, target.costs(data, model, layout, source), device)
        return _file(target, path, data, costs, verdict, target.packaging(path, data))


def _file(
    target: Target, path: Path | None, data: bytes, costs: Costs, verdict: Verdict, notes: Iterable[str]
) -> FileInspection:
    # Compiling has checked a trial already.
    findings = tuple(target.findings(data)) if path else ()
    return FileInspection(
        target=target.name,
        path=path,
        file_bytes=len(data),
        verdict=verdict,
        findings=findings,
        notes=tuple(notes),
        **vars(costs),
    )


def _inspection(
    name: str, spec: Input, graph: Graph | None, files: Sequence[FileInspection], refusals: dict[str, str]
) -> Inspection:
    macs = sum(node.op.macs(node.shape) for node in graph.nodes) if graph else None
    weights = sum(node.op.weights.size for node in graph.nodes if isinstance(node.op, Weighted)) if graph else None
    return Inspection(name, spec.kind, spec.image_shape or spec.source_shape, macs, weights, tuple(files), refusals)
