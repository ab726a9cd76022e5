"""The float source against the written files, on the user's data, from raw pixels."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgednn import manifest, readers
from edgednn.analysis.float_runtimes import FloatRuntime, best_runtime, own_runtime
from edgednn.analysis.scoring import Scorer, Scores, is_classifier, scored_output
from edgednn.data import Batch, Data, Dataset, open_dataset, source_input
from edgednn.data.dataset import UnreadableImages
from edgednn.errors import EdgeDNNError
from edgednn.graph.simplify import simplify
from edgednn.inference import CompiledModel
from edgednn.inference.answers import class_names
from edgednn.inference.fidelity import ErrorMeter, Fidelity, compare_layers
from edgednn.inference.loading import load_listed, with_labels
from edgednn.manifest import InputSpec, Manifest, Target
from edgednn.readers import Source
from firmware_sim.kernels import Array

# A layer's SQNR is a mean over many values, and settles long before a top-1 figure does.
LAYER_SAMPLES = 64


@dataclass(frozen=True)
class Change:
    """A sample that a compiled file answers differently from float."""

    # Its place in the dataset.
    index: int
    sample: str
    truth: str | None
    float_answer: str
    answer: str


@dataclass(frozen=True)
class FileResult:
    target: Target
    path: Path
    format: str
    scores: Scores
    # Percent of samples that get the same class as in float.
    agreement: float | None
    outputs: tuple[Fidelity, ...]
    changed: tuple[Change, ...]
    layers: tuple[Fidelity, ...]

    @property
    def sqnr_db(self) -> float:
        """Of the worst output."""
        return min(output.sqnr_db for output in self.outputs)

    @property
    def steepest_drop(self) -> Fidelity | None:
        """The layer that adds the most noise, as a share of its signal, to what the layer before it had."""
        noise = [10 ** min(-layer.sqnr_db / 10, 0) for layer in self.layers]
        added = np.diff(noise, prepend=0)
        return self.layers[int(added.argmax())] if added.any() else None


@dataclass(frozen=True)
class Verification:
    name: str
    source: Path
    # What ran the float side.
    float_runtime: str
    data: str
    samples: int
    classes: tuple[str, ...]
    float_scores: Scores
    files: tuple[FileResult, ...]
    warnings: tuple[str, ...]
    # Results are named by the last layer that goes into them. This gives the first, where that is another.
    fused_from: Mapping[str, str]


def verify(
    model: str | os.PathLike[str],
    data: Data,
    *,
    target: Target | None = None,
    labels: Sequence[str] = (),
    split: str | None = None,
    native: bool = True,
) -> Verification:
    """Compare every file of a converted model, or just the one named, with its float source.

    `model` is a manifest, a compiled file beside one, or a source model whose manifest is in the current folder.
    Unless `native` is off, the float side runs in the source's own runtime where that is installed.
    """
    path, described, models = open_set(Path(model), target, labels)
    spec, first = described.input, next(iter(models.values()))
    dataset = open_data(data, first, split)
    scored = scored_output(first, dataset)
    reference = Scorer(first, first.outputs[scored], dataset)
    tallies = {target: _Tally(compiled, scored, dataset) for target, compiled in models.items()}
    source = read_source(path, spec)

    warnings, samples = list(dataset.warnings), 0
    runtime: FloatRuntime | None = None
    traced, kept = dataset.sample(LAYER_SAMPLES).rows, []
    for batch in _readable_batches(dataset, spec, warnings):
        x = source_input(spec, batch.x)
        runtime = runtime or (best_runtime(path, source, x[:4]) if native else own_runtime(source))
        exact = runtime.run(x)
        reference.add(batch, exact[scored])
        for tally in tallies.values():
            tally.add(batch, exact)
        kept.append(batch.x[np.isin(dataset.rows[batch.indices], traced)])
        samples += len(x)
    if runtime is None:
        raise EdgeDNNError(f"{dataset.origin} holds no samples.")

    files = tuple(
        tally.result(target, reference, compare_layers(source.graph, tally.model, np.concatenate(kept)))
        for target, tally in tallies.items()
    )
    notes = (*warnings, *runtime.warnings)
    fused = {node.name: node.layers[0] for node in simplify(source.graph).nodes if node.layers[0] != node.name}
    scores = reference.result()
    return Verification(
        described.name, path, runtime.name, dataset.origin, samples, reference.names, scores, files, notes, fused
    )


class _Tally:
    """One compiled file's running figures."""

    def __init__(self, model: CompiledModel, scored: int, dataset: Dataset) -> None:
        self.model, self._scored, self._dataset = model, scored, dataset
        self._scorer = Scorer(model, model.outputs[scored], dataset)
        self._meters = [
            ErrorMeter(output.name, output if is_classifier(output, model, dataset) else None)
            for output in model.outputs
        ]

    def add(self, batch: Batch, exact: Sequence[Array]) -> None:
        results = self.model.run(batch.x)
        self._scorer.add(batch, results[self._scored])
        for meter, reference, result in zip(self._meters, exact, results, strict=True):
            meter.add(reference, result)

    def result(self, target: Target, reference: Scorer, layers: tuple[Fidelity, ...]) -> FileResult:
        names, truths, answers = reference.names, self._dataset.labels, self._scorer.answers
        changed = tuple(
            Change(
                index,
                self._dataset.name(index),
                None if truths is None else names[truths[index]],
                names[reference.answers[index]],
                names[answers[index]],
            )
            for index in np.flatnonzero(answers != reference.answers).tolist()
        )
        outputs = tuple(meter.result() for meter in self._meters)
        file = self.model.path or Path(), self.model.layout.format
        return FileResult(
            target, *file, self._scorer.result(), outputs[self._scored].agreement, outputs, changed, layers
        )


def open_set(
    model: Path, target: Target | None, labels: Sequence[str]
) -> tuple[Path, Manifest, dict[Target, CompiledModel]]:
    """The source's path, the manifest, and the compiled files to check."""
    manifest_path = manifest.locate(model)
    described = manifest.read(manifest_path)
    source, here = (manifest_path.parent / described.source.path).resolve(), Path.cwd()
    source = source.relative_to(here) if source.is_relative_to(here) else source
    chosen = (described.compiled_for(target),) if target else described.compiled
    if model.is_file() and model != manifest_path:
        if listed := manifest.beside(model):
            manifest.read_compiled(model, listed[2], manifest_path)
            chosen = chosen if target else (listed[2],)
        else:
            source = model
    if not source.exists():
        raise EdgeDNNError(
            f"The float model {source}, from which {described.name} was converted, is missing. "
            "Put it back, or give its new path as MODEL."
        )
    manifest.check_source(described, source)
    models = {compiled.target: load_listed(manifest_path, described, compiled) for compiled in chosen}
    return source, described, {key: with_labels(value, labels) for key, value in models.items()}


def open_data(data: Data, model: CompiledModel, split: str | None) -> Dataset:
    size = math.prod(model.input.shape)
    dataset = open_dataset(data, model.labels, size)
    # Without labels, folders such as "3" and "7" are those two of the model's classes.
    numbers = class_names(model, model.outputs[scored_output(model, dataset)])
    if set() < set(dataset.classes) < set(numbers):
        dataset = open_dataset(data, numbers, size)
    return dataset.split(split) if split else dataset


def read_source(path: Path, spec: InputSpec) -> Source:
    """At the size that it was converted for, should the file leave that open."""
    match spec.shape:
        case (height, width, _):
            return readers.read(path, (height, width))
        case (length, _):
            return readers.read(path, (1, length))
    return readers.read(path)


def _readable_batches(dataset: Dataset, spec: InputSpec, warnings: list[str]) -> Iterator[Batch]:
    try:
        yield from dataset.batches(spec, doing="Verifying")
    except UnreadableImages as error:
        if len(error.problems) == len(dataset):
            raise
        warnings += (f"{problem} It is left out." for problem in error.problems)
