"""What an output means: ranked classes, detected objects, or just values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.inference.model import CompiledModel
from edgednn.manifest import OutputKind, OutputSpec
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from firmware_sim.maixpy.yolo import Detection

# A box is reported above this score, and gives way to a better one that overlaps it by more than this.
DETECTION_THRESHOLD = 0.5
DETECTION_OVERLAP = 0.3
_RANKS = 5


@dataclass(frozen=True)
class Ranked:
    index: int
    label: str
    # A probability, except for an output of the kind "values".
    score: float


@dataclass(frozen=True)
class Found(Ranked):
    # Left, top, right and bottom, as fractions of the whole image.
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Answer:
    """One output, for one sample."""

    name: str
    kind: OutputKind
    # The best classes, or a detector's objects, best first. Empty for an output without classes.
    top: Sequence[Ranked]
    values: Array


def vector_classes(output: OutputSpec) -> int | None:
    """How many classes an output would tell apart as a classifier's. None for a map, or one plain number."""
    size = math.prod(output.shape)
    if output.kind == "binary" and size == 1:
        return 2
    return size if size == max(output.shape) > 1 and output.kind != "yolo2" else None


def anchor_pairs(anchors: Sequence[float] | Sequence[tuple[float, float]]) -> tuple[tuple[float, float], ...]:
    sides = np.ravel(anchors).astype(float)
    if len(sides) % 2 or not (np.isfinite(sides) & (sides > 0)).all():
        raise EdgeDNNError("Anchors are pairs of positive numbers: a width and a height in grid cells, as in training.")
    return tuple((width, height) for width, height in sides.reshape(-1, 2).tolist())


def output_classes(output: OutputSpec, anchors: int, channels_first: bool) -> int | None:
    """How many classes a classifier's or a detector's output tells apart."""
    if output.kind != "yolo2":
        return vector_classes(output)
    channels = len(yolo_head(np.empty(output.shape), channels_first)) if len(output.shape) > 2 else 0
    if not anchors or channels % anchors or channels // anchors <= 5:
        raise EdgeDNNError(
            f"The output {output.shape} is no YOLOv2 head for {anchors} anchors: that is a grid with, for each anchor, "
            "5 channels plus one for every class. Use the anchors from training."
        )
    return channels // anchors - 5


def class_count(model: CompiledModel, output: OutputSpec) -> int | None:
    return output_classes(output, len(model.anchors), model.input.channels_first)


def class_names(model: CompiledModel, output: OutputSpec) -> tuple[str, ...]:
    count = class_count(model, output) or 0
    return model.labels if len(model.labels) == count else tuple(map(str, range(count)))


def class_scores(values: Array, output: OutputSpec) -> Array:
    """[N, classes]. One sigmoid unit is the probability of the second of two classes."""
    scores = values.reshape(len(values), -1)
    return np.hstack([1 - scores, scores]) if output.kind == "binary" else scores


def best_classes(values: Array, output: OutputSpec) -> Array:
    """A tie goes to the lowest index."""
    best: Array = class_scores(values, output).argmax(axis=1)
    return best


def yolo_head(values: Array, channels_first: bool) -> Array:
    """One sample's output as [channels, rows, columns], whether or not the anchors have an axis of their own."""
    if channels_first:
        return values.reshape(-1, *values.shape[-2:])
    return np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)


def detect(values: Array, model: CompiledModel, threshold: float) -> list["Detection"]:
    """One sample's objects, decoded as the board's script does it, best first."""
    from firmware_sim.maixpy.yolo import decode

    head = yolo_head(values, model.input.channels_first)
    return sorted(decode(head, np.array(model.anchors), threshold, DETECTION_OVERLAP), key=lambda found: -found.score)


def corners(detections: Sequence["Detection"]) -> Array:
    """[objects, 4]: left, top, right and bottom, as fractions of the model's input, and cut to it."""
    boxes = np.nan_to_num(np.array([found.box for found in detections]).reshape(-1, 4))
    return np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2]).clip(0, 1)


def answers(
    model: CompiledModel, output: OutputSpec, values: Array, regions: Sequence[Sequence[float]], threshold: float
) -> list[Answer]:
    """An answer for each sample of a batch. `regions` are the parts of their images that the model saw."""
    if output.log_softmax_axis is not None:
        output, values = replace(output, kind="probabilities"), np.exp(values)
    names = class_names(model, output)
    tops: list[Sequence[Ranked]]
    if output.kind == "yolo2":
        tops = [
            _objects(detect(sample, model, threshold), names, region)
            for sample, region in zip(values, regions, strict=True)
        ]
    elif names:
        scores = class_scores(values, output)
        order = np.argsort(-scores, axis=1, kind="stable")[:, :_RANKS]
        ranks = zip(order.tolist(), np.take_along_axis(scores, order, axis=1).tolist(), strict=True)
        tops = [[Ranked(index, names[index], score) for index, score in zip(*rank, strict=True)] for rank in ranks]
    else:
        tops = [()] * len(values)
    return [Answer(output.name, output.kind, top, sample) for top, sample in zip(tops, values, strict=True)]


def _objects(detections: Sequence["Detection"], names: Sequence[str], region: Sequence[float]) -> list[Found]:
    left, top, right, bottom = region
    boxes = corners(detections) * ((right - left, bottom - top) * 2) + (left, top) * 2
    return [
        Found(found.class_id, names[found.class_id], found.score, tuple(box))
        for found, box in zip(detections, boxes.tolist(), strict=True)
    ]
