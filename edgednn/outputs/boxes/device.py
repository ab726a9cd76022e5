"""A detector's head in the form that devices get: regrouped for 8 bits, with gates that spare the script empty cells.

A logit's excess is how far it exceeds a floor, or 0. A level's gate holds, for each cell, the sum of the excesses that
limit its anchors' scores. The sum is at least the largest of them, so a cell with a low gate has no object. Where there
are several classes, a channel for each anchor follows with the sum of its classes' excesses: a class that has over half
of that is the best, and the script need not read the others.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import numpy as np

from edgednn import limits
from edgednn.graph import Node, ops
from edgednn.graph.activations import LINEAR, Clip, Curve
from edgednn.graph.compose import reshape, transpose
from edgednn.outputs.answers import VISIBLE
from edgednn.outputs.boxes.head import Anchor, Head, Level
from edgednn.outputs.maps import logit
from edgednn.outputs.regrouping import LOGITS, LONGEST_TENSOR, Group, pointwise, regrouped, within
from firmware_sim.kernels.windows import Window

# The gates work for thresholds down to this. Below it, every cell passes.
_LOWEST_THRESHOLD = 0.1
# Several classes may be far likelier than the background.
_RELATIVE_LOGITS = Clip(-8.0, 16.0)
_MOST_TENSORS = 15
_FEW_CLASSES = 8
# In steps of 0.04, for probabilities down to a tenth.
_SOFTMAX_SUM = Clip(0.0, 10.2)
_SATURATING = {"sigmoid", "tanh", "squared"}
_SATURATED = Clip(-6.0, 6.0)


def regroup(head: Head, tensors: Sequence[Node], side: int) -> tuple[Head, list[Node]]:
    """In tensors that are short enough for a kmodel v3, unless those are more than a v4 may have beside its gates."""
    short = _regrouped(head, tensors, side, LONGEST_TENSOR)
    return short if len(short[1]) <= _MOST_TENSORS else _regrouped(head, tensors, side, limits.TENSOR_ELEMENTS)


def _regrouped(head: Head, tensors: Sequence[Node], side: int, longest: int) -> tuple[Head, list[Node]]:
    """Each level becomes its anchors' scores, then their objectness, boxes and points. A background logit becomes 0."""
    needed, remaining, levels, nodes = _needed(head, side), iter(tensors), [], []
    for level in head.levels:
        groups, firsts = list[Group](), {}
        for part, (_, count) in head.parts(level.anchors[0]).items():
            relative = head.rivals and not groups
            start = sum(len(group.channels) for group in groups) + relative
            firsts[part] = range(start, start + count * len(level.anchors), count)
            own = [head.parts(anchor)[part][0] for anchor in level.anchors]
            minus = np.repeat(own, count).tolist() if relative else ()
            channels = [first + i for first in own for i in range(count)]
            groups.append(Group(part, channels, needed[part], minus, _together(head).get(part, 1)))
        pieces = regrouped(level, remaining, groups, longest)
        anchors = (
            Anchor(**{part: starts[number] for part, starts in firsts.items()}, size=anchor.size)
            for number, anchor in enumerate(level.anchors)
        )
        levels.append(replace(level, tensors=tuple(piece.shape[-1] for piece in pieces), anchors=tuple(anchors)))
        nodes += pieces
    return replace(head, levels=tuple(levels)), nodes


def _together(head: Head) -> dict[str, int]:
    return {"box": head.bins if head.bins > 1 else 4, "objectness": 1, "points": 2 + head.point_scores}


def _needed(head: Head, side: int) -> dict[str, Clip]:
    box = points = LINEAR
    if {head.centre.curve, head.size} <= _SATURATING:
        box = _SATURATED
    elif head.size == "linear":
        # Such terms are lengths, and cells without an object give any that they like.
        reach = side / min(min(anchor.size) for level in head.levels for anchor in level.anchors)
        box, points = Clip(-reach / 4, 1.25 * reach), Clip(-0.75 * reach, 0.75 * reach)
    softmax = LINEAR if not head.background else LOGITS if head.classes == 1 else _RELATIVE_LOGITS
    return {"scores": softmax if head.softmax else LOGITS, "objectness": LOGITS, "box": box, "points": points}


def _floor(head: Head) -> float:
    return logit(_LOWEST_THRESHOLD ** (1 / head.powers[0 if head.objectness else 1]))


def _sums_classes(head: Head) -> bool:
    return head.classes > 1 and not head.softmax


def gates(head: Head, tensors: Sequence[Node]) -> list[Node]:
    """One vector of each level's gate and the largest of each of its rows, all in planes. A softmax's parts follow."""
    starts, vectors = accumulate((len(level.tensors) for level in head.levels), initial=0), []
    for level, start in zip(head.levels, starts, strict=False):
        gate = _gate(head, level, tensors[start:])
        rows = Node(ops.MaxPool(Window((1, level.columns))), (gate,), gate.name)
        vectors += [reshape(transpose(x, gate.name, (2, 0, 1)), gate.name, (-1,)) for x in (gate, rows)]
    return [
        Node(ops.Concat(0), tuple(vectors), "gates"),
        *(_softmax_parts(tensors[0]) if _shares_softmax(head) else ()),
    ]


def _gate_channels(head: Head, level: Level) -> int:
    return 1 + len(level.anchors) * _sums_classes(head)


def _shares_softmax(head: Head) -> bool:
    """Whether one tensor holds just the logits of a long softmax, of which the script could afford few."""
    (level, *others), long = head.levels, head.softmax and head.classes > _FEW_CLASSES
    return long and not others and len(level.anchors) == 1 and level.tensors[0] == head.classes and head.objectness


def _softmax_parts(logits: Node) -> tuple[Node, Node]:
    """Each cell's largest logit, and the sum of exp(logit - largest), whose inverse is the best class's probability."""
    (rows, columns, classes), name = logits.shape, f"{logits.name}, softmax"
    # Planes lie one after another, so this moves nothing.
    planes = reshape(transpose(logits, name, (2, 0, 1)), name, (classes, rows * columns, 1))
    largest = reshape(Node(ops.MaxPool(Window((classes, 1))), (planes,), name), name, (rows, columns, 1))
    both, minus = Node(ops.Concat(2), (logits, largest), name), np.vstack([np.eye(classes), -np.ones(classes)])
    weights = within(pointwise(both, minus, name), Clip(0.0, 1.0))
    weights = replace(weights, op=replace(weights.op_as(ops.Conv), activation=Curve("exp")))
    return largest, within(pointwise(weights, np.ones((classes, 1)), name), _SOFTMAX_SUM)


def _gate(head: Head, level: Level, tensors: Sequence[Node]) -> Node:
    sums = np.zeros((sum(level.tensors), _gate_channels(head, level)))
    for number, anchor in enumerate(level.anchors):
        classes = slice(anchor.scores, anchor.scores + head.classes)
        sums[classes if anchor.objectness is None else anchor.objectness, 0] = 1
        sums[classes, 1 + number : 2 + number] = 1
    rows = np.split(sums, np.cumsum(level.tensors)[:-1])
    used = [(tensor, own) for tensor, own in zip(tensors, rows, strict=False) if own.any()]
    name, floor = f"{tensors[0].name}, gate", _floor(head)
    largest = LOGITS.high - floor
    excesses = [
        within(pointwise(tensor, np.ones((1, len(own))), name, -floor, groups=len(own)), Clip(0.0, largest))
        for tensor, own in used
    ]
    joined = Node(ops.Concat(2), tuple(excesses), name) if len(excesses) > 1 else excesses[0]
    # A sum that saturates at twice the largest excess cannot make a class look like the best.
    return within(pointwise(joined, np.vstack([own for _, own in used]), name), Clip(0.0, 2 * largest))


def script_layout(head: Head) -> dict[str, object]:
    levels, tensor, cells = [], 0, 0
    for level in head.levels:
        rows = cells + level.area * _gate_channels(head, level)
        anchors = [_planes(head, level, anchor, tensor) for anchor in level.anchors]
        levels.append((level, (cells, rows), level.area, anchors))
        tensor, cells = tensor + len(level.tensors), rows + level.rows * _gate_channels(head, level)
    return {
        "levels": levels,
        "gated": True,
        "floor": _floor(head),
        "sums_classes": _sums_classes(head),
        "hidden": round(logit(VISIBLE), 3),
        "shares_softmax": _shares_softmax(head),
    }


def _planes(head: Head, level: Level, anchor: Anchor, first_tensor: int) -> tuple[object, ...]:
    """An anchor's size, then where its classes, box terms, objectness and points lie in a kmodel's flat outputs."""

    def starts(part: str) -> tuple[tuple[int, int], ...]:
        first, count = head.parts(anchor).get(part, (0, 0))
        channels = range(first, first + count, _together(head)[part])
        return tuple(level.planes(channel, 1, first_tensor)[0][:2] for channel in channels)

    classes = level.planes(anchor.scores, head.classes, first_tensor)
    return *map(float, anchor.size), classes, starts("box"), *starts("objectness"), *filter(None, [starts("points")])
