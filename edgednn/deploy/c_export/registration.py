"""How a MicroMutableOpResolver learns a file's operators."""

from collections.abc import Sequence
from typing import NamedTuple

from edgednn.errors import EdgeDNNError
from firmware_sim.formats.tflite import ABSENT, Model, Operator
from firmware_sim.micro.geometry import CONVOLUTIONS

_BUILT_IN = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND BROADCAST_ARGS
    BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS DEPTH_TO_SPACE DEPTHWISE_CONV_2D DEQUANTIZE DIV
    DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED
    GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG
    LOG_SOFTMAX LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL NEG
    NOT_EQUAL PACK PAD PRELU QUANTIZE READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND SPACE_TO_DEPTH
    SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH TRANSPOSE TRANSPOSE_CONV
    UNPACK VAR_HANDLE WHILE ZEROS_LIKE
"""
_SIGNAL = """
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot Framer Irfft
    OverlapAdd PCAN Rfft Stacker Window
"""
METHODS = {
    **{kind: "Add" + kind.title().replace("_", "") for kind in _BUILT_IN.split()},
    **{f"CUSTOM:Signal{name}": f"Add{name}" for name in _SIGNAL.split()},
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    "CUSTOM:CIRCULAR_BUFFER": "AddCircularBuffer",
    "CUSTOM:TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    "CUSTOM:TFLM_DECODE": "AddDecode",
    "CUSTOM:ethos-u": "AddEthosU",
}
_WEIGHTED = (*CONVOLUTIONS, "FULLY_CONNECTED")
# With CMSIS-NN these have a registration that leaves out the kernels for float, int16 and int4.
_INT8_ONLY = (*_WEIGHTED, "ADD", "MUL", "AVERAGE_POOL_2D", "MAX_POOL_2D", "SOFTMAX")


class Registration(NamedTuple):
    kind: str
    method: str
    int8_only: bool


def registrations(graphs: Sequence[Model]) -> list[Registration]:
    """One for each kind of operator in any of a file's subgraphs. Refuses what TFLite Micro has no kernel for."""
    uses = [(operator.kind, _types(graph, operator)) for graph in graphs for operator in graph.operators]
    lacking = {kind for kind, _ in uses if kind not in METHODS}
    lacking |= {
        f"{kind} on {' and '.join(sorted(types))}"
        for kind, types in uses
        if kind in _WEIGHTED and ("uint8" in types or types > {"float32"})
    }
    if lacking:
        raise EdgeDNNError(
            f"TFLite Micro has no kernel for {', '.join(sorted(lacking))}. "
            "edgednn convert writes a file that it runs, from this one or from the float model."
        )
    mixed = {kind for kind, types in uses if types != {"int8"}}
    return [Registration(kind, METHODS[kind], kind in _INT8_ONLY and kind not in mixed) for kind in sorted(dict(uses))]


def _types(graph: Model, operator: Operator) -> set[str]:
    """Of its values and weights, but not its bias."""
    return {graph.tensors[number].type for number in operator.inputs[:2] + operator.outputs if number != ABSENT}
