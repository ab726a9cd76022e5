"""Computing a map that is too large for the KPU in bands of rows, which meet again in main memory.

Consecutive banded layers work on one band before the next, so the maps between them never exist in full. Every band
keeps its layer's quantization parameters and weights, and the result is the same to the bit.
"""

from collections.abc import Mapping
from dataclasses import replace

from edgednn.graph import Graph, Node
from edgednn.graph.ops import Concat, Conv, MaxPool, Op
from edgednn.graph.rewrite import instead, rebuild
from edgednn.quantize.contract import Quantized
from edgednn.targets.k210.ops import Band, WeightedSum, is_dense
from edgednn.targets.k210.tiles import Tile, TiledSum
from firmware_sim.kernels.windows import Window

# Bytes that main memory would rather not hold twice, as bands and joined.
_LARGE_MAP = 2**17


def can_split(node: Node) -> bool:
    if len(node.shape) != 3 or is_dense(node) or isinstance(node.op, Tile | TiledSum):
        return False
    if isinstance(node.op, Conv | MaxPool):
        # Otherwise a band could consist of padding alone.
        return max(node.op.window.padding[0]) < node.op.window.span[0]
    return isinstance(node.op, WeightedSum) or (isinstance(node.op, Concat) and node.op.axis == 2)


def stage_around(graph: Graph, node: Node) -> set[Node]:
    """The node, and the neighbours that should share its bands because a large map passes straight between them."""

    def passes(source: Node, reader: Node) -> bool:
        worth = source.size > _LARGE_MAP or isinstance(reader.op, MaxPool)
        return worth and graph.uses(source) == 1 and can_split(source) and can_split(reader)

    stage, waiting = set(), [node]
    while waiting:
        stage.add(member := waiting.pop())
        waiting += [source for source in member.inputs if source not in stage and passes(source, member)]
        waiting += [reader for reader in graph.readers[member] if reader not in stage and passes(member, reader)]
    return stage


class Banded:
    """The quantized graph with each of the given nodes in so many bands."""

    def __init__(self, whole: Quantized, counts: Mapping[Node, int]) -> None:
        self._graph, self._counts = whole.graph, counts
        # For each new node, the one of the whole graph whose values it holds.
        self.origins: dict[Node, Node] = {}
        # The finished bands, which should leave KPU RAM at once.
        self.bands: set[Node] = set()
        self._remade: dict[Node, Node] = {}
        graph = rebuild(whole.graph, self._remake)
        pairs = [(node, self.origins[node]) for node in graph.nodes]
        self.quantized = Quantized(
            graph,
            {node: whole.qparams_of[origin] for node, origin in pairs if origin in whole.qparams_of},
            {node: whole.weights[origin] for node, origin in pairs if origin in whole.weights},
            {node: whole.float_weights[origin] for node, origin in pairs if origin in whole.float_weights},
        )

    def _remake(self, origin: Node, node: Node) -> Node:
        if origin in self._counts and not self._is_inner(origin):
            height = origin.shape[0]
            size = -(-height // self._counts[origin])
            bands = [self._band(origin, range(height)[first : first + size]) for first in range(0, height, size)]
            self.bands.update(bands)
            node = instead(node, Concat(0), *bands)
        self.origins[node], self._remade[origin] = origin, node
        return node

    def _is_inner(self, node: Node) -> bool:
        """Whether its bands go straight to another banded node."""
        if node not in self._counts or self._graph.uses(node) > 1:
            return False
        return any(self._counts.get(reader, 0) >= self._counts[node] for reader in self._graph.readers[node])

    def _band(self, origin: Node, rows: range) -> Node:
        op = origin.op
        if isinstance(op, Conv | MaxPool):
            window, rows = _narrowed(op.window, rows, origin.inputs[0].shape[0])
            op = replace(op, window=window)
        operands = (self._band(x, rows) if self._is_inner(x) else self._cut(x, rows, origin) for x in origin.inputs)
        return self._part_of(origin, origin, op, *operands)

    def _cut(self, source: Node, rows: range, reader: Node) -> Node:
        return self._part_of(source, reader, Band.along(source.shape, 0, rows), self._remade[source])

    def _part_of(self, origin: Node, layer: Node, op: Op, *operands: Node) -> Node:
        node = Node(op, operands, f"{layer.name} (band)", layer.layers)
        self.origins[node] = origin
        return node


def _narrowed(window: Window, outputs: range, height: int) -> tuple[Window, range]:
    """The window that gives just these rows of the result, and the rows that it reads."""
    first = outputs[0] * window.stride[0] - window.padding[0][0]
    stop = first + (len(outputs) - 1) * window.stride[0] + window.span[0]
    padding = max(-first, 0), max(stop - height, 0)
    return replace(window, padding=(padding, window.padding[1])), range(max(first, 0), min(stop, height))
