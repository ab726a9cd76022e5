"""Explaining what no placement can make fit, with an input size that would."""

import math

from edgednn.errors import Problem
from edgednn.graph import Node
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.program import Step
from firmware_sim.formats import kpu

# All of the chip's general RAM, and the share that firmware and model file usually leave.
MAIN_RAM_BYTES = 6 * 2**20
_USUAL_ROOM = MAIN_RAM_BYTES // 3


def is_too_wide(geometry: kpu.Geometry) -> bool:
    """Bands of rows cannot help here."""
    return geometry.input.width > kpu.MAX_WIDTH


def oversized_layers(steps: list[Step], model_input: Node) -> list[Problem]:
    """One problem for each layer, all with the one size that solves them together."""
    first_of_layer = {step.node.layers[0]: step.geometry for step in reversed(steps) if step.geometry}
    if not first_of_layer:
        return []
    way_out = _smaller_input(model_input, min(_shrinkage(step.geometry) for step in steps if step.geometry))
    layers = dict.fromkeys(step.node.layers[0] for step in steps)
    return [Problem(layer, f"{'; '.join(first_of_layer[layer].problems())}. {way_out}") for layer in layers]


def out_of_memory(step: Step, memory: str, needed: int, available: int, model_input: Node) -> Problem:
    way_out = _smaller_input(model_input, math.sqrt(min(available, _USUAL_ROOM) / needed))
    rule = f"its maps need {needed:,} bytes of {memory} at once, and there are {available:,}"
    return Problem(step.node.layers[0], f"{rule}. {way_out} Fewer channels help too.")


def _shrinkage(geometry: kpu.Geometry) -> float:
    _, height, width = geometry.input
    return min(kpu.MAX_HEIGHT / height, kpu.MAX_WIDTH / width, math.sqrt(kpu.MAX_OUTPUT_PIXELS / (height * width)))


def _smaller_input(model_input: Node, factor: float) -> str:
    """Multiples of 8 suit the camera, and stay even through three strides."""
    if factor >= 1 or len(model_input.shape) == 1:
        return "Use fewer channels, a smaller kernel or a smaller map there."
    sides = (int(side * factor) for side in as_map(model_input.shape)[1:])
    height, width = (side // 8 * 8 or max(side, 1) for side in sides)
    return f"It would fit with an input of at most {height}x{width} (height x width)."
