"""From results to what the page draws. Positions are percentages, so that a chart takes any size."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from edgednn.analysis.inspection import FileInspection
from edgednn.analysis.verification import FileResult
from edgednn.outputs.fidelity import Fidelity
from edgednn.outputs.scoring import ClassScore, Scores
from edgednn.targets.costs import LayerCost
from firmware_sim.kernels import Array

_MOST_MATRIX_CLASSES = 24
_MOST_ROWS = 12


@dataclass(frozen=True)
class LiveRange:
    """Bytes that stay live over consecutive steps."""

    left: float
    width: float
    bottom: float
    height: float
    size: int
    first_layer: str


@dataclass(frozen=True)
class MemoryMap:
    name: str
    # Up to the highest address in use.
    size: int
    blocks: tuple[LiveRange, ...]
    # The layer with the most live bytes, and how many those are.
    peak_layer: str
    peak: int


def memory_maps(file: FileInspection) -> list[MemoryMap]:
    maps = (_memory_map(file, memory) for memory in (file.steps[0].live if file.steps else ()))
    return [chart for chart in maps if chart.blocks]


def _memory_map(file: FileInspection, memory: str) -> MemoryMap:
    steps_of: dict[tuple[int, int], list[int]] = {}
    for number, step in enumerate(file.steps):
        for span in step.live[memory]:
            steps_of.setdefault(span, []).append(number)
    size = max((stop for _, stop in steps_of), default=0) or 1
    across, up, blocks = 100 / len(file.steps), 100 / size, []
    for (start, stop), numbers in steps_of.items():
        for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
            first, *rest = (number for _, number in run)
            place = first * across, (1 + len(rest)) * across, start * up, (stop - start) * up
            blocks.append(LiveRange(*place, stop - start, file.steps[first].layer))
    fullest = max(file.layers, key=lambda layer: layer.live_bytes[memory])
    return MemoryMap(memory, size, tuple(blocks), fullest.name, fullest.live_bytes[memory])


def layer_errors(layers: Sequence[LayerCost], result: FileResult) -> list[Fidelity | None]:
    """For each layer, the SQNR where its result lies."""
    measured = {layer.name: layer for layer in result.layers}
    return [next((measured[name] for name in layer.results if name in measured), None) for layer in layers]


@dataclass(frozen=True)
class Confusion:
    labels: tuple[str, ...]
    # By true class, the samples that got each answer. Empty where there are too many classes for a grid.
    grid: tuple[tuple[int, ...], ...]
    # The commonest mistakes, as (true class, answer, samples, the same in float). Among equals, new ones come first.
    mistakes: tuple[tuple[str, str, int, int], ...]


def confusion(scores: Scores, reference: Scores, names: Sequence[str]) -> Confusion | None:
    if not scores.confusion:
        return None
    cells, before = (Counter({(t, a): count for t, a, count in each.confusion}) for each in (scores, reference))
    used = range(len(names)) if len(names) <= _MOST_MATRIX_CLASSES else sorted({at for cell in cells for at in cell})
    if len(used) <= _MOST_MATRIX_CLASSES:
        grid = tuple(tuple(cells[truth, answer] for answer in used) for truth in used)
        return Confusion(tuple(names[index] for index in used), grid, ())
    wrong = [(names[t], names[a], count, before[t, a]) for (t, a), count in cells.items() if t != a]
    wrong.sort(key=lambda row: (-row[2], row[3]))
    return Confusion((), (), tuple(wrong[:_MOST_ROWS]))


def class_rows(scores: Scores, reference: Scores) -> list[tuple[ClassScore, ClassScore]]:
    """Each class in float and compiled; of many classes, those that lost most."""
    rows = list(zip(reference.classes, scores.classes, strict=True))
    if len(rows) <= _MOST_MATRIX_CLASSES:
        return rows
    losers = (row for row in rows if row[1].score < row[0].score)
    return sorted(losers, key=lambda row: row[1].score - row[0].score)[:_MOST_ROWS]


@dataclass(frozen=True)
class Scatter:
    low: float
    high: float
    points: list[list[float]]


def scatter(points: Array) -> Scatter:
    low, high = float(points.min()), float(points.max())
    return Scatter(low, high, np.round(100 * (points - low) / (high - low or 1), 1).tolist())
