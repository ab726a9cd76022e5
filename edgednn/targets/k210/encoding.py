"""From a quantized graph to the bytes of a kmodel."""

import gc
from dataclasses import replace

from edgednn import memory
from edgednn.errors import Problem, Refusal, TooLarge, UnsupportedLayers
from edgednn.graph import Node
from edgednn.quantize.contract import Quantized
from edgednn.targets.base import Compiled
from edgednn.targets.k210 import layout, limits
from edgednn.targets.k210.bands import Banded, can_split, stage_around
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.fillers import add_v3_fillers
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.placement import Placement
from edgednn.targets.k210.program import (
    MAIN_ALIGNMENT,
    KModelProgram,
    MapBlock,
    PlannedLayer,
    RamBlock,
    assign_addresses,
)
from edgednn.targets.k210.v3 import CpuV3
from edgednn.targets.k210.v4 import CpuV4
from firmware_sim.formats import kpu

# No published model reads a map from an odd line.
_KPU_ALIGNMENT = 2 * kpu.LINE_BYTES
# Each band repeats its layer's weights in the file.
_MOST_BANDS = 32
_WORTH_COLLECTING = 2**22

Lifetimes = dict[RamBlock, memory.LiveBlock]


def encode(quantized: Quantized, version: int | None = None) -> Compiled:
    """Without a version: v3, which every firmware loads, unless only v4 can express the model."""
    compiled = _encode(quantized, CpuV3 if version == 3 else CpuV4) if version else _encode_either(quantized)
    # Blocks and steps refer to each other, so only the collector frees them, and the float weights that they reach.
    if len(compiled.data) > _WORTH_COLLECTING:
        gc.collect()
    return compiled


def _encode_either(quantized: Quantized) -> Compiled:
    try:
        return _encode(quantized, CpuV3)
    except UnsupportedLayers as refused:
        compiled = _encode(quantized, CpuV4)
        first, *others = refused.problems
        more = f" Likewise {len(others)} more." if others else ""
        note = f"The kmodel is v4 because of layer {first.layer!r}: {first.explanation}{more}"
        return replace(compiled, notes=(note,))


def _encode(quantized: Quantized, kind: type[Cpu]) -> Compiled:
    placement = _place_on_kpu(quantized, kind)
    graph, steps = placement.graph, placement.cpu.program.steps
    buffers = _lifetimes(placement, in_kpu_ram=False)
    if (main := assign_addresses(buffers, MAIN_ALIGNMENT)) > limits.MAIN_RAM_BYTES:
        raise limits.out_of_memory(steps[_fullest(buffers)], "main memory", main, limits.MAIN_RAM_BYTES, graph.input)
    outputs = [output.span for output in placement.outputs]
    try:
        shape = as_map((placement.samples.count,) if placement.samples else graph.input.shape)
        data = placement.cpu.dumps(placement.entry, shape, outputs, main)
    except Refusal as refusal:
        raise UnsupportedLayers(limits.HEADLINE, [Problem(graph.outputs[0].layers[0], str(refusal))]) from refusal
    return Compiled(data, layout.describe(placement), main)


def _place_on_kpu(quantized: Quantized, kind: type[Cpu]) -> Placement:
    """Place the graph, and again with the offending layers in more bands, until every map has an address."""
    graph = quantized.graph
    counts: dict[Node, int] = {}
    while True:
        banded = Banded(quantized, counts)
        placement, crowded, refusal = _place(banded, kind)
        if not refusal:
            return placement
        nodes = {banded.origins[step.node] for step in crowded}
        nodes = {node for node in nodes if can_split(node) and counts.get(node, 1) < min(node.shape[0], _MOST_BANDS)}
        if not nodes:
            raise refusal
        counts |= {member: 2 * counts.get(node, 1) for node in nodes for member in stage_around(graph, node)}


def _place(banded: Banded, kind: type[Cpu]) -> tuple[Placement, list[PlannedLayer], TooLarge | None]:
    """The placement, the steps that smaller maps would help, and what to say if they cannot be had."""
    model_input, spilled = banded.quantized.graph.input, set(banded.bands)
    while True:
        placement = Placement(banded.quantized, kind(KModelProgram(model_input)), spilled)
        steps = placement.cpu.program.steps
        oversized = [step for step in steps if step.geometry and step.geometry.problems()]
        too_wide = [step for step in oversized if step.geometry and limits.is_too_wide(step.geometry)]
        if too_wide:
            raise limits.oversized_layers(too_wide, model_input)
        if placement.problems:
            raise UnsupportedLayers(limits.HEADLINE, placement.problems)
        if oversized:
            return placement, oversized, limits.oversized_layers(oversized, model_input)
        if kind is CpuV3:
            add_v3_fillers(placement)
        maps = _lifetimes(placement, in_kpu_ram=True)
        if (needed := assign_addresses(maps, _KPU_ALIGNMENT, kpu.RAM_BYTES)) <= kpu.RAM_BYTES:
            return placement, [], None
        if not (waiting := _worth_spilling(placement, maps)):
            step = _most_crowded(placement.cpu.program.steps, maps)
            return placement, [step], limits.out_of_memory(step, "KPU RAM", needed, kpu.RAM_BYTES, model_input)
        spilled.add(waiting)


def _lifetimes(placement: Placement, in_kpu_ram: bool) -> Lifetimes:
    entry, outputs = placement.entry, [block for output in placement.outputs for block in output.span.blocks]
    lifetimes = placement.cpu.program.lifetimes([entry] if isinstance(entry, MapBlock) else entry.blocks, outputs)
    return {block: life for block, life in lifetimes.items() if isinstance(block, MapBlock) == in_kpu_ram}


def _fullest(lifetimes: Lifetimes) -> int:
    return memory.peak([[(0, life)] for life in lifetimes.values()]).step


def _most_crowded(steps: list[PlannedLayer], maps: Lifetimes) -> PlannedLayer:
    """Maps that lie back to back need their whole stretch of RAM, even if they are never all in use at once."""
    longest = max(maps, key=lambda block: sum(part.size for part in block.chain()))
    too_long = sum(part.size for part in longest.chain()) > kpu.RAM_BYTES
    return steps[maps[longest].first if too_long else _fullest(maps)]


def _worth_spilling(placement: Placement, maps: Lifetimes) -> Node | None:
    """The largest tensor that only waits in KPU RAM while it is fullest."""
    fullest = _fullest(maps)
    step = placement.cpu.program.steps[fullest]
    waiting = {block for block, life in maps.items() if life.first < fullest < life.last} - set(step.blocks)
    sizes = {
        node: sum(part.size for part in waiting.intersection(view.parts))
        for node, view in placement.views()
        if node not in placement.spilled and node not in placement.pooled_away
    }
    return max(sizes, key=sizes.__getitem__) if any(sizes.values()) else None
