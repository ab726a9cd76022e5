"""KPU layers that compute nothing, because the v3 runtimes read more into a file's layers than their arithmetic."""

from edgednn.graph import Node
from edgednn.targets.k210.maps import as_map
from edgednn.targets.k210.placement import Placement
from edgednn.targets.k210.program import MapBlock
from firmware_sim.formats import kpu

# The runtimes recurse through consecutive CPU layers, on a small stack.
_LONGEST_CPU_RUN = 12
# MaixPy's YOLOv2 decoder knows only heads of five anchors, each with a box, a score and at least one class.
_ANCHORS, _FEWEST_VALUES = 5, 6
# Its boxes would overflow the stack on any larger grid.
_MOST_CELLS = 1024


def add_v3_fillers(placement: Placement) -> None:
    program, entry = placement.cpu.program, placement.entry
    steps, program.steps = program.steps, []
    grid = _yolo_grid(placement.graph.outputs[0])
    filler = grid or kpu.Map(1, kpu.MIN_SIDE, kpu.MIN_SIDE)

    def fill(purpose: str) -> None:
        placement.kpu.idle(MapBlock.of(filler._replace(channels=1)), purpose, filler.channels)

    # The first layer defines the input.
    first = steps[0].geometry
    if isinstance(entry, MapBlock) and not (first and first.input == entry.map and steps[0].blocks[0] is entry):
        program.node = placement.graph.input
        placement.kpu.idle(entry, "receive the image")

    last_on_kpu = next((step for step in reversed(steps) if step.geometry), None)
    run = 0
    for step in steps:
        program.node, run = step.node, 0 if step.geometry else run + 1
        if run > _LONGEST_CPU_RUN:
            fill("unwind the runtime's stack")
            run = 1
        program.steps.append(step)
        if grid and step is last_on_kpu and step.geometry and step.geometry.output != grid:
            fill("tell MaixPy's YOLO decoder the grid, which it takes from the last KPU layer")


def _yolo_grid(output: Node) -> kpu.Map | None:
    """The output's map, if MaixPy could decode it as a YOLOv2 head."""
    grid = as_map(output.shape)
    is_head = len(output.shape) == 3 and grid.channels % _ANCHORS == 0 and grid.channels >= _ANCHORS * _FEWEST_VALUES
    fits = (
        grid.height * grid.width <= _MOST_CELLS
        and not kpu.Geometry(grid._replace(channels=1), grid.channels).problems()
    )
    return grid if is_head and fits else None
