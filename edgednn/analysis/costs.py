"""What a compiled file spends, step by step and layer by layer, in the same terms for both targets."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from edgednn.graph import Graph
from edgednn.graph.ops import Shape
from edgednn.manifest import LayerPlace, Layout
from edgednn.memory import covered
from firmware_sim import k210
from firmware_sim.formats import tflite
from firmware_sim.k210 import LayerDescription, Milliseconds
from firmware_sim.micro import description as micro

KPU_RAM, MAIN_MEMORY, ARENA = "KPU RAM", "main memory", "arena"
# A .tflite names no processor. A rule of thumb, for each MAC or value written, on a Cortex-M4 with CMSIS-NN.
MICRO_CYCLES = 2, 5, 10
MICRO_MEGAHERTZ = 100
# A layer is costly when it takes this share of the time, and at least twice its even share.
_COSTLY_SHARE = 0.1
# The KPU's own job needs no explaining.
_PLAIN_PURPOSES = ("convolution", "dense layer")
_NO_TIME = Milliseconds(0.0, 0.0, 0.0)

Unit = Literal["KPU", "CPU", "both"]


@dataclass(frozen=True)
class Step:
    """One layer of a kmodel, or one operator of a .tflite."""

    layer: str
    kind: str
    unit: Unit
    # What it is there for, where its kind does not say it.
    reasons: tuple[str, ...]
    # As the file holds it: a kmodel's maps have their channels first.
    shape: Shape
    macs: int
    weight_bytes: int
    # By memory, the (start, stop) of the bytes that are live while it runs.
    live: Mapping[str, tuple[tuple[int, int], ...]]
    milliseconds: Milliseconds


@dataclass(frozen=True)
class Layer:
    """The steps that serve one source layer."""

    name: str
    kind: str
    unit: Unit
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


@dataclass(frozen=True)
class Costs:
    steps: tuple[Step, ...]
    layers: tuple[Layer, ...]
    # Of one run. For a kmodel, with the copy of the input.
    milliseconds: Milliseconds


def kmodel_costs(data: bytes, layout: Layout | None, source: Graph | None) -> Costs:
    described = k210.describe(data)
    known = _known_steps(layout, len(described.layers))
    served = known or [(f"{layer.number} {layer.kind}", "") for layer in described.layers]
    steps = tuple(_kmodel_step(layer, *purpose) for layer, purpose in zip(described.layers, served, strict=True))
    results = [(place.steps, place) for place in layout.layers] if layout and known else []
    return Costs(steps, _layers(steps, results, source), described.milliseconds)


def _kmodel_step(layer: LayerDescription, name: str, purpose: str) -> Step:
    unit: Unit = "KPU" if layer.on_kpu else "CPU"
    reasons = [] if layer.on_kpu and purpose in ("", *_PLAIN_PURPOSES) else [f"{unit}: {purpose or layer.kind}"]
    if layer.on_kpu and layer.instructions:
        reasons.append("CPU: copy the KPU's result to main memory")
    live = {KPU_RAM: layer.kpu_ram, MAIN_MEMORY: layer.main_memory}
    spans = {memory: tuple((span.start, span.stop) for span in ranges) for memory, ranges in live.items()}
    shape = layer.shape[1:] if len(layer.shape) == 4 and layer.shape[0] == 1 else layer.shape
    return Step(
        name, layer.kind, unit, tuple(reasons), shape, layer.macs, layer.weight_bytes, spans, layer.milliseconds
    )


def tflite_costs(data: bytes, layout: Layout | None, source: Graph | None) -> Costs:
    operators = micro.describe(data).operators
    # TensorFlow names a fused tensor after all of its parts, and each part by its whole path.
    served = _known_steps(layout, len(operators)) or [
        (f"{each.number} {'/'.join(each.name.split(';')[0].split('/')[-2:])}", "") for each in operators
    ]
    steps = tuple(_tflite_step(each, *purpose) for each, purpose in zip(operators, served, strict=True))
    # A .tflite's layout names tensors, not operators.
    writers = {tensor: number for number, each in enumerate(tflite.loads(data).operators) for tensor in each.outputs}
    places = layout.layers if layout else ()
    results = [([writers.get(tensor, -1) for tensor in place.steps], place) for place in places]
    total = Milliseconds.sum([_NO_TIME, *(step.milliseconds for step in steps)])
    return Costs(steps, _layers(steps, results, source), total)


def _tflite_step(operator: micro.OperatorDescription, name: str, purpose: str) -> Step:
    work = operator.macs + (0 if operator.kind == "RESHAPE" else math.prod(operator.shape))
    time = Milliseconds(*(work * cycles / MICRO_MEGAHERTZ / 1000 for cycles in MICRO_CYCLES))
    live = {ARENA: tuple((buffer.offset, buffer.offset + buffer.size) for buffer in operator.live)}
    shape = operator.shape[1:] if operator.shape[:1] == (1,) else operator.shape
    reasons = (purpose,) if ":" in purpose else ()
    return Step(name, operator.kind, "CPU", reasons, shape, operator.macs, operator.weight_bytes, live, time)


def _known_steps(layout: Layout | None, count: int) -> Sequence[tuple[str, str]]:
    return layout.steps if layout and len(layout.steps) == count else ()


def _layers(
    steps: Sequence[Step], results: Iterable[tuple[Sequence[int], LayerPlace]], source: Graph | None
) -> tuple[Layer, ...]:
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

    def layer(name: str, own: Sequence[Step]) -> Layer:
        main = max(own, key=lambda step: (not step.reasons, step.macs))
        time = Milliseconds.sum(step.milliseconds for step in own)
        return Layer(
            name,
            main.kind,
            "both" if len({step.unit for step in own}) > 1 else main.unit,
            tuple(dict.fromkeys(reason for step in own for reason in step.reasons)),
            # A KPU map may have margins, so a step's own shape is the last resort.
            places[name][0].shape if places[name] else shapes.get(name, own[-1].shape),
            macs.get(name, sum(step.macs for step in own)),
            sum(step.weight_bytes for step in own),
            {memory: max(covered(step.live[memory]) for step in own) for memory in main.live},
            time,
            time.typical > costly,
            tuple(numbers[name]),
            tuple(place.name for place in places[name]),
        )

    return tuple(layer(name, [steps[number] for number in own]) for name, own in numbers.items())
