"""A raw YOLOv2 head, decoded as the board's script does it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np

from edgednn.data.images import Region
from edgednn.errors import EdgeDNNError
from edgednn.options import Options
from edgednn.outputs.answers import DETECTION_THRESHOLD, Answer, Found
from edgednn.outputs.base import Tensor
from edgednn.outputs.detector import Detector
from edgednn.outputs.fragments import CTable, ScriptFragment, ScriptSlot
from edgednn.outputs.maps import in_whole_image
from firmware_sim.kernels import Array
from firmware_sim.maixpy import yolo

# A box gives way to a better one of its class that overlaps it by more than this.
OVERLAP = 0.3
# x, y, width, height and objectness come before the classes.
_BOX_FIELDS = 5


@dataclass(frozen=True)
class Yolo2(Detector):
    kind = "yolo2"
    meaning = "a raw YOLOv2 grid"
    c_template = Path(__file__).with_name("standalone.c.jinja")
    overlap = OVERLAP

    # (width, height) pairs in grid cells.
    anchors: tuple[tuple[float, float], ...] = field(kw_only=True)
    channels_first: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if any(len(anchor) != 2 or min(anchor) <= 0 for anchor in self.anchors):
            raise EdgeDNNError("Anchors are pairs of positive numbers: a width and a height in grid cells.")
        count = len(self.anchors)
        if len(self.shape) < 3 or not count or self._channels % count or self.classes < 1:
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
    def _channels(self) -> int:
        rows, columns = self.shape[-2:] if self.channels_first else self.shape[:2]
        return self.size // max(rows * columns, 1)

    @property
    def classes(self) -> int:
        return self._channels // len(self.anchors) - _BOX_FIELDS

    def _head(self, values: Array) -> Array:
        """One sample as [channels, rows, columns], whether or not the anchors have an axis of their own."""
        if self.channels_first:
            return values.reshape(-1, *values.shape[-2:])
        return np.moveaxis(values.reshape(*values.shape[:2], -1), -1, 0)

    def decode(
        self, tensors: Sequence[Array], labels: Sequence[str], regions: Sequence[Region], threshold: float
    ) -> list[Answer]:
        names, answers = self.class_names(labels), []
        for values, region in zip(tensors[0], regions, strict=True):
            found = yolo.decode(self._head(values), np.array(self.anchors), threshold, OVERLAP)
            found.sort(key=lambda each: -each.score)
            centres, sides = np.hsplit(np.nan_to_num(np.array([each.box for each in found]).reshape(-1, 4)), 2)
            corners = in_whole_image(np.stack([centres - sides / 2, centres + sides / 2], axis=1), region)
            boxes = map(tuple, corners.reshape(-1, 4).tolist())
            objects = [Found(each.class_id, names[each.class_id], each.score, next(boxes)) for each in found]
            answers.append(Answer(self.name, self.kind, objects, values))
        return answers

    @property
    def sides(self) -> tuple[int, ...]:
        """Anchors, the terms of one, rows and columns."""
        return len(self.anchors), self.classes + _BOX_FIELDS, *self._head(np.empty(self.shape)).shape[1:]

    def steps(self, planar: bool) -> list[int]:
        """How far apart neighbouring anchors, terms and cells lie in the firmware's flat tensor."""
        # Each value's place goes through the layout that `decode` uses, so generated code cannot differ.
        places = np.arange(self.size)
        head = self._head((places.reshape(self.shape[-1], -1).T if planar else places).reshape(self.shape))
        cells = head.reshape(*self.sides[:2], -1)
        return [int(cells.take(1, axis).flat[0]) if side > 1 else 1 for axis, side in enumerate(cells.shape)]

    def script(self, slot: ScriptSlot) -> ScriptFragment:
        from edgednn.templates import render

        steps = self.steps(slot.planar)
        facts = {"sides": self.sides, "steps": steps, "threshold": DETECTION_THRESHOLD, "overlap": OVERLAP}
        definitions = render(Path(__file__).with_name("script.py.jinja"), {}, slot=slot, anchors=self.anchors, **facts)
        return self._fragment(slot, definitions, f"detect(outputs[{slot.number}])")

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
