"""What each operator of a .tflite spends."""

import math

from edgednn.graph import Graph
from edgednn.manifest import Layout
from edgednn.targets.costs import Costs, StepCost, by_layer, known_steps
from edgednn.targets.micro import MEGAHERTZ
from firmware_sim.formats import tflite
from firmware_sim.k210 import Milliseconds
from firmware_sim.micro import description as micro

# A .tflite names no processor. A rule of thumb, for each MAC or value written, on a Cortex-M4 with CMSIS-NN.
_CYCLES = 2, 5, 10
_NO_TIME = Milliseconds(0.0, 0.0, 0.0)


def tflite_costs(data: bytes, layout: Layout | None, source: Graph | None) -> Costs:
    operators = micro.describe(data).operators
    # TensorFlow names a fused tensor after all of its parts, and each part by its whole path.
    served = known_steps(layout, len(operators)) or [
        (f"{each.number} {'/'.join(each.name.split(';')[0].split('/')[-2:])}", "") for each in operators
    ]
    steps = tuple(_tflite_step(each, *purpose) for each, purpose in zip(operators, served, strict=True))
    # A .tflite's layout names tensors, not operators.
    writers = {tensor: number for number, each in enumerate(tflite.loads(data).operators) for tensor in each.outputs}
    places = layout.layers if layout else ()
    results = [([writers.get(tensor, -1) for tensor in place.steps], place) for place in places]
    total = Milliseconds.sum([_NO_TIME, *(step.milliseconds for step in steps)])
    return Costs("tflite", steps, by_layer(steps, results, source), total)


def _tflite_step(operator: micro.OperatorDescription, name: str, purpose: str) -> StepCost:
    work = operator.macs + (0 if operator.kind == "RESHAPE" else math.prod(operator.shape))
    time = Milliseconds(*(work * cycles / MEGAHERTZ / 1000 for cycles in _CYCLES))
    live = {"arena": tuple((buffer.offset, buffer.offset + buffer.size) for buffer in operator.live)}
    shape = operator.shape[1:] if operator.shape[:1] == (1,) else operator.shape
    reasons = (purpose,) if purpose else ()
    return StepCost(
        name,
        operator.kind,
        "CPU",
        reasons,
        shape,
        macs=operator.macs,
        weight_bytes=operator.weight_bytes,
        live=live,
        milliseconds=time,
    )
