"""What a script has to know to read each of a model's outputs."""

import math
from dataclasses import dataclass

import numpy as np

from edgednn.inference import CompiledModel
from edgednn.inference.answers import class_count, class_names, yolo_head
from edgednn.inference.encodings import decode
from edgednn.manifest import Encoding, OutputKind, OutputSpec

# set_outputs() keeps each side in 16 bits.
_LONGEST_SIDE = 2**16 - 1


@dataclass(frozen=True)
class Head:
    """A YOLOv2 output: its sides, and how far apart neighbours along each lie in the flat output."""

    # Anchors, values per anchor, rows and columns.
    sides: tuple[int, ...]
    steps: tuple[int, ...]

    @property
    def boxes(self) -> int:
        return math.prod(self.sides) // self.sides[1]


@dataclass(frozen=True)
class Output:
    name: str
    kind: OutputKind
    # The values are logits, and the source goes on to their log-softmax.
    before_softmax: bool
    size: int
    classes: int | None
    labelled: bool
    # The length of the source's last axis, where the firmware stores that axis first. Otherwise 1.
    planes: int
    head: Head | None

    @property
    def sides(self) -> tuple[int, int, int]:
        """For set_outputs(), which checks only their product."""
        longest = next(side for side in range(min(self.size, _LONGEST_SIDE), 0, -1) if self.size % side == 0)
        return 1, self.size // longest, longest


def outputs_of(model: CompiledModel) -> list[Output]:
    return [_output(model, *described) for described in zip(model.outputs, model.layout.outputs, strict=True)]


def _output(model: CompiledModel, spec: OutputSpec, encoding: Encoding) -> Output:
    classes = class_count(model, spec)
    labelled = bool(model.labels) and class_names(model, spec) == model.labels
    head = _head(model, spec, encoding) if spec.kind == "yolo2" else None
    planes = spec.shape[-1] if encoding.planar else 1
    before_softmax = spec.log_softmax_axis is not None
    return Output(spec.name, spec.kind, before_softmax, math.prod(spec.shape), classes, labelled, planes, head)


def _head(model: CompiledModel, spec: OutputSpec, encoding: Encoding) -> Head:
    """Each value's place goes through the decoding that `run` and `verify` use, so the script cannot differ."""
    places = decode(np.arange(math.prod(spec.shape))[None], encoding, spec.shape)[0]
    grid = yolo_head(places, model.input.channels_first)
    grid = grid.reshape(len(model.anchors), -1, *grid.shape[1:])
    steps = (int(grid.take(1, axis).flat[0]) if side > 1 else 0 for axis, side in enumerate(grid.shape))
    return Head(grid.shape, tuple(steps))
