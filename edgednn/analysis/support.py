"""What can be read and compiled, gathered from the readers' and the targets' own tables."""

from collections.abc import Iterable
from dataclasses import dataclass

from edgednn.graph import ops
from edgednn.graph.activations import CURVES
from edgednn.readers import onnx, tflite
from edgednn.readers.keras import activations, layers, operations
from edgednn.readers.onnx.operators import OLDEST_OPSET
from edgednn.targets.k210 import support as k210
from edgednn.targets.micro import support as micro

# The graph's names for its ops, where users know them by another.
_OP_NAMES: dict[type[ops.Op], str] = {
    ops.Conv: "Convolution",
    ops.Affine: "Normalisation",
    ops.Activate: "Activation",
    ops.PRelu: "PReLU",
    ops.Concat: "Concatenate",
}
_ACTIVATION_NAMES = {"clip": "relu, relu6, clip", "leaky": "leaky_relu"}


@dataclass(frozen=True)
class Section:
    # "k210", "tflite" (the targets), or "reader".
    topic: str
    title: str
    headings: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    notes: tuple[str, ...] = ()


def sections() -> tuple[Section, ...]:
    return _k210(), _micro(), _micro_activations(), _keras(), _other_readers()


def _name(op: type[ops.Op]) -> str:
    return _OP_NAMES.get(op, op.__name__)


def _k210() -> Section:
    rows = (
        ("" if number else _name(op), row.case, row.runs_on + ", v4" * (row.version == 4), row.how)
        for op, cases in k210.OPS.items()
        for number, row in enumerate(cases)
    )
    legend = '"free" takes no layer of its own. "v4" needs a kmodel v4, which not every firmware loads.'
    return Section("k210", "K210", ("Layer", "Case", "Runs on", "How"), tuple(rows), (legend, *k210.LIMITS))


def _micro() -> Section:
    rows = ((_name(op), row.operators, str(row.axes), row.note) for op, row in micro.OPS.items() if op in k210.OPS)
    note = "Axes is the most that the operator takes, beside the batch."
    return Section("tflite", "TFLite Micro", ("Layer", "Operators", "Axes", "Note"), tuple(rows), (note,))


def _micro_activations() -> Section:
    rows = [(_ACTIVATION_NAMES.get(name, name), row.operators, row.note) for name, row in micro.ACTIVATIONS.items()]
    rows.append((", ".join(name for name in CURVES if name not in micro.ACTIVATIONS), "refused", "no int8 operator"))
    return Section("tflite", "TFLite Micro activations", ("Activation", "Operators", "Note"), tuple(rows))


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _keras() -> Section:
    functions = {name.replace("_", "") for name in activations.NAMES}
    rows = (
        *((topic, _listed(kinds)) for topic, kinds in layers.LAYERS.items()),
        ("Activation functions", _listed(activations.NAMES)),
        ("Operations on tensors", _listed(operations.OPERATIONS.keys() - functions)),
    )
    note = "From any format, a log-softmax is read only at an output. The device returns the logits before it."
    return Section("reader", "Read from Keras", ("Kind", "Layers"), rows, (note,))


def _other_readers() -> Section:
    rows = ((f"ONNX, opset {OLDEST_OPSET} on", _listed(onnx.OPERATORS)), ("TFLite", _listed(tflite.OPERATORS)))
    note = "Operators of shape arithmetic, such as Shape, Range and Floor, are read where their operands are constant."
    return Section("reader", "Read from ONNX and TFLite", ("Format", "Operators"), rows, (note,))


def markdown() -> str:
    """The manual's page of supported layers."""
    lines = [
        "# Supported layers",
        "",
        "`edgednn ops` prints these tables, and `edgednn ops --markdown` this page, from the code's own tables.",
        "A model has one input and static shapes. To check yours, trained or not, run [`edgednn inspect`](inspect.md).",
    ]
    for section in sections():
        table = section.headings, ("---",) * len(section.headings), *section.rows
        lines += ["", f"## {section.title}", "", *(f"| {' | '.join(row)} |" for row in table)]
        lines += ["", *section.notes] if section.notes else []
    return "\n".join(lines)
