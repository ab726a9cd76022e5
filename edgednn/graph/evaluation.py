"""Running a float graph on any number of samples, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from edgednn.graph.core import Graph
from edgednn.graph.ops import Weighted
from firmware_sim.kernels import Array

# Values of the graph's largest tensor that stay in the cache.
_CHUNK_VALUES = 2**19


def evaluate(graph: Graph, x: Array) -> list[Array]:
    batches = chunks(x, chunk_size(graph))
    return [np.concatenate(parts) for parts in zip(*map(graph.evaluate, batches), strict=True)]


def chunk_size(graph: Graph) -> int:
    """Samples to work on at once. Each chunk reads all weights anew, so large layers call for large chunks."""
    weights = max((node.op.weights.size for node in graph.nodes if isinstance(node.op, Weighted)), default=0)
    return max(max(_CHUNK_VALUES, weights // 8) // max(node.size for node in graph.nodes), 1)


def chunks(samples: Array, size: int) -> Iterator[Array]:
    size = max(1, size)
    return (samples[start : start + size] for start in range(0, len(samples), size))
