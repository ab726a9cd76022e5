"""A raw YOLOv2 head. It is compiled as it is, without gates, so that MaixPy's own run_yolo2 can read it too."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.options import Options
from edgednn.outputs.base import Tensor
from edgednn.outputs.boxes.decoder import BoxDecoder
from edgednn.outputs.boxes.head import DARKNET, Anchor, Head, Level
from edgednn.outputs.fragments import CTable
from edgednn.outputs.maps import flat_places, steps_along
from firmware_sim.maixpy import yolo

# x, y, width, height and objectness come before the classes.
_BOX_FIELDS = 5


@dataclass(frozen=True)
class Yolo2(BoxDecoder):
    kind = "yolo2"
    meaning = "a raw YOLOv2 grid"

    # (width, height) pairs in grid cells.
    anchors: tuple[tuple[float, float], ...] = field(kw_only=True)
    channels_first: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if any(len(anchor) != 2 or min(anchor) <= 0 for anchor in self.anchors):
            raise EdgeDNNError("Anchors are pairs of positive numbers: a width and a height in grid cells.")
        count = len(self.anchors)
        if len(self.shape) < 3 or not count or self.size % (count * self._cells) or self.classes < 1:
            raise EdgeDNNError(
                f"The output {self.shape} is no YOLOv2 head for {count} anchors: that is a grid with, for each anchor, "
                "5 channels plus one for every class. Use the anchors from training."
            )

    @classmethod
    def recognise(cls, tensors: Sequence[Tensor], number: int, options: Options) -> Self | None:
        if number or not options.anchors:
            return None
        pairs = [options.anchors[start : start + 2] for start in range(0, len(options.anchors), 2)]
        head = tensors[0]
        return cls(head.name, head.shape, anchors=tuple(pairs), channels_first=head.channels_first)  # type: ignore[arg-type]

    @property
    def image_size(self) -> tuple[int, int]:
        """In grid cells. The anchors may have an axis of their own, beside that of their channels."""
        rows, columns = self.shape[-2:] if self.channels_first else self.shape[:2]
        return columns, rows

    @property
    def _cells(self) -> int:
        return max(math.prod(self.image_size), 1)

    @property
    def classes(self) -> int:
        return self.size // self._cells // len(self.anchors) - _BOX_FIELDS

    @cached_property
    def head(self) -> Head:
        (columns, rows), fields = self.image_size, _BOX_FIELDS + self.classes
        anchors = (Anchor(i * fields, i * fields + 5, i * fields + 4, size=size) for i, size in enumerate(self.anchors))
        level = Level(rows, columns, (len(self.anchors) * fields,), (1, 1), tuple(anchors))
        return replace(DARKNET, levels=(level,), classes=self.classes, softmax=True, overlap=0.3)

    def script_layout(self, planar: bool) -> Mapping[str, object]:
        (level,) = self.head.levels
        (places,) = level.joined(iter([flat_places(self.shape, planar)]), self.channels_first)
        cell_step, channel_step = steps_along(places)
        first, anchors = places[0].tolist(), []
        for anchor in level.anchors:
            box, objectness, scores = first[anchor.box], first[anchor.box + 4], first[anchor.scores]
            classes = 0, scores, scores + self.classes * channel_step
            anchors.append((*map(float, anchor.size), (classes,), ((0, box),), (0, objectness)))
        return {"family": "YOLOv2", "levels": [(level, None, channel_step, anchors)], "gated": False, "step": cell_step}

    @property
    def maixpy_caveats(self) -> tuple[str, ...]:
        caveat = (
            f"MaixPy's run_yolo2 works only with {yolo.FIRMWARE_ANCHORS} anchors, and this detector has "
            f"{len(self.anchors)}. Use the script of edgednn deploy, which decodes any number."
        )
        return (caveat,) * (len(self.anchors) != yolo.FIRMWARE_ANCHORS)

    @property
    def c_tables(self) -> tuple[CTable, ...]:
        return (CTable("anchor", "Width and height of each anchor, in grid cells.", np.array(self.anchors)),)
