"""The graph holds real values, so it cannot compute with integers as such: they wrap, truncate, or are mere codes."""

from collections.abc import Iterator
from dataclasses import replace

from edgednn.readers.outline import Key, Outline, SourceOp

_MOVES = "Concat DepthToSpace Expand Flatten Gather Identity MaxPool Reshape Slice SpaceToDepth Split Squeeze Tile"
_KEEP_VALUES = {*_MOVES.split(), "Transpose", "Unsqueeze"}


def mark_integer_arithmetic(outline: Outline, inputs: set[Key]) -> Iterator[SourceOp]:
    """The steps, with another operator's name for those that do. `inputs` are the model's integer ones."""
    integers, codes = set(inputs), set[Key]()
    for step in outline.steps:
        operands = outline.operands(step)
        nearest = step.operator == "Resize" and step.options.get("mode", "nearest") == "nearest"
        if step.operator == "QuantizeLinear":
            codes.update(step.outputs)
        elif step.operator in _KEEP_VALUES or nearest:
            for kind in (integers, codes):
                kind.update(step.outputs if kind.intersection(operands) else ())
        elif step.operator != "DequantizeLinear" and (
            codes.intersection(operands) or (integers.intersection(operands) and step.operator != "Cast")
        ):
            step = replace(step, operator=f"{step.operator} on integers")
        yield step
