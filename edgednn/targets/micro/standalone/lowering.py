"""From the operators of a .tflite to layers. The simulator has checked the file, and supplies every constant."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.targets.micro.standalone import layers
from edgednn.targets.micro.standalone.layers import Codes, Formula, Gain, Layer, Map, Network, StridedCopy
from edgednn.targets.micro.standalone.loops import Loop, Shape, nest, strides_of
from firmware_sim.formats.tflite import Model, Operator, Tensor
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Window
from firmware_sim.micro.fixed_point import Multiplier
from firmware_sim.micro.geometry import RESHAPES, window_of
from firmware_sim.micro.op_context import OpContext, hold, recentre, store
from firmware_sim.micro.operators import DEFINITIONS, Use, arithmetic, reductions, resize, weighted
from firmware_sim.micro.program import prepare


class _Context(OpContext):
    def __init__(self, model: Model, number: int, constants: dict[int, Array]) -> None:
        super().__init__(model, model.operators[number], constants)
        self.number = number

    def wiring(self, *positions: int, output: int = 0) -> dict[str, Any]:
        """What every layer is told: its operator, the inputs at these positions, and its output."""
        inputs = tuple(self.operator.inputs[position] for position in positions)
        return {"operators": (self.number,), "inputs": inputs, "output": self.operator.outputs[output]}

    @property
    def codes(self) -> Codes:
        zero_point = self.output.zero_point
        return Codes(zero_point, *(limit + zero_point for limit in self.limits()))


def lower(model: Model) -> Network:
    folded = {number: store(model.tensors[number], value)[0, ...] for number, value in prepare(model).constants.items()}
    tensors = tuple(replace(each, data=folded.get(number, each.data)) for number, each in enumerate(model.tensors))
    constants = {number: tensor.data for number, tensor in enumerate(tensors) if tensor.data is not None}
    same_bytes = list(range(len(tensors)))
    found: list[Layer] = []
    for number, operator in enumerate(model.operators):
        if operator.outputs[0] in constants:
            continue
        if operator.kind in RESHAPES:
            same_bytes[operator.outputs[0]] = same_bytes[operator.inputs[0]]
            continue
        if operator.kind not in LOWERINGS:
            raise EdgeDNNError(f"Stand-alone C has no kernel for {operator.kind}. Export without --standalone.")
        for layer in LOWERINGS[operator.kind](_Context(model, number, constants)):
            found.append(replace(layer, inputs=tuple(same_bytes[tensor] for tensor in layer.inputs)))
    return Network(tensors, tuple(found), model.inputs[0], tuple(same_bytes[tensor] for tensor in model.outputs))


def _gain(multiplier: Multiplier) -> Gain:
    return Gain(*map(int, multiplier))


def _maps(source: Tensor, target: Tensor) -> dict[str, Any]:
    return {"batch": source.shape[0], "source": Map(*source.shape[1:]), "target": Map(*target.shape[1:])}


def _filters(context: _Context, weights: Array, source: int = 0, bias: int = 2) -> dict[str, Any]:
    """What layers with weights have in common. `source` and `bias` are positions among the inputs."""
    count = len(weights)
    return context.wiring(source) | {
        "weights": weights,
        "bias": context.constant(bias).ravel().astype(np.int64) if len(context.inputs) > bias else np.zeros(count, int),
        "gains": Multiplier(*(np.broadcast_to(part, count) for part in weighted.channel_gains(context, source))),
        "input_zero_point": context.inputs[source].zero_point,
        "codes": context.codes,
    }


def _convolution(context: _Context) -> Iterator[Layer]:
    weights, window = context.constant(1), window_of(context.model, context.operator)
    if context.operator.kind == "DEPTHWISE_CONV_2D":
        weights = weights.transpose(3, 1, 2, 0)
    facts = _filters(context, weights) | _maps(context.input, context.output)
    if weights.shape[1:] == facts["source"] and facts["target"][:2] == (1, 1) and not window.padded:
        facts |= {"weights": weights.reshape(len(weights), 1, 1, -1), "source": Map(1, 1, weights[0].size)}
        yield layers.Dense(**facts, window=Window())
    elif weights.shape[3] == 1 and len(weights) == facts["source"].channels > 1:
        yield layers.Depthwise(**facts, window=window)
    else:
        yield layers.Convolution(**facts, window=window)


def _fully_connected(context: _Context) -> Iterator[Layer]:
    weights = context.inputs[1]
    (units, depth), rows = weights.shape, context.input.size // weights.shape[1]
    facts = _filters(context, context.constant(1).reshape(units, 1, 1, depth))
    facts |= {"source": Map(rows, 1, depth), "target": Map(rows, 1, units), "window": Window()}
    # Only with one scale does the runtime heed the weights' zero point.
    zero_point = weights.zero_point if weights.quantization and len(weights.quantization.scales) == 1 else 0
    if zero_point or rows < layers.TILE_PIXELS:
        yield layers.Dense(**facts, weight_zero_point=zero_point)
    else:
        yield layers.Convolution(**facts)


def _transposed(context: _Context) -> Iterator[Layer]:
    facts = _filters(context, context.constant(1), source=2, bias=3) | _maps(context.inputs[2], context.output)
    yield layers.Transposed(**facts, window=window_of(context.model, context.operator))


def _pool(context: _Context) -> Iterator[Layer]:
    facts = context.wiring(0) | _maps(context.input, context.output)
    window, average = window_of(context.model, context.operator), context.operator.kind == "AVERAGE_POOL_2D"
    yield layers.Pool(**facts, window=window, codes=context.codes, average=average)


def _elementwise(context: _Context, formula: Formula, table: Array | None = None) -> Iterator[Layer]:
    shapes = [tensor.shape for tensor in context.inputs]
    shape = (1, *np.broadcast_shapes(*shapes))
    strides = [strides_of(each, len(shape)) for each in (*shapes, shape)]
    # Rows are those of a map or a sequence; a vector is one row.
    axis = next((axis for axis, size in enumerate(shape[:-1]) if size > 1), 0)
    rows = Loop(shape[axis], tuple(each[axis] for each in strides) if axis else (*map(math.prod, (*shapes, shape)),))
    within = nest(shape[axis + 1 :], *(each[axis + 1 :] for each in strides))
    yield layers.Elementwise(**context.wiring(*range(len(shapes))), formula=formula, loops=(rows, *within), table=table)


def _arithmetic(context: _Context) -> Iterator[Layer]:
    kind, (left, right), scale = context.operator.kind, context.inputs, context.output.scale
    product = Multiplier.of(left.scale * right.scale / scale)
    special = {"MUL": (product,), "PRELU": (Multiplier.of(left.scale / scale), product)}
    gains = tuple(map(_gain, special.get(kind) or arithmetic.sum_gains(context)))
    return _elementwise(context, Formula(kind.lower(), (left.zero_point, right.zero_point), gains, context.codes))


def _comparison(context: _Context) -> Iterator[Layer]:
    return _elementwise(context, Formula(context.operator.kind.lower()))


def _lookup(context: _Context) -> Iterator[Layer]:
    """The simulator's kernel gives the result for every byte."""
    source, target = (replace(tensor, shape=(256,)) for tensor in (context.input, context.output))
    alone = Operator(context.operator.kind, (0,), (1,), context.options)
    kernel = DEFINITIONS[alone.kind].prepare(OpContext(Model((source, target), (alone,), (0,), (1,)), alone, {}))
    results = np.asarray(kernel(hold(source, np.arange(256, dtype=np.uint8).view(source.type)[None])))
    return _elementwise(context, Formula("look_up"), store(target, results)[0])


def _quantize(context: _Context) -> Iterator[Layer]:
    if context.input.type != "float32":
        return _lookup(context)
    return _elementwise(context, Formula("quantize", codes=context.codes, scale=context.output.scale))


def _dequantize(context: _Context) -> Iterator[Layer]:
    return _elementwise(context, Formula("dequantize", (context.input.zero_point,), scale=context.input.scale))


def _reduction(context: _Context) -> Iterator[Layer]:
    shape, strides = context.input.shape, strides_of(context.input.shape)
    axes = {context.axis(axis) for axis in context.integers(1)}
    kept, reduced = (
        [size if (axis in axes) == inside else 1 for axis, size in enumerate(shape)] for inside in (False, True)
    )
    formula = Formula(context.operator.kind.lower())
    if context.operator.kind == "MEAN":
        formula = Formula("mean", (context.input.zero_point,), (_gain(reductions.mean_gain(context)),), context.codes)
    outer, inner = nest(kept, strides, strides_of(kept)), nest(reduced, strides)
    yield layers.Reduction(**context.wiring(0), formula=formula, kept=outer, reduced=inner)


def _matrix_product(context: _Context) -> Iterator[Layer]:
    """Each result reduces a row of one operand and a column of the other."""
    (left, right), options = context.inputs, context.options
    rank = max(len(left.shape), len(right.shape))
    (*left_stack, row, left_inner), (*right_stack, column, right_inner) = (
        (*strides[:-2], *strides[-2:][:: -1 if swapped else 1])
        for strides, swapped in zip(
            (strides_of(left.shape, rank), strides_of(right.shape, rank)),
            (options.adj_x, not options.adj_y),
            strict=True,
        )
    )
    rows, depth = left.shape[-2:][:: -1 if options.adj_x else 1]
    shape = *np.broadcast_shapes(left.shape[:-2], right.shape[:-2]), rows, right.shape[-2 if options.adj_y else -1]
    kept = nest(shape, (*left_stack, row, 0), (*right_stack, 0, column), strides_of(shape))
    gain = _gain(Multiplier.of(left.scale * right.scale / context.output.scale))
    formula = Formula("batch_matmul", (left.zero_point, right.zero_point), (gain,), context.codes)
    reduced = nest([depth], [left_inner], [right_inner])
    yield layers.Reduction(**context.wiring(0, 1), formula=formula, kept=kept, reduced=reduced)


def _rows(context: _Context) -> dict[str, Any]:
    depth = context.input.shape[-1]
    return context.wiring(0) | {"depth": depth, "batch": context.input.size // depth}


def _softmax(context: _Context) -> Iterator[Layer]:
    exponentials = np.trim_zeros(reductions.softmax_exponentials(context), "b")
    yield layers.Softmax(**_rows(context), exponentials=exponentials.astype(np.int32))


def _unit_length(context: _Context) -> Iterator[Layer]:
    yield layers.UnitLength(**_rows(context), input_zero_point=context.input.zero_point)


def _resize(context: _Context) -> Iterator[Layer]:
    def places(before: int, after: int) -> Array:
        if context.operator.kind == "RESIZE_NEAREST_NEIGHBOR":
            return resize.nearest_sources(context, before, after)[:, None].astype(np.int32)
        first, second, share = resize.neighbours(context, before, after)
        return np.stack([first, second, share * 1024], axis=1).astype(np.int32)

    maps = _maps(context.input, context.output)
    rows, columns = map(places, maps["source"][:2], context.integers(1))
    yield layers.Resize(**context.wiring(0), **maps, row_places=rows, column_places=columns)


def _selection(context: _Context) -> Iterator[Layer]:
    """Slices, transposes and splits: the simulator's kernel moves each value's index, which shows the strides."""
    definition = DEFINITIONS[context.operator.kind]
    position = [operand.use for operand in definition.operands].index(Use.VALUE)
    source = context.inputs[position]
    moved = definition.prepare(context)(np.arange(source.size).reshape(1, *source.shape))
    for number, values in enumerate(moved if isinstance(moved, list) else [moved]):
        index = recentre(values[0], context.outputs[number], source)
        first = int(index.flat[0])
        strides = [int(index.take(min(size - 1, 1), axis).flat[0]) - first for axis, size in enumerate(index.shape)]
        move = StridedCopy(0, first, 0, nest(index.shape, strides, strides_of(index.shape)))
        yield layers.Copy(**context.wiring(position, output=number), moves=(move,))


def _depth_to_space(context: _Context) -> Iterator[Layer]:
    (batch, height, width, channels), block = context.input.shape, context.options.block_size
    shape, run = (batch * height, block, width, channels // block), channels // block
    move = StridedCopy(0, 0, 0, nest(shape, (width * channels, run, channels, 1), strides_of(shape)))
    yield layers.Copy(**context.wiring(0), moves=(move,))


def _into(position: int, part: Shape, whole: Shape, corner: Sequence[int]) -> StridedCopy:
    strides = strides_of(whole)
    return StridedCopy(position, 0, int(np.dot(corner, strides)), nest(part, strides_of(part), strides))


def _pad(context: _Context) -> Iterator[Layer]:
    amounts, shape = context.integers(1), context.input.shape
    whole = tuple(map(sum, zip(amounts[::2], shape, amounts[1::2], strict=True)))
    margins = tuple(zip(amounts[::2], amounts[1::2], strict=True))
    zero = context.output.zero_point if context.output.type == "int8" else 0
    fill = context.integers(2)[0] if len(context.inputs) > 2 else zero
    move = _into(0, shape, whole, amounts[::2])
    yield layers.Pad(**context.wiring(0), moves=(move,), fill=fill, shape=shape, margins=margins)


def _joining(context: _Context) -> Iterator[Layer]:
    """Seen as rows that begin at the axis, a concatenation and a stack are the same."""
    packs = context.operator.kind == "PACK"
    rows = math.prod(context.input.shape[: context.axis(context.options.axis, len(context.input.shape) + packs)])
    widths, whole = [tensor.size // rows for tensor in context.inputs], (rows, context.output.size // rows)
    moves = (_into(place, (rows, width), whole, (0, sum(widths[:place]))) for place, width in enumerate(widths))
    yield layers.Copy(**context.wiring(*range(len(widths))), moves=tuple(moves))


LOWERINGS: dict[str, Callable[[_Context], Iterator[Layer]]] = {
    kind: lowering
    for kinds, lowering in [
        ("CONV_2D DEPTHWISE_CONV_2D", _convolution),
        ("FULLY_CONNECTED", _fully_connected),
        ("TRANSPOSE_CONV", _transposed),
        ("AVERAGE_POOL_2D MAX_POOL_2D", _pool),
        ("ADD SUB MUL PRELU", _arithmetic),
        ("MINIMUM MAXIMUM", _comparison),
        ("RELU RELU6 LEAKY_RELU ELU HARD_SWISH LOGISTIC TANH", _lookup),
        ("QUANTIZE", _quantize),
        ("DEQUANTIZE", _dequantize),
        ("MEAN REDUCE_MAX ARG_MAX", _reduction),
        ("BATCH_MATMUL", _matrix_product),
        ("SOFTMAX", _softmax),
        ("L2_NORMALIZATION", _unit_length),
        ("RESIZE_NEAREST_NEIGHBOR RESIZE_BILINEAR", _resize),
        ("TRANSPOSE SLICE STRIDED_SLICE SPLIT", _selection),
        ("DEPTH_TO_SPACE", _depth_to_space),
        ("PAD PADV2", _pad),
        ("CONCATENATION PACK", _joining),
    ]
    for kind in kinds.split()
}
