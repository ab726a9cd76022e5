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
CYCLES_PER_INSTRUCTION = 1.88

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


def of_layer(layer: LoadedLayer) -> Milliseconds:
    return estimate(cycles_on_kpu(layer), layer.instructions)


def input_instructions(program: K210Program) -> int:
    target = program.setup[0].write
    return transfer_instructions(target.shape) if isinstance(target, Mapped) else 0


def total(program: K210Program) -> Milliseconds:
    return Milliseconds.sum([estimate(0, input_instructions(program)), *map(of_layer, program.layers)])


def estimate(cycles: float, instructions: int) -> Milliseconds:
    kpu, cpu = 1000 * cycles / CLOCK_HZ, 1000 * instructions * CYCLES_PER_INSTRUCTION / CLOCK_HZ
    return Milliseconds(kpu / _KPU_SPREAD + cpu / _CPU_SPREAD, kpu + cpu, kpu * _KPU_SPREAD + cpu * _CPU_SPREAD)
