"""From a quantized graph to the bytes of a kmodel."""

import math

from edgednn import memory
from edgednn.errors import Problem, Refusal, UnsupportedLayers
from edgednn.graph import Node
from edgednn.quantize.contract import Quantized
from edgednn.targets import Compiled
from edgednn.targets.k210 import layout
from edgednn.targets.k210.cpu import Cpu
from edgednn.targets.k210.limits import oversized_layers, smaller_input
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.placement import Placement
from edgednn.targets.k210.program import MAIN_ALIGNMENT, Block, MapBlock, Program, assign_addresses
from edgednn.targets.k210.v3 import CpuV3
from edgednn.targets.k210.v4 import CpuV4
from firmware_sim.formats import kpu

# The v3 runtimes recurse through consecutive CPU layers, on a small stack.
_LONGEST_CPU_RUN = 12
# No published model reads a map from an odd line.
_KPU_ALIGNMENT = 2 * kpu.LINE_BYTES
_HEADLINE = "The K210 cannot run this model"


def encode(quantized: Quantized, version: int | None = None) -> Compiled:
    """Without a version: v3, which every firmware loads, unless only v4 can express the model."""
    if version:
        return _encode(quantized, CpuV3 if version == 3 else CpuV4)
    try:
        return _encode(quantized, CpuV3)
    except UnsupportedLayers as refused:
        compiled = _encode(quantized, CpuV4)
        first, *others = refused.problems
        more = f" Likewise {len(others)} more." if others else ""
        note = f"The kmodel is v4 because of layer {first.layer!r}: {first.explanation}{more}"
        return Compiled(compiled.data, compiled.layout, compiled.ram, (note,))


def _encode(quantized: Quantized, kind: type[Cpu]) -> Compiled:
    graph = quantized.graph
    spilled: set[Node] = set()
    try:
        while True:
            placement = Placement(quantized, kind(Program(graph.input)), spilled)
            entry = placement.entry
            if kind is CpuV3:
                _humour_v3_runtimes(placement)
            program = placement.cpu.program
            if problems := placement.problems + oversized_layers(program.steps, graph.input):
                raise UnsupportedLayers(_HEADLINE, problems)
            outputs = [output.span for output in placement.outputs]
            inputs = [entry] if isinstance(entry, MapBlock) else entry.blocks
            lifetimes = program.lifetimes(inputs, [block for span in outputs for block in span.blocks])
            maps: dict[Block, memory.Block] = {b: life for b, life in lifetimes.items() if isinstance(b, MapBlock)}
            if (needed := assign_addresses(maps, _KPU_ALIGNMENT, kpu.RAM_BYTES)) <= kpu.RAM_BYTES:
                break
            spilled.add(_worth_spilling(placement, maps, needed))
        main = assign_addresses({b: life for b, life in lifetimes.items() if b not in maps}, MAIN_ALIGNMENT)
        data = placement.cpu.dumps(entry, as_map(graph.input.shape), outputs, main)
    except Refusal as refusal:
        raise UnsupportedLayers(_HEADLINE, [Problem(graph.outputs[0].layers[0], str(refusal))]) from refusal
    return Compiled(data, layout.describe(placement), main)


def _humour_v3_runtimes(placement: Placement) -> None:
    """The first layer defines the input, and long runs of CPU layers overflow the stack."""
    program, entry = placement.cpu.program, placement.entry
    steps, program.steps = program.steps, []
    if isinstance(entry, MapBlock):
        first = steps[0].geometry
        if not (first and first.input == entry.map and steps[0].blocks[0] is entry):
            program.node = placement.graph.input
            placement.kpu.idle(entry, "receive the picture")
    run = 0
    for step in steps:
        run = 0 if step.geometry else run + 1
        if run > _LONGEST_CPU_RUN:
            program.node, run = step.node, 1
            placement.kpu.idle(MapBlock.of(kpu.Map(1, kpu.MIN_SIDE, kpu.MIN_SIDE)), "unwind the runtime's stack")
        program.steps.append(step)


def _worth_spilling(placement: Placement, maps: dict[Block, memory.Block], needed: int) -> Node:
    """The largest tensor that only waits in KPU RAM while it is fullest."""
    fullest = memory.peak([[(0, life)] for life in maps.values()]).step
    step = placement.cpu.program.steps[fullest]
    waiting = {block for block, life in maps.items() if life.first < fullest < life.last} - set(step.blocks)
    sizes = {
        node: sum(part.size for part in waiting.intersection(view.parts))
        for node, view in placement.views()
        if node not in placement.spilled and node not in placement.pooled_away
    }
    if any(sizes.values()):
        return max(sizes, key=sizes.__getitem__)
    way_out = smaller_input(placement.graph.input, math.sqrt(kpu.RAM_BYTES / needed))
    rule = f"its maps need {needed:,} bytes of KPU RAM at once, and there are {kpu.RAM_BYTES:,}"
    raise UnsupportedLayers(_HEADLINE, [Problem(step.node.layers[0], f"{rule}. {way_out} Fewer channels help too.")])
