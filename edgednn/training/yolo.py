"""Teaching a YOLOv2 head: anchors, targets and loss. The head's meaning is the firmware's; the loss is more recent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from edgednn.data import Boxes
from edgednn.outputs.mean_ap import overlaps
from edgednn.training.backend import keras
from firmware_sim.kernels import Array
from firmware_sim.maixpy.yolo import BOX_CHANNELS, FIRMWARE_ANCHORS

# An object is taught to every anchor of roughly its shape, in every cell within this share of its size from its centre.
# That is several times the signal of one anchor in one cell, and the decoder's suppression removes the doubles.
_SHAPE_OVERLAP = 0.55
_REACH = 0.12
_BOX_WEIGHT = 4.0
# Logits that run far out would take up the range that eight bits have to cover.
LOGIT_LIMIT = 7.0
_OBJECTNESS = 4


def fit_anchors(boxes: Sequence[Boxes], grid: tuple[int, int]) -> Array:
    """[anchors, 2] widths and heights in cells, by k-means on the logarithms, where distance is a ratio of sizes."""
    corners = np.concatenate([each.corners for each in boxes])
    sizes = np.log((corners[:, 2:] - corners[:, :2]) * grid[::-1])
    # Starting evenly spread gives rare small and large objects an anchor too.
    small, large = np.percentile(sizes, (2, 98), axis=0)
    anchors = np.linspace(small, large, FIRMWARE_ANCHORS)
    for _ in range(30):
        nearest = np.abs(sizes[:, None] - anchors).sum(axis=2).argmin(axis=1)
        for anchor in np.unique(nearest):
            anchors[anchor] = np.median(sizes[nearest == anchor], axis=0)
    fitted: Array = np.exp(anchors[anchors.sum(axis=1).argsort()].astype(float)).round(3).clip(0.001)
    return fitted


def initial_bias(classes: int) -> Array:
    """Nearly every cell is background. Starting there spares the first updates a huge loss."""
    bias = np.zeros((FIRMWARE_ANCHORS, BOX_CHANNELS + classes), np.float32)
    bias[:, _OBJECTNESS] = -4.5
    return bias.ravel()


def nearby_objects(boxes: Boxes, grid: tuple[int, int]) -> tuple[Array, Array, Array]:
    """In cells: [rows, columns, objects, 2] centres from each cell's corner, sizes, and distances if within reach."""
    low, high = boxes.corners[:, :2] * grid[::-1], boxes.corners[:, 2:] * grid[::-1]
    centres = (low + high) / 2 - np.indices(grid)[::-1].transpose(1, 2, 0)[:, :, None]
    near = (np.abs(centres - 0.5) <= 0.5 + _REACH * (high - low)).all(axis=-1)
    return centres, high - low, np.where(near, np.abs(centres - 0.5).sum(axis=-1), np.inf)


def encode(boxes: Boxes, anchors: Array, grid: tuple[int, int]) -> Array:
    """[rows, columns, anchors, 6]: centre from the cell's corner and size, in cells; 1 for an object; its class."""
    target = np.zeros((*grid, len(anchors), 6), np.float32)
    if not len(boxes):
        return target
    centres, sizes, distances = nearby_objects(boxes, grid)
    likeness = overlaps(*(np.hstack([np.zeros_like(shapes), shapes]) for shapes in (sizes, anchors)))
    suits = (likeness > _SHAPE_OVERLAP) | (likeness == likeness.max(axis=1, keepdims=True))
    # Of several objects that want one anchor, the nearest gets it.
    claims = np.where(suits, distances[..., None], np.inf)
    row, column, anchor = np.nonzero(np.isfinite(claims).any(axis=2))
    owner = claims[row, column, :, anchor].argmin(axis=1)
    facts = centres[row, column, owner], sizes[owner], np.ones(len(owner)), boxes.labels[owner]
    target[row, column, anchor] = np.column_stack(facts)
    return target


def loss(target: Any, head: Any, anchors: Array) -> Any:
    """Overlap for the boxes and cross-entropy for the rest, per anchor that has an object."""
    ops = keras.ops
    head = ops.reshape(head, (-1, *head.shape[1:3], len(anchors), head.shape[3] // len(anchors)))
    present = target[..., _OBJECTNESS]
    centre, size = ops.sigmoid(head[..., :2]), ops.exp(ops.clip(head[..., 2:4], -8, 8)) * anchors.astype(np.float32)
    true_centre, true_size = target[..., :2], target[..., 2:4]

    low = ops.maximum(centre - size / 2, true_centre - true_size / 2)
    high = ops.minimum(centre + size / 2, true_centre + true_size / 2)
    shared, own, true = (sides[..., 0] * sides[..., 1] for sides in (ops.relu(high - low), size, true_size))
    # The distance keeps a gradient for boxes that do not touch.
    box = 1 - shared / (own + true - shared) + ops.sum(ops.square((centre - true_centre) / (size + true_size)), axis=-1)
    kind = ops.sparse_categorical_crossentropy(target[..., 5], head[..., BOX_CHANNELS:], from_logits=True)
    objectness = ops.binary_crossentropy(present, head[..., _OBJECTNESS], from_logits=True)
    excess = 1e-3 * ops.sum(ops.square(ops.relu(ops.abs(head) - LOGIT_LIMIT)), axis=-1)
    return ops.sum(present * (_BOX_WEIGHT * box + kind) + objectness + excess) / ops.maximum(ops.sum(present), 8.0)
