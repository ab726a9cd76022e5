"""From a list of operators to a graph, with every problem reported at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import takewhile
from typing import Literal

import numpy as np

from edgednn import limits
from edgednn.errors import EdgeDNNError, Problem, Refusal, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.graph.layout import View, channels_last, inverse, sample_shape
from edgednn.readers.dataflow import layer_norm
from edgednn.readers.dataflow.batch import AcrossSamples
from edgednn.readers.dataflow.call import Call, Translation, Value, check_size
from edgednn.readers.dataflow.quantization import SourceScales
from edgednn.readers.dataflow.resizing import OriginalSizes
from edgednn.readers.hints import WITHOUT_UNKNOWN_LAYER, with_cutting_hint
from edgednn.readers.outline import Endpoint, Key, Outline, SourceOp
from edgednn.readers.source import ModelFile, Source, with_input_size
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair
from firmware_sim.units import byte_size

# What NumPy and Python raise when a damaged file's operands and options do not go together.
_MALFORMED = (ValueError, TypeError, LookupError, ArithmeticError)


# With the batch. An open size is None.
OpenShape = tuple[int | None, ...]


@dataclass
class SourceProgram(ModelFile):
    outline: Outline
    format: Literal["tflite", "onnx"]
    # Of the tensor that is to be the input.
    shape: Callable[[Endpoint], OpenShape]
    operators: Mapping[str, Translation]
    # For operators that users often meet and that have no translation.
    hints: Mapping[str, str]
    # A tensor that is stored in the file, and its scale if it was stored as integers.
    load: Callable[[Key], tuple[Array, Array | None]]
    properties: Mapping[str, str] = field(default_factory=dict)
    # Applies whatever the file says about a computed tensor, apart from the operator that computes it.
    finish: Callable[[Key, View, SourceScales], View] = lambda key, view, quantization: view

    def __post_init__(self) -> None:
        title, count = self.outline.title, len(self.outline.steps)
        if not self.outline.outputs:
            raise EdgeDNNError(f"{title} has no outputs. Export the model again.")
        if count > limits.LAYERS:
            raise EdgeDNNError(f"{title} has {count:,} operators; the limit is {limits.LAYERS:,}.")
        self.outline = layer_norm.fuse_layer_norms(self.outline)
        self.operators = {**self.operators, layer_norm.FUSED: layer_norm.translate_fused}

    @np.errstate(all="ignore")
    def translate(self, outline: Outline, input_size: Pair | None) -> Source:
        shape = self.shape(outline.inputs[0])
        try:
            walk = self._best_walk(outline, shape, input_size, has_batch=True)
        except AcrossSamples:
            walk = self._best_walk(outline, (1, *shape), input_size, has_batch=False)
        graph, entry = walk.graph, walk.entry
        if resized := bool(input_size and len(graph.input.shape) == 3 and graph.input.shape[:2] != input_size):
            batch, second, _, last = entry.shape
            opened = (batch, second, None, None) if entry.channels_first else (batch, None, None, last)
            graph = _Walk(self, outline, replace(entry, shape=opened), input_size, original=walk).graph
        names, first = outline.output_names, entry.channels_first
        return Source(graph, names, first, format=self.format, resized=resized, properties=self.properties)

    def _best_walk(self, outline: Outline, shape: OpenShape, input_size: Pair | None, has_batch: bool) -> "_Walk":
        """Neither format says where an input's channels are, so see whether the layers agree with a guess."""
        first = _looks_channels_first(shape, self.format)
        walk = _Walk(self, outline, _Entry(shape, first, has_batch), input_size)
        if _starts_rearranged(walk.graph) and len(shape) > 2 and None not in shape[1:]:
            other = _Walk(self, outline, _Entry(shape, not first, has_batch), input_size)
            return min(walk, other, key=lambda each: _rearrangements(each.graph))
        return walk


@dataclass(frozen=True)
class _Entry:
    """How the file's input is taken."""

    shape: OpenShape
    channels_first: bool
    # If not, the first axis of the shape is ours.
    has_batch: bool


def _looks_channels_first(shape: OpenShape, format: str) -> bool:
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
    """`original` is the walk at the file's own input size, if this one is at another."""

    def __init__(
        self,
        program: SourceProgram,
        outline: Outline,
        entry: _Entry,
        input_size: Pair | None,
        original: "_Walk | None" = None,
    ) -> None:
        self.program, self.outline, self.entry, self.original = program, outline, entry, original
        self.maps: dict[Pair, Pair] = {}
        self.title = f"{outline.title} at {input_size[0]}x{input_size[1]}" if original and input_size else outline.title
        self.quantization = SourceScales()
        self.values: dict[Key, Value] = {}
        self.problems: list[Problem] = []
        # Tensors that are unknown because of a problem already on the list.
        self.lost: set[Key] = set()
        self.constant_bytes = 0
        self.wanted = {port.key for port in outline.outputs}.union(*(step.inputs for step in outline.steps))
        (port,) = outline.inputs
        self.batch = entry.shape[0] if len(entry.shape) > 1 else 1
        try:
            view = _input(port.name, entry, input_size)
            self._store(port.key, view if entry.has_batch else view.reshape(view.shape[1:]))
        except (Refusal, *_MALFORMED) as refusal:
            self.problems.append(Problem(port.name, str(refusal)))
            self.lost.add(port.key)

    @cached_property
    def graph(self) -> Graph:
        for step in self.outline.steps:
            try:
                self._run(step)
            except AcrossSamples:
                raise
            except Refusal as refusal:
                self.problems.append(Problem(step.name, str(refusal)))
            except _MALFORMED as error:
                self.problems.append(Problem(step.name, f"this {step.operator} is malformed ({error})."))
            self.lost.update(key for key in step.outputs if key not in self.values)
        outputs = []
        for port in self.outline.outputs:
            if isinstance(view := self.values.get(port.key), View):
                outputs.append(view.as_node(sample_shape(view.shape)))
            elif port.key not in self.lost:
                self.problems.append(Problem(port.name, "this output does not depend on the input. Leave it out."))
        if self.problems:
            raise with_cutting_hint(UnsupportedLayers(f"Cannot read {self.title}", self.problems), self.outline)
        return self.quantization.annotate(Graph(tuple(outputs)))

    def _run(self, step: SourceOp) -> None:
        if step.operator not in self.program.operators:
            hint = self.program.hints.get(step.operator, WITHOUT_UNKNOWN_LAYER)
            raise Refusal(f"the operator {step.operator} is not supported", hint)
        if self.lost.intersection(step.inputs):
            return
        inputs = [None if key is None else self._value(key) for key in step.inputs]
        call = Call(step, inputs, self.quantization, self._original(step))
        results = self.program.operators[step.operator](call)
        scales = self.quantization.scales
        for key, result in zip(step.outputs, results if isinstance(results, list) else [results], strict=False):
            check_size(result.shape)
            if isinstance(result, View):
                unchanged = any(isinstance(x, View) and x.name == result.name and _alike(x, result) for x in inputs)
                self._store(key, result if unchanged else replace(result, name=step.name))
            else:
                self.values[key] = constant = np.asarray(result)
                self._count(constant)
                if step.inputs and step.inputs[0] in scales:
                    scales.setdefault(key, scales[step.inputs[0]])
        if unsupported := [key for key in step.outputs if key in self.wanted and key not in self.values]:
            raise Refusal(f"the output {unsupported[0]!r} of {step.operator} is not supported")

    def _store(self, key: Key, view: View) -> None:
        self.values[key] = replace(self.program.finish(key, view, self.quantization), batch=self.batch)
        if self.original and isinstance(view.node.op, ops.Input | ops.Conv | ops.MaxPool | ops.AveragePool):
            then = self.original.values[key]
            if isinstance(then, View) and len(old := then.node.shape) == len(new := view.node.shape) == 3:
                self.maps.setdefault((old[0], old[1]), (new[0], new[1]))

    def _original(self, step: SourceOp) -> OriginalSizes | None:
        if not (self.original and (operands := self.outline.operands(step))):
            return None
        return OriginalSizes(
            self.original.values[operands[0]].shape, self.original.values[step.outputs[0]].shape, self.maps
        )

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
            raise EdgeDNNError(f"The constants of {self.title} take over {byte_size(2 * limits.FILE_BYTES)}.")


def _alike(first: View, second: View) -> bool:
    return (first.shape, first.loops) == (second.shape, second.loops)


def _input(name: str, entry: _Entry, input_size: tuple[int, int] | None) -> View:
    declared, rank = entry.shape, len(entry.shape)
    order = channels_last(rank) if entry.channels_first else tuple(range(rank))
    shape = with_input_size([declared[axis] for axis in (order[1:] or order)], input_size)
    sizes = tuple(size for size in shape if size is not None)
    if len(sizes) < len(shape) and not entry.has_batch:
        raise Refusal(
            f"its shape {declared[1:]} is open, and the first axis is no batch, as the model works across it",
            "Give its length, as in --input-size 1x50, or export the model with a fixed one.",
        )
    if len(sizes) < len(shape):
        raise Refusal(
            f"its shape {declared} leaves more than the batch size open",
            "Give the input size, as in --input-size 96x96, or export the model with a fixed one.",
        )
    check_size(sizes)
    node = Node(ops.Input(sizes), (), name)
    return View.of(node).transpose(inverse(order)) if rank > 1 else View.of(node, sizes)
