"""The float source against the written files, on the user's data, from raw pixels."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np

from edgednn.analysis.float_runtimes import FloatRuntime, best_runtime, own_runtime
from edgednn.analysis.streams import StreamScores, stream_scores
from edgednn.data import Batch, Data, Dataset, open_dataset
from edgednn.data.dataset import UnreadableImages
from edgednn.errors import EdgeDNNError
from edgednn.graph.evaluation import evaluate
from edgednn.graph.simplify import simplify
from edgednn.inference.fidelity import compare_layers
from edgednn.inference.loading import amended
from edgednn.inference.model import CompiledModel
from edgednn.inference.resolving import resolve
from edgednn.inputs.base import Input
from edgednn.options import Labels, Options, PathName, typed
from edgednn.outputs.fidelity import Fidelity
from edgednn.outputs.maps import FIGURES
from edgednn.outputs.matching import Matching, ModelScorer, match
from edgednn.outputs.scoring import Probe, Scorer, Scores, Truth
from firmware_sim.kernels import Array

# A layer's SQNR is a mean over many values, and settles long before a top-1 figure does.
LAYER_SAMPLES = 64
_FEW_SAMPLES = 4


@dataclass(frozen=True)
class Change:
    """A sample that a compiled file answers differently from float, or wrongly."""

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
    # With the recordings played whole, as a device would hear them.
    stream: StreamScores | None = None
    # Against the float model's own answers: the mean `mask_iou`, or `point_distance` in pixels of the model's image.
    decoded: Mapping[str, float] = field(default_factory=dict, repr=False)
    # The samples that it gets wrong as float does. Any other wrong answer is among `changed`.
    wrong: tuple[Change, ...] = field(default=(), repr=False)

    @property
    def differences(self) -> list[str]:
        return [FIGURES[name].format(value) for name, value in self.decoded.items()]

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
    streams: bool = True,
) -> Verification:
    """Compare every file of a converted model, or just the one named, with its float source.

    `model` is a Build, a manifest, a compiled file or package beside one, or the source model.
    Unless `native` is off, the float side runs in the source's own runtime where that is installed.
    Unless `streams` is off, labelled recordings are also played whole, to count misses and false alarms.
    """
    return Comparison(model, data, split, Options.of(locals())).run(native, streams)


class Comparison:
    """A converted model and the data to judge it on, each read once."""

    def __init__(self, model: PathName | None, data: Data, split: str | None, options: Options) -> None:
        self.found = resolve(model, options.target, need="source")
        self.models = {file.target.name: amended(self.found.load(file), options) for file in self.found.files}
        self.first = first = next(iter(self.models.values()))
        spec = first.input
        read = partial(
            open_dataset,
            data,
            input_size=spec.size,
            columns=spec.columns,
            output_size=first.output_size,
            scoring=True,
            windowing=spec.windowing,
        )
        dataset = read(first.labels)
        # Without labels, folders such as "3" and "7" are those two of the model's classes.
        for numbers in (output.class_names(first.labels) for output in first.answering.values()):
            if set() < set(dataset.classes) < set(numbers):
                dataset = read(numbers)
                break
        self.dataset = dataset.split(typed(str, split, "split")) if split else dataset
        first.check(self.dataset)
        self.matching = self._match()
        self.models = {target: replace(model, outputs=self.matching.outputs) for target, model in self.models.items()}
        self.first = next(iter(self.models.values()))
        # The number of the output that gives the headline figures, and the answers about it.
        self.scored, self.truth = next(iter(self.matching.truths.items()))

    def _match(self) -> Matching:
        spec, dataset = self.first.input, self.dataset
        # Plain numbers show what they are only on many samples. Any other kind of output is known already.
        count = LAYER_SAMPLES if any(output.ending is None for output in self.first.outputs) else _FEW_SAMPLES
        chosen, truth = dataset.sample_indices(count), Truth(dataset, self.first.labels, spec.source_inputs)
        if not (batch := dataset.subset(chosen).readable(spec)):
            return Matching(self.first.outputs, {0: truth})
        probe = Probe(chosen[batch.indices], spec.source_inputs(batch.x), bool(spec.image_shape))
        exact = evaluate(self.found.source.graph, spec.to_source(batch.x))
        return match(self.first.outputs, self.first.labels, truth, probe, exact)

    def run(self, native: bool, streams: bool = True) -> Verification:
        spec, dataset, path = self.first.input, self.dataset, self.found.source_path
        reference = ModelScorer(self.matching)
        tallies = {target: _Tally(model, self.matching) for target, model in self.models.items()}
        source, native = self.found.source, typed(bool, native, "native")

        warnings, samples = list(dataset.warnings), 0
        runtime: FloatRuntime | None = None
        traced, kept = dataset.sample(LAYER_SAMPLES).rows, []
        for batch in _readable_batches(dataset, spec, warnings):
            x = spec.to_source(batch.x)
            runtime = runtime or (best_runtime(path, source, x[:4]) if native else own_runtime(source))
            exact = runtime.run(x)
            reference.add(batch, exact)
            for tally in tallies.values():
                tally.add(batch, exact)
            kept.append(batch.x[np.isin(dataset.rows[batch.indices], traced)])
            samples += len(x)
        if runtime is None:
            raise EdgeDNNError(f"{dataset.origin} holds no samples.")

        files = tuple(
            tally.result(target, reference.first, compare_layers(source.graph, tally.model, np.concatenate(kept)))
            for target, tally in tallies.items()
        )
        if streams:
            files = tuple(replace(file, stream=stream_scores(self.models[file.target], dataset)) for file in files)
        notes = (*warnings, *runtime.warnings)
        fused = {node.name: node.layers[0] for node in simplify(source.graph).nodes if node.layers[0] != node.name}
        return Verification(
            self.found.name,
            path,
            runtime.name,
            dataset.origin,
            samples,
            classes=reference.first.names,
            float_scores=reference.result(),
            files=files,
            warnings=notes,
            fused_from=fused,
        )


class _Tally:
    """One compiled file's running figures."""

    def __init__(self, model: CompiledModel, matching: Matching) -> None:
        self.model, self._scored = model, next(iter(matching.truths))
        self._scorer, self._meters = ModelScorer(matching), matching.meters()
        self._figures: dict[str, list[float]] = defaultdict(list)

    def add(self, batch: Batch, exact: Sequence[Array]) -> None:
        results = self.model.run(batch.x)
        self._scorer.add(batch, results)
        for meter, reference, result in zip(self._meters, exact, results, strict=True):
            meter.add(reference, result)
        for number, output in self.model.answering.items():
            for name, figures in output.compare(*(self.model.tensors_of(number, x) for x in (exact, results))).items():
                self._figures[name] += figures

    def result(self, target: str, reference: Scorer, layers: tuple[Fidelity, ...]) -> FileResult:
        names, truths, answers = reference.names, reference.dataset.labels, self._scorer.first.answers
        same = answers == reference.answers

        def listed(chosen: Array) -> tuple[Change, ...]:
            return tuple(
                Change(
                    index,
                    reference.dataset.name(index),
                    None if truths is None else names[truths[index]],
                    names[reference.answers[index]],
                    names[answers[index]],
                )
                for index in np.flatnonzero(chosen).tolist()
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
            changed=listed(~same),
            wrong=() if truths is None else listed(same & (answers >= 0) & (answers != truths)),
            layers=layers,
            decoded={name: float(np.mean(figures)) for name, figures in self._figures.items() if figures},
        )


def _readable_batches(dataset: Dataset, spec: Input, warnings: list[str]) -> Iterator[Batch]:
    try:
        yield from dataset.batches(spec, doing="Verifying")
    except UnreadableImages as error:
        if len(error.problems) == len(dataset):
            raise
        warnings += (f"{problem} It is left out." for problem in error.problems)
