"""What a model's input and outputs mean: images or features, classes or values."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

from edgednn.data import Dataset, read_labels
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph, Node
from edgednn.graph.activations import SIGMOID
from edgednn.graph.ops import Reshape, Shape, Softmax, Transpose
from edgednn.manifest import InputKind, OutputKind, OutputSpec
from edgednn.readers.source import Source

Image = tuple[int, int, int]
Anchors = tuple[tuple[float, float], ...]


def image_shape(shape: Shape, kind: InputKind | None, dataset: Dataset | None) -> Image | None:
    """The image that the model takes; None for features. A stated kind decides, else the data, else the shape."""
    image = _as_image(shape, dataset.sample_shape if dataset else None)
    must_be_image = kind == "image" or (kind is None and dataset and dataset.sample_shape is None)
    if must_be_image and image is None:
        raise EdgeDNNError(
            f"The model's input {shape} is no grey or RGB image. Give --data as an array or table of its features."
        )
    if known := kind or (dataset.kind if dataset else None):
        return image if known == "image" else None
    if image is None or len(shape) == 1:
        return None
    # Spectrograms and sensor windows are grey too, but long and thin.
    shorter, longer = sorted(image[:2])
    return image if longer <= (4 if image[2] == 3 else 2) * shorter and shorter >= 4 else None


def _as_image(shape: Shape, sample_shape: Shape | None) -> Image | None:
    if len(shape) == 1 and sample_shape and len(sample_shape) > 1 and math.prod(sample_shape) == shape[0]:
        shape = sample_shape
    match shape:
        case (height, width, 1 | 3 as channels):
            return height, width, channels
        case (height, width) | (1, height, width):
            return height, width, 1
        case (size,):
            squares = ((math.isqrt(size // channels),) * 2 + (channels,) for channels in (1, 3))
            return next(((h, w, c) for h, w, c in squares if h * w * c == size and h >= 8), None)
    return None


def output_specs(
    source: Source, simplified: Graph, log_softmax_axes: Sequence[int | None], anchors: Anchors
) -> tuple[OutputSpec, ...]:
    kinds = [_output_kind(node) for node in simplified.outputs]
    if anchors:
        kinds[0] = "yolo2"
    named = zip(source.output_names, simplified.outputs, kinds, log_softmax_axes, strict=True)
    return tuple(OutputSpec(name, node.shape, kind, axis) for name, node, kind, axis in named)


def _output_kind(node: Node) -> OutputKind:
    node = node.behind(Reshape, Transpose)
    if getattr(node.op, "activation", None) == SIGMOID:
        return "binary" if node.size == 1 else "scores"
    return "probabilities" if isinstance(node.op, Softmax) else "values"


def given_labels(labels: Sequence[str] | str | os.PathLike[str]) -> tuple[str, ...]:
    return read_labels(Path(labels)) if isinstance(labels, str | os.PathLike) else tuple(map(str, labels))


def class_labels(given: tuple[str, ...], dataset: Dataset | None, counts: Sequence[int | None]) -> tuple[str, ...]:
    """The names given, else those in the data. `counts` are the classes that each output tells apart."""
    if given and len(given) not in counts:
        found = " or ".join(str(count) for count in counts if count) or "no"
        raise EdgeDNNError(
            f"There are {len(given)} labels, but the model has {found} classes. List one name per class."
        )
    in_data = dataset.classes if dataset else ()
    return given or (in_data if len(in_data) in counts else ())
