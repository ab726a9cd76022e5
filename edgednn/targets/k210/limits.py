"""Explaining what no placement can make fit, with an estimate of the input size that would."""

import math

from edgednn.errors import Problem, TooLarge
from edgednn.graph import Node
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.program import PlannedLayer
from firmware_sim.formats import kpu
from firmware_sim.units import byte_size

HEADLINE = "The K210 cannot run this model"
# All of the chip's general RAM, and the share that firmware and model file usually leave.
MAIN_RAM_BYTES = 6 * 2**20
_USUAL_ROOM = MAIN_RAM_BYTES // 3


def is_too_wide(geometry: kpu.Geometry) -> bool:
    """Bands of rows cannot help here."""
    return geometry.input.width > kpu.MAX_WIDTH


def oversized_layers(steps: list[PlannedLayer], model_input: Node) -> TooLarge:
    """One problem for each layer of these steps, and the one size that solves them together."""
    geometries = [(step.node.layers[0], step.geometry) for step in steps if step.geometry]
    problems: dict[str, Problem] = {}
    for layer, geometry in geometries:
        # The input's sides come first, and the other broken rules follow from them.
        problems.setdefault(layer, Problem(layer, f"{'; '.join(geometry.problems()[:2])}."))
    hint = _smaller_input(model_input, min(_shrinkage(geometry) for _, geometry in geometries))
    return TooLarge(HEADLINE, problems.values(), hint)


def out_of_memory(step: PlannedLayer, memory: str, needed: int, available: int, model_input: Node) -> TooLarge:
    hint = _smaller_input(model_input, math.sqrt(min(available, _USUAL_ROOM) / needed))
    rule = f"its maps need {byte_size(needed)} of {memory} at once, and there are {byte_size(available)}"
    return TooLarge(HEADLINE, [Problem(step.node.layers[0], f"{rule}. Fewer channels would help.")], hint)


def _shrinkage(geometry: kpu.Geometry) -> float:
    """The factor on both sides at which the layer needs no bands."""
    _, height, width = geometry.input
    return min(kpu.MAX_HEIGHT / height, kpu.MAX_WIDTH / width, math.sqrt(kpu.MAX_OUTPUT_PIXELS / (height * width)))


def _smaller_input(model_input: Node, factor: float) -> str:
    """Multiples of 8 suit the camera, and stay even through three strides."""
    if factor >= 1 or len(model_input.shape) == 1:
        return "Use fewer channels, a smaller kernel or a smaller map there."
    sides = (int(side * factor) for side in as_map(model_input.shape)[1:])
    height, width = (side // 8 * 8 or max(side, 1) for side in sides)
    return f"Those layers would fit in a model trained for an input of {height}x{width} (height x width)."
