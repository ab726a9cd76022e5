"""What the compiler does with each op, and where it stops. The tests compile an example of every row."""

from dataclasses import dataclass
from typing import Literal

from edgednn.graph import ops
from edgednn.targets.base import Section
from edgednn.targets.k210.layers import MOST_DENSE_INPUTS
from edgednn.targets.k210.limits import MAIN_RAM_BYTES
from edgednn.targets.k210.precision import MOST_FLOAT_WEIGHTS
from edgednn.targets.k210.tiles import MOST_EXACT_CHANNELS
from edgednn.targets.k210.v3 import MOST_ROWS
from edgednn.targets.op_names import op_name
from firmware_sim.formats import kpu


@dataclass(frozen=True)
class Support:
    case: str
    # Moving a tensor in and out of the KPU does not count. "free" takes no layer of its own.
    runs_on: Literal["KPU", "CPU", "both", "free", "refused"]
    how: str = ""
    # The oldest kmodel that can express it.
    version: Literal[3, 4] = 3


_ANY = "any"
_SUM = "a 1x1 layer over both maps"
_EXTREME = (Support(_ANY, "KPU", "two sums, the first under a ReLU"),)

OPS: dict[type[ops.Op], tuple[Support, ...]] = {
    ops.Conv: (
        Support("1x1 or 3x3, depthwise too", "KPU"),
        Support("stride 2", "KPU", "at stride 1, then subsampled; cheapest unpadded after ZeroPadding2D(1)"),
        Support("other strides", "both", "computed at stride 1; the CPU picks the pixels"),
        Support("larger, rectangular or dilated", "KPU", "shifted copies of the input under one layer"),
        Support("groups, depth multiplier", "KPU", "block-diagonal layers"),
        Support(f"over {kpu.MAX_CHANNELS:,} channels", "KPU", "in parts"),
        Support(f"1-D, up to {kpu.MAX_WIDTH} long", "KPU"),
        Support("1-D and longer", "both", "folded into overlapping rows"),
        Support(f"depthwise beyond 3x3, over {MOST_EXACT_CHANNELS} channels", "KPU", "a sum of 3x3 tiles"),
        Support(f"input image over {kpu.MAX_HEIGHT} high", "KPU", "in bands of rows", 4),
        Support(f"map over {kpu.MAX_WIDTH} wide", "refused", "use a smaller input"),
    ),
    ops.Dense: (
        Support("any width", "KPU", f"as a convolution; in parts beyond {MOST_DENSE_INPUTS:,} inputs"),
        Support(f"last layer, up to {MOST_FLOAT_WEIGHTS:,} weights", "CPU", "kept in float"),
    ),
    ops.MatMul: (Support("of two tensors, as in attention", "CPU", "in float", 4),),
    ops.Affine: (
        Support("after a convolution or dense layer", "free", "folded into its weights"),
        Support("elsewhere", "KPU", "a depthwise 1x1 layer"),
    ),
    ops.Activate: (
        Support("after a convolution, dense layer or sum", "free", "in that layer's activation table"),
        Support("elsewhere", "KPU", "a depthwise 1x1 layer"),
        Support("sigmoid at an output", "CPU", "in float"),
    ),
    ops.PRelu: (Support(_ANY, "KPU", "two ReLUs and a sum"),),
    ops.Add: (Support(_ANY, "KPU", _SUM),),
    ops.Subtract: (Support(_ANY, "KPU", _SUM),),
    ops.Multiply: (
        Support(
            "by a gate for each channel, as in squeeze-and-excite", "both", "the CPU spreads the gate over the map"
        ),
        Support("of other tensors", "CPU", version=4),
    ),
    ops.Maximum: _EXTREME,
    ops.Minimum: _EXTREME,
    ops.MaxPool: (
        Support("2x2 or 4x4 after a convolution", "free", "in that layer, if the result is at least 4x4"),
        Support("2x2 or 4x4 elsewhere", "KPU"),
        Support("3x3 at stride 1 or 2", "KPU", "two 2x2 pools, if the result is at least 4x4"),
        Support("5x5 at stride 1, padded by 2", "KPU", "two 3x3 pools"),
        Support("other windows", "CPU"),
        Support("dilated", "CPU", version=4),
    ),
    ops.AveragePool: (
        Support("up to 3x3, not padded", "KPU", "a depthwise layer"),
        Support("global, or other windows", "CPU", "in float"),
    ),
    ops.Softmax: (
        Support(f"up to {MOST_ROWS} rows", "CPU", "in float; needs v4 if many logits can all be very low"),
        Support("more rows", "CPU", "in float", 4),
    ),
    ops.L2Normalize: (
        Support(f"up to {MOST_ROWS} rows", "CPU", "in float"),
        Support("more rows", "CPU", "in float", 4),
    ),
    ops.Reshape: (
        Support("before a dense layer", "free"),
        Support("elsewhere", "CPU", "reorders the bytes; needs v4 if in very many pieces"),
    ),
    ops.Transpose: (Support(_ANY, "CPU", "reorders the bytes; needs v4 if in very many pieces"),),
    ops.Concat: (
        Support("of channels", "free", "the maps lie side by side; some need a copy"),
        Support("other axes", "CPU"),
    ),
    ops.Pad: (
        Support("before a convolution", "free"),
        Support("of channels", "KPU", "a layer of zeros beside the map"),
        Support("of rows and columns elsewhere", "CPU"),
    ),
    ops.Slice: (Support("forwards", "free", "the next layer reads less"), Support("backwards", "CPU")),
    ops.DepthToSpace: (Support(_ANY, "CPU", "also ends a transposed convolution"),),
    ops.Resize: (
        Support("nearest, by a whole factor", "CPU"),
        Support("bilinear, by a whole factor", "both", "nearest, then a box filter"),
        Support("bilinear from corner or origin", "CPU", "in float", 4),
        Support("bilinear, down by an even factor", "KPU", "a strided box filter"),
        Support(
            "between pixel centres, by a fraction", "both", "a dense layer along each axis; needs v4 on larger maps"
        ),
    ),
}

_NOTES = (
    '"free" takes no layer of its own. "v4" needs a kmodel v4, which not every firmware loads.',
    f"A layer's input and output share {kpu.RAM_BYTES >> 20} MiB of KPU RAM. Larger maps are computed in bands, and "
    f"maps that only wait move to main memory, of which a model may ask {MAIN_RAM_BYTES >> 20} MiB at most.",
    f"A layer's activation is a table of up to {kpu.SEGMENTS - 1} line segments, so any curve runs on the KPU.",
)


def table(topic: str, title: str) -> Section:
    rows = (
        ("" if number else op_name(op), row.case, row.runs_on + ", v4" * (row.version == 4), row.how)
        for op, cases in OPS.items()
        for number, row in enumerate(cases)
    )
    return Section(topic, title, ("Layer", "Case", "Runs on", "How"), tuple(rows), _NOTES)
