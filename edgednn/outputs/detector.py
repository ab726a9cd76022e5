"""What all outputs that find objects share."""

import textwrap
from dataclasses import asdict
from typing import TYPE_CHECKING

from edgednn.outputs.answers import Answer
from edgednn.outputs.base import Output
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.outputs.mean_ap import BoxScorer
from edgednn.outputs.scoring import Scorer, Truth

if TYPE_CHECKING:
    from edgednn.outputs.canvas import Canvas

# Estimates for the board's Python heap.
_BOX_BYTES = 256
_BOXES_AT_ONCE = 256


class Detector(Output):
    finds_objects = True

    def headline(self, answer: Answer, labelled: bool) -> str:
        return f"{len(answer.top) or 'no'} object{'' if len(answer.top) == 1 else 's'}"

    def details(self, answer: Answer, labelled: bool, alone: bool) -> list[tuple[str, str]]:
        row = "{0:6.1%}  x {1:.0%} to {3:.0%}, y {2:.0%} to {4:.0%}"
        return [(found.label, row.format(found.score, *found.box)) for found in answer.objects]

    def to_json(self, answer: Answer) -> object:
        """The raw maps are long, and mean nothing undecoded."""
        objects = [{key: value for key, value in asdict(found).items() if value != ()} for found in answer.objects]
        return {"name": answer.name, "kind": answer.kind, "objects": objects}

    def draw(self, answer: Answer, canvas: "Canvas") -> None:
        # The best is drawn last, so that it lies on top.
        for found in reversed(answer.objects):
            canvas.box(found.box, f"{found.label} {found.score:.0%}", found.index)
            canvas.points(found.points, found.index)

    def classifies(self, truth: Truth | None = None) -> bool:
        return False

    def scorer(self, truth: Truth) -> Scorer:
        return super().scorer(truth) if truth.dataset.boxes is None else BoxScorer(self, truth)

    @property
    def script_heap_bytes(self) -> int:
        return _BOX_BYTES * _BOXES_AT_ONCE

    def _fragment(self, slot: ScriptSlot, detect: str, call: str, points: bool = False) -> ScriptFragment:
        """`detect` defines what `call` needs to give (class, score, (x, y, width, height)) and perhaps points."""
        each = "i, score, box" + ", points" * points
        describe = slot.describing(
            'form = "%s (%.1f%%) at %d,%d size %dx%d"',
            f"texts = [form % (({slot.class_name()}, 100 * score) + box) for {each} in values]",
            'return "; ".join(texts) or "no objects"',
        )
        draw = f"""\
            for {each} in outputs[{slot.number}]:
                frame.draw_rectangle(box, color=(0, 255, 0), thickness=2)
                text = "%s %.0f%%" % ({slot.class_name(slot.screen_labels)}, 100 * score)
                frame.draw_string(box[0] + 3, box[1] + 3, text, color=(0, 255, 0))"""
        dots = "\n    for x, y in points:\n        frame.draw_rectangle(x - 1, y - 1, 3, 3, color=(255, 0, 0))"
        definitions = f"{detect}\n\n\n{describe.definitions}"
        return ScriptFragment(definitions, call, textwrap.dedent(draw) + dots * points)
