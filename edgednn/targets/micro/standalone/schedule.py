"""Which layers run together, and in what order their rows are computed.

A stage is a run of layers that take turns, each computing a band of rows as soon as the next needs it. A tensor that
lives within one stage then needs only a ring of a few rows. No row is computed twice, so this costs hardly any time.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, TypeGuard

import numpy as np

from edgednn.targets.micro.standalone.layers import Layer, Network, RowLayer

_MOST_LAYERS = 12
# A stage's order of turns is a table in flash.
_MOST_TURNS = 1024


class Turn(NamedTuple):
    """The layer at this place in its stage computes these rows."""

    place: int
    top: int
    bottom: int


@dataclass(frozen=True)
class Stage:
    layers: tuple[Layer, ...]
    turns: tuple[Turn, ...] = ()
    # By tensor, the rows of its ring, a power of two. Row y lies at y modulo that.
    rings: Mapping[int, int] = field(default_factory=dict)
    # By (written, read) tensors, how far below the second the first has to start if it is to lie over it.
    distances: Mapping[tuple[int, int], int] = field(default_factory=dict)

    @property
    def scratch_bytes(self) -> int:
        return max(layer.scratch_bytes for layer in self.layers)


def stored_bytes(network: Network, stage: Stage, layer: Layer) -> int:
    """Of the output of one of the stage's layers."""
    whole = network.tensors[layer.output].nbytes
    if isinstance(layer, RowLayer) and layer.output in stage.rings:
        return whole // layer.rows * stage.rings[layer.output]
    return whole


def stages(network: Network) -> tuple[Stage, ...]:
    """Cuts the layers into stages for the lowest peak of memory. Layers that stay below it alone run alone."""
    count = len(network.layers)
    last_read = {tensor: readers[-1] for tensor, readers in network.readers().items()}
    # The bytes that are in use when each layer starts.
    waiting = np.zeros(count + 1, int)
    for first, tensor in enumerate([network.input, *(layer.output for layer in network.layers)]):
        waiting[first : last_read.get(tensor, -1) + 1] += network.tensors[tensor].nbytes

    @cache
    def stage(start: int, stop: int) -> Stage | None:
        layers = network.layers[start:stop]
        return _stage(network, layers, {n for layer in layers for n in layer.inputs if last_read[n] < stop})

    def peak(start: int, stop: int) -> float:
        found = stage(start, stop)
        return int(waiting[start]) + _added_bytes(network, found) if found else math.inf

    def starts(stop: int) -> range:
        return range(stop - 1, max(stop - _MOST_LAYERS, 0) - 1, -1)

    # The lowest peak up to each layer. There is no use in going below that of a layer that has to run alone.
    lowest = [max((peak(n, n + 1) for n, each in enumerate(network.layers) if not _takes_turns(each)), default=0)]
    for stop in range(1, count + 1):
        best = math.inf
        for start in starts(stop):
            best = min(best, max(lowest[start], peak(start, stop))) if lowest[start] < best else best
        lowest.append(best)
    cuts = [count]
    while stop := cuts[0]:
        cuts.insert(0, next(n for n in starts(stop) if lowest[n] <= lowest[-1] and peak(n, stop) <= lowest[-1]))
    return tuple(filter(None, map(stage, cuts, cuts[1:])))


def _added_bytes(network: Network, stage: Stage) -> int:
    """What it needs beside the tensors that were there before it."""
    tensors = network.tensors
    shared = (min(tensors[a].nbytes - distance, tensors[b].nbytes) for (a, b), distance in stage.distances.items())
    return sum(stored_bytes(network, stage, layer) for layer in stage.layers) + stage.scratch_bytes - max([0, *shared])


def _takes_turns(layer: Layer) -> TypeGuard[RowLayer]:
    return isinstance(layer, RowLayer) and layer.batch == 1


def _stage(network: Network, layers: tuple[Layer, ...], dying: set[int]) -> Stage | None:
    """None if the layers cannot take turns. Nothing reads the `dying` tensors after this stage."""
    by_rows = list(filter(_takes_turns, layers))
    if len(by_rows) < len(layers):
        return Stage(layers) if len(layers) == 1 else None
    written = {layer.output: layer.row_sizes[-1] for layer in by_rows}
    read = (pair for layer in by_rows for pair in zip(layer.inputs, layer.row_sizes, strict=False))
    if any(written.get(tensor, size) != size for tensor, size in read):
        return None
    if len(layers) > 1 and sum(layer.rows / layer.band for layer in by_rows) > _MOST_TURNS:
        return None
    turns = _turns(by_rows, dying)
    return Stage(layers, turns, *_room(network, by_rows, turns, dying))


def _turns(layers: Sequence[RowLayer], dying: set[int]) -> tuple[Turn, ...]:
    """The stage's results advance evenly, and every other layer only as far as they need."""
    places = {layer.output: place for place, layer in enumerate(layers)}
    done, turns = [0] * len(layers), []

    def advance(place: int) -> None:
        layer = layers[place]
        # A layer that runs alone may have far more rows. Its turns only serve to find its distances.
        band = layer.band * math.ceil(layer.rows / layer.band / _MOST_TURNS)
        turn = Turn(place, done[place], min(done[place] + band, layer.rows))
        for position, tensor in enumerate(layer.inputs):
            while tensor in places and done[places[tensor]] < layer.reads(position, turn.top, turn.bottom).stop:
                advance(places[tensor])
        turns.append(turn)
        done[place] = turn.bottom

    results = [place for tensor, place in places.items() if tensor not in dying]
    while unfinished := [place for place in results if done[place] < layers[place].rows]:
        advance(min(unfinished, key=lambda place: done[place] / layers[place].rows))
    return tuple(turns)


def _room(
    network: Network, layers: Sequence[RowLayer], turns: Sequence[Turn], dying: set[int]
) -> tuple[dict[int, int], dict[tuple[int, int], int]]:
    """The stage's rings and distances. Going through the turns backwards shows what is still to be read."""
    row_bytes = [network.row_bytes(layer) for layer in layers]
    rings = {layer.output: layer.band for layer in layers if layer.output in dying}
    read = {n for layer in layers for n in layer.inputs if n in dying and network.tensors[n].data is None} - set(rings)
    distances = {(layer.output, n): 0 for layer in layers if layer.output not in rings for n in sorted(read)}
    # By tensor, the first byte that a later turn reads.
    unread: dict[int, int] = {}
    for place, top, bottom in reversed(turns):
        layer, (*input_rows, row) = layers[place], row_bytes[place]
        intact = dict(unread)
        for position, (tensor, size) in enumerate(zip(layer.inputs, input_rows, strict=True)):
            start = layer.reads(position, top, bottom).start * size
            unread[tensor] = min(start, unread.get(tensor, start))
            if layer.is_pointwise(position):
                # Writing may catch up with reading, at the end of the band or at its start.
                start += (bottom - top) * min(size, row)
            intact[tensor] = min(start, intact.get(tensor, start))
            if tensor in rings:
                # A band lies in one piece.
                rings[tensor] = max(rings[tensor], layer.band if position else 1)
        if layer.output in rings:
            oldest = min(top, unread.get(layer.output, top * row) // row)
            rings[layer.output] = max(rings[layer.output], bottom - oldest)
        else:
            for tensor in read & set(intact):
                distances[layer.output, tensor] = max(distances[layer.output, tensor], bottom * row - intact[tensor])
    heights = {layer.output: layer.rows for layer in layers}
    rounded = {tensor: 1 << (rows - 1).bit_length() for tensor, rows in rings.items()}
    return {tensor: rows for tensor, rows in rounded.items() if rows < heights[tensor]}, distances
