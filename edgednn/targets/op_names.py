"""The graph's ops under the names that users know."""

from edgednn.graph import ops

_NAMES: dict[type[ops.Op], str] = {
    ops.Conv: "Convolution",
    ops.Affine: "Normalisation",
    ops.Activate: "Activation",
    ops.PRelu: "PReLU",
    ops.Concat: "Concatenate",
}


def op_name(op: type[ops.Op]) -> str:
    return _NAMES.get(op, op.__name__)
