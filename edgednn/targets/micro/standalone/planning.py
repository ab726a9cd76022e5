"""From a .tflite to a program: its stages, and where in one buffer each tensor lies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from edgednn.memory import LiveBlock, Overlap, plan
from edgednn.targets.micro.standalone.channels import without_dead_channels
from edgednn.targets.micro.standalone.fusion import fuse_padding, fuse_sums, without_unread
from edgednn.targets.micro.standalone.layers import LANES, Network
from edgednn.targets.micro.standalone.lowering import lower
from edgednn.targets.micro.standalone.schedule import Stage, stages, stored_bytes
from firmware_sim.formats.tflite import Model

_PASSES = without_unread, fuse_padding, without_dead_channels, fuse_sums


class Place(NamedTuple):
    offset: int
    block: LiveBlock


@dataclass(frozen=True)
class Program:
    network: Network
    stages: tuple[Stage, ...]
    # By tensor, for all but the constants. Lifetimes count stages, and the input is there before the first.
    places: Mapping[int, Place]
    # One for each stage.
    scratch: tuple[Place, ...]
    buffer_bytes: int

    def live(self, stage: int) -> tuple[tuple[int, int], ...]:
        """The (start, stop) of what is in the buffer during a stage."""
        places = (place for place in (*self.places.values(), self.scratch[stage]) if place.block.size)
        spans = {(offset, offset + block.size) for offset, block in places if block.first <= stage <= block.last}
        return tuple(sorted(spans))


def plan_program(model: Model) -> Program:
    network = lower(model)
    for rewrite in _PASSES:
        network = rewrite(network)
    order = stages(network)
    last_read = {n: step for step, stage in enumerate(order) for layer in stage.layers for n in layer.inputs}
    last_read |= dict.fromkeys(network.outputs, len(order))
    blocks = {network.input: LiveBlock(network.tensors[network.input].nbytes, -1, last_read.get(network.input, -1))}
    for step, stage in enumerate(order):
        for layer in stage.layers:
            blocks[layer.output] = LiveBlock(stored_bytes(network, stage, layer), step, last_read[layer.output])
    scratch = [LiveBlock(stage.scratch_bytes, step, step) for step, stage in enumerate(order)]
    index = {tensor: number for number, tensor in enumerate(blocks)}
    overlaps = [
        Overlap(index[written], index[read], distance)
        for stage in order
        for (written, read), distance in stage.distances.items()
    ]
    every = [*blocks.values(), *scratch]
    placed = plan([[(0, block)] for block in every], LANES, overlaps=overlaps)
    places = list(map(Place, placed.offsets, every))
    # Kernels read whole words, so up to three bytes past a tensor's end.
    size = placed.size + LANES
    return Program(network, order, dict(zip(blocks, places, strict=False)), tuple(places[len(blocks) :]), size)
