"""Telling the manifest where a finished program keeps the source's layers."""

import numpy as np

from edgednn.graph import Node
from edgednn.manifest import Encoding, LayerPlace, Layout
from edgednn.targets.k210.front_end import Analysed
from edgednn.targets.k210.maps import MapView
from edgednn.targets.k210.placement import Placement
from edgednn.targets.k210.program import MapBlock, PlannedLayer


def describe(placement: Placement) -> Layout:
    steps = placement.cpu.program.steps
    numbers = {step: number for number, step in enumerate(steps)}
    last_of_name = {node.name: node for node in placement.graph.nodes}
    places = (_place(placement, node, numbers) for node in last_of_name.values() if node.inputs)
    entry = placement.graph.input
    unit = entry.op.prelude.step if isinstance(entry.op, Analysed) else 1.0
    return Layout(
        format=f"kmodel v{placement.cpu.version}",
        input=Encoding((unit,), planar=entry.qparams is not None),
        outputs=tuple(Encoding(planar=output.planar and len(output.shape) > 1) for output in placement.outputs),
        layers=tuple(sorted(filter(None, places), key=lambda place: place.steps)),
        steps=tuple((step.node.layers[0], step.purpose) for step in steps),
        has_front_end=placement.samples is not None,
    )


def _plainly(block: MapBlock) -> bool:
    return bool(block.writer and block.writer.geometry and block.writer.geometry.output == block.map)


def _place(placement: Placement, node: Node, numbers: dict[PlannedLayer, int]) -> LayerPlace | None:
    """None where the value is not simply the result of some steps: fused away, or scattered."""
    value, qparams = placement.values[node], placement.qparams_of.get(node)
    scale, zero_point = (1.0,), 0.0
    if qparams:
        scale, zero_point = tuple(qparams.scale[: 1 if qparams.is_uniform else None].tolist()), qparams.zero_point
    if not isinstance(value, MapView):
        makers = [number for step, number in numbers.items() if step.result == value.span]
        # A later step may have worked in place.
        own = [number for number in makers if placement.cpu.program.steps[number].node is node] or makers
        encoding = Encoding(scale, (zero_point,), value.planar)
        return LayerPlace(node.name, (own[-1],), node.shape, encoding) if own else None
    starts = zip(value.first_slots, value.parts, strict=False)
    written = np.concatenate([start + np.arange(part.map.channels) for start, part in starts])
    writers = tuple(numbers[part.writer] for part in value.parts if part.writer and _plainly(part))
    if node in placement.pooled_away or len(writers) < len(value.parts) or not np.array_equal(written, value.channels):
        return None
    rows, columns = ((axis.pixels.start, axis.pixels.stop, axis.step) for axis in value.axes)
    return LayerPlace(node.name, writers, node.shape, Encoding(scale, (zero_point,), planar=True), (rows, columns))
