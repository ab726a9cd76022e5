"""Walking a quantized graph, and choosing for every node the KPU layers and CPU steps that compute it."""

from collections.abc import Set

import numpy as np

from edgednn.errors import Problem, Refusal
from edgednn.graph import Graph, Node, ops
from edgednn.graph.channels import Rejoin
from edgednn.quantize.contract import Quantized
from edgednn.targets.k210 import dips, floats, gating, layers, packed, tiles
from edgednn.targets.k210.arithmetic import Rescale, whole_ratios
from edgednn.targets.k210.convolution import Kernel
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.maps import MapView, as_map
from edgednn.targets.k210.ops import Band, WeightedSum, exceeds_kpu, is_dense, is_group, pool_after, runs_on_cpu
from edgednn.targets.k210.packed import Packed
from edgednn.targets.k210.program import MapBlock, Span
from edgednn.targets.k210.taps import Taps
from edgednn.targets.k210.tensors import Tensors
from firmware_sim.formats import kpu

# A map in main memory with more elements than this goes back to the KPU for a max pool.
_MOST_POOLED_ON_CPU = 4096


class Placement(Tensors):
    def __init__(self, quantized: Quantized, cpu: Cpu, spilled: Set[Node]) -> None:
        super().__init__(quantized, cpu, spilled)
        self.graph = quantized.graph
        # Convolutions whose layer also did the max pool after them.
        self.pooled_away: set[Node] = set()
        self.problems: list[Problem] = []
        # The largest output first: its scratch space can then be that of the outputs still to come.
        for node in Graph(tuple(sorted(self.graph.outputs, key=lambda output: -output.size))).nodes:
            if not isinstance(node.op, tiles.Tile | tiles.TileInput):
                self._place(node)
        self.outputs = [self._output(node) for node in self.graph.outputs]

    @property
    def entry(self) -> MapBlock | Span:
        """Where the firmware puts the input."""
        value = self.values[self.graph.input]
        return value.parts[0] if isinstance(value, MapView) else self.samples or value.span

    def _place(self, node: Node) -> None:
        self.cpu.program.node = node
        try:
            if node not in self.values:
                self.values[node] = self._compute(node) if node in self.qparams_of else floats.compute(self, node)
            if node in self.spilled:
                self.packed(node)
        except Refusal as refusal:
            self.problems.append(Problem(node.layers[0], str(refusal)))
            self.values[node] = Packed(Span.new(node.size, node not in self.qparams_of), node.shape)

    def _output(self, node: Node) -> Packed:
        """Maps stay in planes, as MaixPy's decoders expect them."""
        self.cpu.program.node = node
        tensor = self.floats(node)
        return tensor if len(node.shape) == 3 else packed.in_layout(self.cpu, tensor, planar=False)

    def _compute(self, node: Node) -> MapView | Packed:
        """A node whose result is bytes."""
        match node.op:
            case ops.Input():
                return self._image(node)
            case ops.Conv():
                return self._convolve_on_cpu(node) if runs_on_cpu(node) else self._convolve(node)
            case WeightedSum():
                return self._sum(node)
            case ops.Multiply():
                a, b = node.inputs
                qparams_of = [self.qparams_of[each] for each in (a, b, node)]
                if b.shape != node.shape:
                    return gating.gate(self.kpu, self.view(a), self.planes(b), qparams_of)
                return Packed(self.cpu.multiply(self.planes(a), self.planes(b), qparams_of), node.shape)
            case ops.AveragePool():
                qparams = self.qparams_of[node]
                return Packed(
                    self.cpu.to_codes(floats.average(self, node, qparams.scale), qparams.zero_point), node.shape
                )
            case ops.Requantize():
                return floats.quantize(self, node)
            case ops.Resize():
                return floats.resize(self, node, self.planes(node.inputs[0]))
        return self._move_on_kpu(node) or self._move_on_cpu(node)

    def _move_on_kpu(self, node: Node) -> MapView | None:
        """None where the operands are not there, or the KPU has no such move."""
        x, shape = node.inputs[0], as_map(node.inputs[0].shape)
        worth_upload = x.size > _MOST_POOLED_ON_CPU and shape.width <= kpu.MAX_WIDTH
        match node.op:
            case Rejoin() if any(curves := [self._mirrored(group) for group in node.inputs]):
                joined = self._concatenate([self.view(group) for group in node.inputs])
                return dips.fold_up(self.kpu, joined, self.qparams_of[node], curves, [x.shape[-1] for x in node.inputs])
            case ops.Concat(axis) if axis == len(x.shape) - 1 and any(map(self.on_kpu, node.inputs)):
                return self._concatenate([self.view(source) for source in node.inputs])
            case ops.Pad((*_, (before, after))) if before or after:
                own = self.kpu.compact(self.view(x))
                first, last = ([self.kpu.zeros(own, count)] if count else [] for count in (before, after))
                return self.kpu.join([*first, own, *last])
            case ops.MaxPool(window) if layers.has_max_pool(window) and (self.on_kpu(x) or worth_upload):
                return layers.max_pool(self.kpu, self.view(x), window)
        if not isinstance(view := self.values[x], MapView) or isinstance(node.op, Band):
            return None
        match node.op:
            case ops.Reshape() if as_map(node.shape) == shape:
                return view
            case ops.Slice(kept) if len(kept) <= 3 and all(axis.step > 0 for axis in kept[:-1]):
                *_, rows, columns, channels = (range(1), range(1), *kept)
                axes = zip(view.axes, (rows, columns), strict=True)
                return view.select(np.array(channels)).on(*(a.picking(k[0], len(k), k.step) for a, k in axes))
        return None

    def _concatenate(self, views: list[MapView]) -> MapView:
        """Strided maps that already line up stay so, for one later layer to subsample them all."""
        if len({view.axes for view in views}) > 1:
            views = self.kpu.align([self.kpu.compact(view) for view in views])
        return self.kpu.join(views)

    def _move_on_cpu(self, node: Node) -> Packed:
        x = node.inputs[0]
        match node.op:
            case ops.MaxPool(window):
                return Packed(self.cpu.max_pool(self.planes(x), as_map(x.shape), window), node.shape)
            case ops.Pad(amounts) if len(amounts) <= 3:
                *_, rows, columns, _ = ((0, 0), (0, 0), *amounts)
                fill = self.qparams_of[node].zero_point
                return Packed(self.cpu.pad(self.planes(x), as_map(x.shape), (rows, columns), fill), node.shape)
            case ops.DepthToSpace(block):
                return packed.depth_to_space(self.cpu, self.planes(x), block, node.shape)
        return packed.move(self.cpu, node, [self.packed(source) for source in node.inputs])

    def _image(self, node: Node) -> MapView | Packed:
        shape = as_map(node.shape)
        fits = min(shape.height, shape.width) >= kpu.MIN_SIDE and not exceeds_kpu(shape)
        convolved = any(isinstance(r.op, ops.Conv) and not is_dense(r) for r in self.graph.readers[node])
        if fits and (convolved or self.cpu.version == 3):
            return MapView.whole(MapBlock.of(shape), self.qparams_of[node].zero_point)
        if self.cpu.version == 3:
            raise Refusal(f"kmodel v3 takes an image only straight into the KPU, which {node.shape} does not fit")
        return Packed(Span.new(node.size), node.shape)

    def _sum(self, node: Node) -> MapView:
        op, operands = node.op_as(WeightedSum), [self.qparams_of[source] for source in node.inputs]
        weights, scale = whole_ratios(op.gains * [operand.scale for operand in operands])
        bias = -scale * (np.array([operand.zero_point for operand in operands]) @ weights)
        rescale = Rescale.onto(self.qparams_of[node], scale, bias, op.activation)
        if isinstance(op, tiles.TiledSum):
            view = self.view(node.inputs[0].inputs[0].behind(tiles.TileInput))
            return tiles.place(self.kpu, self.quantized, node, view, weights, rescale)
        return layers.weighted_sum(self.kpu, [self.view(source) for source in node.inputs], weights, rescale)

    def _convolve_on_cpu(self, node: Node) -> Packed:
        conv, (x,), qparams = node.op_as(ops.Conv), node.inputs, self.qparams_of[node]
        weights = self.quantized.weights[node]
        result = self.cpu.convolve(self.planes(x), as_map(x.shape), conv, weights, (self.qparams_of[x], qparams))
        codes, step = np.arange(256), qparams.scale.max()
        table = np.rint(conv.activation((codes - qparams.zero_point) * step) / step) + qparams.zero_point
        if (table != codes).any():
            result = self.cpu.lookup(result, table.clip(0, 255).astype(np.uint8))
        return Packed(result, node.shape)

    def _mirrored(self, node: Node) -> dips.Mirrored | None:
        return (
            dips.mirrored(node.op_as(ops.Conv).activation, self.qparams_of[node])
            if is_group(self.graph, node)
            else None
        )

    def _convolve(self, node: Node) -> MapView:
        conv, (x,), weights = node.op_as(ops.Conv), node.inputs, self.quantized.weights[node]
        rescale = Rescale.onto(
            self.qparams_of[node], weights.scale, weights.bias, self._mirrored(node) or conv.activation
        )
        in_reach = max(conv.window.size) <= 3 and x.shape[-1] <= kpu.MAX_CHANNELS and self.on_kpu(x)
        if is_dense(node) and not in_reach:
            tensor = self.packed(x)
            matrix = weights.codes.reshape(x.size, -1)[tensor.stored(np.arange(x.size).reshape(x.shape))]
            return layers.fully_connected(self.kpu, tensor.span, self.qparams_of[x].zero_point, matrix, rescale)

        pool = pool_after(self.graph, node)
        taps = Taps.of(conv.window, 0, node.shape[0]), Taps.of(conv.window, 1, node.shape[1])
        window = pool.op_as(ops.MaxPool).window if pool else None
        kernel = Kernel(weights.codes, taps, conv.groups, rescale, "", window)
        view, pooled = self.kpu.convolve(self.view(x), kernel)
        if pool and pooled:
            self.values[pool] = view
            self.pooled_away.add(node)
        return view
