"""What a compiled file spends, step by step and layer by layer, in the same terms for every target."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from edgednn.graph import Graph
from edgednn.graph.ops import Shape
from edgednn.manifest import LayerPlace, Layout
from edgednn.memory import covered
from firmware_sim.k210.timing import Milliseconds

# A layer is costly when it takes this share of the time, and at least twice its even share.
_COSTLY_SHARE = 0.1


@dataclass(frozen=True)
class StepCost:
    """One layer of a kmodel, or one operator of a .tflite."""

    layer: str
    kind: str
    # The processor that runs it.
    unit: str
    # What it is there for, where its kind does not say it.
    reasons: tuple[str, ...]
    # As the file holds it: a kmodel's maps have their channels first.
    shape: Shape
    macs: int
    weight_bytes: int
    # By memory, the (start, stop) of the bytes that are live while it runs.
    live: Mapping[str, tuple[tuple[int, int], ...]]
    milliseconds: Milliseconds
    # Estimated, for its tables and code, where the model can become code of its own.
    flash_bytes: int = 0


@dataclass(frozen=True)
class LayerCost:
    """The steps that serve one source layer."""

    name: str
    kind: str
    unit: str
    reasons: tuple[str, ...]
    shape: Shape
    # The source layer's own where the source is at hand; else those of the file, which may compute margins too.
    macs: int
    weight_bytes: int
    # The most that is live, by memory.
    live_bytes: Mapping[str, int]
    milliseconds: Milliseconds
    costly: bool
    steps: tuple[int, ...]
    # The source layers whose output it writes, such as the activation that was folded into it.
    results: tuple[str, ...]
    flash_bytes: int


@dataclass(frozen=True)
class CodeCost:
    """Estimates for the whole model as code of its own. The RAM includes the stack."""

    flash_bytes: int
    ram_bytes: int
    instructions: int


@dataclass(frozen=True)
class Costs:
    format: str
    steps: tuple[StepCost, ...]
    layers: tuple[LayerCost, ...]
    # Of one run. For a kmodel, with the copy of the input.
    milliseconds: Milliseconds
    # How to read these figures.
    legend: tuple[str, ...] = ()
    standalone: CodeCost | None = None


def known_steps(layout: Layout | None, count: int) -> Sequence[tuple[str, str]]:
    return layout.steps if layout and len(layout.steps) == count else ()


def by_layer(
    steps: Sequence[StepCost], results: Iterable[tuple[Sequence[int], LayerPlace]], source: Graph | None
) -> tuple[LayerCost, ...]:
    """`results` pairs the source's tensors with the steps that write them."""
    numbers: dict[str, list[int]] = defaultdict(list)
    for number, step in enumerate(steps):
        numbers[step.layer].append(number)
    places: dict[str, list[LayerPlace]] = defaultdict(list)
    for writers, place in results:
        if len(owners := {steps[writer].layer for writer in writers if 0 <= writer < len(steps)}) == 1:
            places[owners.pop()].append(place)
    macs: dict[str, int] = defaultdict(int)
    shapes: dict[str, Shape] = {}
    for node in source.nodes if source else ():
        macs[node.name] += node.op.macs(node.shape)
        shapes[node.name] = node.shape
    total = sum(step.milliseconds.typical for step in steps)
    costly = total * min(max(_COSTLY_SHARE, 2 / len(numbers)), 0.5) if len(numbers) > 1 else math.inf

    def layer(name: str, own: Sequence[StepCost]) -> LayerCost:
        main = max(own, key=lambda step: (not step.reasons, step.macs))
        time = Milliseconds.sum(step.milliseconds for step in own)
        return LayerCost(
            name,
            main.kind,
            "both" if len({step.unit for step in own}) > 1 else main.unit,
            reasons=tuple(dict.fromkeys(reason for step in own for reason in step.reasons)),
            # A KPU map may have margins, so a step's own shape is the last resort.
            shape=places[name][0].shape if places[name] else shapes.get(name, own[-1].shape),
            macs=macs.get(name, sum(step.macs for step in own)),
            weight_bytes=sum(step.weight_bytes for step in own),
            live_bytes={memory: max(covered(step.live[memory]) for step in own) for memory in main.live},
            milliseconds=time,
            costly=time.typical > costly,
            steps=tuple(numbers[name]),
            results=tuple(place.name for place in places[name]),
            flash_bytes=sum(step.flash_bytes for step in own),
        )

    return tuple(layer(name, [steps[number] for number in own]) for name, own in numbers.items())
