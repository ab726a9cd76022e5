"""The attributes of each operator that are accounted for. Any other might change its meaning, and is refused."""

from edgednn.errors import Refusal
from edgednn.readers.dataflow.call import Call, Translation, Value

_WINDOW = "auto_pad dilations kernel_shape pads strides"
_REDUCTION = "axes keepdims noop_with_empty_axes"
_RECURRENCE = "activations clip direction layout"

READ = {
    "AveragePool": f"{_WINDOW} ceil_mode count_include_pad",
    "BatchNormalization": "epsilon training_mode",
    "Cast": "to",
    "Constant": "value value_float value_floats value_int value_ints",
    "ConstantOfShape": "value",
    "Conv": f"{_WINDOW} group",
    "ConvTranspose": f"{_WINDOW} group output_padding output_shape",
    "DequantizeLinear": "axis block_size",
    "Gelu": "approximate",
    "Gemm": "alpha beta transA transB",
    "GRU": f"{_RECURRENCE} linear_before_reset",
    "HardSigmoid": "alpha beta",
    "LayerNormalization": "axis epsilon",
    "LpNormalization": f"{_REDUCTION} axis p",
    "LSTM": f"{_RECURRENCE} input_forget",
    "MaxPool": f"{_WINDOW} ceil_mode",
    "Mod": "fmod",
    "Pad": "mode",
    "QuantizeLinear": "axis block_size output_dtype",
    "Reshape": "allowzero",
    "Resize": "antialias axes coordinate_transformation_mode keep_aspect_ratio_policy mode nearest_mode",
    "RNN": _RECURRENCE,
    "Selu": "alpha gamma",
    "Shape": "end start",
    "Split": "axis num_outputs split",
    "Transpose": "perm",
    **dict.fromkeys(("Concat", "Flatten", "Gather", "LogSoftmax", "Softmax"), "axis"),
    **dict.fromkeys(("DepthToSpace", "SpaceToDepth"), "blocksize mode"),
    **dict.fromkeys(("Elu", "LeakyRelu", "Swish"), "alpha"),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceProd", "ReduceSum"), _REDUCTION),
    **dict.fromkeys(("Squeeze", "Unsqueeze"), "axes"),
}

# These concern only training, the precision of floats, or the types, modes and outputs that are refused anyway.
WITHOUT_EFFECT = {
    "BatchNormalization": "momentum",
    "DequantizeLinear": "output_dtype",
    "Dropout": "ratio seed",
    "MaxPool": "storage_order",
    "QuantizeLinear": "precision saturate",
    "Resize": "cubic_coeff_a exclude_outside extrapolation_value",
    **dict.fromkeys(("Cast", "CastLike"), "round_mode saturate"),
    # The weights tell the size.
    **dict.fromkeys(("GRU", "LSTM", "RNN"), "activation_alpha activation_beta hidden_size"),
    **dict.fromkeys(("LayerNormalization", "Range"), "stash_type"),
}

# The values that an attribute which chooses among meanings can have.
CHOICES = {
    "approximate": ("none", "tanh"),
    "auto_pad": ("", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"),
    "direction": ("forward", "reverse", "bidirectional"),
}


def with_checked_attributes(operator: str, translate: Translation) -> Translation:
    known = {*READ.get(operator, "").split(), *WITHOUT_EFFECT.get(operator, "").split()}

    def checked(call: Call) -> Value | list[Value]:
        unknown = [name for name in call.options if name not in known]
        unknown += [
            f"{name}={call.options[name]!r:.40}"
            for name, values in CHOICES.items()
            if call.options.get(name, values[0]) not in values
        ]
        if unknown:
            raise Refusal(
                f"{operator} has attributes whose effect is unknown ({', '.join(map(str, unknown))})",
                "Export the model with an older opset, or without them.",
            )
        return translate(call)

    return checked
