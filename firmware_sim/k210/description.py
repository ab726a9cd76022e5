"""What each layer of a kmodel does and costs, from the file alone."""

import re
from typing import NamedTuple

from firmware_sim.formats.kpu import Geometry, Pool
from firmware_sim.formats.records import Buffer
from firmware_sim.k210 import timing
from firmware_sim.k210.dataflow import Dataflow
from firmware_sim.k210.memory import Memory, Region
from firmware_sim.k210.reading import parse


class LayerDescription(NamedTuple):
    number: int
    kind: str
    shape: tuple[int, ...]  # of its result; (channels, height, width) where the file says so
    on_kpu: bool
    macs: int
    weight_bytes: int
    file_bytes: int
    main_memory: tuple[range, ...]  # the bytes that are live while it runs
    kpu_ram: tuple[range, ...]
    instructions: int  # estimated, of the CPU
    milliseconds: timing.Milliseconds


class Description(NamedTuple):
    version: int
    file_bytes: int
    main_memory: int
    layers: tuple[LayerDescription, ...]
    milliseconds: timing.Milliseconds  # with the call's fixed cost and the copy of the input


def describe(data: Buffer) -> Description:
    parsed = parse(data).runnable()
    program, flow = parsed.program, Dataflow.to_outputs(parsed.program)
    live: list[list[Region]] = [[] for _ in program.layers]
    layer_of, last_readers = [*flow.layer_of, len(live) - 1], flow.last_readers()
    for number, step in enumerate(flow.steps):
        for layer in range(max(layer_of[number], 0), layer_of[last_readers.get(number, number)] + 1):
            live[layer].append(step.write)
    layers = tuple(
        LayerDescription(
            number,
            kind=_kpu_kind(layer.geometry) if layer.geometry else _words(type(parsed.file.layers[number]).__name__),
            shape=layer.shape,
            on_kpu=layer.geometry is not None,
            macs=layer.macs,
            weight_bytes=layer.weight_bytes,
            file_bytes=len(parsed.file.bodies[number]),
            main_memory=_ranges(live[number], Memory.MAIN),
            kpu_ram=_ranges(live[number], Memory.KPU),
            instructions=timing.layer_instructions(layer, parsed.version),
            milliseconds=timing.of_layer(layer, parsed.version),
        )
        for number, layer in enumerate(program.layers)
    )
    return Description(
        parsed.version, parsed.file_bytes, program.main_bytes, layers, timing.total(program, parsed.version)
    )


def _kpu_kind(geometry: Geometry) -> str:
    kind = f"{'depthwise' if geometry.depthwise else 'conv'} {geometry.kernel}x{geometry.kernel}"
    return kind if geometry.pool is Pool.NONE else f"{kind}, pool {geometry.pool.name.lower().replace('_', ' ')}"


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-zD2])(?=[A-Z][a-z])", " ", name).lower()


def _ranges(regions: list[Region], memory: Memory) -> tuple[range, ...]:
    """In ascending order, with those that overlap merged."""
    merged: list[range] = []
    for start, stop in sorted((region.start, region.stop) for region in regions if region.memory is memory):
        if merged and start < merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, stop))
        elif start < stop:
            merged.append(range(start, stop))
    return tuple(merged)
