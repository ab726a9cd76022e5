"""YOLOv2 decoding as MaixPy does it, to the pixel, for any number of anchors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.kernels import Array

# What MaixPy v1's `run_yolo2` assumes without checking.
FIRMWARE_ANCHORS = 5
FIRMWARE_OBJECTS = 10
BOX_CHANNELS = 5  # tx, ty, tw, th and objectness come before an anchor's class logits


@dataclass(frozen=True)
class Detection:
    class_id: int
    score: float
    # Centre x, centre y, width and height, as fractions of the model's input. Nothing is clipped.
    box: tuple[float, float, float, float]

    def rect(self, width: int, height: int) -> tuple[int, int, int, int]:
        """Left, top, width and height in an image of this size. Like the firmware, clips only left and top."""
        centre, extent = np.array(self.box, np.float32).reshape(2, 2) * np.array((width, height), np.float32)
        corners = np.nan_to_num(np.concatenate([centre - extent / 2, centre + extent / 2]).astype(np.float64))
        left, top, right, bottom = (int(edge) for edge in corners.clip(0, 2**31 - 1))
        return left, top, right - left, bottom - top


def decode(head: Array, anchors: Sequence[float] | Array, threshold: float, overlap: float) -> list[Detection]:
    """The objects in one output [channels, rows, columns], in the firmware's order: by anchor, row and column.

    `anchors` are (width, height) in grid cells, flat or in pairs. A box needs a score above `threshold`, and gives
    way to a better one of its class whose intersection over union with it is above `overlap`.
    """
    count, channels = np.size(anchors) // 2, len(head)
    if count == 0 or np.size(anchors) % 2 or channels % count or channels // count <= BOX_CHANNELS:
        raise FirmwareError(
            f"{np.size(anchors)} anchor values do not suit an output of {channels} channels: anchors come as (width, "
            "height) pairs, and each takes 5 channels plus one for every class. Use the anchors from training."
        )
    return select(activate(head.reshape(count, -1, *head.shape[1:])), anchors, threshold, overlap)


def activate(head: Array) -> Array:
    """Sigmoid of position and objectness and softmax of the classes, on [anchors, 5 + classes, rows, columns]."""
    active = head.astype(np.float32)
    with np.errstate(all="ignore"):
        active[:, [0, 1, 4]] = 1 / (1 + _exp(-active[:, [0, 1, 4]]))
        logits = active[:, BOX_CHANNELS:]
        weights = _exp(logits - logits.max(axis=1, keepdims=True, initial=-np.inf))
        logits[:] = weights / weights.sum(axis=1, keepdims=True)
    return active


def select(active: Array, anchors: Sequence[float] | Array, threshold: float, overlap: float) -> list[Detection]:
    """The second half of `decode`, on the result of `activate`."""
    scores = active[:, 4:BOX_CHANNELS] * active[:, BOX_CHANNELS:]
    passed = scores > np.float32(threshold)
    anchor, row, column = np.nonzero(passed.any(axis=1))
    scores = np.where(passed, scores, 0)[anchor, :, row, column]
    cells = active[anchor, :4, row, column]
    grid = np.array(active.shape[:1:-1], np.float32)
    with np.errstate(all="ignore"):
        centres = (np.stack([column, row], axis=1).astype(np.float32) + cells[:, :2]) / grid
        sizes = _exp(cells[:, 2:]) * np.asarray(anchors, np.float32).reshape(-1, 2)[anchor] / grid
        for class_id in np.flatnonzero(np.count_nonzero(scores, axis=0) > 1):
            _suppress(scores[:, class_id], centres, sizes, overlap)
    return [
        Detection(int(scores[i].argmax()), float(scores[i].max()), (*centres[i].tolist(), *sizes[i].tolist()))
        for i in np.flatnonzero(scores.any(axis=1))
    ]


def _suppress(scores: Array, centres: Array, sizes: Array, overlap: float) -> None:
    low, high, areas = centres - sizes / 2, centres + sizes / 2, sizes.prod(axis=1)
    waiting = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores)]
    while len(waiting) > 1:
        best, rest = waiting[0], waiting[1:]
        shared = np.maximum(np.minimum(high[best], high[rest]) - np.maximum(low[best], low[rest]), 0).prod(axis=1)
        beaten = shared / (areas[best] + areas[rest] - shared) > np.float32(overlap)
        scores[rest[beaten]] = 0
        waiting = rest[~beaten]


def _exp(x: Array) -> Array:
    """Rounded once from float64, as a C library's is; NumPy's float32 exp depends on the processor."""
    result: Array = np.exp(x.astype(np.float64)).astype(np.float32)
    return result
