"""Nested models and shared layers as one list of calls."""

from collections import Counter
from dataclasses import dataclass, replace
from graphlib import TopologicalSorter
from typing import Any

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.readers.keras.network import Arguments, KerasNetwork, LayerEntry, TensorRef, flatten
from edgednn.readers.outline import Endpoint, Outline, SourceOp

# The calls of the nested models that lead to a layer, and then its own.
Calls = tuple[tuple[LayerEntry, Arguments], ...]


@dataclass(frozen=True)
class FlatNetwork:
    """A tensor's key is a `TensorRef` whose name and number of call are unique in the whole model."""

    outline: Outline
    calls: dict[SourceOp, Calls]


def flatten_network(network: KerasNetwork, title: str) -> FlatNetwork:
    leaves = list(network.leaves())
    uses = Counter(step.layer.name for _, step in leaves)
    for parents, step in leaves:
        if uses[step.layer.name] > 1:
            step.layer.name = "/".join(layer.name for layer in (*parents, step.layer))
    inputs = [Endpoint(TensorRef(name, -1, 0), name) for name in network.input_shapes]
    flattener = _Flattener()
    results = flattener.run(network, [port.key for port in inputs], ())
    if not results:
        raise ValueError("the model has no output")
    names = [name for name, _ in network.outputs] or [network.steps[-1].layer.name] * len(results)
    outputs = [
        Endpoint(key, f"{name}:{index}" if names.count(name) > 1 else name)
        for index, (name, key) in enumerate(zip(names, results, strict=True))
    ]

    calls, later = {}, Counter(path[-1][0].layer.name for path in flattener.calls)
    for number, path in enumerate(flattener.calls):
        entry, call = path[-1]
        name = entry.layer.name
        keys = tuple(TensorRef(name, number, index) for index in range(flattener.last_index[number] + 1))
        # Of the calls of a shared layer, the last keeps the plain name.
        later[name] -= 1
        name = f"{name}@{number}" if later[name] else name
        calls[SourceOp(entry.layer.kind, name, tuple(call.tensors), keys, entry.layer.config)] = path
    return FlatNetwork(Outline(title, inputs, outputs, list(calls), flattener.nested), calls)


class _Flattener:
    def __init__(self) -> None:
        self.calls: list[Calls] = []
        self.nested: list[SourceOp] = []
        # For each call, the highest index among the results that are used.
        self.last_index: Counter[int] = Counter()

    def run(self, network: KerasNetwork, inputs: list[Any], parents: Calls) -> list[TensorRef]:
        if network.is_sequential:
            for step in network.steps:
                if step.layer.kind != "InputLayer":
                    inputs = self._call(step, Arguments([inputs], {}), parents)
            return inputs
        results = {(name, 0): [tensor] for name, tensor in zip(network.input_shapes, inputs, strict=True)}
        wiring = network.wiring

        def resolve(tensor: TensorRef) -> TensorRef:
            given: list[TensorRef] = results[tensor.layer, tensor.call]
            if (tensor.layer, tensor.call) not in wiring or wiring[tensor.layer, tensor.call][0].body:
                return given[tensor.index]
            if not 0 <= tensor.index < limits.LAYERS:
                raise ValueError(f"a layer has no output {tensor.index}")
            self.last_index[given[0].call] = max(self.last_index[given[0].call], tensor.index)
            return replace(given[0], index=tensor.index)

        order = TopologicalSorter({key: [(x.layer, x.call) for x in call.tensors] for key, (_, call) in wiring.items()})
        for key in order.static_order():
            if key not in results:
                step, call = wiring[key]
                results[key] = self._call(step, call.map(resolve), parents)
        return [resolve(tensor) for _, tensor in network.outputs]

    def _call(self, step: LayerEntry, call: Arguments, parents: Calls) -> list[TensorRef]:
        if len(self.calls) + len(self.nested) >= limits.LAYERS:
            raise EdgeDNNError(f"The model makes more than {limits.LAYERS:,} calls of layers, which is the limit.")
        if step.body is None:
            self.calls.append((*parents, (step, call)))
            return [TensorRef(step.layer.name, len(self.calls) - 1, 0)]
        inputs = flatten(call.args[:1] or call.kwargs["inputs"])
        outputs = self.run(step.body, inputs, (*parents, (step, call)))
        self.nested.append(SourceOp(step.layer.kind, step.layer.name, tuple(inputs), tuple(outputs)))
        return outputs
