"""How far an operator's output may overlap its input under TFLite Micro's reference kernels.

These kernels write their output in order. While element e is computed, the bytes before it have been written, so the
output must start at least `(offset of e) - (lowest input offset that e reads)` below the input, for every e.
Vendor kernels (CMSIS-NN, ESP-NN) may work in another order; nothing here holds for them.
"""

import numpy as np

from firmware_sim.formats.tflite import Model, Operator
from firmware_sim.micro.geometry import CONVOLUTIONS, POOLS, RESHAPES, window_of

# Output element e reads no input element before e.
_IN_ORDER = frozenset(
    """
    ADD SUB MUL MINIMUM MAXIMUM PRELU RELU RELU6 LEAKY_RELU ELU HARD_SWISH LOGISTIC TANH SOFTMAX L2_NORMALIZATION
    QUANTIZE DEQUANTIZE
    """.split()  # noqa: SIM905
).union(RESHAPES)


def safe_distance(model: Model, operator: Operator, tensor: int) -> int | None:
    """The least `offset of the input - offset of the output` at which the two may overlap, or None if they may not.

    `tensor` is the number of an input that no later operator reads.
    """
    source, target = model.tensors[tensor], model.tensors[operator.outputs[0]]
    if operator.kind in _IN_ORDER and source.size == target.size:
        growth = np.dtype(target.type).itemsize - np.dtype(source.type).itemsize
        return max(growth * (target.size - 1), 0)
    if tensor != operator.inputs[0] or tensor in operator.inputs[1:] or source.type != "int8":
        return None
    if operator.kind in CONVOLUTIONS + POOLS:
        return _window_distance(model, operator)
    if operator.kind == "FULLY_CONNECTED":
        units, depth = model.tensors[operator.inputs[1]].shape
        return max((target.size // units - 1) * (units - depth), 0) + units - 1
    if (
        operator.kind in ("PAD", "PADV2")
        and source.shape
        and (paddings := model.tensors[operator.inputs[1]].data) is not None
    ):
        sides = paddings.reshape(-1, 2)
        last = np.ravel_multi_index(tuple(sides[:, 0] + source.shape - 1), tuple(sides.sum(axis=1) + source.shape))
        return int(last) - (source.size - 1)
    return None


def _window_distance(model: Model, operator: Operator) -> int:
    """Offsets are sums over the four axes, so the greatest lead of writing over reading is too."""
    source, target = model.tensors[operator.inputs[0]], model.tensors[operator.outputs[0]]
    window = window_of(model, operator)
    group_inputs = model.tensors[operator.inputs[1]].shape[3] if operator.kind == "CONV_2D" else 1
    group_outputs = target.shape[3] * group_inputs // source.shape[3]
    samples, rows, columns, channels = written = [np.arange(size) for size in target.shape]
    read = [
        samples,
        np.maximum(rows * window.stride[0] - window.padding[0][0], 0),
        np.maximum(columns * window.stride[1] - window.padding[1][0], 0),
        channels // group_outputs * group_inputs,
    ]
    return sum(
        int((written[axis] * np.prod(target.shape[axis:][1:]) - read[axis] * np.prod(source.shape[axis:][1:])).max())
        for axis in range(4)
    )
