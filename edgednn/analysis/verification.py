"""The float source against the written files, on the user's data, from raw pixels."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np

from edgednn.analysis.float_runtimes import FloatRuntime, best_runtime, own_runtime
from edgednn.data import Batch, Data, Dataset, open_dataset
from edgednn.data.dataset import UnreadableImages
from edgednn.errors import EdgeDNNError
from edgednn.graph.simplify import simplify
from edgednn.inference.fidelity import compare_layers
from edgednn.inference.loading import amended
from edgednn.inference.model import CompiledModel
from edgednn.inference.resolving import resolve
from edgednn.inputs.base import Input
from edgednn.options import Labels, Options, PathName, typed
from edgednn.outputs.fidelity import ErrorMeter, Fidelity
from edgednn.outputs.scoring import Scorer, Scores, Truth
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
    target: str
    path: Path
    format: str
    scores: Scores
    # Percent of samples that get the same class as in float.
    agreement: float | None
    outputs: tuple[Fidelity, ...] = field(repr=False)
    changed: tuple[Change, ...] = field(repr=False)
    layers: tuple[Fidelity, ...] = field(repr=False)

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
    classes: tuple[str, ...] = field(repr=False)
    float_scores: Scores
    files: tuple[FileResult, ...]
    warnings: tuple[str, ...]
    # Results are named by the last layer that goes into them. This gives the first, where that is another.
    fused_from: Mapping[str, str] = field(repr=False)


def verify(
    model: PathName | None,
    data: Data,
    *,
    target: str | None = None,
    labels: Labels = (),
    split: str | None = None,
    native: bool = True,
) -> Verification:
    """Compare every file of a converted model, or just the one named, with its float source.

    `model` is a Build, a manifest, a compiled file or package beside one, or the source model.
    Unless `native` is off, the float side runs in the source's own runtime where that is installed.
    """
    return Comparison(model, data, split, Options.of(locals())).run(native)


class Comparison:
    """A converted model and the data to judge it on, each read once."""

    def __init__(self, model: PathName | None, data: Data, split: str | None, options: Options) -> None:
        self.found = resolve(model, options.target, need="source")
        self.models = {file.target.name: amended(self.found.load(file), options) for file in self.found.files}
        self.first = first = next(iter(self.models.values()))
        spec = first.input
        read = partial(open_dataset, data, input_size=spec.size, columns=spec.columns, output_size=first.output_size)
        dataset = read(first.labels)
        # Without labels, folders such as "3" and "7" are those two of the model's classes.
        numbers = first.outputs[_scored_output(first, dataset)].class_names(first.labels)
        if set() < set(dataset.classes) < set(numbers):
            dataset = read(numbers)
        self.dataset = dataset.split(typed(str, split, "split")) if split else dataset
        self.truth = Truth(self.dataset, first.labels, first.input.size)
        # The number of the output that the data's answers are about.
        self.scored = _scored_output(first, self.dataset)

    def run(self, native: bool) -> Verification:
        spec, dataset, path = self.first.input, self.dataset, self.found.source_path
        reference = self.first.outputs[self.scored].scorer(self.truth)
        tallies = {target: _Tally(model, self.scored, self.truth) for target, model in self.models.items()}
        source, native = self.found.source, typed(bool, native, "native")

        warnings, samples = list(dataset.warnings), 0
        runtime: FloatRuntime | None = None
        traced, kept = dataset.sample(LAYER_SAMPLES).rows, []
        for batch in _readable_batches(dataset, spec, warnings):
            x = spec.to_source(batch.x)
            runtime = runtime or (best_runtime(path, source, x[:4]) if native else own_runtime(source))
            exact = runtime.run(x)
            reference.add(batch, self.first.tensors_of(self.scored, exact))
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
        return Verification(
            self.found.name,
            path,
            runtime.name,
            dataset.origin,
            samples,
            classes=reference.names,
            float_scores=reference.result(),
            files=files,
            warnings=notes,
            fused_from=fused,
        )


class _Tally:
    """One compiled file's running figures."""

    def __init__(self, model: CompiledModel, scored: int, truth: Truth) -> None:
        self.model, self._scored, self._dataset = model, scored, truth.dataset
        self._scorer = model.outputs[scored].scorer(truth)
        self._meters = [
            ErrorMeter(output.name, output.best_classes if output.classifies(truth) else None)
            for output in model.outputs
        ]

    def add(self, batch: Batch, exact: Sequence[Array]) -> None:
        results = self.model.run(batch.x)
        self._scorer.add(batch, self.model.tensors_of(self._scored, results))
        for meter, reference, result in zip(self._meters, exact, results, strict=True):
            meter.add(reference, result)

    def result(self, target: str, reference: Scorer, layers: tuple[Fidelity, ...]) -> FileResult:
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
        path, agreement = self.model.path or Path(), outputs[self._scored].agreement
        return FileResult(
            target,
            path,
            self.model.layout.format,
            self._scorer.result(),
            agreement,
            outputs=outputs,
            changed=changed,
            layers=layers,
        )


def _scored_output(model: CompiledModel, dataset: Dataset) -> int:
    """Of the outputs with classes, the first that has as many as the data."""
    truth = Truth(dataset, model.labels, model.input.size)
    with_classes = [number for number, each in model.answering.items() if each.finds_objects or each.classifies(truth)]
    count = len(dataset.classes) or (0 if dataset.labels is None else int(dataset.labels.max()) + 1)
    matching = (number for number in with_classes if model.outputs[number].classes == count)
    return next(matching, with_classes[0] if with_classes else 0)


def _readable_batches(dataset: Dataset, spec: Input, warnings: list[str]) -> Iterator[Batch]:
    try:
        yield from dataset.batches(spec, doing="Verifying")
    except UnreadableImages as error:
        if len(error.problems) == len(dataset):
            raise
        warnings += (f"{problem} It is left out." for problem in error.problems)
