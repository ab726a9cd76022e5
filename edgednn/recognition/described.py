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
from edgednn.outputs.keypoints import Channels, Keypoints
from edgednn.outputs.maps import Map
from edgednn.outputs.mask import Mask
from edgednn.part import Part
from edgednn.readers import Source
from edgednn.recognition import families
from edgednn.recognition.detectors import Match, Matcher
from edgednn.recognition.tail import RAW, SIGMOID_OF, Tail
from firmware_sim.kernels import Array

_POST_PROCESS = "CUSTOM:TFLite_Detection_PostProcess"
# Its scales are usually 10 and 5, or the image's side.
_SCALES = 0.5, 1e4
_ARG_MAX = ("ARG_MAX", "ArgMax")
_BODY_POINTS = 17
# The numbers of points in the datasets of bodies that no other kind of map is likely to have.
_HEAT_MAPS = ([14], [_BODY_POINTS], [133])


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
    if tail is None or source.attachments:
        return None
    if tail.is_rectified:
        return None if options.anchors else _mask(tail, source)
    if match := _detector(tail, source, options):
        return _boxes(match, source)
    return None if options.anchors else _keypoints(tail, source, options.labels) or _mask(tail, source)


def _boxes(match: Match, source: Source) -> Described:
    family = families.narrowed(match.family, match.head)
    note = f"This is a detector of the {family.name} family. It is compiled up to its last convolutions, which edgednn "
    note += "decodes to the same boxes as the model's own last layers." if match.family.sizes == "tail" else "decodes."
    return Described(
        _ending_at(source, match.layers),
        partial(_resized, replace(match, family=family), source.graph.input.shape),
        note + " Its instance masks are left out." * family.prototypes,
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


def anchors_hint(source: Source) -> list[str]:
    """For raw heads. YOLOv2 has five anchors on its one level, and YOLOv3 and YOLOv5 have three on each."""
    tail = Tail.of(source.graph)
    if not tail or tail.is_rectified or source.attachments:
        return []
    single = replace(families.RAW_YOLOV3, levels=range(1, 2), anchors=range(5, 6))
    coarse = tail.heads[0].shape[0] <= source.graph.input.shape[0] / 8
    if coarse and set(tail.fates[tail.heads[0]]) == {RAW} and Matcher(tail, [(1, 1)] * 5).first([single]):
        return [
            "This may be a YOLOv2 detector, whose anchors are not in its file. To get boxes, give those of its "
            "training in grid cells, as --anchors W,H,W,H..."
        ]
    if not Matcher(tail, [(1, 1)] * 3 * len(tail.levels)).first([families.RAW_YOLOV5]):
        return []
    return [
        "This may be a YOLOv3 or YOLOv5 detector, whose anchors edgednn cannot find in it. To get boxes, give them in "
        "pixels. Stock YOLOv5 has --anchors 10,13,16,30,33,23,30,61,62,45,59,119,116,90,156,198,373,326"
    ]


def _is_swish(node: Node) -> bool:
    gates = (getattr(x.op, "activation", None) == SIGMOID for x in node.inputs if isinstance(node.op, ops.Multiply))
    return getattr(node.op, "activation", None) == SWISH or any(gates)


def _post_processed(tail: Tail, source: Source) -> Match | None:
    """TFLite's operator takes box terms, scores and anchors, all with y first, and holds the terms' scales."""
    outline = source.outline
    step = next(step for step in outline.steps if step.operator == _POST_PROCESS)
    try:
        # Only these are read: a flexbuffer's parts can share others, and so expand without end.
        key, stored = step.inputs[2], flexbuffers.GetRoot(bytes(step.options["custom"])).AsMap
        x, y, width, height = scales = [stored[f"{term}_scale"].AsFloat for term in "xywh"]
        # Float16 and quantized anchors reach it through a DEQUANTIZE.
        anchors = outline.constant(outline.producers[key].inputs[0] if key in outline.producers else key).reshape(
            -1, 2, 2
        )
        terms, scores = source.graph.outputs
        background = scores.shape[-1] > stored["num_classes"].AsFloat
    # A damaged flexbuffer is met with many types of exception. The operator is then refused as any other.
    except Exception:
        return None
    plausible = all(_SCALES[0] <= scale <= _SCALES[1] for scale in scales) and (np.abs(anchors) < _SCALES[1]).all()
    # A head has one scale for both directions.
    if terms.size != anchors.size or (x, width) != (y, height) or not plausible:
        return None
    shift, size = 1 / x, 1 / width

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
        rows, columns, _ = _map_shape(graph.outputs[first])
        even = np.allclose(level.stride, (former[1] / level.columns, former[0] / level.rows))
        true = level.stride[0] == level.stride[1] and np.log2(level.stride[0]).is_integer()
        stride = (width / columns, height / rows) if even and not true else level.stride
        levels.append(replace(level, rows=rows, columns=columns, stride=stride))
        first += len(level.tensors)
    return BoxDetector.of(replace(match.head, levels=tuple(levels)), width, height, match.family.name)


def _keypoints(tail: Tail, source: Source, labels: Sequence[str]) -> Described | None:
    heads = sorted(tail.heads, key=lambda head: head.shape[-1])
    widths, steps = [head.shape[-1] for head in heads], source.outline.steps
    if len(tail.levels) > 1 or source.graph.input.shape[-1] != 3 or min(heads[0].shape[:2]) < 2:
        return None
    if len(widths) == 4 and widths == [1, widths[1], 2 * widths[1], 2 * widths[1]]:
        # Of the two alike, the guesses from the centre are those that steer an argmax.
        centre, heat, *others = heads
        guesses, offsets = sorted(others, key=lambda head: not _steers_arg_max(source, head))
        if not _steers_arg_max(source, guesses) or _steers_arg_max(source, offsets):
            return None
        family, layers = "MoveNet", [heat, offsets, guesses, centre]
    elif widths[0] == _BODY_POINTS and [each for each in widths[1:] if each not in (32, 64)] == [2 * _BODY_POINTS]:
        family, layers = "PoseNet", [heads[0], heads[widths.index(2 * _BODY_POINTS)]]
    # Named channels are a mask's classes.
    elif widths in _HEAT_MAPS and widths != [len(labels)] and not any(step.operator in _ARG_MAX for step in steps):
        stride = source.graph.input.shape[0] / heads[0].shape[0]
        if not 2 <= stride <= 8 or set(tail.fates[heads[0]]) not in ({RAW}, {SIGMOID_OF}):
            return None
        family, layers = "heat-map", heads
    else:
        return None
    logits = len(layers) > 1 or SIGMOID_OF in tail.fates[layers[0]]
    note = f"This is a {family} pose model. It is compiled up to its last convolutions, and edgednn finds the points."
    return Described(_ending_at(source, layers), partial(_pose, logits), note, Declared(fit="letterbox"))


def _steers_arg_max(source: Source, head: Node) -> bool:
    reached = set(source.outline.step(head.name).outputs)
    for step in source.outline.steps:
        if reached.intersection(step.inputs):
            if step.operator in _ARG_MAX:
                return True
            reached.update(step.outputs)
    return False


def _pose(logits: bool, graph: Graph) -> Keypoints:
    """The graph gives heat maps, then any offsets, guesses and centres."""
    shapes, (height, width, _) = [_map_shape(node) for node in graph.outputs], graph.input.shape
    rows, columns, count = shapes[0]
    grid = Map(rows, columns, tuple(shape[-1] for shape in shapes), (width / columns, height / rows))
    channels, unit = Channels(heat=tuple(range(count))), (1.0, 1.0)
    if len(shapes) == 2:
        # PoseNet's cells span the image from corner to corner. Its offsets are in pixels, and all y come first.
        grid = replace(grid, stride=((width - 1) / (columns - 1), (height - 1) / (rows - 1)))
        channels = replace(channels, offsets=tuple(at + start for at in range(count) for start in (2 * count, count)))
    elif len(shapes) == 4:
        # MoveNet's are in cells, with each y before its x.
        offsets, guesses = (tuple(first + (at ^ 1) for at in range(2 * count)) for first in (count, 3 * count))
        channels, unit = replace(channels, offsets=offsets, guesses=guesses, centre=(5 * count,)), grid.stride
    return replace(Keypoints.of(grid, channels, width, height), logits=logits, offset_unit=unit)


def _mask(tail: Tail, source: Source) -> Described | None:
    """Class scores that end in an argmax or in being enlarged to the image. The rest are known by their endings."""
    graph, picks = source.graph, source.part.outputs == source.outline.without_arg_max() != ()
    if len(tail.heads) > 1 or len(graph.outputs) > 1 or min(tail.heads[0].shape) < 2:
        return None
    (head,), last = tail.heads, graph.outputs[0].behind(ops.Reshape, ops.Transpose, ops.Softmax)
    enlarged = last.op if isinstance(last.op, ops.Resize) else None
    whole = enlarged and enlarged.method == "bilinear" and last.shape[:2] == graph.input.shape[:2]
    plain = whole and head.shape[-1] != 3 and head.shape[0] <= last.shape[0] // 4
    if last.behind(ops.Resize) is not head or not (picks or plain):
        return None

    def at_size(graph: Graph) -> Mask:
        (result,), size = graph.outputs, (graph.input.shape[0], graph.input.shape[1])
        alignment = enlarged.alignment if enlarged else "half_pixel"
        first = isinstance(result.op, ops.Transpose)
        return Mask(head.name, result.shape, channels_first=first, enlarged=size, alignment=alignment)

    note = "This is a segmentation model. It is compiled up to its last convolution, and edgednn makes the mask."
    return Described(_ending_at(source, [head]), at_size, note, Declared())


def _map_shape(tensor: Node) -> ops.Shape:
    return tensor.behind(ops.Reshape, ops.Transpose).shape
