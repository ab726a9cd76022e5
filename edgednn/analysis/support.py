"""What can be read and compiled, gathered from the readers' and the targets' own tables."""

from collections.abc import Iterable

from edgednn.readers import onnx, tflite
from edgednn.readers.keras import activations, layers, operations
from edgednn.readers.onnx import opsets
from edgednn.targets import TARGETS
from edgednn.targets.base import Section


def sections(target: str | None = None) -> list[Section]:
    readers = () if target else (_keras(), _other_readers())
    return [*(section for each in TARGETS.chosen(target) for section in each.support()), *readers]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(sorted(names))


def _keras() -> Section:
    functions = {name.replace("_", "") for name in activations.NAMES}
    rows = (
        *((topic, _listed(kinds)) for topic, kinds in layers.LAYERS.items()),
        ("Activation functions", _listed(activations.NAMES)),
        ("Operations on tensors", _listed(operations.OPERATIONS.keys() - functions)),
    )
    notes = (
        "From any format, a log-softmax is read only at an output. The device returns the logits before it.",
        "Files of Keras 2.0 to 2.3 get the bilinear upsampling of TensorFlow 1, and Theano's kernels are flipped. "
        "Version 2.2.4-tf stands for TensorFlow 1.13 to 2.1, and gets the upsampling of 1.15 and later.",
    )
    return Section("reader", "Read from Keras", ("Kind", "Layers"), rows, notes)


def _other_readers() -> Section:
    rows = ((f"ONNX, up to opset {opsets.NEWEST}", _listed(onnx.OPERATORS)), ("TFLite", _listed(tflite.OPERATORS)))
    notes = (
        "Operators of shape arithmetic, such as Shape, Range and Floor, are read where their operands are constant.",
        "So are roots, and also within a LayerNormalization that an exporter has spelled out.",
        f"ONNX opsets before {opsets.OLDEST} are upgraded by onnx's converter. Unknown attributes are refused.",
        "The input's first axis is the batch, unless an operator works across it: then it is part of each sample.",
    )
    return Section("reader", "Read from ONNX and TFLite", ("Format", "Operators"), rows, notes)


def markdown() -> str:
    """The manual's page of supported layers."""
    lines = [
        "# Supported layers",
        "",
        "`edgednn ops` prints these tables, and `edgednn ops --markdown` this page, from the code's own tables.",
        "A model has one input and static shapes.",
        "To check yours, trained or not, run [`edgednn inspect`](commands.md#inspect).",
    ]
    for section in sections():
        table = section.headings, ("---",) * len(section.headings), *section.rows
        lines += ["", f"## {section.title}", "", *(f"| {' | '.join(row)} |" for row in table)]
        lines += ["", *section.notes] if section.notes else []
    return "\n".join(lines)
