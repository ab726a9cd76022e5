"""Explaining a map that the KPU cannot hold, with the nearest size that it could."""

from dataclasses import replace

from edgednn.errors import Problem
from edgednn.graph import Node
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.program import Step
from firmware_sim.formats import kpu


def oversized_layers(steps: list[Step], model_input: Node) -> list[Problem]:
    problems: dict[str, Problem] = {}
    for step in steps:
        layer = step.node.layers[0]
        if step.geometry and layer not in problems and (broken := step.geometry.problems()):
            problems[layer] = Problem(layer, f"{'; '.join(broken)}. {_way_out(step.geometry, model_input)}")
    return list(problems.values())


def _way_out(geometry: kpu.Geometry, model_input: Node) -> str:
    channels, height, width = geometry.input
    for percent in range(99, 0, -1):
        sides = (max(side * percent // 100, kpu.MIN_SIDE * geometry.pool.stride) for side in (height, width))
        if not replace(geometry, input=kpu.Map(channels, *sides)).problems():
            return smaller_input(model_input, percent / 100)
    return f"Use fewer channels or a smaller kernel: one KPU layer reads at most {kpu.MAX_CHANNELS:,} channels."


def smaller_input(model_input: Node, factor: float) -> str:
    """Multiples of 8 suit the camera, and stay even through three strides."""
    sides = (int(side * factor) for side in as_map(model_input.shape)[1:])
    height, width = (side // 8 * 8 or max(side, 1) for side in sides)
    return f"It would fit with an input of at most {height}x{width} (height x width)."
