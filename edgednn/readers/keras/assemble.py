"""Calling a network's layers on graph nodes, and collecting every layer's objections on the way."""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from edgednn.errors import EdgeDNNError, Problem, Refusal, UnsupportedLayers
from edgednn.graph import Graph, Node, compose, ops
from edgednn.part import Part
from edgednn.readers.hints import with_cutting_hint
from edgednn.readers.keras import layers, operations
from edgednn.readers.keras.flattening import FlatNetwork, flatten_network
from edgednn.readers.keras.layer import MALFORMED, KerasLayer
from edgednn.readers.keras.network import Arguments, KerasNetwork, LayerEntry, flatten
from edgednn.readers.outline import Key, Outline, SourceOp
from edgednn.readers.source import ModelFile, Source, with_input_size
from firmware_sim.kernels.windows import Pair


class KerasFile(ModelFile):
    def __init__(self, network: KerasNetwork, attachments: dict[str, bytes], title: str) -> None:
        self._network, self._attachments = network, attachments
        self._flat = flatten_network(network, title)
        self.outline = self._flat.outline

    def translate(self, outline: Outline, input_size: Pair | None) -> Source:
        (port,), title, assembler = outline.inputs, outline.title, _Assembler(self._flat)
        if port.key in self.outline.producers:
            shape = _inner_shape(self._network, self._flat, port.key, outline)
        else:
            shape = self._network.input_shapes[port.name]
            for _, entry in self._network.leaves():
                if entry.layer.kind == "InputLayer":
                    assembler.prepare(entry)
        own = _input(shape, port.name, title, input_size)
        values = assembler.run(outline, own)
        resized = bool(input_size and len(own.shape) == 3 and own.shape[:2] != input_size and not assembler.problems)
        if resized:
            values = assembler.run(outline, _input([None, None, own.shape[2]], port.name, title, input_size), values)
        if assembler.problems:
            at_size = f" at {input_size[0]}x{input_size[1]}" if input_size and resized else ""
            refusal = UnsupportedLayers(f"{title} has layers that cannot be converted{at_size}", assembler.problems)
            raise with_cutting_hint(refusal, outline)
        graph = Graph(tuple(values[port.key] for port in outline.outputs))
        return Source(graph, outline.output_names, format="keras", attachments=self._attachments, resized=resized)


def _inner_shape(network: KerasNetwork, flat: FlatNetwork, key: Key, part: Outline) -> list[Any] | None:
    """What the layers before a tensor make of the input. Those that cannot be read are taken to keep its shape."""
    if recorded := next((flat.calls[step][-1][0].input_shape for step in part.readers[key]), None):
        return recorded
    before = flat.outline.cut(Part(outputs=(flat.outline.name_of(key),)))
    if (shape := network.input_shapes[before.inputs[0].name]) is None:
        return None
    if any(step.operator == "Lambda" and _mentions_resizing(step) for step in before.steps):
        return [None, None, shape[-1]]
    # A size that is still the same for two trial inputs does not depend on those that are open.
    shapes = []
    for trial in (256, 320):
        start = _input([size or trial for size in shape], before.inputs[0].name, before.title, None)
        assembler = _Assembler(flat, skip_unknown=True)
        if key not in (values := assembler.run(before, start)):
            raise UnsupportedLayers(f"The shape at which {before.title} is cut is unknown", assembler.problems)
        shapes.append(values[key].shape)
    return [first if first == second else None for first, second in zip(*shapes, strict=True)]


def _mentions_resizing(step: SourceOp) -> bool:
    """A Lambda's code is never run, but the names that it uses can be read in it."""
    texts = [text for text in flatten(step.options.get("function")) if isinstance(text, str)]
    for text in list(texts):
        with suppress(ValueError):
            texts.append(str(base64.b64decode(text)))
    return any(re.search("resize|crop", text) for text in texts)


def _input(shape: list[Any] | None, name: str, title: str, size: tuple[int, int] | None) -> Node:
    if shape is None:
        raise EdgeDNNError(f"{title} was saved before it had an input shape. Begin it with keras.Input(shape).")
    shape = with_input_size(shape, size)
    if None in shape:
        raise EdgeDNNError(
            f"The input {name!r} of {title} has the open shape {tuple(shape)}, and a microcontroller needs fixed "
            "sizes. Give the input size, as in --input-size 96x96 (1xLENGTH for a sequence), or fix it in keras.Input."
        )
    if not all(type(extent) is int for extent in shape):
        raise ValueError("its input shape is not made of whole numbers")
    try:
        return Node(ops.Input(tuple(shape)), (), name)
    except Refusal as refusal:
        raise UnsupportedLayers(f"{title} cannot be converted", [Problem(name, str(refusal))]) from refusal


class _Assembler:
    def __init__(self, flat: FlatNetwork, skip_unknown: bool = False) -> None:
        self.problems: list[Problem] = []
        self._calls = flat.calls
        self._skip_unknown = skip_unknown
        self._functions: dict[LayerEntry, layers.Function | None] = {}

    @contextmanager
    def _blaming(self, layer: KerasLayer) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems.append(Problem(layer.name, str(refusal)))
        except MALFORMED as error:
            explanation = f"its settings or weights contradict each other ({error!s:.120}). Save the model again."
            self.problems.append(Problem(layer.name, explanation))

    def prepare(self, entry: LayerEntry) -> layers.Function | None:
        if entry not in self._functions:
            self._functions[entry] = (lambda x, **_: x) if self._skip_unknown else None
            with self._blaming(entry.layer):
                self._functions[entry] = _prepare(entry)
        return self._functions[entry]

    def run(self, outline: Outline, start: Node, original: dict[Key, Node] | None = None) -> dict[Key, Node]:
        """Every tensor that follows from the input. `original` holds them at the file's own input size."""
        values = {outline.inputs[0].key: start}
        for step in outline.steps:
            *parents, (entry, call) = self._calls[step]
            for parent, parent_call in parents:
                with self._blaming(parent.layer):
                    _without_call_options(parent.layer, parent_call)
            # Settings and weights need no shapes, so they are checked even where an earlier layer is refused.
            function = self.prepare(entry)
            with self._blaming(entry.layer):
                if not operations.is_operation(entry):
                    call = _without_call_options(entry.layer, call)
                if function and all(key in values for key in step.inputs):
                    call, pooled = call.map(values.__getitem__), original and _still_global(step, original, values)
                    results = flatten(pooled or function(*call.args, **call.kwargs))
                    if not all(isinstance(result, Node) for result in results):
                        raise Refusal("its result does not come from the model's input")
                    values |= zip(step.outputs, results[: len(step.outputs)], strict=True)
        return values


def _still_global(step: SourceOp, original: dict[Key, Node], values: dict[Key, Node]) -> Node | None:
    """A pooling whose window was all of the map is so at any size."""
    pool, x = original[step.outputs[0]].op, step.inputs[0]
    if not isinstance(pool, ops.MaxPool | ops.AveragePool) or pool.window.padded:
        return None
    if pool.window.size != original[x].shape[:2] or original[step.outputs[0]].inputs != (original[x],):
        return None
    return compose.reduce(values[x], step.name, "max" if isinstance(pool, ops.MaxPool) else "mean", (0, 1), True)


def _prepare(step: LayerEntry) -> layers.Function:
    if step.is_custom:
        raise layers.unsupported(f"The custom layer {step.layer.kind}")
    return operations.prepare(step.layer) if operations.is_operation(step) else layers.prepare(step.layer)


def _without_call_options(layer: KerasLayer, call: Arguments) -> Arguments:
    """A layer's call, reduced to its inputs."""
    options = dict(call.kwargs)
    inputs, *positional = call.args or [options.pop("inputs")]
    # Some releases of Keras 3 record training=True for every image-preprocessing layer, and override it in predict().
    heeds_flag = layer.keras_major == 2 or re.search("Dropout|Noise|BatchNorm|Functional|Sequential", layer.kind)
    if options.pop("training", None) and heeds_flag:
        raise Refusal("it is called with training=True, so it never behaves as in inference", "Remove that argument.")
    if any(value is not None for value in flatten([positional, options])):
        raise Refusal(f"it is called with further arguments ({', '.join(options) or 'by position'})", "Remove them.")
    return Arguments([inputs], {})
