"""What a layer does, counted in units that each cost a fixed number of instructions, or of bytes of code.

The counts follow the loops of the kernels' templates. `prices` has what each unit costs.
"""

import math
from collections import Counter
from collections.abc import Mapping
from functools import singledispatch

import numpy as np

from edgednn.targets.micro.standalone import layers
from edgednn.targets.micro.standalone.layers import LANES, TILE_PIXELS, Codes, Formula, Layer
from edgednn.targets.micro.standalone.loops import Loop, turns
from edgednn.targets.micro.standalone.weights import packed

Work = Counter[str]

# The compiler unrolls a loop of up to this many turns by itself.
_SHORT = 2
# The kernels repeat a step this many times in one turn of a loop.
_UNROLLED = 8


def run_work(layer: Layer) -> Work:
    """Of a whole run."""
    return _times(_part_work(layer) + Work(call=1), layer.batch)


def code_work(layer: Layer) -> Work:
    work = Work({f"{layer.kernel} function": 1})
    match layer:
        case layers.Convolution():
            work["tile step"] = _unrolled(layer.steps)
            work["gathered word"] = _unrolled((layer.run + 1) // LANES)
            work["padded window"], work["edge"] = layer.window.padded, layer.window.padded and layer.gathers_rows
            work += _times(_result(layer) + _formula(layer.then), 2 * TILE_PIXELS)
        case layers.Dense():
            work += Work({"dense step": _unrolled(_words(layer.source.channels))}) + _times(_result(layer), LANES)
        case layers.Depthwise():
            work += Work({"listed tap": _unrolled(layer.taps) * layer.lists_taps}) + _times(_result(layer), LANES)
        case layers.Copy():
            work["copy loop"] = sum(len(move.loops) for move in layer.moves)
    return +work


def _times(work: Mapping[str, int], count: int) -> Work:
    return Work({unit: amount * count for unit, amount in work.items()})


def _words(channels: int) -> int:
    return -(-channels // LANES)


def _unrolled(steps: int) -> int:
    """How often the code holds the step."""
    return min(steps, _UNROLLED + steps % _UNROLLED)


def _rescaling(codes: Codes) -> Work:
    clamped = (codes.low > -128) + (codes.high < 127)
    return Work({"result": 1, "signed result": int(codes.low < codes.zero_point), "clamped side": clamped})


def _result(layer: layers.Weighted) -> Work:
    return _rescaling(layer.codes) + Work({"checked result": int(packed(layer).slow_channels > 0)})


def _results(layer: layers.Weighted) -> Work:
    slow = packed(layer).slow_channels * layer.target.height * layer.target.width
    return _times(_result(layer), math.prod(layer.target)) + Work({"slow result": slow})


def _formula(formula: Formula | None) -> Work:
    """Of one result."""
    if formula is None:
        return Work()
    work = Work({formula.name: 1})
    if formula.gains and formula.codes:
        work += _rescaling(formula.codes) + Work({"slow result": int(not formula.gains[-1].is_fast)})
    if len(formula.gains) > 2:
        work["slow term"] = sum(not gain.is_fast and gain.mantissa.bit_count() > 1 for gain in formula.gains[:2])
    return work


def _crossing(layer: layers.Windowed, axis: int) -> int:
    """How many of the output's rows or columns have a window that reaches into the padding."""
    starts = np.arange(layer.target[axis]) * layer.window.stride[axis] - layer.window.padding[axis][0]
    return int(((starts < 0) | (starts + layer.window.span[axis] > layer.source[axis])).sum())


def _loop_starts(loops: tuple[Loop, ...]) -> int:
    return turns(loops[:-1]) if loops and loops[-1].turns > _SHORT else 0


@singledispatch
def _part_work(layer: Layer) -> Work:
    """Of one part of its batch."""
    raise NotImplementedError


@_part_work.register
def _convolution(layer: layers.Convolution) -> Work:
    windows, filters = layer.pixels * layer.groups, layer.target.channels // layer.groups
    tiles = -(-layer.pixels // TILE_PIXELS) * layer.groups * -(-filters // 2)
    runs, padded = windows * layer.runs, layer.window.padded
    work = {
        "tile step": tiles * layer.steps,
        "guarded tile": tiles * (layer.pixels % TILE_PIXELS > 0),
        "tile": tiles,
        "gathered window": windows,
        "gathered run": runs * (layer.runs > 1),
        "padded run": runs * padded * (not layer.gathers_rows),
        "padded row": runs * padded * layer.gathers_rows,
        "gathered word": runs * _words(layer.run),
        "edge byte": _crossing(layer, 1) * layer.rows * layer.runs * (layer.run + 1) * layer.gathers_rows,
    }
    return Work(work) + _results(layer) + _times(_formula(layer.then), math.prod(layer.target))


@_part_work.register
def _dense(layer: layers.Dense) -> Work:
    blocks = layer.rows * _words(layer.target.channels)
    work = Work({"dense step": blocks * _words(layer.source.channels), "dense block": blocks})
    return work + _results(layer)


@_part_work.register
def _depthwise(layer: layers.Depthwise) -> Work:
    blocks = layer.pixels * _words(layer.target.channels)
    work = Work({"depthwise block": blocks}) + _results(layer)
    if not layer.lists_taps:
        taps = blocks * layer.taps
        return work + Work({"byte tap": taps, "padded byte tap": taps * layer.window.padded})
    inner = (layer.rows - _crossing(layer, 0)) * max(layer.target.width - _crossing(layer, 1) - 1, 0)
    found = (layer.pixels - inner) * layer.taps
    return work + Work({"listed tap": blocks * layer.taps, "moved tap": inner * layer.taps, "found tap": found})


@_part_work.register
def _transposed(layer: layers.Transposed) -> Work:
    taps, results = math.prod(layer.source[:2]) * math.prod(layer.weights.shape[:3]), math.prod(layer.target)
    overlapping = taps * (layer.window.size != layer.window.stride)
    work = {
        "transposed product": taps * layer.source.channels,
        "transposed tap": overlapping,
        "transposed result": results,
    }
    return Work(work) + _results(layer)


@_part_work.register
def _pool(layer: layers.Pool) -> Work:
    results, kind = math.prod(layer.target), "average" if layer.average else "max"
    rows, columns = map(min, layer.window.size, layer.source)
    looped = results * (layer.window.padded or max(rows, columns) > _SHORT)
    work = {f"{kind} pool value": results * rows * columns, f"{kind} pool result": results}
    return Work(work | {"looped pool value": looped * rows * columns, "pool row": looped * rows})


@_part_work.register
def _elementwise(layer: layers.Elementwise) -> Work:
    work = _times(_formula(layer.formula), turns(layer.loops))
    return work + Work({"loop start": _loop_starts(layer.loops)})


@_part_work.register
def _copy(layer: layers.Copy) -> Work:
    moved, starts = (sum(count(move.loops) for move in layer.moves) for count in (turns, _loop_starts))
    filled = math.prod(np.sum(layer.margins, axis=1) + layer.shape) if isinstance(layer, layers.Pad) else 0
    return Work({"copied value": moved, "loop start": starts, "filled byte": filled})


@_part_work.register
def _reduction(layer: layers.Reduction) -> Work:
    result = Work({f"{layer.formula.name} value": layer.count, "loop start": _loop_starts(layer.reduced)})
    return _times(result + _formula(layer.formula), turns(layer.kept))


@_part_work.register
def _normalisation(layer: layers.Softmax | layers.UnitLength) -> Work:
    return Work({f"{layer.kernel} row": 1, f"{layer.kernel} value": layer.depth})


@_part_work.register
def _resize(layer: layers.Resize) -> Work:
    kind = "bilinear" if layer.bilinear else "nearest"
    return Work({f"{kind} value": math.prod(layer.target), f"{kind} pixel": math.prod(layer.target[:2])})
