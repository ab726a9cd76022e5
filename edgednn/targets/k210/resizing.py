"""Resizes for which the firmware would sample other pixels than the source does."""

import numpy as np

from edgednn.graph import Node, ops
from edgednn.graph.rewrite import NO_MATCH, Skip, instead, rewrite, towards
from edgednn.targets.k210.building import filtered, finished
from firmware_sim.kernels.windows import Window


def _firmware_agrees(node: Node) -> bool:
    """It counts from the origin, and can align corners only when it interpolates."""
    resize, (x,) = node.op_as(ops.Resize), node.inputs
    if resize.method == "bilinear":
        return resize.alignment != "half_pixel"
    for axis, (old, new) in enumerate(zip(x.shape, resize.size, strict=False)):
        firmware = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))
        if (resize.positions(axis, old) != np.minimum(firmware.astype(int), old - 1)).any():
            return False
    return True


@rewrite(ops.Resize)
def shrink_by_stride(node: Node) -> Node | Skip:
    """Shrinking by a whole factor picks one pixel of each block, or averages the two around its centre."""
    resize, (x,) = node.op_as(ops.Resize), node.inputs
    sizes = list(zip(x.shape, resize.size, strict=False))
    if resize.alignment == "corners" or any(old % new for old, new in sizes):
        return NO_MATCH
    rows, columns = (resize.positions(axis, x.shape[axis]) for axis in (0, 1))
    stride, channels = (x.shape[0] // len(rows), x.shape[1] // len(columns)), range(x.shape[2])
    taps = (1 + bool(rows[0] % 1), 1 + bool(columns[0] % 1))
    if taps == (1, 1):
        kept = range(int(rows[0]), x.shape[0], stride[0]), range(int(columns[0]), x.shape[1], stride[1])
        return instead(node, ops.Slice((*kept, channels)), x)
    inner = towards(node, ops.Slice((range(int(rows[0]), x.shape[0]), range(int(columns[0]), x.shape[1]), channels)), x)
    return finished(node, filtered(node, inner, np.full(taps, 1 / np.prod(taps)), Window(taps, stride)))


@rewrite(ops.Resize)
def resize_by_matrices(node: Node) -> Node | Skip:
    """Any resize is a dense layer along the columns and another along the rows."""
    if _firmware_agrees(node):
        return NO_MATCH
    resize, (x,) = node.op_as(ops.Resize), node.inputs
    for axis, order in ((1, (0, 2, 1)), (0, (2, 1, 0))):
        x = towards(node, ops.Transpose(order), x)
        distances = np.abs(np.arange(x.shape[-1])[:, None] - resize.positions(axis, x.shape[-1]))
        weights = np.maximum(1 - distances, 0).astype(np.float32)
        x = towards(node, ops.Dense(weights, np.zeros(resize.size[axis], np.float32)), x)
    return instead(node, ops.Transpose((2, 0, 1)), x)
