"""Running a float graph on any number of samples, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from edgednn.graph.core import Graph
from firmware_sim.kernels import Array

# Values of the graph's largest tensor to work on at once.
_CHUNK_VALUES = 2**21


def evaluate(graph: Graph, x: Array) -> list[Array]:
    batches = chunks(x, _CHUNK_VALUES // max(node.size for node in graph.nodes))
    return [np.concatenate(parts) for parts in zip(*map(graph.evaluate, batches), strict=True)]


def chunks(samples: Array, size: int) -> Iterator[Array]:
    size = max(1, size)
    return (samples[start : start + size] for start in range(0, len(samples), size))
