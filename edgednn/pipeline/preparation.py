"""Everything before the targets part ways: the graph to compile, what it takes and gives, and samples to run."""

from dataclasses import dataclass, replace

import numpy as np

from edgednn import limits
from edgednn.data import Data, open_dataset
from edgednn.errors import EdgeDNNError, Problem, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import SIGMOID
from edgednn.graph.logits import up_to_logits
from edgednn.graph.simplify import simplify
from edgednn.inference.loading import check_labels
from edgednn.inputs import INPUTS
from edgednn.inputs.base import CHECK_SAMPLES, DRAFT_SAMPLES, Feed, Input, InputEvidence, spread
from edgednn.options import Options
from edgednn.outputs.base import Ending, Output, Tensor, recognise_outputs
from edgednn.pipeline import record
from edgednn.quantize import useful_samples
from edgednn.readers.source import Source
from firmware_sim.kernels import Array

# Large inputs are checked on fewer samples, down to a quarter.
_CHECK_VALUES = 2**19


@dataclass(frozen=True, eq=False)
class Prepared:
    source: Source
    feed: Feed
    outputs: tuple[Output, ...]
    labels: tuple[str, ...]
    # Whether the samples are real, not made up.
    has_data: bool
    warnings: tuple[str, ...]

    @property
    def input(self) -> Input:
        return self.feed.input

    @property
    def origin(self) -> str:
        return "samples" if self.has_data else self.input.generated_noun

    @property
    def check_samples(self) -> Array:
        """A spread of the calibration samples, as a dataset would give them."""
        count = max(min(_CHECK_VALUES // self.input.size, CHECK_SAMPLES), CHECK_SAMPLES // 4)
        return self.input.from_calibration(spread(self.feed.calibration.samples, count), self.feed.graph)


def prepare(source: Source, data: Data | None, options: Options, draft: bool = False) -> Prepared:
    """A `draft` is for learning size and speed: it needs no data and no known input range, and is not accurate."""
    recorded, recorded_samples = record.from_source(source)
    graph, log_softmax_axes = up_to_logits(source.graph)
    graph = simplify(graph)
    if all(isinstance(node.op, ops.Input | ops.Reshape | ops.Transpose) for node in graph.nodes):
        raise EdgeDNNError("The model computes nothing: its output is its input. Check that the right one was saved.")
    labels = options.labels or (recorded.labels if recorded else ())
    data = recorded_samples if data is None else data
    columns, output_size = recorded.input.columns if recorded else None, sum(node.size for node in graph.outputs)
    dataset = None
    if data is not None:
        dataset = open_dataset(data, labels, graph.input.size, columns=columns, output_size=output_size)
    warnings = list(dataset.warnings) if dataset else []
    if data is None and recorded and recorded.calibration:
        warnings.append(f"{recorded.calibration.path} is not beside the model. Put it there, or give --data.")

    results = zip(source.output_names, graph.outputs, log_softmax_axes, strict=True)
    tensors = [Tensor(name, node.shape, _ending(node), axis, source.channels_first) for name, node, axis in results]
    outputs = recognise_outputs(tensors, options)
    if recorded and recorded.output and not options.anchors:
        outputs = (replace(recorded.output, name=outputs[0].name, shape=outputs[0].shape), *outputs[1:])
    check_labels(labels, outputs, "the model")
    counts = [output.classes for output in outputs if output.classes]
    if dataset and dataset.classes and not labels:
        if len(dataset.classes) in counts:
            labels = dataset.classes
        elif counts:
            warnings.append(
                f"The data has {len(dataset.classes)} classes and the model {counts[0]}, "
                "so its class names are not used. Name the model's classes with --labels."
            )

    evidence = InputEvidence(
        source=source,
        graph=graph,
        dataset=dataset.sample(DRAFT_SAMPLES if draft else useful_samples(graph)) if dataset else None,
        options=options,
        labels=labels,
        recorded=recorded.input if recorded else None,
        recorded_samples=data is not None and data is recorded_samples,
        draft=draft,
    )
    stated = options.input_kind or (recorded.input.kind if recorded else None)
    feed = next(filter(None, (kind.recognise(evidence, bool(stated)) for kind in INPUTS.chosen(stated)))).feed(evidence)
    if not draft:
        _check_magnitudes(feed.graph, feed.calibration.samples)
    return Prepared(source, feed, outputs, labels, dataset is not None, (*warnings, *feed.warnings))


def _ending(node: Node) -> Ending | None:
    op = node.behind(ops.Reshape, ops.Transpose).op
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
