"""Replaces the forms that a runtime gets wrong. It works on finished operators, so nothing that emits one need know."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, product
from typing import Any

import numpy as np

from edgednn.targets.micro.builder import Builder
from edgednn.targets.micro.support import CONCATENATION_INPUTS
from firmware_sim.formats.tflite import Operator, Options, Quantization, Tensor
from firmware_sim.micro.forms import Form, centres_matter, exposes_options, form_of
from firmware_sim.micro.runtimes import Runtime

# A depthwise average has a weight for each value that it reads, so larger maps are pooled first.
_MOST_AVERAGED_PIXELS = 64
# A pool rounds halves one way. That shifts the mean of an even window by 1 / (2 * area) codes.
_LEAST_EVEN_POOL = 8
# Groups with fewer inputs share a convolution, since each costs two operators.
_LEAST_GROUP_INPUTS = 8


def make_portable(builder: Builder, outputs: Sequence[int], runtime: Runtime) -> list[int]:
    """Returns the outputs. Results keep their numbers, and their bytes but for a mean's or a slope's rounding."""
    operators, builder.operators = builder.operators, []
    for operator in operators:
        form = form_of(builder.tensors, operator)
        if form is None or form in runtime.forms:
            builder.operators.append(operator)
            continue
        constants = [number for number in operator.inputs if builder.tensors[number].data is not None]
        operands = [builder.tensors[number] if number in constants else number for number in operator.inputs]
        _REPLACEMENTS[form](_Replacement(builder, operator, form, constants), *operands)
    if Form.EXPOSED_OPTIONS in runtime.forms or not exposes_options(builder.operators):
        return list(outputs)
    smallest = min(outputs, key=lambda number: builder.tensors[number].size)
    copy = builder.tensor(builder.tensors[smallest])
    builder.purposes[copy] = builder.purposes[smallest]
    _Replacement(builder, Operator("RESHAPE", (smallest,), (copy,)), Form.EXPOSED_OPTIONS, []).reshape(smallest)
    builder.tensors[smallest] = replace(builder.tensors[copy], name=f"{builder.tensors[copy].name}/before RESHAPE")
    return [copy if number == smallest else number for number in outputs]


@dataclass(frozen=True)
class _Replacement:
    """Writes operators in the place of one."""

    builder: Builder
    old: Operator
    form: Form
    # The numbers of the old operator's constants. New ones take their places, so that the file does not keep both.
    vacant: list[int]

    @property
    def result(self) -> Tensor:
        return self.builder.tensors[self.old.outputs[0]]

    def constant(self, values: Any, dtype: str = "int32", quantization: Quantization | None = None) -> int:
        number = self.builder.constant(values, dtype, quantization)
        if self.vacant:
            number = self.vacant.pop()
            self.builder.tensors[number] = self.builder.tensors.pop()
        return number

    def step(
        self, kind: str, inputs: Sequence[int], shape: Sequence[int] | None, like: Tensor | None = None, **options: Any
    ) -> int:
        """Its output is quantized `like` that, or else like its input. Without a shape it is the result."""
        (number,) = self.old.outputs
        layer, _ = self.builder.purposes[number]
        if shape is not None:
            name = f"{self.result.name}/{kind.lower()}_{len(self.builder.tensors)}"
            number = self.builder.tensor(replace(like or self.builder.tensors[inputs[0]], name=name, shape=(*shape,)))
        self.builder.operators.append(Operator(kind, tuple(inputs), (number,), Options(**options)))
        self.builder.purposes[number] = layer, f"{kind}: some runtimes miscompute {self.form.noun}"
        return number

    def reshape(self, x: int, shape: Sequence[int] | None = None) -> int:
        new_shape = (*(shape or self.result.shape),)
        return self.step("RESHAPE", (x, self.constant(new_shape)), shape, new_shape=new_shape)


def _dense_as_convolution(new: _Replacement, x: int, weights: Tensor, bias: Tensor) -> None:
    assert weights.data is not None
    outputs, depth = weights.shape
    rows = new.result.size // outputs
    kernel = new.constant(weights.data[:, None, None], "int8", weights.quantization)
    inputs = new.reshape(x, (1, rows, 1, depth)), kernel, new.constant(bias.data, "int32", bias.quantization)
    new.reshape(new.step("CONV_2D", inputs, (1, rows, 1, outputs), new.result, activation=new.old.options.activation))


def _groups_side_by_side(new: _Replacement, x: int, weights: Tensor, bias: Tensor) -> None:
    assert weights.data is not None and bias.data is not None and weights.quantization and bias.quantization
    *map_shape, channels = new.builder.tensors[x].shape
    depth = weights.shape[3]
    groups = channels // depth
    width = len(bias.data) // groups
    bundles = np.array_split(np.arange(groups), min(max(channels // _LEAST_GROUP_INPUTS, 1), groups))
    parts = []
    for bundle in bundles:
        rows = slice(bundle[0] * width, (bundle[-1] + 1) * width)
        own_group = np.kron(np.eye(len(bundle), dtype=np.int8), np.ones((width, depth), np.int8))
        codes = np.tile(weights.data[rows], len(bundle)) * own_group[:, None, None]
        kernel = new.constant(codes, "int8", Quantization.of(weights.quantization.scales[rows]))
        offsets = new.constant(bias.data[rows], "int32", Quantization.of(bias.quantization.scales[rows]))
        source, shape = x, None
        if len(bundles) > 1:
            taken, shape = (*map_shape, codes.shape[3]), (*new.result.shape[:3], len(codes))
            source = new.step("SLICE", (x, new.constant([0, 0, 0, bundle[0] * depth]), new.constant(taken)), taken)
        parts.append(new.step("CONV_2D", (source, kernel, offsets), shape, new.result, **vars(new.old.options)))
    while len(parts) > 1:
        joined, parts = parts[:CONCATENATION_INPUTS], parts[CONCATENATION_INPUTS:]
        shape = (*new.result.shape[:3], sum(new.builder.tensors[part].shape[3] for part in joined))
        parts.insert(0, new.step("CONCATENATION", joined, shape if parts else None, axis=3))


def _transpose_without_batch(new: _Replacement, x: int, order: Tensor) -> None:
    assert order.data is not None
    inputs = new.reshape(x, new.builder.tensors[x].shape[1:]), new.constant(order.data[1:] - 1)
    new.reshape(new.step("TRANSPOSE", inputs, new.result.shape[1:]))


def _softmax_by_rows(new: _Replacement, x: int) -> None:
    shape = math.prod(new.result.shape[:-1]), new.result.shape[-1]
    new.reshape(new.step("SOFTMAX", (new.reshape(x, shape),), shape, new.result))


def _nearest_from_the_corner(new: _Replacement, x: int, size: Tensor) -> None:
    """The centre of pixel i is the corner of pixel 2i + 1 in a map of twice the size."""
    steps = np.array([1, *(1 + matters for matters in centres_matter(new.builder.tensors[x], new.result)), 1])
    shape = (steps * new.result.shape).tolist()
    doubled = new.step("RESIZE_NEAREST_NEIGHBOR", (x, new.constant(shape[1:3])), shape)
    new.step("STRIDED_SLICE", (doubled, *map(new.constant, (steps - 1, shape, steps))), None)


def _slope_as_prelu(new: _Replacement, x: int) -> None:
    slope = new.constant([-1], "int8", Quantization.of(-new.old.options.alpha))
    flat = 1, new.result.size
    new.reshape(new.step("PRELU", (new.reshape(x, flat), slope), flat, new.result))


def _broadcast_over_fewer_axes(new: _Replacement, *operands: int) -> None:
    """Neighbouring axes merge where each operand has both or neither."""
    rank = len(new.result.shape)
    shapes = [(1,) * (rank - len(shape)) + shape for shape in (new.builder.tensors[x].shape for x in operands)]
    axes = [sizes for sizes in zip(*shapes, strict=True) if max(sizes) > 1] or [(1, 1)]
    merged = np.array([np.prod([*run], axis=0) for _, run in groupby(axes, lambda sizes: np.sign(np.diff(sizes))[0])])
    inputs = [new.reshape(x, shape) for x, shape in zip(operands, merged.T.tolist(), strict=True)]
    new.reshape(new.step(new.old.kind, inputs, merged.max(axis=1).tolist(), new.result, **vars(new.old.options)))


def _mean_as_depthwise(new: _Replacement, x: int, axes: Tensor) -> None:
    """Unlike AVERAGE_POOL_2D, it gives the mean a finer scale than its input's."""
    source = new.builder.tensors[x]
    _, height, width, channels = source.shape
    rows, columns = _first_pool(height, width)
    shape = 1, height // rows, width // columns, channels
    if shape != source.shape:
        x = new.step("AVERAGE_POOL_2D", (x,), shape, filter_h=rows, filter_w=columns, stride_h=rows, stride_w=columns)
    share = 1 / (shape[1] * shape[2])
    weights = new.constant(np.ones(shape), "int8", Quantization.of(share, axis=3))
    bias = new.constant(np.zeros(channels), "int32", Quantization.of(share * source.scale))
    new.step("DEPTHWISE_CONV_2D", (x, weights, bias), None)


def _first_pool(height: int, width: int) -> tuple[int, ...]:
    """The smallest window that tiles the map and leaves few enough pixels."""

    def serves(window: tuple[int, ...]) -> bool:
        area = math.prod(window)
        return height * width <= _MOST_AVERAGED_PIXELS * area and (area % 2 == 1 or area >= _LEAST_EVEN_POOL)

    divisors = ([n for n in range(1, size + 1) if size % n == 0] for size in (height, width))
    return min(filter(serves, product(*divisors)), key=math.prod)


_REPLACEMENTS: dict[Form, Callable[..., None]] = {
    Form.PER_CHANNEL_DENSE: _dense_as_convolution,
    Form.GROUPED_CONVOLUTION: _groups_side_by_side,
    Form.FIVE_AXIS_TRANSPOSE: _transpose_without_batch,
    Form.MEAN: _mean_as_depthwise,
    Form.LONG_INNER_SOFTMAX: _softmax_by_rows,
    Form.CENTRED_NEAREST: _nearest_from_the_corner,
    Form.NEGATIVE_SLOPE: _slope_as_prelu,
    Form.WIDE_BROADCAST: _broadcast_over_fewer_axes,
}
