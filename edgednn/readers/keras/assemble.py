"""Calling a network's layers on graph nodes, and collecting every layer's objections on the way."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from graphlib import TopologicalSorter
from itertools import count
from pathlib import Path
from typing import Any

from edgednn import limits
from edgednn.errors import EdgeDNNError, Problem, Refusal, UnsupportedLayers
from edgednn.graph import Graph, Node, ops
from edgednn.readers.keras import layers, operations
from edgednn.readers.keras.layer import MALFORMED, KerasLayer
from edgednn.readers.keras.network import Call, LayerEntry, Network, Tensor, flatten

# None stands for what follows a refused layer.
Outputs = list[Node] | None


def assemble(network: Network, path: Path, input_size: tuple[int, int] | None) -> tuple[Graph, tuple[str, ...]]:
    """The graph and the names of its outputs."""
    source = _input(network, path, input_size)
    assembler = _Assembler(network)
    outputs = assembler.run(network, [source])
    if assembler.problems or outputs is None:
        raise UnsupportedLayers(f"{path} has layers that cannot be converted", assembler.problems)
    if not outputs:
        raise ValueError("the model has no output")
    names = [name for name, _ in network.outputs] or [network.steps[-1].layer.name] * len(outputs)
    unique = (f"{name}:{index}" if names.count(name) > 1 else name for index, name in enumerate(names))
    return Graph(tuple(outputs)), tuple(unique)


def _input(network: Network, path: Path, size: tuple[int, int] | None) -> Node:
    if len(network.input_shapes) != 1:
        raise EdgeDNNError(
            f"{path} has {len(network.input_shapes)} inputs ({', '.join(map(repr, network.input_shapes))}), and a "
            "converted model takes one. Join them into one input and slice it inside the model."
        )
    ((name, shape),) = network.input_shapes.items()
    if shape is None:
        raise EdgeDNNError(f"{path} was saved before it had an input shape. Begin it with keras.Input(shape).")
    if size and len(shape) in (2, 3):
        spatial = zip(shape[:-1], size[3 - len(shape) :], strict=True)
        shape = [*(given if own is None else own for own, given in spatial), shape[-1]]
    if None in shape:
        raise EdgeDNNError(
            f"The input {name!r} of {path} has the open shape {tuple(shape)}, and a microcontroller needs fixed sizes. "
            "Give the input size, as in --input-size 96x96 (1xLENGTH for a sequence), or fix it in keras.Input."
        )
    if not all(type(extent) is int for extent in shape):
        raise ValueError("its input shape is not made of whole numbers")
    try:
        return Node(ops.Input(tuple(shape)), (), name)
    except Refusal as refusal:
        raise UnsupportedLayers(f"{path} cannot be converted", [Problem(name, str(refusal))]) from refusal


class _Assembler:
    def __init__(self, network: Network) -> None:
        self.problems: list[Problem] = []
        self._calls = count(1)
        self._functions: dict[LayerEntry, layers.Function] = {}
        leaves = list(network.leaves())
        uses = Counter(step.layer.name for _, step in leaves)
        # Settings and weights need no shapes, so they are checked even where an earlier layer is refused.
        for parents, step in leaves:
            if uses[step.layer.name] > 1:
                step.layer.name = "/".join(layer.name for layer in (*parents, step.layer))
            with self._blaming(step.layer):
                self._functions[step] = _prepare(step)

    @contextmanager
    def _blaming(self, layer: KerasLayer) -> Iterator[None]:
        try:
            yield
        except Refusal as refusal:
            self.problems.append(Problem(layer.name, str(refusal)))
        except MALFORMED as error:
            explanation = f"its settings or weights contradict each other ({error!s:.120}). Save the model again."
            self.problems.append(Problem(layer.name, explanation))

    def run(self, network: Network, inputs: Outputs) -> Outputs:
        if network.is_sequential:
            for step in network.steps:
                inputs = self._apply(step, Call([inputs], {}), is_known=inputs is not None)
            return inputs
        names = network.input_shapes
        given = [None] * len(names) if inputs is None else [[node] for node in inputs]
        results: dict[tuple[str, int], Outputs] = {(name, 0): nodes for name, nodes in zip(names, given, strict=True)}
        wiring = network.wiring
        order = TopologicalSorter({key: [(x.layer, x.call) for x in call.tensors] for key, (_, call) in wiring.items()})
        for key in order.static_order():
            if key not in results:
                step, call = wiring[key]
                is_known = all(results[tensor.layer, tensor.call] is not None for tensor in call.tensors)
                resolved = Call(_resolve(call.args, results), _resolve(call.kwargs, results))
                results[key] = self._apply(step, resolved, is_known)
        outputs: list[Node] = _resolve([tensor for _, tensor in network.outputs], results)
        return outputs if all(outputs) else None

    def _apply(self, step: LayerEntry, call: Call, is_known: bool) -> Outputs:
        if next(self._calls) > limits.LAYERS:
            raise EdgeDNNError(f"The model makes more than {limits.LAYERS:,} calls of layers, which is the limit.")
        with self._blaming(step.layer):
            if not operations.is_operation(step):
                call = _without_call_options(step.layer, call)
            if step.body:
                return self.run(step.body, flatten(call.args) if is_known else None)
            if is_known and step in self._functions:
                outputs = flatten(self._functions[step](*call.args, **call.kwargs))
                if not all(isinstance(output, Node) for output in outputs):
                    raise Refusal("its result does not come from the model's input")
                return outputs
        return None


def _prepare(step: LayerEntry) -> layers.Function:
    if step.is_custom:
        raise layers.unsupported(f"The custom layer {step.layer.kind}")
    return operations.prepare(step.layer) if operations.is_operation(step) else layers.prepare(step.layer)


def _without_call_options(layer: KerasLayer, call: Call) -> Call:
    """A layer's call, reduced to its inputs."""
    options = dict(call.kwargs)
    inputs, *positional = call.args or [options.pop("inputs")]
    # Some releases of Keras 3 record training=True for every image-preprocessing layer, and override it in predict().
    heeds_flag = layer.keras_major == 2 or re.search("Dropout|Noise|BatchNorm|Functional|Sequential", layer.kind)
    if options.pop("training", None) and heeds_flag:
        raise Refusal("it is called with training=True, so it never behaves as in inference", "Remove that argument.")
    if any(value is not None for value in flatten([positional, options])):
        raise Refusal(f"it is called with further arguments ({', '.join(options) or 'by position'})", "Remove them.")
    return Call([inputs], {})


def _resolve(value: Any, results: dict[tuple[str, int], Outputs]) -> Any:
    match value:
        case Tensor(layer, call, index):
            nodes = results[layer, call]
            return nodes and nodes[index]
        case list():
            return [_resolve(item, results) for item in value]
        case dict():
            return {key: _resolve(item, results) for key, item in value.items()}
    return value
