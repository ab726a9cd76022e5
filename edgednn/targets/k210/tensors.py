"""Where each node's value lives, and moving it to where a reader needs it."""

from collections.abc import Set

from edgednn.graph import Node
from edgednn.quantize.contract import Quantized
from edgednn.targets.k210 import packed
from edgednn.targets.k210.convolution import Convolver
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.maps import MapView, as_map
from edgednn.targets.k210.packed import Packed
from edgednn.targets.k210.program import Span


class Tensors:
    """A value lies in KPU RAM as a `MapView`, in main memory as `Packed`, or in both."""

    def __init__(self, quantized: Quantized, cpu: Cpu, spilled: Set[Node]) -> None:
        self.quantized, self.qparams_of = quantized, quantized.qparams_of
        self.cpu, self.kpu = cpu, Convolver(cpu)
        # These wait in main memory, to leave room in KPU RAM.
        self.spilled = spilled
        # The file's input, where a front end makes the graph's from it.
        self.samples: Span | None = None
        # Where each value was computed, and its copy on the other side.
        self.values: dict[Node, MapView | Packed] = {}
        self._moved: dict[Node, MapView | Packed] = {}

    def on_kpu(self, node: Node) -> bool:
        return isinstance(self.values[node], MapView)

    def views(self) -> list[tuple[Node, MapView]]:
        return [
            (node, view) for node, view in (*self.values.items(), *self._moved.items()) if isinstance(view, MapView)
        ]

    def view(self, node: Node) -> MapView:
        value = self._moved.get(node) if isinstance(self.values[node], Packed) else self.values[node]
        if not isinstance(value, MapView) or node in self.spilled:
            value = self.kpu.upload_planes(self.planes(node), as_map(node.shape), self.qparams_of[node].zero_point)
            if node not in self.spilled:
                self._moved[node] = value
        return value

    def packed(self, node: Node) -> Packed:
        value = self.values[node]
        if isinstance(value, MapView):
            if node not in self._moved:
                self._moved[node] = Packed(self.kpu.download(self.kpu.subsample(value)), node.shape)
            value = self._moved[node]
        assert isinstance(value, Packed)
        return value

    def planes(self, node: Node) -> Span:
        return packed.in_layout(self.cpu, self.packed(node), planar=True).span

    def floats(self, node: Node) -> Packed:
        if node not in self.qparams_of:
            return self.packed(node)
        qparams = self.qparams_of[node]
        tensor = self.packed(node) if qparams.is_uniform else Packed(self.planes(node), node.shape)
        return Packed(self.cpu.dequantize(tensor.span, qparams), node.shape, tensor.planar)
