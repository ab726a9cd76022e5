"""Operator versions, by which an old LiteRT refuses what it would compute wrongly. TFLite Micro ignores them."""

from firmware_sim.formats.tflite.records import Model, Operator

# The version that brought int8, where that is not the first.
_INT8 = {
    **dict.fromkeys(
        """
        ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION DEPTH_TO_SPACE DEQUANTIZE EXP
        GATHER GELU L2_NORMALIZATION LOGISTIC LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL PACK PAD PADV2
        REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SOFTMAX SPACE_TO_BATCH_ND
        SPACE_TO_DEPTH SPLIT SPLIT_V SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH TRANSPOSE TRANSPOSE_CONV UNPACK
        """.split(),  # noqa: SIM905
        2,
    ),
    "CONV_2D": 3,
    "DEPTHWISE_CONV_2D": 3,
    "FULLY_CONNECTED": 4,
}


def operator_version(model: Model, operator: Operator) -> int:
    """The lowest version that has every feature which this operator uses."""
    inputs, options = [model.tensors[number] for number in operator.inputs if number >= 0], operator.options
    int8 = any(tensor.type == "int8" for tensor in inputs)
    features: list[tuple[int, bool]] = []
    match operator.kind, inputs:
        case "CONV_2D", [source, weights, *_]:
            features = [(6, source.shape[3:] != weights.shape[3:])]
        case "DEPTHWISE_CONV_2D", _:
            features = [(2, (options.dilation_h, options.dilation_w) != (1, 1))]
        case "FULLY_CONNECTED", [_, weights, *_]:
            per_channel = weights.quantization is not None and len(weights.quantization.scales) > 1
            features = [(5, options.keep_dims), (6, len(operator.inputs) == 2), (12, per_channel)]
        case "TRANSPOSE_CONV", _:
            features = [(3, len(inputs) == 4), (4, options.activation != "NONE")]
        case "MUL", [left, right]:
            features = [(3, int8 and left.scale * right.scale >= model.tensors[operator.outputs[0]].scale)]
        case "RESIZE_BILINEAR", _:
            features = [(3, options.half_pixel_centers)]
        case "RESIZE_NEAREST_NEIGHBOR", _:
            features = [(3, options.half_pixel_centers or options.align_corners)]
        case "TRANSPOSE" | "STRIDED_SLICE" | "PAD" | "PADV2", [source, *_]:
            features = [(4, len(source.shape) > 4)]
        case "DEQUANTIZE", [source]:
            features = [(3, source.type == "float16")]
        case "BROADCAST_TO", _:
            features = [(2, True), (3, int8)]
    return max([_INT8.get(operator.kind, 1) if int8 else 1] + [version for version, used in features if used])
