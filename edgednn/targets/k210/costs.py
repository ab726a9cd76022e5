"""What each layer of a kmodel spends."""

from dataclasses import replace

from edgednn.graph import Graph
from edgednn.manifest import Layout
from edgednn.targets.costs import Costs, StepCost, by_layer, known_steps
from firmware_sim import k210
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.errors import FirmwareError
from firmware_sim.formats import files
from firmware_sim.k210 import LayerDescription, timing
from firmware_sim.k210.reading import parse

_LEGEND = "Live memory is that of KPU RAM and of main memory. The KPU only convolves and pools."
_BARE_LEGEND = "Maps are channels x height x width, and MACs are those that the KPU performs."


def kmodel_costs(data: bytes, layout: Layout | None, source: Graph | None) -> Costs:
    described = k210.describe(data)
    known = known_steps(layout, len(described.layers))
    served = known or [(f"{layer.number} {layer.kind}", "") for layer in described.layers]
    steps = tuple(_kmodel_step(layer, *purpose) for layer, purpose in zip(described.layers, served, strict=True))
    results = [(place.steps, place) for place in layout.layers] if layout and known else []
    legend = (_LEGEND,) if results else (_LEGEND, _BARE_LEGEND)
    return Costs(
        f"kmodel v{files.find_kmodel(data)[0]}", steps, by_layer(steps, results, source), described.milliseconds, legend
    )


def counted_in(image: FirmwareImage, data: bytes, costs: Costs) -> Costs:
    """With the CPU's share of the whole time taken from a run in the firmware."""
    from firmware_sim.emulator.models import run_models

    try:
        ((instructions, _),) = run_models(image, [(data, None)])
    except FirmwareError as error:
        return replace(costs, legend=(*costs.legend, f"The CPU's work is estimated, because {error}"))
    milliseconds = timing.estimate(sum(map(timing.cycles_on_kpu, parse(data).program.layers)), instructions)
    counted = f"A run takes {instructions:,} CPU instructions in {image.name}, and the total time is based on that."
    return replace(costs, milliseconds=milliseconds, legend=(*costs.legend, counted))


def _kmodel_step(layer: LayerDescription, name: str, purpose: str) -> StepCost:
    unit = "KPU" if layer.on_kpu else "CPU"
    reasons = [] if layer.on_kpu and not purpose else [f"{unit}: {purpose or layer.kind}"]
    if layer.on_kpu and layer.instructions:
        reasons.append("CPU: copy the KPU's result to main memory")
    live = {"KPU RAM": layer.kpu_ram, "main memory": layer.main_memory}
    spans = {memory: tuple((span.start, span.stop) for span in ranges) for memory, ranges in live.items()}
    shape = layer.shape[1:] if len(layer.shape) == 4 and layer.shape[0] == 1 else layer.shape
    return StepCost(
        name,
        layer.kind,
        unit,
        tuple(reasons),
        shape,
        macs=layer.macs,
        weight_bytes=layer.weight_bytes,
        live=spans,
        milliseconds=layer.milliseconds,
    )
