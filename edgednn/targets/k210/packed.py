"""Tensors in main memory, and the moves that the CPU does on them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgednn.errors import Refusal
from edgednn.graph import Node, ops
from edgednn.graph.ops import Shape
from edgednn.targets.k210.cpu import Cpu, consecutive_runs
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.program import Span
from firmware_sim.kernels import Array
from firmware_sim.kernels.windows import Pair


@dataclass(frozen=True)
class Packed:
    span: Span
    shape: Shape
    # One plane per channel, as the KPU has it. Otherwise row-major, with the channels interleaved.
    planar: bool = True

    @property
    def stored_axes(self) -> tuple[int, ...]:
        return stored_axes(len(self.shape), self.planar)

    def stored(self, values: Array) -> Array:
        """Values that broadcast to the tensor, flat and in the order of its span."""
        return np.broadcast_to(values, self.shape).transpose(self.stored_axes).ravel()


def stored_axes(rank: int, planar: bool) -> tuple[int, ...]:
    return (rank - 1, *range(rank - 1)) if planar else tuple(range(rank))


def _essential(tensor: Packed, axes: Sequence[int]) -> tuple[Shape, tuple[int, ...]]:
    """The smallest transposition that stores the tensor's axes in the given order."""
    present = [axis for axis in tensor.stored_axes if tensor.shape[axis] > 1]
    wanted = np.array([present.index(axis) for axis in axes if axis in present] or [0])
    runs = [wanted[run.start : run.stop] for run in consecutive_runs(wanted)]
    as_stored = sorted(range(len(runs)), key=lambda run: runs[run][0])
    shape = tuple(math.prod(tensor.shape[present[place]] for place in runs[run] if present) for run in as_stored)
    return shape, tuple(as_stored.index(run) for run in range(len(runs)))


def _reordered(cpu: Cpu, tensor: Packed, axes: Sequence[int]) -> Span:
    shape, order = _essential(tensor, axes)
    return cpu.transpose(tensor.span, shape, order) if len(shape) > 1 else tensor.span


def in_layout(cpu: Cpu, tensor: Packed, planar: bool) -> Packed:
    return Packed(_reordered(cpu, tensor, stored_axes(len(tensor.shape), planar)), tensor.shape, planar)


def move(cpu: Cpu, node: Node, operands: list[Packed]) -> Packed:
    match node.op:
        case ops.Reshape():
            return reshape(cpu, operands[0], node.shape)
        case ops.Transpose(order):
            return transpose(cpu, operands[0], order)
        case ops.Concat(axis):
            return concatenate(cpu, operands, axis, node.shape)
        case ops.Slice(kept):
            return select(cpu, operands[0], kept)
    raise Refusal(f"the K210 has no {type(node.op).__name__} for shape {node.shape}", "Use at most three axes.")


def reshape(cpu: Cpu, tensor: Packed, shape: Shape) -> Packed:
    if shape[-1] != tensor.shape[-1]:
        tensor = in_layout(cpu, tensor, planar=False)
    return Packed(tensor.span, shape, tensor.planar)


def transpose(cpu: Cpu, tensor: Packed, order: tuple[int, ...]) -> Packed:
    """Between channels first and channels last, only the name of the layout changes."""
    options = {planar: [order[axis] for axis in stored_axes(len(order), planar)] for planar in (False, True)}
    planar = min(options, key=lambda layout: len(_essential(tensor, options[layout])[0]))
    return Packed(_reordered(cpu, tensor, options[planar]), tuple(tensor.shape[axis] for axis in order), planar)


def concatenate(cpu: Cpu, tensors: Sequence[Packed], axis: int, shape: Shape) -> Packed:
    planar = axis == len(shape) - 1 if tensors[0].span.floats else tensors[0].planar
    spans = [in_layout(cpu, tensor, planar).span for tensor in tensors]
    stored = stored_axes(len(shape), planar)
    rounds = math.prod(shape[outer] for outer in stored[: stored.index(axis)])
    return Packed(cpu.concatenate(spans) if rounds == 1 else cpu.interleave(spans, rounds), shape, planar)


def select(cpu: Cpu, tensor: Packed, kept: tuple[range, ...]) -> Packed:
    shape = tuple(map(len, kept))
    if len(shape) <= 3 and not tensor.span.floats and tensor.planar and all(axis.step > 0 for axis in kept[:-1]):
        *_, rows, columns, channels = (range(1), range(1), *kept)
        planes = as_map(tensor.shape)._replace(channels=len(channels))
        pixels = planes.height * planes.width
        span = cpu.gather(tensor.span, np.array(channels) * pixels, pixels)
        return Packed(cpu.cut(span, planes, rows, columns), shape)
    stored = tensor.stored_axes
    places = np.arange(tensor.span.count).reshape([tensor.shape[axis] for axis in stored])
    return Packed(
        cpu.gather(tensor.span, places[np.ix_(*(kept[axis] for axis in stored))].ravel()), shape, tensor.planar
    )


def depth_to_space(cpu: Cpu, planes: Span, block: Pair, shape: Shape) -> Packed:
    """Weave the planes of each block's columns together, then the rows."""
    size = planes.count // math.prod(block)
    phases = planes.split(math.prod(block))
    rows = [_weave(cpu, phases[first : first + block[1]], size) for first in range(0, len(phases), block[1])]
    return Packed(_weave(cpu, rows, shape[2] * shape[0] // block[0]), shape)


def _weave(cpu: Cpu, spans: list[Span], rounds: int) -> Span:
    return cpu.interleave(spans, rounds) if len(spans) > 1 else spans[0]
