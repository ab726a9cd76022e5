"""One float pass over the samples, which notes all that the later steps need to know of the float model."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from edgednn import progress
from edgednn.graph import Graph, Node
from edgednn.graph.activations import LINEAR
from edgednn.graph.evaluation import chunk_size
from edgednn.graph.ops import Activate, Elementwise, Move, Weighted
from firmware_sim.kernels import Array

# Sizes in tensor elements. The regression holds all its samples at once.
_REGRESSED = 2**23
_CALIBRATED = 2**25
_PROBED, _ALL_PROBED = 2**19, 2**26

Activated = Weighted | Elementwise | Activate


@dataclass(frozen=True, eq=False)
class Probe:
    """A weighted layer's float results before the activation, at some pixels of each regression sample."""

    pixels: Array  # [samples, count], as indices into the flattened map
    results: Array  # [samples, count, outputs]


@dataclass(frozen=True, eq=False)
class CalibrationStats:
    # For every node but the moves, before its activation: [2, samples, channels], as minus the least and the greatest.
    extremes: Mapping[Node, Array]
    # The samples of the weights' regression, in chunks.
    chunks: list[Array]
    probes: Mapping[Node, Probe]


def useful_samples(graph: Graph) -> int:
    """The most samples that the quantizer looks at. More would cost time and change little."""
    return int(np.clip(_CALIBRATED // sum(node.size for node in graph.nodes), 100, 512))


def calibrate(graph: Graph, samples: Array) -> CalibrationStats:
    # The order is random because samples often come sorted by class, and only the first may reach the regression.
    random = np.random.default_rng(0)
    order = random.permutation(len(samples))[: useful_samples(graph)]
    largest = max(node.size for node in graph.nodes)
    regressed = min(len(order), max(_REGRESSED // largest, 4))
    step = chunk_size(graph)
    starts = [*range(0, regressed, step), *range(regressed, len(order), step)]

    layers = [node for node in graph.nodes if isinstance(node.op, Weighted)]
    # Fewer only for a network of over 32,768 channels, whose probes would outweigh it.
    least_rows = min(2048, _ALL_PROBED // sum((node.shape[-1] for node in layers), 1))
    probes = {node: _place_probe(node, regressed, least_rows, random) for node in layers}
    extremes: dict[Node, list[Array]] = defaultdict(list)
    linear = {node: replace(node.op, activation=LINEAR) for node in graph.nodes if isinstance(node.op, Activated)}

    def observe(chunk: Array, rows: slice | None) -> None:
        def evaluate(node: Node, operands: list[Array]) -> Array:
            value = linear.get(node, node.op).evaluate(*operands)
            if not isinstance(node.op, Move):
                extremes[node].append(np.array([-_per_channel(np.minimum, value), _per_channel(np.maximum, value)]))
            if rows and node in probes:
                flat = value.reshape(len(value), -1, node.shape[-1])
                probes[node].results[rows] = flat[np.arange(len(flat))[:, None], probes[node].pixels[rows]]
            return node.activation(value)

        # An overflow is reported later, by the name of its layer.
        with np.errstate(all="ignore"):
            deque(graph.walk(chunk, evaluate), maxlen=0)

    chunks = []
    for start, indices in progress.track(list(zip(starts, np.split(order, starts[1:]), strict=True)), "Calibrating"):
        chunk = np.asarray(samples[indices], np.float32)
        rows = slice(start, start + len(chunk)) if start < regressed else None
        if rows:
            chunks.append(chunk)
        observe(chunk, rows)
    return CalibrationStats({node: np.concatenate(parts, axis=1) for node, parts in extremes.items()}, chunks, probes)


def _place_probe(node: Node, samples: int, least_rows: int, random: np.random.Generator) -> Probe:
    outputs = node.shape[-1]
    area = node.size // outputs
    inputs = math.prod(node.op_as(Weighted).weights.shape[:-2]) * node.inputs[0].shape[-1]
    rows = min(int(np.clip(_PROBED // outputs, max(least_rows, 1), 32768)), max(_REGRESSED // inputs, 1))
    count = min(area, -(-rows // samples))
    # One pixel from each of `count` equal stretches of the map.
    edges = np.arange(count + 1) * area // count
    pixels = random.integers(edges[:-1], edges[1:], (samples, count))
    return Probe(pixels, np.empty((samples, count, outputs), np.float32))


def _per_channel(extreme: np.ufunc, value: Array) -> Array:
    """Reduces the outermost axis first, which gives NumPy long runs to work on."""
    while value.ndim > 2:
        value = extreme.reduce(value, axis=1)
    return value
