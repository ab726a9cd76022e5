"""Everything before the targets part ways: the graph to compile, what it takes and gives, and samples to run."""

import math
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
from edgednn.pipeline import input_range, interface, record
from edgednn.pipeline.options import Options
from edgednn.quantize import Calibration, generated_calibration, useful_samples
from edgednn.quantize.pictures import photographs
from edgednn.readers.source import Source
from firmware_sim.kernels import Array

# Enough to tell a good model from a collapsed one. Large inputs get fewer, down to a quarter of this.
_CHECK_SAMPLES = 32
_CHECK_VALUES = 2**19
_DRAFT_SAMPLES = 4


@dataclass(frozen=True, eq=False)
class Prepared:
    source: Source
    # Simplified, and taking raw pixels if it takes pictures.
    graph: Graph
    input: InputSpec
    outputs: tuple[OutputSpec, ...]
    labels: tuple[str, ...]
    anchors: interface.Anchors
    # Where the preprocessing of pictures comes from.
    evidence: str
    calibration: Calibration
    # To compare the compiled files with the source on, as a dataset gives them, and what they are in words.
    check_samples: Array
    check_origin: str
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
    picture = interface.picture_shape(graph.input.shape, kind, dataset)
    spec = InputSpec("image" if picture else "features", graph.input.shape, source.channels_first, picture)
    chosen = dataset.sample(_DRAFT_SAMPLES if draft else useful_samples(graph)) if dataset else None
    evidence = ""
    if picture:
        # Folder names only tell the right answers when there is one for each class.
        answers = chosen.labels if chosen and (labels or not chosen.classes) else None
        try:
            preprocessing, evidence = _preprocessing(source, spec, options, recorded, chosen, answers)
        except EdgeDNNError:
            if not draft:
                raise
            preprocessing = Preprocessing()
        spec = replace(spec, preprocessing=preprocessing)
        graph = feed_pixels(graph, picture, *preprocessing.scale_and_shift(picture[-1]), preprocessing.bgr)
    elif options.input_range or options.mean is not None or options.std is not None or options.bgr:
        raise EdgeDNNError(
            "--input-range, --mean, --std and --bgr describe pictures, but this input is taken as features, "
            "which go to the model as they are. If they are pictures, add --input-kind image."
        )

    calibration = (_draft_calibration if draft else _calibration)(graph, spec, chosen)
    checks = _check_samples(graph, spec, calibration, dataset)
    return Prepared(source, graph, spec, outputs, labels, anchors, evidence, calibration, *checks, tuple(warnings))


def _preprocessing(
    source: Source,
    spec: InputSpec,
    options: Options,
    recorded: record.TrainingRecord | None,
    chosen: Dataset | None,
    answers: Array | None,
) -> tuple[Preprocessing, str]:
    assert spec.picture
    mean, std = (None if x is None else tuple(np.ravel(x).astype(float).tolist()) for x in (options.mean, options.std))
    request = input_range.Request(options.input_range, mean, std, options.bgr, options.force)
    trained = recorded.preprocessing if recorded else None
    fit = options.fit or (trained or Preprocessing()).fit
    # Float arrays become pixels only once the preprocessing is known, so they are no evidence for it.
    usable = chosen is not None and chosen.kind == "image"
    fitting = replace(spec, preprocessing=replace(trained or Preprocessing(), fit=fit))
    pictures = chosen.load(fitting) if chosen and usable else None
    decision = input_range.decide(source, spec.picture, request, trained, pictures, answers if usable else None)
    return replace(decision.preprocessing, fit=fit), decision.evidence


def _calibration(graph: Graph, spec: InputSpec, chosen: Dataset | None) -> Calibration:
    grid = graph.input.grid
    if chosen:
        samples = chosen.load(spec).astype(np.float32)
        return Calibration(samples - grid.zero_point if grid and spec.picture else samples)
    if spec.picture:
        return generated_calibration(graph)
    if grid:
        return Calibration(np.empty((0, *spec.shape), np.float32))
    raise EdgeDNNError(
        f"The model takes features of shape {spec.source_shape}, whose range only real samples can tell. "
        "Give a hundred or so with --data FILE (.npy, .npz or .csv). If it takes pictures, add --input-kind image."
    )


def _draft_calibration(graph: Graph, spec: InputSpec, chosen: Dataset | None) -> Calibration:
    grid, random = graph.input.grid, np.random.default_rng(0)
    if chosen:
        samples = _calibration(graph, spec, chosen).samples
    elif grid and spec.picture:
        samples = np.rint(photographs(graph.input.shape, _DRAFT_SAMPLES, random).clip(0, 1) * 255) - grid.zero_point
    else:
        samples = random.normal(size=(_DRAFT_SAMPLES, *spec.shape)) * (16 * grid.scale if grid else 1)
    return Calibration(samples.astype(np.float32), generated=True)


def _check_samples(
    graph: Graph, spec: InputSpec, calibration: Calibration, dataset: Dataset | None
) -> tuple[Array, str]:
    count = max(min(_CHECK_VALUES // math.prod(spec.shape), _CHECK_SAMPLES), _CHECK_SAMPLES // 4)
    grid = graph.input.grid
    if not len(calibration.samples):
        assert grid
        codes = np.random.default_rng(0).normal(0, 16, (count, *spec.shape)).round()
        return (codes.clip(-grid.zero_point, 255 - grid.zero_point) * grid.scale).astype(np.float32), "random samples"
    samples = calibration.samples[:: max(len(calibration.samples) // count, 1)][:count]
    if grid and spec.picture:
        samples = np.rint(samples + grid.zero_point).clip(0, 255).astype(np.uint8)
    return samples, "calibration samples" if dataset else "generated pictures"
