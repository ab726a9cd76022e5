"""Walking a quantized graph, and choosing for every node the KPU layers and CPU steps that compute it."""

import math
from collections.abc import Set

import numpy as np

from edgednn.errors import Problem, Refusal
from edgednn.graph import Graph, Grid, Node, ops
from edgednn.graph.activations import LINEAR
from edgednn.quantize.contract import Quantized
from edgednn.targets.k210 import packed
from edgednn.targets.k210.arithmetic import Rescale, whole_ratios
from edgednn.targets.k210.convolution import Convolver, Kernel
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.maps import View, as_map
from edgednn.targets.k210.ops import Logistic, WeightedSum, exceeds_kpu, is_dense, runs_on_cpu
from edgednn.targets.k210.packed import Packed
from edgednn.targets.k210.program import MapBlock, Span
from edgednn.targets.k210.taps import Taps
from firmware_sim.formats import kpu
from firmware_sim.kernels import Array

# Averages go through main memory this many floats at a time.
_AVERAGE_CHUNK = 4096


class Placement:
    """Every value lives in KPU RAM, in main memory or in both, and moves when a reader needs it on the other side."""

    def __init__(self, quantized: Quantized, cpu: Cpu, spilled: Set[Node]) -> None:
        self.quantized, self.graph, self.grids = quantized, quantized.graph, quantized.grids
        self.cpu, self.kpu = cpu, Convolver(cpu)
        # These wait in main memory, to leave room in KPU RAM.
        self.spilled = spilled
        self.values: dict[Node, View | Packed] = {}
        self._moved: dict[Node, View | Packed] = {}
        # Convolutions whose layer also did the max pool after them.
        self.pooled_away: set[Node] = set()
        self.problems: list[Problem] = []
        # The largest output first: its scratch space can then be that of the outputs still to come.
        for node in Graph(tuple(sorted(self.graph.outputs, key=lambda output: -output.size))).nodes:
            self._place(node)
        self.outputs = [self._output(node) for node in self.graph.outputs]

    @property
    def entry(self) -> MapBlock | Span:
        """Where the firmware puts the input."""
        value = self.values[self.graph.input]
        return value.parts[0] if isinstance(value, View) else value.span

    def views(self) -> list[tuple[Node, View]]:
        return [(node, view) for node, view in (*self.values.items(), *self._moved.items()) if isinstance(view, View)]

    def _place(self, node: Node) -> None:
        self.cpu.program.node = node
        try:
            if node not in self.values:
                self.values[node] = self._compute(node) if node in self.grids else self._compute_floats(node)
            if node in self.spilled:
                self._packed(node)
        except Refusal as refusal:
            self.problems.append(Problem(node.layers[0], str(refusal)))
            self.values[node] = Packed(Span.new(node.size, node not in self.grids), node.shape)

    def _output(self, node: Node) -> Packed:
        """Maps stay in planes, as MaixPy's decoders expect them."""
        self.cpu.program.node = node
        tensor = self._floats(node)
        return tensor if len(node.shape) == 3 else packed.in_layout(self.cpu, tensor, planar=False)

    def _view(self, node: Node) -> View:
        value = self._moved.get(node) if isinstance(self.values[node], Packed) else self.values[node]
        if not isinstance(value, View) or node in self.spilled:
            value = self.kpu.upload_planes(self._planes(node), as_map(node.shape), self.grids[node].zero_point)
            if node not in self.spilled:
                self._moved[node] = value
        return value

    def _packed(self, node: Node) -> Packed:
        value = self.values[node]
        if isinstance(value, View):
            if node not in self._moved:
                self._moved[node] = Packed(self.kpu.download(self.kpu.subsample(value)), node.shape)
            value = self._moved[node]
        assert isinstance(value, Packed)
        return value

    def _planes(self, node: Node) -> Span:
        return packed.in_layout(self.cpu, self._packed(node), planar=True).span

    def _floats(self, node: Node) -> Packed:
        if node not in self.grids:
            return self._packed(node)
        grid = self.grids[node]
        tensor = self._packed(node) if grid.is_uniform else Packed(self._planes(node), node.shape)
        return Packed(self.cpu.dequantize(tensor.span, grid), node.shape, tensor.planar)

    def _compute(self, node: Node) -> View | Packed:
        if not node.inputs:
            return self._picture(node)
        x, grid = node.inputs[0], self.grids[node]
        value, shape = self.values[x], as_map(x.shape)
        match node.op:
            case ops.Conv():
                return self._convolve(node)
            case WeightedSum(activation, gains=gains):
                operands = [self.grids[source] for source in node.inputs]
                weights, scale = whole_ratios(gains * [operand.scale for operand in operands])
                bias = -scale * (np.array([operand.zero_point for operand in operands]) @ weights)
                views = [self._view(source) for source in node.inputs]
                return self.kpu.weighted_sum(views, weights, Rescale.onto(grid, scale, bias, activation))
            case ops.Multiply():
                grids = [self.grids[each] for each in (*node.inputs, node)]
                return Packed(self.cpu.multiply(self._planes(x), self._planes(node.inputs[1]), grids), node.shape)
            case ops.MaxPool(window):
                pooled = self.kpu.max_pool(value, window) if isinstance(value, View) else None
                return pooled or Packed(self.cpu.max_pool(self._planes(x), shape, window), node.shape)
            case ops.AveragePool():
                steps = self._average(node, grid.scale)
                return Packed(
                    self.cpu.quantize(steps, np.ones(node.size), np.full(node.size, grid.zero_point)), node.shape
                )
            case ops.Requantize():
                return self._quantize(node)
            case ops.Resize():
                return self._resize(node, self._planes(x))
            case ops.Pad(amounts) if len(amounts) <= 3:
                *_, rows, columns, _ = ((0, 0), (0, 0), *amounts)
                return Packed(self.cpu.pad(self._planes(x), shape, (rows, columns), grid.zero_point), node.shape)
            case ops.DepthToSpace(block):
                return packed.depth_to_space(self.cpu, self._planes(x), block, node.shape)
            case ops.Reshape() if as_map(node.shape) == shape:
                return value if isinstance(value, View) else packed.reshape(self.cpu, value, node.shape)
            case ops.Slice(kept) if isinstance(value, View) and len(kept) <= 3 and all(k.step > 0 for k in kept[:-1]):
                *_, rows_kept, columns_kept, channels = (range(1), range(1), *kept)
                axes = zip(value.axes, (rows_kept, columns_kept), strict=True)
                return value.select(np.array(channels)).on(*(a.picking(k[0], len(k), k.step) for a, k in axes))
            case ops.Concat(axis) if axis == len(node.shape) - 1 and self._any_on_kpu(node) and not exceeds_kpu(shape):
                return self.kpu.join(self.kpu.align([self.kpu.compact(self._view(source)) for source in node.inputs]))
        return self._move(node, [self._packed(source) for source in node.inputs])

    def _any_on_kpu(self, node: Node) -> bool:
        return any(isinstance(self.values[source], View) for source in node.inputs)

    def _move(self, node: Node, operands: list[Packed]) -> Packed:
        match node.op:
            case ops.Reshape():
                return packed.reshape(self.cpu, operands[0], node.shape)
            case ops.Transpose(order):
                return packed.transpose(self.cpu, operands[0], order)
            case ops.Concat(axis):
                return packed.concatenate(self.cpu, operands, axis, node.shape)
            case ops.Slice(kept):
                return packed.select(self.cpu, operands[0], kept)
        raise Refusal(f"the K210 has no {type(node.op).__name__} for shape {node.shape}", "Use at most three axes.")

    def _compute_floats(self, node: Node) -> Packed:
        match node.op:
            case ops.Input():
                return Packed(self.cpu.receive(node.size), node.shape, planar=False)
            case ops.Affine():
                # The `Requantize` that follows applies it.
                return self._floats(node.inputs[0])
            case ops.AveragePool():
                return Packed(self._average(node, np.ones(node.shape[-1])), node.shape)
        operands = [self._floats(source) for source in node.inputs]
        x = operands[0]
        match node.op:
            case ops.Conv():
                weights, bias = self.quantized.float_weights[node]
                rows = x.stored(np.arange(x.span.count).reshape(x.shape))
                return Packed(self.cpu.dense(x.span, weights.reshape(len(rows), -1)[rows], bias), node.shape)
            case ops.Resize():
                return self._resize(node, packed.in_layout(self.cpu, x, planar=True).span)
            case Logistic():
                return Packed(self.cpu.logistic(x.span, self._overwritable(node, x)), node.shape, x.planar)
            case ops.Softmax() | ops.L2Normalize():
                x = packed.in_layout(self.cpu, x, planar=False)
                spans, row = (x.span, self._overwritable(node, x)), node.shape[-1]
                if isinstance(node.op, ops.L2Normalize):
                    return Packed(self.cpu.l2_normalize(*spans, row), node.shape, planar=False)
                return Packed(self.cpu.softmax(*spans, row, self._floor(node.inputs[0], row)), node.shape, planar=False)
        return self._move(node, operands)

    def _overwritable(self, node: Node, operand: Packed) -> Span:
        """Floats that were dequantized for this node alone can take its result."""
        return operand.span if node.inputs[0] in self.grids else Span.new(node.size, floats=True)

    def _floor(self, node: Node, row: int) -> float:
        """A bound that the largest value of each row is sure to reach."""
        if grid := self.grids.get(node):
            return -grid.zero_point * float(grid.scale.max())
        if isinstance(node.op, ops.Move | ops.AveragePool):
            return min(self._floor(source, row if isinstance(node.op, ops.Reshape) else 0) for source in node.inputs)
        if not isinstance(node.op, ops.Conv) or node.size != row:
            return -math.inf
        source = node.inputs[0]
        while source not in self.grids and isinstance(source.op, ops.Reshape | ops.AveragePool):
            (source,) = source.inputs
        grid = self.grids.get(source)
        if grid is None or len(grid.scale) != node.inputs[0].shape[-1]:
            return -math.inf
        # The largest logit is at least the mean one, whose weights nearly cancel.
        weights, bias = (values.mean(axis=-1) for values in self.quantized.float_weights[node])
        extremes = [weights * grid.scale * (code - grid.zero_point) for code in (0, 255)]
        return float(np.minimum(*extremes).sum() + bias)

    def _picture(self, node: Node) -> View | Packed:
        shape = as_map(node.shape)
        fits = min(shape.height, shape.width) >= kpu.MIN_SIDE and not exceeds_kpu(shape)
        convolved = any(isinstance(r.op, ops.Conv) and not is_dense(r) for r in self.graph.readers[node])
        if fits and (convolved or self.cpu.version == 3):
            return View.whole(MapBlock.of(shape), self.grids[node].zero_point)
        if self.cpu.version == 3:
            raise Refusal(f"kmodel v3 takes a picture only straight into the KPU, which {node.shape} does not fit")
        return Packed(Span.new(node.size), node.shape)

    def _quantize(self, node: Node) -> Packed:
        (x,), grid = node.inputs, self.grids[node]
        scale, shift = (x.op.scale, x.op.shift) if isinstance(x.op, ops.Affine) else (np.ones(()), np.zeros(()))
        planes = packed.in_layout(self.cpu, self._floats(x), planar=True)
        gain, offset = planes.stored(scale / grid.scale), planes.stored(shift / grid.scale + grid.zero_point)
        return Packed(self.cpu.quantize(planes.span, gain, offset), node.shape)

    def _resize(self, node: Node, planes: Span) -> Packed:
        resize, (x,) = node.op_as(ops.Resize), node.inputs
        for axis, (old, new) in enumerate(zip(x.shape, resize.size, strict=False)):
            firmware = np.arange(new, dtype=np.float32) * (np.float32(old) / np.float32(new))
            same = (resize.positions(axis, old) == np.minimum(firmware.astype(int), old - 1)).all()
            if resize.alignment == "half_pixel" if resize.method == "bilinear" else not same:
                raise Refusal(
                    f"the firmware would sample other pixels when resizing {old} to {new}",
                    "Enlarge by a whole factor, or resize the pictures before the model.",
                )
        return Packed(self.cpu.resize(planes, as_map(x.shape), resize), node.shape)

    def _average(self, node: Node, unit: Array) -> Span:
        """The averages as floats, in the given unit for each channel."""
        (x,), window = node.inputs, node.op_as(ops.AveragePool).window
        shape, planes, grid = as_map(x.shape), self._planes(x), self.grids[x]
        pixels = shape.height * shape.width
        # An even number of channels keeps each chunk's floats aligned, so that they can lie side by side.
        chunk = max(_AVERAGE_CHUNK // pixels // 2, 1) * 2
        results = []
        for first in range(0, shape.channels, chunk):
            part = Grid((grid.scale / unit)[first : first + chunk], grid.zero_point)
            source = planes.part(first * pixels, len(part.scale) * pixels)
            results.append(self.cpu.average(source, shape._replace(channels=len(part.scale)), window, part))
        return self.cpu.concatenate(results)

    def _convolve(self, node: Node) -> View | Packed:
        conv, (x,) = node.op_as(ops.Conv), node.inputs
        weights, grid = self.quantized.weights[node], self.grids[node]
        if runs_on_cpu(node):
            result = self.cpu.convolve(self._planes(x), as_map(x.shape), conv, weights, (self.grids[x], grid))
            step = grid.scale.max()
            table = np.rint(conv.activation((np.arange(256) - grid.zero_point) * step) / step) + grid.zero_point
            idle = conv.activation == LINEAR or (table == np.arange(256)).all()
            return Packed(result if idle else self.cpu.lookup(result, table.clip(0, 255).astype(np.uint8)), node.shape)

        rescale = Rescale.onto(grid, weights.scale, weights.bias, conv.activation)
        in_reach = max(conv.window.size) <= 3 and x.shape[-1] <= kpu.MAX_CHANNELS and isinstance(self.values[x], View)
        if is_dense(node) and not in_reach:
            tensor = self._packed(x)
            rows = tensor.stored(np.arange(x.size).reshape(x.shape))
            return self.kpu.fully_connected(
                tensor.span, self.grids[x].zero_point, weights.codes.reshape(x.size, -1)[rows], rescale
            )

        pool = self.graph.readers[node][0] if self.graph.uses(node) == len(self.graph.readers[node]) == 1 else None
        window = pool.op.window if pool and isinstance(pool.op, ops.MaxPool) else None
        taps = Taps.of(conv.window, 0, node.shape[0]), Taps.of(conv.window, 1, node.shape[1])
        purpose = "dense layer" if is_dense(node) else "convolution"
        view, pooled = self.kpu.convolve(
            self._view(x), Kernel(weights.codes, taps, conv.groups, rescale, purpose, window)
        )
        if pool and pooled:
            self.values[pool] = view
            self.pooled_away.add(node)
        return view
