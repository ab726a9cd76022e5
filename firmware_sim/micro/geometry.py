"""Where an operator reads its input."""

import numpy as np

from firmware_sim.formats.tflite import Model, Operator
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window

CONVOLUTIONS = ("CONV_2D", "DEPTHWISE_CONV_2D")
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
# These give their input's bytes another shape.
RESHAPES = ("RESHAPE", "SQUEEZE", "EXPAND_DIMS")
MAX_OPERATIONS = 2**34
# Bilinear positions have ten bits after the point.
_PIXEL = 1024


def window_of(model: Model, operator: Operator) -> Window:
    """For a pool or a convolution. A transposed convolution has the window of its inverse, which lies on its output."""
    options = operator.options
    size = options.filter_h, options.filter_w
    if operator.kind not in POOLS:
        weights = model.tensors[operator.inputs[1]]
        size = weights.shape[1], weights.shape[2]
    window = Window(size, (options.stride_h, options.stride_w), (options.dilation_h, options.dilation_w))
    under = model.tensors[operator.outputs[0] if operator.kind == "TRANSPOSE_CONV" else operator.inputs[0]]
    return window.same(*under.shape[1:3]) if options.padding == "SAME" else window


def macs(model: Model, operator: Operator) -> int:
    """Each weight is used once for each output pixel, or for each input pixel of a transposed convolution."""
    if operator.kind == "BATCH_MATMUL":
        depth = model.tensors[operator.inputs[0]].shape[-2 if operator.options.adj_x else -1]
        return model.tensors[operator.outputs[0]].size * depth
    if operator.kind not in ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "TRANSPOSE_CONV"):
        return 0
    pixels = model.tensors[operator.inputs[2] if operator.kind == "TRANSPOSE_CONV" else operator.outputs[0]]
    return model.tensors[operator.inputs[1]].size * pixels.size // pixels.shape[-1]


def operations(model: Model, operator: Operator) -> int:
    """Multiplications, or for a pool the values that its windows hold."""
    if operator.kind in POOLS:
        return model.tensors[operator.outputs[0]].size * operator.options.filter_h * operator.options.filter_w
    return macs(model, operator)


def nearest_places(before: int, after: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """The pixel that each output pixel copies along an axis, in the runtime's float32."""
    step = np.float32(before - 1) / (after - 1) if align_corners and after > 1 else np.float32(before) / after
    places = (np.arange(after, dtype=np.float32) + 0.5 * half_pixel_centers) * step
    return (places.astype(np.float64) + 0.5 * align_corners).astype(np.intp).clip(max=before - 1)


def bilinear_places(before: int, after: int, align_corners: bool, half_pixel_centers: bool) -> Array:
    """Where each output pixel samples an axis. The step is rounded, so the last may lie beyond the input."""
    inner = align_corners and after > 1
    step = (_PIXEL * (before - inner) + (after - inner) // 2) // (after - inner)
    return (np.arange(after) * step + (step // 2 - _PIXEL // 2) * half_pixel_centers) / _PIXEL
