"""The numbers of TensorFlow Lite's flatbuffer schema, version 3, stated once for reading and writing."""

from typing import NamedTuple

IDENTIFIER = b"TFL3"
VERSION = 3

OPERATORS = """
    ADD AVERAGE_POOL_2D CONCATENATION CONV_2D DEPTHWISE_CONV_2D DEPTH_TO_SPACE DEQUANTIZE EMBEDDING_LOOKUP FLOOR
    FULLY_CONNECTED HASHTABLE_LOOKUP L2_NORMALIZATION L2_POOL_2D LOCAL_RESPONSE_NORMALIZATION LOGISTIC LSH_PROJECTION
    LSTM MAX_POOL_2D MUL RELU RELU_N1_TO_1 RELU6 RESHAPE RESIZE_BILINEAR RNN SOFTMAX SPACE_TO_DEPTH SVDF TANH
    CONCAT_EMBEDDINGS SKIP_GRAM CALL CUSTOM EMBEDDING_LOOKUP_SPARSE PAD UNIDIRECTIONAL_SEQUENCE_RNN GATHER
    BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND TRANSPOSE MEAN SUB DIV SQUEEZE UNIDIRECTIONAL_SEQUENCE_LSTM STRIDED_SLICE
    BIDIRECTIONAL_SEQUENCE_RNN EXP TOPK_V2 SPLIT LOG_SOFTMAX DELEGATE BIDIRECTIONAL_SEQUENCE_LSTM CAST PRELU MAXIMUM
    ARG_MAX MINIMUM LESS NEG PADV2 GREATER GREATER_EQUAL LESS_EQUAL SELECT SLICE SIN TRANSPOSE_CONV SPARSE_TO_DENSE
    TILE EXPAND_DIMS EQUAL NOT_EQUAL LOG SUM SQRT RSQRT SHAPE POW ARG_MIN FAKE_QUANT REDUCE_PROD REDUCE_MAX PACK
    LOGICAL_OR ONE_HOT LOGICAL_AND LOGICAL_NOT UNPACK REDUCE_MIN FLOOR_DIV REDUCE_ANY SQUARE ZEROS_LIKE FILL FLOOR_MOD
    RANGE RESIZE_NEAREST_NEIGHBOR LEAKY_RELU SQUARED_DIFFERENCE MIRROR_PAD ABS SPLIT_V UNIQUE CEIL REVERSE_V2 ADD_N
    GATHER_ND COS WHERE RANK ELU REVERSE_SEQUENCE MATRIX_DIAG QUANTIZE MATRIX_SET_DIAG ROUND HARD_SWISH IF WHILE
    NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 SCATTER_ND SELECT_V2 DENSIFY SEGMENT_SUM BATCH_MATMUL
    PLACEHOLDER_FOR_GREATER_OP_CODES CUMSUM CALL_ONCE BROADCAST_TO RFFT2D CONV_3D IMAG REAL COMPLEX_ABS HASHTABLE
    HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE REDUCE_ALL CONV_3D_TRANSPOSE VAR_HANDLE READ_VARIABLE
    ASSIGN_VARIABLE BROADCAST_ARGS RANDOM_STANDARD_NORMAL BUCKETIZE RANDOM_UNIFORM MULTINOMIAL GELU
    DYNAMIC_UPDATE_SLICE RELU_0_TO_1 UNSORTED_SEGMENT_PROD UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_SUM ATAN2
    UNSORTED_SEGMENT_MIN SIGN BITCAST BITWISE_XOR RIGHT_SHIFT STABLEHLO_LOGISTIC STABLEHLO_ADD STABLEHLO_DIVIDE
    STABLEHLO_MULTIPLY STABLEHLO_MAXIMUM STABLEHLO_RESHAPE STABLEHLO_CLAMP STABLEHLO_CONCATENATE
    STABLEHLO_BROADCAST_IN_DIM STABLEHLO_CONVOLUTION STABLEHLO_SLICE STABLEHLO_CUSTOM_CALL STABLEHLO_REDUCE
    STABLEHLO_ABS STABLEHLO_AND STABLEHLO_COSINE STABLEHLO_EXPONENTIAL STABLEHLO_FLOOR STABLEHLO_LOG STABLEHLO_MINIMUM
    STABLEHLO_NEGATE STABLEHLO_OR STABLEHLO_POWER STABLEHLO_REMAINDER STABLEHLO_RSQRT STABLEHLO_SELECT
    STABLEHLO_SUBTRACT STABLEHLO_TANH STABLEHLO_SCATTER STABLEHLO_COMPARE STABLEHLO_CONVERT STABLEHLO_DYNAMIC_SLICE
    STABLEHLO_DYNAMIC_UPDATE_SLICE STABLEHLO_PAD STABLEHLO_IOTA STABLEHLO_DOT_GENERAL STABLEHLO_REDUCE_WINDOW
    STABLEHLO_SORT STABLEHLO_WHILE STABLEHLO_GATHER STABLEHLO_TRANSPOSE DILATE STABLEHLO_RNG_BIT_GENERATOR
    REDUCE_WINDOW STABLEHLO_COMPOSITE STABLEHLO_SHIFT_LEFT STABLEHLO_CBRT STABLEHLO_CASE
""".split()  # noqa: SIM905

TYPES = """
    float32 float16 int32 uint8 int64 string bool int16 complex64 int8 float64 complex128 uint64 resource variant
    uint32 uint16 int4 bfloat16 int2 uint4 float8_e4m3fn float8_e5m2
""".split()  # noqa: SIM905
NUMPY_TYPES = frozenset(name for name in TYPES if name.startswith(("float", "int", "uint", "bool", "complex"))) - {
    "int2", "int4", "uint4", "float8_e4m3fn", "float8_e5m2",
}  # fmt: skip


class Field(NamedTuple):
    """A field of a table. `code` is a `struct` code for a scalar, or OFFSET for a string, a vector or a table."""

    slot: int
    code: str
    default: int = 0


OFFSET = "offset"
Layout = dict[str, Field]


def _layout(fields: str) -> Layout:
    """From "name:code" or "name:code:default" for each slot in turn; a bare name is an offset and "-" skips a slot."""
    layout = {}
    for slot, text in enumerate(fields.split()):
        if text != "-":
            name, code, default = (*text.split(":"), "", "")[:3]
            layout[name] = Field(slot, code or OFFSET, int(default or 0))
    return layout


MODEL = _layout("version:I operator_codes subgraphs description buffers - metadata signatures")
SUBGRAPH = _layout("tensors inputs outputs operators name")
TENSOR = _layout("shape type:B buffer:I name quantization variable:? sparsity shape_signature has_rank:?")
QUANTIZATION = _layout("- - scales zero_points - - axis:i")
SPARSITY = _layout("traversal_order block_map levels")
SPARSE_LEVEL = _layout("compressed:B size:i segments_type:B segments indices_type:B indices")
SPARSE_VECTOR = _layout("values")
SPARSE_VECTOR_TYPES = {1: "<i4", 2: "<u2", 3: "u1"}
OPERATOR = _layout("code:I inputs outputs options_type:B options custom")
OPERATOR_CODE = _layout("short_code:b custom_name version:i:1 code:i")
BUFFER = _layout("data offset:Q size:Q")
METADATA = _layout("name buffer:I")
SIGNATURE = _layout("inputs outputs key - subgraph:I")
NAMED_TENSOR = _layout("name tensor:I")

OPTION_NAMES = {
    "activation": ["NONE", "RELU", "RELU_N1_TO_1", "RELU6", "TANH", "SIGN_BIT"],
    "padding": ["SAME", "VALID"],
    "mirror_mode": ["REFLECT", "SYMMETRIC"],
    "output_type": TYPES,
}

_STRIDES = "padding:B stride_w:i stride_h:i"
_DILATIONS = "dilation_w:i:1 dilation_h:i:1"
# For each operator, its number in the BuiltinOptions union and the fields of that table.
OPTION_LAYOUTS: dict[str, tuple[int, Layout]] = {
    kind: (number, _layout(fields))
    for kinds, number, fields in [
        ("CONV_2D", 1, f"{_STRIDES} activation:B {_DILATIONS}"),
        ("DEPTHWISE_CONV_2D", 2, f"{_STRIDES} depth_multiplier:i activation:B {_DILATIONS}"),
        ("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", 5, f"{_STRIDES} filter_w:i filter_h:i activation:B"),
        ("FULLY_CONNECTED", 8, "activation:B weights_format:B keep_dims:?"),
        ("WHILE", 93, "condition:I body:I"),
        ("SOFTMAX", 9, "beta:f"),
        ("CONCATENATION", 10, "axis:i activation:B"),
        ("ADD", 11, "activation:B"),
        ("L2_NORMALIZATION", 12, "activation:B"),
        ("RESIZE_BILINEAR", 15, "- - align_corners:? half_pixel_centers:?"),
        ("RESHAPE", 17, "new_shape"),
        ("SPACE_TO_DEPTH", 19, "block_size:i"),
        ("MUL", 21, "activation:B"),
        ("GATHER", 23, "axis:i batch_dims:i"),
        ("MEAN SUM REDUCE_MAX REDUCE_MIN REDUCE_PROD REDUCE_ANY REDUCE_ALL", 27, "keep_dims:?"),
        ("SUB", 28, "activation:B"),
        ("DIV", 29, "activation:B"),
        ("SQUEEZE", 30, "squeeze_dims"),
        ("STRIDED_SLICE", 32, "begin_mask:i end_mask:i ellipsis_mask:i new_axis_mask:i shrink_axis_mask:i offset:?"),
        ("SPLIT", 35, "count:i"),
        ("ARG_MAX", 40, "output_type:B"),
        ("TRANSPOSE_CONV", 49, f"{_STRIDES} activation:B"),
        ("SHAPE", 55, "output_type:B"),
        ("ARG_MIN", 57, "output_type:B"),
        ("PACK", 59, "count:i axis:i"),
        ("UNPACK", 64, "count:i axis:i"),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", 71, "activation:B cell_clip:f - time_major:? - diagonal:?"),
        ("RESIZE_NEAREST_NEIGHBOR", 74, "align_corners:? half_pixel_centers:?"),
        ("LEAKY_RELU", 75, "alpha:f"),
        ("MIRROR_PAD", 77, "mirror_mode:B"),
        ("SPLIT_V", 79, "count:i"),
        ("DEPTH_TO_SPACE", 94, "block_size:i"),
        ("BATCH_MATMUL", 101, "adj_x:? adj_y:?"),
        ("GELU", 116, "approximate:?"),
    ]
    for kind in kinds.split()
}
