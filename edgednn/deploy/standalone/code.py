"""A program in C's terms: a function for each layer, and a pointer for each tensor."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from edgednn.deploy.c_export import syntax
from edgednn.targets.micro.standalone import Program
from edgednn.targets.micro.standalone.layers import Layer, RowLayer, Weighted
from edgednn.targets.micro.standalone.loops import Loop
from edgednn.targets.micro.standalone.schedule import Stage
from edgednn.targets.micro.standalone.weights import Filters, packed
from firmware_sim.formats.tflite import Model, Tensor
from firmware_sim.kernels import Array

_NUMBERS_PER_LINE = 24
_NAME_SHOWN = 60


@dataclass(frozen=True)
class Function:
    layer: Layer
    name: str
    summary: str
    output: Tensor
    # These two have an entry for each input and then one for the output. A tensor that is stored whole has no ring.
    types: list[str]
    rings: list[int | None]
    # What it is called with, but for the rows.
    arguments: list[str]

    @property
    def by_rows(self) -> bool:
        return isinstance(self.layer, RowLayer)

    @property
    def inputs(self) -> list[str]:
        return ["input", "other", *(f"input_{n}" for n in range(2, len(self.layer.inputs)))][: len(self.layer.inputs)]

    @property
    def parameters(self) -> list[str]:
        inputs = (f"const {kind} *{name}" for kind, name in zip(self.types, self.inputs, strict=False))
        scratch, rows = ["uint32_t *columns"] * bool(self.layer.scratch_bytes), ["int top", "int bottom"] * self.by_rows
        return [*inputs, f"{self.types[-1]} *output", *scratch, *rows]

    @cached_property
    def filters(self) -> Filters:
        assert isinstance(self.layer, Weighted)
        return packed(self.layer)


class Code:
    def __init__(self, model: Model, program: Program) -> None:
        self._model, self._places, self.network = model, program.places, program.network
        self.stages = [
            (stage, [self._function(layer, stage, scratch.offset) for layer in stage.layers])
            for stage, scratch in zip(program.stages, program.scratch, strict=True)
        ]
        self.functions = [function for _, functions in self.stages for function in functions]
        self.kernels = sorted({layer.kernel for layer in self.network.layers})

    @property
    def constants(self) -> dict[int, Array]:
        read = ((number, self.network.tensors[number].data) for number in self.network.readers())
        return {number: data for number, data in read if data is not None}

    @property
    def has_slow_gains(self) -> bool:
        return any(f.filters.slow_channels for f in self.functions if isinstance(f.layer, Weighted))

    def pointer(self, tensor: int, kind: str) -> str:
        if tensor in self._places:
            return f"AT({kind}, {self._places[tensor].offset})"
        return f"(const {kind} *)constant_{tensor}"

    def _function(self, layer: Layer, stage: Stage, scratch: int) -> Function:
        numbers, operators = (*layer.inputs, layer.output), [self._model.operators[n] for n in layer.operators]
        tensors = [self.network.tensors[number] for number in numbers]
        types = [syntax.type_name(np.dtype(tensor.type)) for tensor in tensors]
        parts = [f" + n * {tensor.size // layer.batch}" * (layer.batch > 1) for tensor in tensors]
        arguments = [self.pointer(n, kind) + part for n, kind, part in zip(numbers, types, parts, strict=True)]
        arguments += [f"AT(uint32_t, {scratch})"] * bool(layer.scratch_bytes)
        name = f"{operators[0].kind.lower()}_{layer.operators[0]}"
        if len(operators[0].outputs) > 1:
            name += f"_{operators[0].outputs.index(layer.output)}"
        kinds, shape = " with ".join(operator.kind for operator in operators), "x".join(map(str, tensors[-1].shape))
        summary = f"{kinds} to {shape or 'a scalar'}: {syntax.text(tensors[-1].name.partition(';')[0][-_NAME_SHOWN:])}"
        return Function(layer, name, summary, tensors[-1], types, [stage.rings.get(n) for n in numbers], arguments)


def index(loops: Sequence[Loop], letter: str, tensor: int, offset: int = 0) -> str:
    """The element of one of the loops' tensors that their counters have reached. Those are `letter` and a number."""
    strides = ((f"{letter}{depth}", loop.strides[tensor]) for depth, loop in enumerate(loops))
    terms = [counter if stride == 1 else f"{stride} * {counter}" for counter, stride in strides if stride]
    return " + ".join([str(offset)] * (offset != 0 or not terms) + terms).replace("+ -", "- ")


def entries(values: Sequence[int]) -> str:
    """The inside of an array's braces, tightly."""
    starts = range(0, len(values), _NUMBERS_PER_LINE)
    return "\n".join(f"    {','.join(map(str, values[start : start + _NUMBERS_PER_LINE]))}," for start in starts)
