"""From a source's last layers and what follows them to the description of its output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from flatbuffers import flexbuffers

from edgednn.graph import Graph, Node, ops
from edgednn.graph.activations import SIGMOID, SWISH
from edgednn.inputs.image.preprocessing import Declared
from edgednn.options import Options
from edgednn.outputs.base import Output
from edgednn.outputs.boxes import BoxDetector
from edgednn.part import Part
from edgednn.readers import Source
from edgednn.recognition import families
from edgednn.recognition.detectors import Match, Matcher
from edgednn.recognition.tail import Tail
from firmware_sim.kernels import Array

_POST_PROCESS = "CUSTOM:TFLite_Detection_PostProcess"


@dataclass(frozen=True, eq=False)
class Described:
    # Where to cut the source.
    part: Part
    # The output, for that part's graph at whatever input size it is read.
    at_size: Callable[[Graph], Output]
    note: str
    declared: Declared
    labels: tuple[str, ...] = ()


def describe(source: Source, options: Options) -> Described | None:
    tail = Tail.of(source.graph)
    if tail is None or source.attachments or not (match := _detector(tail, source, options)):
        return None
    family = families.narrowed(match.family, match.head)
    note = f"This is a {family.name} detector. It is compiled up to its last convolutions, and edgednn decodes those"
    return Described(
        _ending_at(source, match.layers),
        partial(_resized, replace(match, family=family), source.graph.input.shape),
        note + (", to the same boxes as its own last layers give." if match.family.sizes == "tail" else "."),
        Declared(family.preprocessing, family.fit, f"the convention of {family.name} models"),
        (family.subject,) if family.subject and match.head.classes == 1 else (),
    )


def _ending_at(source: Source, layers: Sequence[Node]) -> Part:
    return replace(source.part, outputs=tuple(layer.name for layer in layers))


def _detector(tail: Tail, source: Source, options: Options) -> Match | None:
    if options.anchors:
        # YOLOv5 brought both the other formula and the swish.
        newer = any(_is_swish(node) for node in source.graph.nodes)
        given = tuple(zip(options.anchors[::2], options.anchors[1::2], strict=False))
        return Matcher(tail, given).first([families.RAW_YOLOV5 if newer else families.RAW_YOLOV3])
    if any(step.operator == _POST_PROCESS for step in source.outline.steps):
        return _post_processed(tail, source)
    return Matcher(tail).first(families.FAMILIES)


def _is_swish(node: Node) -> bool:
    gates = (getattr(x.op, "activation", None) == SIGMOID for x in node.inputs if isinstance(node.op, ops.Multiply))
    return getattr(node.op, "activation", None) == SWISH or any(gates)


def _post_processed(tail: Tail, source: Source) -> Match | None:
    """TFLite's operator takes box terms, scores and anchors, all with y first, and holds the terms' scales."""
    outline = source.outline
    step = next(step for step in outline.steps if step.operator == _POST_PROCESS)
    try:
        key, settings = step.inputs[2], flexbuffers.Loads(bytes(step.options["custom"]))
        # Float16 and quantized anchors reach it through a DEQUANTIZE.
        anchors = outline.constant(outline.producers[key].inputs[0] if key in outline.producers else key).reshape(
            -1, 2, 2
        )
        shift, size = 1 / settings["x_scale"], 1 / settings["w_scale"]
        terms, scores = source.graph.outputs
        background = scores.shape[-1] > settings["num_classes"]
    # A damaged flexbuffer is met with many types of exception. The operator is then refused as any other.
    except Exception:
        return None
    if terms.size != anchors.size:
        return None

    def finish(results: list[Array]) -> list[Array]:
        own = results[0].reshape(-1, 2, 2)
        boxes = anchors[:, 0] + shift * own[:, 0] * anchors[:, 1], anchors[:, 1] * np.exp(size * own[:, 1])
        return [np.hstack(boxes)[None]]

    head = replace(families.SSD, centre=replace(families.SSD.centre, gain=shift), size_gain=size, y_first=True)
    kinds = (
        families.Family("SSD", replace(head, softmax=softmax, background=background), (layout,), fit="stretch")
        for softmax, fates in ((False, "s+"), (True, "mm+"))
        for layout in [({"box": "rrrr"}, {"scores": fates})]
    )
    return Matcher(tail, finish=finish).first(list(kinds))


def _resized(match: Match, former: ops.Shape, graph: Graph) -> BoxDetector:
    """Convolutions know only pixels, so anchors keep theirs. Cells that divided the image evenly still do."""
    (height, width, _), levels, first = graph.input.shape, [], 0
    for level in match.head.levels:
        rows, columns, _ = graph.outputs[first].behind(ops.Reshape, ops.Transpose).shape
        even = np.allclose(level.stride, (former[1] / level.columns, former[0] / level.rows))
        true = level.stride[0] == level.stride[1] and np.log2(level.stride[0]).is_integer()
        stride = (width / columns, height / rows) if even and not true else level.stride
        levels.append(replace(level, rows=rows, columns=columns, stride=stride))
        first += len(level.tensors)
    return BoxDetector.of(replace(match.head, levels=tuple(levels)), width, height, match.family.name)
