"""Everything before the targets part ways: the graph to compile, what it takes and gives, and samples to run."""

from dataclasses import dataclass, replace

import numpy as np

from edgednn.data import Data, Dataset, open_dataset
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.graph.logits import up_to_logits
from edgednn.graph.ops import Input, Reshape, Transpose
from edgednn.graph.pixels import feed_pixels
from edgednn.graph.simplify import simplify
from edgednn.inference.answers import anchor_pairs, output_classes
from edgednn.manifest import InputSpec, OutputSpec, Preprocessing
from edgednn.pipeline import input_range, interface, record, samples
from edgednn.pipeline.options import Options
from edgednn.quantize import Calibration, useful_samples
from edgednn.readers.source import Source
from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class Prepared:
    source: Source
    # Simplified, and taking raw pixels if it takes images.
    graph: Graph
    input: InputSpec
    outputs: tuple[OutputSpec, ...]
    labels: tuple[str, ...]
    anchors: interface.Anchors
    # Where the preprocessing of images comes from.
    evidence: str
    calibration: Calibration
    # To compare the compiled files with the source on, as a dataset gives them.
    check_samples: Array
    # What both kinds of sample are, in words.
    origin: str
    warnings: tuple[str, ...]


def prepare(source: Source, data: Data | None, options: Options, draft: bool = False) -> Prepared:
    """A `draft` is for learning size and speed: it needs no data and no known input range, and is not accurate."""
    recorded, recorded_samples = record.from_attachments(source.attachments)
    graph, log_softmax_axes = up_to_logits(source.graph)
    graph = simplify(graph)
    if all(isinstance(node.op, Input | Reshape | Transpose) for node in graph.nodes):
        raise EdgeDNNError("The model computes nothing: its output is its input. Check that the right one was saved.")
    anchors = anchor_pairs(options.anchors) or (recorded.anchors if recorded else ())
    labels = interface.given_labels(options.labels) or (recorded.labels if recorded else ())
    data = recorded_samples if data is None else data
    dataset = None if data is None else open_dataset(data, labels, graph.input.size)
    warnings = list(dataset.warnings) if dataset else []

    outputs = interface.output_specs(source, graph, log_softmax_axes, anchors)
    counts = [output_classes(output, len(anchors), source.channels_first) for output in outputs]
    labels = interface.class_labels(labels, dataset, counts)
    if dataset and dataset.classes and not labels and any(counts):
        warnings.append(
            f"The data has {len(dataset.classes)} classes and the model {next(filter(None, counts))}, "
            "so its class names are not used. Name the model's classes with --labels."
        )

    kind = options.input_kind or (recorded.input_kind if recorded else None)
    describes_pixels = options.input_range or options.mean is not None or options.std is not None or options.bgr
    # Floats are features, unless both the options and the model's shape say that they were made from images.
    if describes_pixels and len(graph.input.shape) == 3 and interface.image_shape(graph.input.shape, None, None):
        kind = kind or "image"
    image = interface.image_shape(graph.input.shape, kind, dataset)
    spec = InputSpec("image" if image else "features", graph.input.shape, source.channels_first, image)
    chosen = dataset.sample(samples.DRAFT_SAMPLES if draft else useful_samples(graph)) if dataset else None
    evidence = ""
    if image:
        try:
            decision = _decide(source, spec, options, recorded, chosen, labels)
        except EdgeDNNError:
            if not draft:
                raise
            decision = input_range.Decision(Preprocessing(), "")
        preprocessing, evidence = decision.preprocessing, decision.evidence
        if decision.misnumbered:
            warnings.append(
                "The model tells the data's classes apart, but in another order, so their names and numbers would be "
                "wrong. List the class names in the order of training with --labels."
            )
        spec = replace(spec, preprocessing=preprocessing)
        graph = feed_pixels(graph, image, *preprocessing.scale_and_shift(image[-1]), preprocessing.bgr)
    elif describes_pixels:
        raise EdgeDNNError(
            "--input-range, --mean, --std and --bgr describe images, but this input is taken as features, "
            "which go to the model as they are. If they are images, add --input-kind image."
        )

    if chosen:
        calibration, mended = samples.from_data(graph, spec, chosen, draft, from_training=data is recorded_samples)
        warnings += mended
        if not image:
            spec = replace(spec, largest_feature=float(np.abs(calibration.samples).max()))
    else:
        calibration = samples.made_up(graph, spec, draft)
    if not draft:
        samples.check_magnitudes(graph, calibration.samples)
    checks = samples.for_checking(graph, spec, calibration)
    origin = "samples" if dataset else "generated images" if image else "random samples"
    return Prepared(
        source, graph, spec, outputs, labels, anchors, evidence, calibration, checks, origin, tuple(warnings)
    )


def _decide(
    source: Source,
    spec: InputSpec,
    options: Options,
    recorded: record.TrainingRecord | None,
    chosen: Dataset | None,
    labels: tuple[str, ...],
) -> input_range.Decision:
    assert spec.image_shape
    mean, std = (None if x is None else tuple(np.ravel(x).astype(float).tolist()) for x in (options.mean, options.std))
    request = input_range.Request(options.input_range, mean, std, options.bgr, options.force)
    trained = recorded.preprocessing if recorded else None
    fit = options.fit or (trained or Preprocessing()).fit
    # Float arrays become pixels only once the preprocessing is known, so they are no evidence for it.
    usable = chosen if chosen and chosen.kind == "image" else None
    fitting = replace(spec, preprocessing=replace(trained or Preprocessing(), fit=fit))
    images, answers = (usable.load(fitting), usable.labels) if usable else (None, None)
    # Folders only number the model's classes when there is one for each.
    numbered = bool(labels) or not (usable and usable.classes)
    decision = input_range.decide(source, spec.image_shape, request, trained, images, answers, numbered)
    return replace(decision, preprocessing=replace(decision.preprocessing, fit=fit))
