"""Everything before the targets part ways: the graph to compile, what it takes and gives, and samples to run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgednn import limits
from edgednn.data import Batch, Data, Dataset, open_dataset
from edgednn.data.answer_columns import check_answer_columns
from edgednn.data.scenes import scenes
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError, Problem, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import SIGMOID
from edgednn.graph.evaluation import evaluate
from edgednn.graph.logits import up_to_logits
from edgednn.graph.pruning import without_dead_channels
from edgednn.graph.rewrite import rebuild
from edgednn.graph.simplify import simplify
from edgednn.graph.units import own_units
from edgednn.inference.loading import check_labels
from edgednn.inputs import INPUTS
from edgednn.inputs.base import DRAFT_SAMPLES, Feed, Input, InputEvidence
from edgednn.manifest import Manifest
from edgednn.options import Options
from edgednn.outputs.base import Ending, Output, Tensor, recognise_outputs, with_labels, without_background
from edgednn.outputs.matching import Matching, match
from edgednn.outputs.regrouping import regrouped_source
from edgednn.outputs.scoring import Probe, Truth
from edgednn.pipeline import record, sampling
from edgednn.pipeline.plausibility import Baseline, baseline
from edgednn.quantize import with_channel_groups
from edgednn.readers.source import Source
from edgednn.recognition import NOTHING, Known
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Prepared:
    source: Source
    feed: Feed
    matching: Matching
    labels: tuple[str, ...]
    # Whether the samples are real, not made up.
    has_data: bool
    warnings: tuple[str, ...]
    # The samples that judge the compiled files, what they are in words, and the float source's results for them.
    check: Batch
    checked_on: str
    reference: Sequence[Array] = ()
    # The float source on the calibration samples, if those have answers.
    baseline: Baseline | None = None
    # The numbers of the outputs whose values need scales of their own.
    unlike: tuple[int, ...] = ()

    @property
    def outputs(self) -> tuple[Output, ...]:
        return self.matching.outputs

    @property
    def input(self) -> Input:
        return self.feed.input

    @property
    def origin(self) -> str:
        return "samples" if self.has_data else self.input.generated_noun

    @property
    def has_source_scales(self) -> bool:
        graph = self.source.graph
        own = set(graph.nodes) - set(graph.outputs if self.source.regrouped else ())
        return any(node.qparams for node in own if isinstance(node.op, ops.Weighted))

    def without_source_weights(self) -> "Prepared":
        """The feed's graph stands in. The weights as they were read may be hundreds of megabytes beside it."""
        return replace(self, source=replace(self.source, graph=self.feed.graph))

    def without_source_scales(self) -> "Prepared":
        def remake(original: Node, node: Node) -> Node:
            op = replace(node.op, weight_scale=None) if isinstance(node.op, ops.Weighted) else node.op
            needed = self.source.regrouped and original in self.feed.graph.outputs
            return (
                node if needed or (self.input.image_shape and not node.inputs) else replace(node, op=op, qparams=None)
            )

        graph = with_channel_groups(rebuild(self.feed.graph, remake), self.feed.calibration)
        return replace(self, feed=replace(self.feed, graph=graph)).with_units()

    def with_units(self) -> "Prepared":
        graph, samples = self.feed.graph, self.feed.calibration.samples
        units = own_units(graph, [graph.outputs[number] for number in self.unlike], samples, self.matching.centred)
        return replace(self, feed=replace(self.feed, units=units))


def prepare(
    source: Source,
    data: Data | None,
    options: Options,
    draft: bool = False,
    known: Known = NOTHING,
    earlier: Manifest | None = None,
) -> Prepared:
    """A `draft` is for learning size and speed: it needs no data and no known input range, and is not accurate.

    The input, output and labels of an `earlier` conversion of this source count as recorded in training.
    """
    recorded, recorded_samples = record.from_source(source)
    if earlier:
        recorded = record.TrainingRecord(earlier.input, earlier.labels, earlier.outputs[0])
    recorded_input = recorded.input if recorded else None
    first = known.output or (recorded.output if recorded and not options.anchors else None)
    if first:
        source, first = regrouped_source(source, first)
    graph, tensors = _simplified(source)
    outputs = recognise_outputs(tensors, options, first)
    labels = without_background(options.labels or (recorded.labels if recorded else ()), outputs)
    check_labels(labels, with_labels(outputs, labels), "the model")
    labels = labels or _if_they_suit(without_background(known.labels, outputs), outputs)

    data, warnings = recorded_samples if data is None else data, list(known.notes)
    dataset = None if data is None else _open(data, graph, labels, recorded_input, options)
    if data is None and recorded and recorded.calibration:
        warnings.append(f"{recorded.calibration.path} is not beside the model. Put it there, or give --data.")
    data_classes = _if_they_suit(dataset.classes, outputs) if dataset else ()
    if not (labels or data_classes) and (labels := known.presumed_labels):
        warnings.append(
            f"Nothing names the classes, so they are taken to be {some_of(labels, 3)}. --labels sets others."
        )

    evidence = InputEvidence(
        source=source,
        graph=graph,
        dataset=dataset,
        options=options,
        labels=labels or data_classes,
        recorded=recorded_input,
        recorded_samples=data is not None and data is recorded_samples,
        declared=known.declared,
        draft=draft,
    )
    stated = options.input_kind or (recorded.input.kind if recorded else None)
    spec = next(filter(None, (kind.recognise(evidence, bool(stated)) for kind in INPUTS.chosen(stated))))
    calibration = kept_back = np.empty(0, np.intp)
    if dataset and draft:
        calibration = dataset.sample_indices(DRAFT_SAMPLES)
    elif dataset:
        if not options.force:
            check_answer_columns(dataset, spec, lambda x: evaluate(source.graph, spec.to_source(x)))
        dataset, extreme = spec.screened(dataset, graph)
        calibration, kept_back = sampling.divide(dataset, graph, extreme)
    feed = spec.feed(replace(evidence, dataset=dataset.subset(calibration) if dataset else None))
    if not draft:
        _check_magnitudes(feed.graph, feed.calibration.samples)
    feed = replace(feed, graph=with_channel_groups(without_dead_channels(feed.graph), feed.calibration))
    check, checked_on = sampling.for_checking(feed, dataset, calibration, kept_back)
    prepared = Prepared(
        source,
        feed,
        Matching(with_labels(outputs, labels), {}),
        labels,
        has_data=dataset is not None,
        warnings=(*(dataset.warnings if dataset else ()), *warnings, *feed.warnings),
        check=check,
        checked_on=checked_on,
    )
    if draft:
        return prepared
    return _interpreted(replace(prepared, matching=Matching(outputs, {})), dataset, calibration, options).with_units()


def _simplified(source: Source) -> tuple[Graph, list[Tensor]]:
    """The graph to compile, and what it shows of its results."""
    graph, log_softmax_axes = up_to_logits(source.graph)
    graph = simplify(graph)
    if all(isinstance(node.op, ops.Input | ops.Reshape | ops.Transpose) for node in graph.nodes):
        raise EdgeDNNError("The model computes nothing: its output is its input. Check that the right one was saved.")
    return graph, [
        Tensor(name, node.shape, _ending(node), axis, source.channels_first, graph.input.shape)
        for name, node, axis in zip(source.output_names, graph.outputs, log_softmax_axes, strict=True)
    ]


def _open(data: Data, graph: Graph, labels: Sequence[str], recorded: Input | None, options: Options) -> Dataset:
    spec = next(filter(None, (kind.stated(options, graph.input.shape) for kind in INPUTS.chosen())), recorded)
    return open_dataset(
        data,
        labels,
        graph.input.size,
        columns=recorded.columns if recorded else None,
        output_size=sum(node.size for node in graph.outputs),
        windowing=spec.windowing if spec else None,
        may_be_log=not spec,
    )


def _if_they_suit(names: tuple[str, ...], outputs: Sequence[Output]) -> tuple[str, ...]:
    """The names, if some output has as many classes."""
    return names if any(output.classes == len(names) for output in with_labels(outputs, names)) else ()


def _interpreted(prepared: Prepared, dataset: Dataset | None, calibration: Array, options: Options) -> Prepared:
    """With what the float model's results show: what its outputs are, their classes' names, and whether it works."""
    spec, graph, labels, batch = prepared.input, prepared.source.graph, prepared.labels, prepared.check
    truth = Truth(dataset, labels, spec.source_inputs) if dataset else None
    exact = reference = evaluate(graph, spec.to_source(batch.x))
    if truth and (truth.dataset.labels is not None or truth.rows is not None or not spec.image_shape):
        loaded = prepared.feed.loaded
        batch = sampling.read(truth.dataset, calibration, spec) if loaded is None else Batch(calibration, loaded, ())
        exact = evaluate(graph, spec.to_source(batch.x))
    probe = Probe(batch.indices, spec.source_inputs(batch.x), bool(spec.image_shape), guessed=not labels)
    matching = match(prepared.outputs, labels, truth, probe, exact)
    scored = None
    if truth and batch is not prepared.check:
        distinct = len(set(scenes(batch.x))) if spec.image_shape else len(batch.x)
        scored = baseline(matching, batch, exact, named=bool(labels), force=options.force, scenes=distinct)
    if scored:
        matching, labels = scored.matching, labels or scored.names
    elif dataset:
        labels = labels or _if_they_suit(dataset.classes, matching.outputs)
        matching = replace(matching, truths={})
    pairs = enumerate(zip(matching.outputs, exact, strict=True))
    return replace(
        prepared,
        matching=matching,
        labels=labels,
        warnings=(*prepared.warnings, *(scored.notes if scored else ())),
        reference=reference,
        baseline=scored,
        unlike=tuple(number for number, (output, values) in pairs if output.needs_own_scales(values, matching.centred)),
    )


def _ending(node: Node) -> Ending | None:
    op = node.behind(ops.Reshape, ops.Transpose, ops.DepthToSpace).op
    return (
        "sigmoid" if getattr(op, "activation", None) == SIGMOID else "softmax" if isinstance(op, ops.Softmax) else None
    )


def _check_magnitudes(graph: Graph, samples: Array) -> None:
    """Refuse a network that blows up on the most extreme sample, as one does after its training diverged."""
    rows = samples.reshape(len(samples), -1)
    extreme = np.maximum(rows.max(axis=1), -rows.min(axis=1)).argmax()
    with np.errstate(all="ignore"):
        for node, values in graph.values(samples[extreme][None]):
            if not (largest := np.abs(values).max()) < limits.MAGNITUDE:
                explanation = f"it gives NaN, infinity or values too large for 8 bits ({largest:.3g})"
                problem = Problem(node.name, f"{explanation}. Check its weights and the data.")
                raise UnsupportedLayers("The model cannot be quantized", [problem])
