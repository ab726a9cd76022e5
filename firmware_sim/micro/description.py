"""What each operator of a .tflite file does and costs, from the file alone."""

from typing import NamedTuple

from firmware_sim.formats.tflite import ABSENT, Model, Operator
from firmware_sim.micro.arena import Arena, Buffer, arena
from firmware_sim.micro.geometry import macs
from firmware_sim.micro.model import MicroModel


class Placement(NamedTuple):
    """A buffer in the arena's head. Without a tensor number it is a kernel's scratch."""

    tensor: int | None
    offset: int
    size: int


class OperatorDescription(NamedTuple):
    """`name` and `shape` are those of its first output; `live` is what occupies the arena while it runs, by offset."""

    number: int
    kind: str
    name: str
    shape: tuple[int, ...]
    macs: int
    weight_bytes: int
    live: tuple[Placement, ...]


class Description(NamedTuple):
    file_bytes: int
    operators: tuple[OperatorDescription, ...]
    arena: Arena


def describe(data: bytes) -> Description:
    """Refuses what `MicroModel` refuses."""
    model = MicroModel(data).file
    layout = arena(model)
    live: list[list[Placement]] = [[] for _ in model.operators]
    placed: list[tuple[Buffer, int]] = sorted(zip(layout.buffers, layout.offsets, strict=True), key=lambda p: p[1])
    for buffer, offset in placed:
        placement = Placement(buffer.tensor, offset, buffer.size)
        for step in range(max(buffer.first, 1), buffer.last + 1):
            live[step - 1].append(placement)
    operators = tuple(
        OperatorDescription(
            number,
            operator.kind,
            model.tensors[operator.outputs[0]].name,
            model.tensors[operator.outputs[0]].shape,
            macs(model, operator),
            _constant_bytes(model, operator),
            tuple(live[number]),
        )
        for number, operator in enumerate(model.operators)
    )
    return Description(len(data), operators, layout)


def _constant_bytes(model: Model, operator: Operator) -> int:
    inputs = (model.tensors[number] for number in set(operator.inputs) - {ABSENT})
    return sum(tensor.nbytes for tensor in inputs if tensor.data is not None)
