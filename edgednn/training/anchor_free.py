"""Teaching an anchor-free head. Each cell gives its distances to a box's four edges, and a logit for each class."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from edgednn.data import Boxes
from edgednn.outputs.boxes import Anchor, BoxDetector, Head, Level
from edgednn.training.backend import keras
from edgednn.training.yolo import LOGIT_LIMIT, nearby_objects
from firmware_sim.kernels import Array

_EDGES = 4
_BOX_WEIGHT = 2.0
# A class weighs (cells of the commonest / its own cells) to this power, up to a limit.
_BALANCE = 0.75
_MOST_WEIGHT = 10


def detector(image: tuple[int, ...], grid: tuple[int, int], classes: int) -> BoxDetector:
    height, width = image[:2]
    stride = width / grid[1], height / grid[0]
    level = Level(*grid, tensors=(_EDGES + classes,), stride=stride, anchors=(Anchor(box=0, scores=_EDGES),))
    return BoxDetector.of(Head(levels=(level,), classes=classes), width, height)


def initial_bias(classes: int) -> Array:
    """A box two cells wide, and nearly every cell is background."""
    return np.array([1] * _EDGES + [-4] * classes, np.float32)


def encode(boxes: Boxes, grid: tuple[int, int], classes: int) -> Array:
    """[rows, columns, 4 + classes]: the distances in cells, and 1 for the class, of each cell's nearest object."""
    target = np.zeros((*grid, _EDGES + classes), np.float32)
    if len(boxes):
        centres, sizes, distances = nearby_objects(boxes, grid)
        row, column = np.nonzero(np.isfinite(distances).any(axis=2))
        owner = distances[row, column].argmin(axis=1)
        offset, half = centres[row, column, owner] - 0.5, sizes[owner] / 2
        target[row, column] = np.hstack([half - offset, half + offset, np.eye(classes)[boxes.labels[owner]]])
    return target


def class_weights(targets: Iterable[Array]) -> Array:
    """A rare or small class owns few cells, yet counts as much in the mAP. The mean cell's weight is 1."""
    cells = np.maximum(sum(target[..., _EDGES:].sum(axis=(0, 1)) for target in targets), 1)
    weights = np.minimum((cells.max() / cells) ** _BALANCE, _MOST_WEIGHT)
    return np.asarray(weights / np.average(weights, weights=cells), np.float32)


def loss(target: Any, head: Any, weights: Array) -> Any:
    """Overlap for the boxes. A class's score learns that overlap, so that good boxes rank first."""
    ops = keras.ops
    edges, true_edges, logits = head[..., :_EDGES], target[..., :_EDGES], head[..., _EDGES:]
    present = ops.sum(target[..., _EDGES:] * weights, axis=-1)

    def sides(distances: Any) -> Any:
        return ops.relu(distances[..., :2] + distances[..., 2:])

    shared, own, true = (ops.prod(sides(each), axis=-1) for each in (ops.minimum(edges, true_edges), edges, true_edges))
    overlap = shared / (own + true - shared + 1e-6)
    # The edges' own errors keep a gradient for boxes that do not touch.
    misses = ops.sum(ops.abs(edges - true_edges), axis=-1) / (2 * ops.sum(sides(true_edges), axis=-1) + 1e-3)
    # From a half upwards, so that whatever is found passes the decoder's threshold.
    wanted = target[..., _EDGES:] * (0.5 + 0.5 * ops.stop_gradient(overlap))[..., None]
    focal = ops.binary_crossentropy(wanted, logits, from_logits=True) * ops.abs(wanted - ops.sigmoid(logits))
    excess = 1e-3 * ops.sum(ops.square(ops.relu(ops.abs(logits) - LOGIT_LIMIT)))
    boxes = _BOX_WEIGHT * ops.sum(present * (1 - overlap + misses))
    return (boxes + 2 * ops.sum(focal * weights) + excess) / ops.maximum(ops.sum(present), 8.0)
