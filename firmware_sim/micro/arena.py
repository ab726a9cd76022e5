"""Where TFLite Micro puts tensors and scratch buffers in its arena, by its own planner or by a file's offline plan."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.records import align
from firmware_sim.formats.tflite import Model
from firmware_sim.micro.geometry import RESHAPES
from firmware_sim.micro.overlap import safe_distance
from firmware_sim.micro.persistent import persistent_bytes, planning_bytes
from firmware_sim.micro.scratch import Scratch, reference

ALIGNMENT = 16
PLAN_METADATA = "OfflineMemoryAllocation"
_UNPLANNED = -1
_WORD = 4


class Buffer(NamedTuple):
    """A tensor or, if `tensor` is None, a kernel's scratch.

    Steps are inclusive. Inputs are filled in step 0 and operator n runs in step n + 1. The runtime also gives room to
    tensors that nothing uses, in step -1.
    """

    tensor: int | None
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Arena:
    """`head` is exact, given the scratch. `persistent` and `total` are estimates for a 32-bit processor."""

    buffers: tuple[Buffer, ...]
    offsets: tuple[int, ...]
    head: int
    persistent: int
    total: int


def buffers(model: Model, scratch: Scratch = reference) -> list[Buffer]:
    """Everything in the arena's head, in the runtime's order, with sizes rounded up as it does."""
    first, last = dict.fromkeys(model.inputs, 0), dict.fromkeys(model.inputs, 0)
    borrowed = []
    for step, operator in enumerate(model.operators, 1):
        first |= dict.fromkeys(operator.outputs, step)
        last |= dict.fromkeys(operator.inputs + operator.outputs, step)
        borrowed += [Buffer(None, align(size, ALIGNMENT), step, step) for size in scratch(model, operator)]
    last |= dict.fromkeys(model.outputs, len(model.operators))
    return [
        Buffer(number, align(tensor.nbytes, ALIGNMENT), first.get(number, -1), last.get(number, -1))
        for number, tensor in enumerate(model.tensors)
        if tensor.data is None and tensor.size and not tensor.variable
    ] + borrowed


def arena(model: Model, *, use_plan: bool = True, scratch: Scratch = reference) -> Arena:
    """The arena as the runtime lays it out. Without `use_plan`, as it would if the file had no offline plan."""
    needed = buffers(model, scratch)
    plan = read_plan(model) if use_plan else {}
    offsets = _place(needed, plan)
    head = max((offset + buffer.size for buffer, offset in zip(needed, offsets, strict=True)), default=0)
    persistent = persistent_bytes(model)
    total = align(max(head, planning_bytes(model, len(needed))) + persistent, ALIGNMENT)
    return Arena(tuple(needed), tuple(offsets), head, persistent, total)


def plan_metadata(model: Model, offsets: Mapping[int, int]) -> dict[str, bytes]:
    """The metadata entry that puts these tensors at these offsets, and leaves the rest to the runtime."""
    words = [0, 1, len(model.tensors), *(offsets.get(number, _UNPLANNED) for number in range(len(model.tensors)))]
    return {PLAN_METADATA: np.array(words, "<i4").tobytes()}


def read_plan(model: Model) -> dict[int, int]:
    """The offline plan's offset for each tensor that has one."""
    content = model.metadata.get(PLAN_METADATA)
    if content is None:
        return {}
    words = np.frombuffer(content, "<i4", len(content) // _WORD).tolist()
    count, offsets = words[2:3], words[3 : 3 + len(model.tensors)]
    if len(offsets) < len(model.tensors) or (model.subgraphs == 1 and count != [len(model.tensors)]):
        raise _bad_plan([f"it does not have one offset for each of the {len(model.tensors)} tensors"])
    if min(offsets, default=0) < _UNPLANNED:
        raise _bad_plan([f"it has the offset {min(offsets)}, which lies before the arena"])
    return {number: offset for number, offset in enumerate(offsets) if offset != _UNPLANNED}


def check_plan(model: Model) -> None:
    """Refuses an offline plan that makes a reference kernel overwrite live data. The runtime would run it silently."""
    plan = read_plan(model)
    if not plan:
        return
    placed = [(number, first, last) for number, _, first, last in buffers(model) if number in plan and last >= 0]
    numbers, first, last = np.array(placed, np.int64).reshape(-1, 3).T
    start = np.array([plan[number] for number in numbers], np.int64)
    end = start + [model.tensors[number].nbytes for number in numbers]
    origin = list(range(len(model.tensors)))
    for operator in model.operators:
        if operator.kind in RESHAPES:
            origin[operator.outputs[0]] = origin[operator.inputs[0]]
    origins = np.array(origin)[numbers]

    problems = []
    for new in np.argsort(first, kind="stable"):
        step = int(first[new])
        same_bytes = (origins == origins[new]) & (start == start[new])
        under = (first <= step) & (last >= step) & (start < end[new]) & (end > start[new]) & ~same_bytes
        for old in np.flatnonzero(under):
            dying = last[old] == step > first[old] and numbers[old] not in model.outputs
            problem = _overwrite(model, step, int(numbers[old]), int(numbers[new]), dying, int(start[old] - start[new]))
            if problem:
                problems.append(problem)
                break
    if problems:
        raise _bad_plan(problems)


def _overwrite(model: Model, step: int, old: int, new: int, dying: bool, distance: int) -> str | None:
    """Why the new tensor must not overlap the old one, if it must not."""
    old_name, new_name = model.tensors[old].name, model.tensors[new].name
    if not dying:
        return f"{new_name!r} overlaps {old_name!r}, which is still needed"
    operator = model.operators[step - 1]
    needed = safe_distance(model, operator, old)
    if needed is None:
        return f"{operator.kind} {new_name!r} must not overlap its input {old_name!r}"
    if distance < needed:
        return f"{operator.kind} {new_name!r} must start at least {needed} bytes before its input, not {distance}"
    return None


def _bad_plan(problems: list[str]) -> FirmwareError:
    lines = "".join(f"\n  {problem}" for problem in problems)
    return FirmwareError(
        f"The file's offline memory plan is wrong, and TFLite Micro would fail or give wrong results:{lines}\n"
        f"Convert the model again, or remove its {PLAN_METADATA} metadata."
    )


def _place(needed: list[Buffer], plan: Mapping[int, int]) -> list[int]:
    """The stock planner: the largest first, and of equals the later, each into the lowest gap that holds it."""
    size, first, last = np.array([buffer[1:] for buffer in needed], np.int64).reshape(-1, 3).T
    offsets = np.array([_UNPLANNED if b.tensor is None else plan.get(b.tensor, _UNPLANNED) for b in needed], np.int64)
    for index in np.argsort(size, kind="stable")[::-1]:
        if offsets[index] == _UNPLANNED:
            others = np.flatnonzero((offsets != _UNPLANNED) & (first <= last[index]) & (last >= first[index]))
            others = others[np.argsort(offsets[others])]
            gap_starts = np.maximum.accumulate(np.append(0, offsets[others] + size[others]))
            fits = np.append(offsets[others] - gap_starts[:-1] >= size[index], True)
            offsets[index] = gap_starts[fits.argmax()]
    return [int(offset) for offset in offsets]
