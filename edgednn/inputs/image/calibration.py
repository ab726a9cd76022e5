"""Settling how a model wants its pixels, folding that into it, and the images that it is calibrated on."""

from dataclasses import replace

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.graph.pixels import feed_pixels
from edgednn.inputs.base import DRAFT_SAMPLES, Feed, InputEvidence, spread
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.flat import from_planes
from edgednn.inputs.image.input_range.decision import Decision, decide
from edgednn.inputs.image.preprocessing import Preprocessing
from edgednn.quantize import Calibration, generated_calibration
from edgednn.quantize.batchnorm_stats import BatchNormStats
from edgednn.quantize.generated import all_alike, duller_than_training
from edgednn.quantize.images import photographs
from firmware_sim.kernels import Array

# In grey levels. With no statistics to compare them with, images that span less are taken as duller than those to come.
_NARROW = 128


def feed(spec: ImageInput, evidence: InputEvidence) -> Feed:
    if spec.planes:
        source = replace(evidence.source, graph=from_planes(evidence.source.graph, spec.image_shape))
        evidence = replace(evidence, source=source, graph=from_planes(evidence.graph, spec.image_shape))
    try:
        decision, loaded = _decide(spec, evidence)
    except EdgeDNNError:
        if not evidence.draft:
            raise
        decision, loaded = Decision(Preprocessing(), ""), None
    preprocessing, warnings = decision.preprocessing, list[str]()
    spec = replace(spec, preprocessing=preprocessing)
    scale, shift = preprocessing.scale_and_shift(spec.image_shape[-1])
    graph = feed_pixels(evidence.graph, spec.image_shape, scale, shift, preprocessing.bgr)
    assert graph.input.qparams
    if evidence.dataset:
        images = loaded = evidence.dataset.load(spec) if loaded is None else loaded
        calibration = Calibration(images.astype(np.float32) - graph.input.qparams.zero_point, evidence.draft)
        if not (evidence.draft or evidence.recorded_samples):
            calibration, warnings = _with_enough_variety(graph, calibration, images)
    elif evidence.draft:
        images = np.rint(photographs(graph.input.shape, DRAFT_SAMPLES, np.random.default_rng(0)).clip(0, 1) * 255)
        calibration = Calibration((images - graph.input.qparams.zero_point).astype(np.float32), generated=True)
    else:
        calibration = generated_calibration(graph)
    return Feed(spec, graph, calibration, decision.evidence, tuple(warnings), loaded)


def _decide(spec: ImageInput, evidence: InputEvidence) -> tuple[Decision, Array | None]:
    """With the dataset's images, if the decision does not change them."""
    trained = evidence.recorded.preprocessing if isinstance(evidence.recorded, ImageInput) else None
    fit = evidence.options.fit or (trained.fit if trained else evidence.declared.fit) or Preprocessing().fit
    # Float arrays become pixels only once the preprocessing is known, or shows in their values.
    dataset = evidence.dataset
    applied = spec.applied_to(dataset) if dataset and not (trained or evidence.options.describes_pixels) else None
    usable = dataset if dataset and (dataset.holds_images or applied) else None
    resizing = replace(spec, preprocessing=replace(trained or applied or Preprocessing(), fit=fit))
    images, class_ids = (usable.load(resizing), usable.labels) if usable else (None, None)
    # Folders only number the model's classes when there is one for each.
    numbered = bool(evidence.labels) or not (usable and usable.classes)
    decision = decide(
        evidence.source,
        spec.image_shape,
        evidence.options,
        trained,
        images,
        class_ids,
        numbered,
        applied=applied,
        declared=evidence.declared,
    )
    decision = replace(decision, preprocessing=replace(decision.preprocessing, fit=fit))
    return decision, images if dataset and dataset.holds_images else None


def _with_enough_variety(graph: Graph, calibration: Calibration, images: Array) -> tuple[Calibration, list[str]]:
    """Ranges that hold only dull images, or one scene, would clip whatever else the camera sees."""
    darkest, brightest = images.min(), images.max()
    if darkest == brightest:
        return generated_calibration(graph), ["The images are blank, so generated ones were used instead."]
    if alike := all_alike(images):
        flaw = "are nearly all the same"
    elif duller_than_training(graph, images):
        flaw = "have far less contrast than those of training"
    elif brightest - darkest < _NARROW and not BatchNormStats.of(graph):
        flaw = f"only have pixels from {darkest} to {brightest}"
    else:
        return calibration, []
    generated = generated_calibration(graph).samples
    mixed = Calibration(np.concatenate([spread(calibration.samples, len(generated) // 2), generated]), alike)
    return mixed, [f"The images {flaw}, so generated ones were added. Varied, typical images are more accurate."]
