"""Estimated time on a board. docs/hardware.md lists the published figures behind each constant."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from firmware_sim.formats.kpu import Geometry
from firmware_sim.k210.memory import Mapped
from firmware_sim.k210.program import K210Program, LoadedLayer
from firmware_sim.k210.steps import transfer_instructions

CLOCK_HZ = 400e6

_CYCLES_PER_LINE = 1.03
_CYCLES_PER_VALUE = 2.0
_CYCLES_PER_WEIGHT_BYTE = 0.27
_CYCLES_PER_LAYER = 4000
CYCLES_PER_INSTRUCTION = 1.57
# Fitted to MaixPy's instruction counts under emulation, by kmodel version: those of any call of forward(), those for
# each byte of an image whose rows are no whole lines, and the ratio of a layer's count to that of its inner loops.
_CALL, _INPUT_BYTE, _LAYER_RATIO = {3: 287_000, 4: 243_000}, {3: 13, 4: 20}, {3: 1.55, 4: 1.2}
_EACH_LAYER = 1000

# The published points are few and loosely described, and those for CPU work disagree the most.
_KPU_SPREAD = 1.5
_CPU_SPREAD = 2.0


class Milliseconds(NamedTuple):
    low: float
    typical: float
    high: float

    @classmethod
    def sum(cls, parts: Iterable["Milliseconds"]) -> "Milliseconds":
        return cls(*map(math.fsum, zip(*parts, strict=True)))


def kpu_cycles(geometry: Geometry) -> float:
    """A cycle applies one 3x3 kernel to a line of 64 input bytes, or the 1x1 kernels of eight lines."""
    source = geometry.input
    lines = (
        source.lines
        if geometry.depthwise
        else geometry.out_channels * source.lines / (8 if geometry.kernel == 1 else 1)
    )
    # Batch norm and activation work beside the multipliers, on every value before pooling.
    values = geometry.out_channels * source.height * source.width
    weight_bytes = math.prod(geometry.weights_shape) * geometry.weight_bytes
    busy = max(_CYCLES_PER_LINE * lines, _CYCLES_PER_VALUE * values)
    return _CYCLES_PER_LAYER + _CYCLES_PER_WEIGHT_BYTE * weight_bytes + busy


def cycles_on_kpu(layer: LoadedLayer) -> float:
    return kpu_cycles(layer.geometry) * len(layer.results) if layer.geometry else 0


def seconds_for(instructions: float) -> float:
    return instructions * CYCLES_PER_INSTRUCTION / CLOCK_HZ


def layer_instructions(layer: LoadedLayer, version: int) -> int:
    return round(layer.instructions * _LAYER_RATIO[version])


def of_layer(layer: LoadedLayer, version: int) -> Milliseconds:
    return estimate(cycles_on_kpu(layer), layer_instructions(layer, version))


def call_instructions(program: K210Program, version: int) -> int:
    """What a run takes beside its layers' own work, with the copy of the input."""
    target = program.setup[0].write
    copy = transfer_instructions(target.shape, _INPUT_BYTE[version]) if isinstance(target, Mapped) else 0
    return _CALL[version] + _EACH_LAYER * len(program.layers) + copy


def total(program: K210Program, version: int) -> Milliseconds:
    layers = (of_layer(layer, version) for layer in program.layers)
    return Milliseconds.sum([estimate(0, call_instructions(program, version)), *layers])


def estimate(cycles: float, instructions: int) -> Milliseconds:
    kpu, cpu = 1000 * cycles / CLOCK_HZ, 1000 * seconds_for(instructions)
    return Milliseconds(kpu / _KPU_SPREAD + cpu / _CPU_SPREAD, kpu + cpu, kpu * _KPU_SPREAD + cpu * _CPU_SPREAD)
