"""How closely a compiled model follows its float source, at the outputs and layer by layer."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from edgednn.data import source_input
from edgednn.graph import Graph, Node
from edgednn.graph.logits import up_to_logits
from edgednn.inference.answers import best_classes, vector_classes
from edgednn.inference.model import CompiledModel
from edgednn.manifest import LayerPlace, OutputSpec
from firmware_sim.kernels import Array

# Values of the graph's tensors to work on at once: the largest one for outputs, all of them for a trace.
_CHUNK_VALUES = 2**21
_TRACE_VALUES = 2**24


@dataclass(frozen=True)
class Fidelity:
    """Of one output or layer, over all the samples."""

    name: str
    # 10 log10(sum(float^2) / sum((float - compiled)^2)). Infinite where the two are equal.
    sqnr_db: float
    cosine: float
    largest_error: float
    # Percent of samples with the same best class, for an output that can be read as classes.
    agreement: float | None = None


class ErrorMeter:
    """Sums that give a `Fidelity`, fed batch by batch. Give the `output`, to have agreement counted too."""

    def __init__(self, name: str, output: OutputSpec | None = None) -> None:
        self._name = name
        self._classifier = output if output and vector_classes(output) else None
        self._signal = self._power = self._noise = self._largest = 0.0
        self._samples = self._agreeing = 0

    def add(self, reference: Array, result: Array) -> None:
        exact, rounded = (values.astype(np.float64).ravel() for values in (reference, result))
        error = exact - rounded
        self._signal += float(exact @ exact)
        self._power += float(rounded @ rounded)
        self._noise += float(error @ error)
        self._largest = max(self._largest, float(np.abs(error).max()))
        self._samples += len(reference)
        if output := self._classifier:
            self._agreeing += int((best_classes(reference, output) == best_classes(result, output)).sum())

    def result(self) -> Fidelity:
        if self._noise == 0:
            sqnr, cosine = math.inf, 1.0
        elif not math.isfinite(self._noise) or self._signal == 0:
            sqnr, cosine = -math.inf, 0.0
        else:
            sqnr = 10 * math.log10(self._signal / self._noise)
            product = (self._signal + self._power - self._noise) / 2
            cosine = product / math.sqrt(self._signal * self._power) if self._power else 0.0
        agreement = 100 * self._agreeing / self._samples if self._classifier else None
        return Fidelity(self._name, sqnr, cosine, self._largest, agreement)


def evaluate(graph: Graph, x: Array) -> list[Array]:
    """The float graph's outputs for any number of its inputs, in bounded memory."""
    chunks = _chunks(x, _CHUNK_VALUES // max(node.size for node in graph.nodes))
    return [np.concatenate(parts) for parts in zip(*map(graph.evaluate, chunks), strict=True)]


def compare_outputs(reference: Sequence[Array], model: CompiledModel, samples: Array) -> tuple[Fidelity, ...]:
    """`reference` holds the float outputs for these samples, which are as a dataset gives them."""
    meters = [ErrorMeter(output.name, output) for output in model.outputs]
    for meter, exact, rounded in zip(meters, reference, model.run(samples), strict=True):
        meter.add(exact, rounded)
    return tuple(meter.result() for meter in meters)


def compare_layers(graph: Graph, model: CompiledModel, samples: Array) -> tuple[Fidelity, ...]:
    """Every layer with a place in the compiled file, against the source's graph as it was read, in that graph's order.

    Error is carried forward, so it enters where the SQNR drops.
    """
    graph, _ = up_to_logits(graph)
    names = _placed_nodes(graph, model.layout.layers)
    meters = {node: ErrorMeter(names[node]) for node in graph.nodes if node in names}
    for chunk in _chunks(samples, _TRACE_VALUES // sum(graph_node.size for graph_node in meters or graph.nodes)):
        compiled = model.layer_outputs(chunk)
        for node, exact in graph.values(source_input(model.input, chunk)):
            if node in meters:
                meters[node].add(exact, compiled[names[node]])
    return tuple(meter.result() for meter in meters.values())


def _placed_nodes(graph: Graph, places: Sequence[LayerPlace]) -> dict[Node, str]:
    """A layer's output is the last of its nodes; a reader may have put a change of layout behind it."""
    by_shape = {(node.name, node.shape): node for node in graph.nodes}
    by_size = {(node.name, node.size): node for node in graph.nodes}
    found = (
        by_shape.get((place.name, place.shape)) or by_size.get((place.name, math.prod(place.shape)))
        for place in {place.name: place for place in places}.values()
    )
    return {node: node.name for node in found if node}


def _chunks(samples: Array, size: int) -> Iterator[Array]:
    size = max(1, size)
    return (samples[start : start + size] for start in range(0, len(samples), size))
