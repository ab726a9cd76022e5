"""The offline memory plan of a .tflite: the order of its operators, and an offset in the arena for every tensor."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np

from edgednn import memory
from edgednn.targets.micro.ordering import least_memory_order
from firmware_sim.formats.tflite import Model
from firmware_sim.micro.arena import ALIGNMENT, PLAN_METADATA, arena, buffers, plan_metadata
from firmware_sim.micro.forms import Form, exposes_options
from firmware_sim.micro.geometry import RESHAPES
from firmware_sim.micro.overlap import safe_distance
from firmware_sim.micro.runtimes import REFERENCE, Runtime
from firmware_sim.micro.scratch import Scratch, reference

# Added to the file's description, since a runtime takes any plan unchecked.
_REFERENCE_KERNELS_ONLY = " (overlapping memory plan: reference kernels only)"


def with_offline_plan(
    model: Model, overlap: bool = False, unchanged: Collection[int] = (), runtime: Runtime = REFERENCE
) -> Model:
    """The model with the smallest arena found. It has a plan only if that beats the runtime's own planner.

    Without `overlap`, tensors in use together share bytes only where those bytes are the same, so any kernel library
    will do: the results of reshaping, and the `unchanged` tensors, which repeat their operator's first input.
    """
    metadata = {name: data for name, data in model.metadata.items() if name != PLAN_METADATA}
    stock = replace(model, metadata=metadata, description=model.description.removesuffix(_REFERENCE_KERNELS_ONLY))
    sizes = {buffer.tensor: buffer.size for buffer in buffers(stock) if buffer.tensor is not None}
    scratches = [reference] if overlap else [kernels.scratch for kernels in runtime.kernels]

    def heads(candidate: Model) -> list[int]:
        return [arena(candidate, scratch=scratch).head for scratch in scratches]

    reordered = least_memory_order(stock, sizes)
    if Form.EXPOSED_OPTIONS not in runtime.forms and exposes_options(reordered):
        reordered = (*(operator for operator in reordered if operator is not stock.operators[-1]), stock.operators[-1])
    orders = [replace(stock, operators=order) for order in dict.fromkeys([stock.operators, reordered])]
    needs = {candidate: heads(candidate) for candidate in orders}
    unplanned = np.min(list(needs.values()), axis=0)
    for order in orders if runtime.takes_offline_plan else ():
        planned = _placed(order, overlap, unchanged, scratches[unplanned.argmax()])
        if all(unplanned >= (needed := heads(planned))):
            needs[planned] = needed
    return min(needs, key=lambda candidate: max(needs[candidate]))


def overlaps_tensors(model: Model) -> bool:
    return _REFERENCE_KERNELS_ONLY in model.description


def _placed(model: Model, overlap: bool, unchanged: Collection[int], scratch: Scratch) -> Model:
    originals: dict[int, int] = {}
    for operator in model.operators:
        if operator.kind in RESHAPES or operator.outputs[0] in unchanged:
            originals[operator.outputs[0]] = originals.get(operator.inputs[0], operator.inputs[0])

    # The runtime places scratch buffers itself, but planning them too leaves the gaps that it will find.
    blocks: list[memory.LiveBlock] = []
    block_of: dict[int, int] = {}
    for tensor, size, first, last in sorted(buffers(model, scratch), key=lambda buffer: buffer.first):
        if tensor is not None and tensor in originals and originals[tensor] in block_of:
            shared = block_of[tensor] = block_of[originals[tensor]]
            blocks[shared] = replace(blocks[shared], last=max(blocks[shared].last, last))
            continue
        if tensor is not None:
            block_of[tensor] = len(blocks)
        blocks.append(memory.LiveBlock(size, first, last))

    overlaps = list(_overlaps(model, blocks, block_of)) if overlap else []
    plan = memory.plan([[(0, block)] for block in blocks], ALIGNMENT, overlaps=overlaps)
    offsets = {tensor: plan.offsets[block] for tensor, block in block_of.items()}
    description = model.description + (_REFERENCE_KERNELS_ONLY if overlaps else "")
    return replace(model, metadata={**model.metadata, **plan_metadata(model, offsets)}, description=description)


def _overlaps(model: Model, blocks: list[memory.LiveBlock], block_of: Mapping[int, int]) -> Iterator[memory.Overlap]:
    kept = {block_of.get(tensor) for tensor in model.outputs}
    for step, operator in enumerate(model.operators, 1):
        written = block_of[operator.outputs[0]]
        for read in sorted({block_of[tensor] for tensor in operator.inputs if tensor in block_of} - kept - {written}):
            distances = [safe_distance(model, operator, x) for x in operator.inputs if block_of.get(x) == read]
            if blocks[read].last == step and None not in distances:
                yield memory.Overlap(written, read, max(distance or 0 for distance in distances))
