"""What each operator of a .tflite spends: its arena in TFLite Micro, and its flash, RAM and time as stand-alone C."""

from collections.abc import Iterator

from edgednn.graph import Graph
from edgednn.manifest import Layout
from edgednn.targets.base import Signature
from edgednn.targets.costs import CodeCost, Costs, StepCost, by_layer, known_steps
from edgednn.targets.micro.standalone import Program, plan_program
from edgednn.targets.micro.standalone.estimates import Estimate, LayerEstimate, milliseconds, program_estimate
from firmware_sim.formats import tflite
from firmware_sim.micro import description as micro
from firmware_sim.units import byte_size

_Spans = tuple[tuple[int, int], ...]
_FREE = LayerEstimate(0, 0)


def tflite_costs(data: bytes, signature: Signature, layout: Layout | None, source: Graph | None) -> Costs:
    operators = micro.describe(data).operators
    # TensorFlow names a fused tensor after all of its parts, and each part by its whole path.
    served = known_steps(layout, len(operators)) or [
        (f"{each.number} {'/'.join(each.name.split(';')[0].split('/')[-2:])}", "") for each in operators
    ]
    model = tflite.loads(data)
    program = plan_program(model)
    estimate = program_estimate(program, signature)
    shares = dict(_shares(program, estimate))
    steps = tuple(
        _tflite_step(each, *purpose, *shares.get(each.number, (_FREE, ())))
        for each, purpose in zip(operators, served, strict=True)
    )
    # A .tflite's layout names tensors, not operators.
    writers = {tensor: number for number, each in enumerate(model.operators) for tensor in each.outputs}
    places = layout.layers if layout else ()
    results = [([writers.get(tensor, -1) for tensor in place.steps], place) for place in places]
    code = CodeCost(estimate.flash_bytes, estimate.ram_bytes, estimate.instructions)
    legend = (
        f"The C buffer, flash and time are those of export --standalone: about {byte_size(code.flash_bytes)} of flash "
        f"and {byte_size(code.ram_bytes)} of RAM in all. TFLite Micro needs the arena instead, and is slower."
    )
    if signature.input.prelude:
        legend += " Those two totals include the front end. The time and the arena do not."
    return Costs("tflite", steps, by_layer(steps, results, source), estimate.milliseconds, (legend,), code)


def _shares(program: Program, estimate: Estimate) -> Iterator[tuple[int, tuple[LayerEstimate, _Spans]]]:
    """By operator. One that was folded into another costs nothing, and a split costs all its parts."""
    totals: dict[int, LayerEstimate] = {}
    for number, stage in enumerate(program.stages):
        for layer in stage.layers:
            main = layer.operators[0]
            totals[main] = LayerEstimate(*map(sum, zip(totals.get(main, _FREE), estimate.layers[layer], strict=True)))
            yield from ((each, (totals.get(each, _FREE), program.live(number))) for each in layer.operators)


def _tflite_step(
    operator: micro.OperatorDescription, name: str, purpose: str, share: LayerEstimate, buffer: _Spans
) -> StepCost:
    arena = tuple((each.offset, each.offset + each.size) for each in operator.live)
    return StepCost(
        name,
        operator.kind,
        "CPU",
        reasons=(purpose,) if purpose else (),
        shape=operator.shape[1:] if operator.shape[:1] == (1,) else operator.shape,
        macs=operator.macs,
        weight_bytes=operator.weight_bytes,
        live={"arena": arena, "C buffer": buffer},
        milliseconds=milliseconds(share.instructions),
        flash_bytes=share.flash_bytes,
    )
