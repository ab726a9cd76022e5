"""The kmodel v3 runtime as MaixPy's library has it, bugs included.

Instruction counts are those of each layer's inner loops. `timing` scales them to what the firmware was seen to take.
"""

from collections.abc import Callable
from functools import singledispatch
from itertools import accumulate
from typing import Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v3 as v3
from firmware_sim.formats.kpu import MIN_SIDE, Map
from firmware_sim.formats.records import align
from firmware_sim.k210 import steps
from firmware_sim.k210.arithmetic import ONE, exp, fma, fused_dot, ordered_sum, roundf, saturate
from firmware_sim.k210.kpu import KpuLayer
from firmware_sim.k210.lattice import Lattice
from firmware_sim.k210.memory import BYTE, FLOAT, Flat, Mapped, Memory, Region, overlap
from firmware_sim.k210.program import K210Program, Kernel, LoadedLayer, MemoryStep, translate
from firmware_sim.k210.sliding import Axis, Sliding
from firmware_sim.kernels import Array

MAX_OUTPUTS = 256

_FEW_PARTS = 16
_FLOAT_TYPES = {1, 5, 9, 12, 14, 15, 16, 18, 20, 22, 24, 25}


def result_type(layer: v3.AnyLayer) -> np.dtype[Any]:
    return FLOAT if v3.TYPE_IDS[type(layer)] in _FLOAT_TYPES else BYTE


def program(model: v3.KModel) -> K210Program:
    if len(model.outputs) > MAX_OUTPUTS:
        raise FirmwareError(f"the file is damaged: it claims {len(model.outputs):,} outputs")
    layers = translate(model.layers, _layer)
    if not isinstance(model.layers[0], v3.Conv | v3.FullyConnected):
        raise FirmwareError("layer 0 is neither a KPU layer nor a fully connected one, so the firmware refuses to run")
    if isinstance(model.layers[-1], v3.Conv) and model.layers[-1].target is None:
        raise FirmwareError("the last layer leaves its result in KPU RAM, so the firmware runs off the end of the list")
    source = layers[0].steps[0].reads[0]
    results = [
        region for layer in reversed(layers) for region in (*layer.results, *(step.write for step in layer.steps))
    ]
    outputs = [_output(_main(output.start, output.size), [*results, source]) for output in model.outputs]
    declared = result_type(model.layers[-1])
    return K210Program([steps.entry(source)], tuple(source.shape), layers, outputs, declared, model.main_memory)


def loses_last_byte(layer: v3.Conv) -> bool:
    """MaixPy's copy to main memory is one byte short when rows fill whole lines."""
    return layer.target is not None and layer.layer.geometry.output.width % 64 == 0


def _main(start: int, elements: int, dtype: np.dtype[Any] = BYTE) -> Flat:
    return Flat(Memory.MAIN, start, elements, dtype)


def _output(place: Flat, newest_first: list[Region]) -> Flat:
    """The file does not say what an output holds, so it has the type of what was last written there."""
    dtype = next((region.dtype for region in newest_first if overlap(region, place)), BYTE)
    return place if place.elements % dtype.itemsize else _main(place.start, place.elements // dtype.itemsize, dtype)


def _mapping(
    layer: Any, source_type: np.dtype[Any], compute: Callable[[Array], Array], instructions: int
) -> LoadedLayer:
    source, target = _main(layer.source, layer.count, source_type), _main(layer.target, layer.count, result_type(layer))
    return LoadedLayer([steps.elementwise([source], target, compute)], (layer.count,), instructions * layer.count)


def _normalization(
    layer: v3.Softmax | v3.L2Normalization, compute: Callable[[Array], Array], instructions: int
) -> LoadedLayer:
    step = steps.rowwise(_main(layer.source, layer.count, FLOAT), _main(layer.target, layer.count, FLOAT), 1, compute)
    return LoadedLayer([step], (layer.count,), instructions * layer.count)


@singledispatch
def _layer(layer: v3.AnyLayer) -> LoadedLayer:
    raise NotImplementedError(type(layer))


@_layer.register
def _conv(layer: v3.Conv) -> LoadedLayer:
    unit = KpuLayer(layer.layer)
    run, geometry, shape = [unit.step()], unit.geometry, unit.geometry.output
    result, instructions = Mapped(run[0].write.start, shape), 0
    if layer.target is not None:
        run.append(steps.download(result, _main(layer.target, shape.size - loses_last_byte(layer))))
        instructions = steps.transfer_instructions(shape, per_byte=9)
    return LoadedLayer(run, tuple(shape), instructions, geometry.macs, layer.layer.weights.nbytes, [result], geometry)


@_layer.register
def _upload(layer: v3.Upload) -> LoadedLayer:
    step = steps.upload(_main(layer.source, layer.input.size), Mapped.at_line(layer.line, _filled(layer.input)))
    return LoadedLayer([step], tuple(layer.input), steps.transfer_instructions(layer.input))


@_layer.register
def _add_padding(layer: v3.AddPadding) -> LoadedLayer:
    source, shape = _main(layer.source, layer.channels), _filled(Map(layer.channels, MIN_SIDE, MIN_SIDE))
    kernel = Kernel(lambda x: x[:, None, None], writes=Lattice(range(1), range(1)))
    corner = np.broadcast_to(np.arange(MIN_SIDE**2).reshape(shape[1:]) == 0, shape)
    target = Mapped.at_line(layer.line, shape)
    step = MemoryStep((source,), target, lambda mask: kernel, lambda mask: [mask[:, 0, 0]], touches=corner)
    return LoadedLayer([step], (layer.channels,), 10 * layer.channels, result=[source])


@_layer.register
def _remove_padding(layer: v3.RemovePadding) -> LoadedLayer:
    source = _main(layer.source, max(16 * layer.channels - 15, 0))
    step = steps.moved(source, source.shape, _main(layer.target, layer.channels), lambda x: x[::16])
    return LoadedLayer([step], (layer.channels,), 5 * layer.channels)


@_layer.register
def _add(layer: v3.Add) -> LoadedLayer:
    a, b, target = (_main(start, layer.count, FLOAT) for start in (layer.a, layer.b, layer.target))
    return LoadedLayer([steps.elementwise([a, b], target, np.add)], (layer.count,), 8 * layer.count)


def quantized_sums(layer: v3.QuantizedAdd) -> Array:
    """The product with the output multiplier, for every pair of bytes [a, b]."""
    first, second = layer.a_rescale, layer.b_rescale
    a, b = (np.arange(256)[:, None] + first.offset) * first.mul, (np.arange(256) + second.offset) * second.mul
    total = (a + b) >> first.shift if first.shift == second.shift else (a >> first.shift) + (b >> second.shift)
    return np.asarray(total * layer.output_rescale.mul)


@_layer.register
def _quantized_add(layer: v3.QuantizedAdd) -> LoadedLayer:
    if not all(0 <= rescale.shift < 64 for rescale in (layer.a_rescale, layer.b_rescale, layer.output_rescale)):
        raise FirmwareError("a shift lies outside 0 to 63")

    def table() -> Array:
        product, output = quantized_sums(layer), layer.output_rescale
        half = (product >> (output.shift - 1)) & 1 if output.shift else 0
        # The firmware's bug: below zero it takes the half away from the floor, where it should add it.
        return saturate((product >> output.shift) + np.where(product < 0, -half, half) + output.offset)

    a, b, target = (_main(start, align(layer.count, 8)) for start in (layer.a, layer.b, layer.target))
    step = steps.elementwise([a, b], target, steps.tabulated(table))
    return LoadedLayer([step], (layer.count,), 25 * layer.count, result=[_main(layer.target, layer.count)])


@_layer.register
def _global_average_pool(layer: v3.GlobalAveragePool) -> LoadedLayer:
    shape = _filled(Map(layer.channels, 1, layer.pixels))
    source, target = _main(layer.source, shape.size, FLOAT), _main(layer.target, layer.channels, FLOAT)
    step = steps.rowwise(source, target, layer.channels, lambda x: ordered_sum(x) * (ONE / np.float32(layer.pixels)))
    return LoadedLayer([step], (layer.channels,), 4 * shape.size)


@_layer.register
def _pool(layer: v3.Pooling) -> LoadedLayer:
    before, after, dtype = layer.input, _filled(layer.output), result_type(layer)
    window = Sliding(*map(Axis, before[1:], after[1:], layer.kernel, layer.stride, layer.padding))
    if any((axis.outputs - 1) * axis.stride - axis.padding > axis.inputs for axis in (window.rows, window.columns)):
        raise FirmwareError("a pooling window starts beyond the map, where the firmware reads foreign bytes")
    before = before._replace(channels=after.channels)

    def compute(x: Array) -> Array:
        planes = x.reshape(-1, *before)
        return window.mean(planes) if dtype == FLOAT else window.fold(np.maximum, planes, 0)

    def earliest(operand: int) -> Array:
        corners = window.rows.starts.clip(0)[:, None] * before.width + window.columns.starts.clip(0)
        planes = np.arange(after.channels)[:, None, None] * before.height * before.width
        return np.asarray(planes + corners).ravel()

    source, target = _main(layer.source, before.size, dtype), _main(layer.target, after.size, dtype)
    step = steps.computed([source], target, compute, lambda mask: [window.needs(mask.reshape(after))], earliest)
    return LoadedLayer([step], tuple(after), (30 + 8 * window.tap_count) * after.size)


@_layer.register
def _quantize(layer: v3.Quantize) -> LoadedLayer:
    scale, bias = np.float32(layer.scale), np.float32(layer.bias)
    return _mapping(layer, FLOAT, lambda x: saturate(roundf((x - bias) * (ONE / scale))), 20)


@_layer.register
def _dequantize(layer: v3.Dequantize) -> LoadedLayer:
    return _mapping(layer, BYTE, lambda x: fma(np.arange(256), layer.scale, layer.bias).take(x), 6)


@_layer.register
def _channelwise_dequantize(layer: v3.ChannelwiseDequantize) -> LoadedLayer:
    count, (scale, bias) = layer.channels * layer.pixels, layer.scale_and_bias.T[..., None]
    source, target = _main(layer.source, count), _main(layer.target, count, FLOAT)
    step = steps.elementwise([source], target, lambda x: fma(x.reshape(len(x), layer.channels, -1), scale, bias))
    return LoadedLayer([step], (count,), 6 * count)


@_layer.register
def _requantize(layer: v3.Requantize) -> LoadedLayer:
    return _mapping(layer, BYTE, layer.table.take, 6)


@_layer.register
def _logistic(layer: v3.Logistic) -> LoadedLayer:
    return _mapping(layer, FLOAT, lambda x: ONE / (ONE + exp(-x)), 80)


@_layer.register
def _l2_normalization(layer: v3.L2Normalization) -> LoadedLayer:
    def compute(x: Array) -> Array:
        result: Array = x * (ONE / np.sqrt(np.maximum(fused_dot(x.T, x.T, 0).T, np.float32(1e-10))))[..., None]
        return result

    return _normalization(layer, compute, 10)


@_layer.register
def _softmax(layer: v3.Softmax) -> LoadedLayer:
    def compute(x: Array) -> Array:
        # The search for the maximum starts from the smallest positive float, so negative logits are not shifted.
        powers = exp(x - np.fmax.reduce(x, axis=-1, keepdims=True, initial=2.0**-126))
        result: Array = powers * (ONE / ordered_sum(powers))
        return result

    return _normalization(layer, compute, 90)


@_layer.register
def _concat(layer: v3.Concat) -> LoadedLayer:
    parts, dtype = [_main(part.start, part.size) for part in layer.parts], result_type(layer)
    *offsets, size = accumulate((part.elements for part in parts), initial=0)
    target = _main(layer.target, size)
    if len(parts) <= _FEW_PARTS or any(overlap(part, target) for part in parts):
        copies = [
            steps.copy(part, _main(layer.target + at, part.elements)) for part, at in zip(parts, offsets, strict=True)
        ]
    else:
        # Many short ranges shuffle a tensor, which one gather does faster.
        first, last = min(part.start for part in parts), max(part.stop for part in parts)
        hull = _main(first, last - first)
        gather = steps.moved(
            hull, hull.shape, target, lambda x: np.concatenate([x[p.start - first : p.stop - first] for p in parts])
        )
        copies = [steps.overlapping_freely(gather)]
    result = _main(layer.target, size // dtype.itemsize, dtype)
    instructions = sum(steps.block_copy_instructions(part.elements) for part in parts)
    return LoadedLayer(copies, result.shape, instructions, result=[result])


@_layer.register
def _fully_connected(layer: v3.FullyConnected) -> LoadedLayer:
    def compute(x: Array) -> Array:
        # MaixPy ignores the layer's activation.
        result: Array = fused_dot(x.T[..., None], layer.weights.T[:, None], 0, layer.in_channels % 8 == 0) + layer.bias
        return result

    source, target = _main(layer.source, layer.in_channels, FLOAT), _main(layer.target, layer.out_channels, FLOAT)
    step = steps.computed([source], target, compute, lambda mask: [(layer.weights[mask] != 0).any(axis=0)])
    return LoadedLayer([step], target.shape, 4 * layer.weights.size, layer.weights.size, layer.weights.nbytes)


@_layer.register
def _flatten(layer: v3.Flatten) -> LoadedLayer:
    source, target = (_main(start, layer.input.size, result_type(layer)) for start in (layer.source, layer.target))
    step = steps.moved(source, layer.input, target, lambda x: x.transpose(1, 2, 0))
    return LoadedLayer([step], target.shape, 10 * target.elements)


@_layer.register
def _resize(layer: v3.ResizeNearest) -> LoadedLayer:
    before, after, dtype = _filled(layer.input), _filled(Map(layer.input.channels, *layer.size)), result_type(layer)
    source, target = _main(layer.source, before.size, dtype), _main(layer.target, after.size, dtype)
    return LoadedLayer([steps.resized(source, before, target, layer.size)], tuple(after), 22 * after.size)


def _filled(shape: Map) -> Map:
    if min(shape) < 1:
        raise FirmwareError(f"it works on an empty map, of shape {tuple(shape)}")
    return shape
