"""An estimate of the arena that TFLite Micro needs besides its activations.

The sizes follow the runtime's structures with the reference kernels, and are checked against a 64-bit build.
"""

from firmware_sim.formats.tflite import Model, Operator

# A kernel's state with its parsed options, in bytes. These hold few pointers, so the processor hardly matters.
_STATE = {
    "CONV_2D": 96,
    "DEPTHWISE_CONV_2D": 96,
    "TRANSPOSE_CONV": 112,
    "FULLY_CONNECTED": 96,
    "BATCH_MATMUL": 96,
    "AVERAGE_POOL_2D": 80,
    "MAX_POOL_2D": 80,
    "MEAN": 96,
    "REDUCE_MAX": 96,
    "ADD": 80,
    "SUB": 80,
    "SOFTMAX": 96,
    "CONCATENATION": 112,
    "PAD": 64,
    "PADV2": 64,
    "STRIDED_SLICE": 128,
    "ELU": 256,
}
_OTHER_STATE = 48
# In pointers.
_ALLOCATOR, _TENSOR, _PORT, _NODE = 80, 3, 14, 8


def persistent_bytes(model: Model, pointer_bytes: int = 4) -> int:
    """What stays in the arena's tail: a record for each tensor and operator, and each channel's multiplier."""
    ports = len(model.inputs) + len(model.outputs)
    pointers = _ALLOCATOR + _TENSOR * len(model.tensors) + _PORT * ports + _NODE * len(model.operators)
    states = sum(_STATE.get(operator.kind, _OTHER_STATE) for operator in model.operators)
    tables = sum(2 * 16 * -(-_scaled_channels(model, operator) // 4) for operator in model.operators)
    copies = sum(_transposed_bytes(model, operator) for operator in model.operators)
    return pointers * pointer_bytes + states + tables + copies


def _transposed_bytes(model: Model, operator: Operator) -> int:
    """A matrix product copies each operand whose inner axis is not its last."""
    if operator.kind != "BATCH_MATMUL":
        return 0
    copied = zip(operator.inputs, (operator.options.adj_x, not operator.options.adj_y), strict=True)
    return sum(model.tensors[number].nbytes + _OTHER_STATE + 32 for number, is_copied in copied if is_copied)


def planning_bytes(model: Model, buffer_count: int, pointer_bytes: int = 4) -> int:
    """What start-up borrows from the head. Only with tiny activations is this more than they need."""
    planner = (16 + 2 * pointer_bytes) * (len(model.tensors) + buffer_count) + 40 * buffer_count
    # While a kernel prepares, its operands are unpacked with a zero point for each channel of weights and bias.
    channels = max((_scaled_channels(model, operator) for operator in model.operators), default=0)
    return max(planner, 96 * pointer_bytes + 8 * channels)


def _scaled_channels(model: Model, operator: Operator) -> int:
    """Convolutions keep a multiplier for each channel even if the weights have one scale."""
    if operator.kind == "FULLY_CONNECTED":
        quantization = model.tensors[operator.inputs[1]].quantization
        return len(quantization.scales) if quantization and len(quantization.scales) > 1 else 0
    convolves = operator.kind in ("CONV_2D", "DEPTHWISE_CONV_2D", "TRANSPOSE_CONV")
    return model.tensors[operator.outputs[0]].shape[-1] if convolves else 0
