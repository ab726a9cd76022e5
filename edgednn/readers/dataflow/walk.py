"""From a list of operators to a graph, with every problem reported at once."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Literal

import numpy as np

from edgednn import limits
from edgednn.errors import EdgeDNNError, Problem, Refusal, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.layout import View, channels_last, inverse, sample_shape
from edgednn.readers.dataflow.call import Call, Key, SourceOp, Translation, Value, check_size
from edgednn.readers.dataflow.quantization import Quantization
from edgednn.readers.hints import WITHOUT_UNKNOWN_LAYER
from edgednn.readers.source import Source
from firmware_sim.kernels import Array
from firmware_sim.units import byte_size

# What NumPy and Python raise when a damaged file's operands and options do not go together.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError)


@dataclass(frozen=True)
class Port:
    """An input or output of the model. An open size is None."""

    key: Key
    name: str
    shape: tuple[int | None, ...] = ()


@dataclass(frozen=True)
class SourceProgram:
    title: str
    format: Literal["tflite", "onnx"]
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    steps: Sequence[SourceOp]
    operators: Mapping[str, Translation]
    # For operators that users often meet and that have no translation.
    hints: Mapping[str, str]
    # A tensor that is stored in the file, and its scale if it was stored as integers.
    load: Callable[[Key], tuple[Array, Array | None]]
    # Applies whatever the file says about a computed tensor, apart from the operator that computes it.
    finish: Callable[[Key, View, Quantization], View] = lambda key, view, quantization: view


def translate(program: SourceProgram, input_size: tuple[int, int] | None) -> Source:
    if len(program.inputs) != 1:
        names = ", ".join(repr(port.name) for port in program.inputs) or "none"
        raise EdgeDNNError(f"{program.title} has to have one input, but has: {names}. Join them into one tensor.")
    if not program.outputs:
        raise EdgeDNNError(f"{program.title} has no outputs. Export the model again.")
    if len(program.steps) > limits.LAYERS:
        raise EdgeDNNError(f"{program.title} has {len(program.steps):,} operators; the limit is {limits.LAYERS:,}.")

    # Neither format says where an input's channels are. Guess from the shape, then see whether the layers agree.
    shape = program.inputs[0].shape
    first = _looks_channels_first(shape, program.format)
    with np.errstate(all="ignore"):
        graph = _Walk(program, first, input_size).graph()
        if len(shape) > 2 and None not in shape[1:] and _starts_rearranged(graph):
            other = _Walk(program, not first, input_size).graph()
            if _rearrangements(other) < _rearrangements(graph):
                graph, first = other, not first
    return Source(graph, tuple(port.name for port in program.outputs), first, format=program.format)


def _looks_channels_first(shape: tuple[int | None, ...], format: str) -> bool:
    if len(shape) < 3 or shape[1] is None:
        return False
    if shape[-1] is None:
        return True
    return shape[1] <= 4 < shape[-1] if len(shape) == 4 else format == "onnx" and shape[1] == 1


def _starts_rearranged(graph: Graph) -> bool:
    """Whether the input is transposed, or reshaped into another map, before the first layer with weights."""
    early = takewhile(lambda node: not isinstance(node.op, ops.Weighted), graph.nodes)
    return any(isinstance(node.op, ops.Transpose) or _is_new_map(node) for node in early)


def _is_new_map(node: Node) -> bool:
    return isinstance(node.op, ops.Reshape) and len(node.shape) == len(node.inputs[0].shape) == 3


def _rearrangements(graph: Graph) -> tuple[int, int]:
    return sum(isinstance(node.op, ops.Transpose) for node in graph.nodes), sum(map(_is_new_map, graph.nodes))


class _Walk:
    def __init__(self, program: SourceProgram, channels_first: bool, input_size: tuple[int, int] | None) -> None:
        self.program = program
        self.quantization = Quantization()
        self.values: dict[Key, Value] = {}
        self.problems: list[Problem] = []
        # Tensors that are unknown because of a problem already on the list.
        self.lost: set[Key] = set()
        self.constant_bytes = 0
        self.steps, self.wanted = _needed(program)
        (port,) = program.inputs
        self.batch = (port.shape[0] or 1) if len(port.shape) > 1 else 1
        try:
            view = _input(port, channels_first, input_size)
            self.values[port.key] = program.finish(port.key, view, self.quantization)
        except (Refusal, *_MALFORMED) as refusal:
            self.problems.append(Problem(port.name, str(refusal)))
            self.lost.add(port.key)

    def graph(self) -> Graph:
        for step in self.steps:
            try:
                self._run(step)
            except Refusal as refusal:
                self.problems.append(Problem(step.name, str(refusal)))
            except _MALFORMED as error:
                self.problems.append(Problem(step.name, f"this {step.operator} is malformed ({error})."))
            self.lost.update(key for key in step.outputs if key not in self.values)
        outputs = []
        for port in self.program.outputs:
            if isinstance(view := self.values.get(port.key), View):
                outputs.append(view.as_node(sample_shape(view.shape)))
            elif port.key not in self.lost:
                self.problems.append(Problem(port.name, "this output does not depend on the input. Leave it out."))
        if self.problems:
            raise UnsupportedLayers(f"Cannot read {self.program.title}", self.problems)
        return self.quantization.annotate(Graph(tuple(outputs)))

    def _run(self, step: SourceOp) -> None:
        if step.operator not in self.program.operators:
            hint = self.program.hints.get(step.operator, WITHOUT_UNKNOWN_LAYER)
            raise Refusal(f"the operator {step.operator} is not supported", hint)
        if self.lost.intersection(step.inputs):
            return
        inputs = [None if key is None else self._value(key) for key in step.inputs]
        results = self.program.operators[step.operator](Call(step, inputs, self.batch, self.quantization))
        scales = self.quantization.scales
        for key, result in zip(step.outputs, results if isinstance(results, list) else [results], strict=False):
            check_size(result.shape)
            if isinstance(result, View):
                unchanged = any(isinstance(x, View) and x.name == result.name and _alike(x, result) for x in inputs)
                named = result if unchanged else replace(result, name=step.name)
                self.values[key] = self.program.finish(key, named, self.quantization)
            else:
                self.values[key] = constant = np.asarray(result)
                self._count(constant)
                if step.inputs and step.inputs[0] in scales:
                    scales.setdefault(key, scales[step.inputs[0]])
        if unsupported := [key for key in step.outputs if key in self.wanted and key not in self.values]:
            raise Refusal(f"the output {unsupported[0]!r} of {step.operator} is not supported")

    def _value(self, key: Key) -> Value:
        if key not in self.values:
            constant, scale = self.program.load(key)
            self.values[key] = constant
            if scale is not None:
                self.quantization.scales[key] = scale
        # Every use counts, since each may make a copy.
        if not isinstance(value := self.values[key], View):
            self._count(value)
        return value

    def _count(self, constant: Array) -> None:
        self.constant_bytes += constant.nbytes
        if self.constant_bytes > 2 * limits.FILE_BYTES:
            raise EdgeDNNError(f"The constants of {self.program.title} take over {byte_size(2 * limits.FILE_BYTES)}.")


def _alike(first: View, second: View) -> bool:
    return (first.shape, first.loops) == (second.shape, second.loops)


def _input(port: Port, channels_first: bool, input_size: tuple[int, int] | None) -> View:
    rank = len(port.shape)
    order = channels_last(rank) if channels_first else tuple(range(rank))
    shape = [port.shape[axis] for axis in (order[1:] or order)]
    if input_size and len(shape) in (2, 3):
        shape[:-1] = [size or given for size, given in zip(shape[:-1], input_size[3 - len(shape) :], strict=True)]
    sizes = tuple(size for size in shape if size is not None)
    if len(sizes) < len(shape):
        raise Refusal(
            f"its shape {port.shape} leaves more than the batch size open",
            "Give the input size, as in --input-size 96x96, or export the model with a fixed one.",
        )
    check_size(sizes)
    node = Node(ops.Input(sizes), (), port.name)
    return View.of(node).transpose(inverse(order)) if rank > 1 else View.of(node, sizes)


def _needed(program: SourceProgram) -> tuple[list[SourceOp], set[Key]]:
    """The steps and the tensors that the outputs depend on."""
    wanted: set[Key] = {port.key for port in program.outputs}
    steps = []
    for step in reversed(program.steps):
        if wanted.intersection(step.outputs):
            wanted.update(step.inputs)
            steps.append(step)
    return steps[::-1], wanted
