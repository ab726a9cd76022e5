"""Fills in the templates: the application, or the self-test."""

import unicodedata
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path

from edgednn.deploy.script import known_answer
from edgednn.inference.model import CompiledModel
from edgednn.inputs.image.camera import FrameResizing
from edgednn.outputs.fragments import ScriptFragment, ScriptSlot
from edgednn.targets.k210.footprint import camera_resizing
from edgednn.templates import render
from firmware_sim.board.budget import TRIMMING_READ
from firmware_sim.board.profiles import QVGA, Board, Firmware, Size

# The application prints this once camera and model are ready.
READY = "edgednn: ready"

# set_outputs() keeps each side in 16 bits.
_LONGEST_SIDE = 2**16 - 1


@dataclass(frozen=True)
class StoredModel:
    """Where the script finds the model."""

    place: int | str
    size: int
    sha256: str
    # How many layers load_flash() holds at a time. With none, the whole model is loaded.
    stream_buffers: int = 0


@dataclass(frozen=True)
class HeapSetting:
    """The script leaves any size of the Python heap from `least` to `most` alone."""

    least: int
    most: int
    chosen: int


@dataclass(frozen=True)
class Script:
    model: CompiledModel
    path: Path
    data: bytes
    board: Board
    firmware: Firmware
    screen: Size | None
    self_test: bool

    @cached_property
    def fragments(self) -> dict[ScriptSlot, ScriptFragment]:
        model, resizing = self.model, self.resizing
        window, shown = (
            resizing.window if resizing else (0, 0, *QVGA),
            "SCREEN_LABELS" if self.screen_labels else "LABELS",
        )
        slots = (
            ScriptSlot(number, len(model.labels) == output.classes, model.layout.outputs[number].planar, window, shown)
            for number, output in model.answering.items()
        )
        return {slot: model.outputs[slot.number].script(slot) for slot in slots}

    @property
    def resizing(self) -> FrameResizing | None:
        return camera_resizing(self.model)

    @property
    def camera(self) -> Size | None:
        return self.resizing.frame if self.resizing and not self.self_test else None

    @cached_property
    def screen_labels(self) -> tuple[str, ...]:
        """Stand-ins for the labels, where the screen cannot show them all. Otherwise none."""
        labels = tuple(_drawable(label, f"class {index}") for index, label in enumerate(self.model.labels))
        return labels if self.screen and labels != self.model.labels else ()

    def text(self, source: StoredModel, heap: HeapSetting) -> str:
        shared = {"script": self, "source": source, "heap": heap, "canmv": self.firmware.family == "CanMV"}
        if self.self_test:
            expected = known_answer.expected(self.model)
            return _render("self_test", **shared, test=known_answer, expected=expected, version=version("edgednn"))
        # A smaller screen shows the middle of the frame.
        frame = self.camera or QVGA
        corner = [max(whole - side, 0) // 2 + 4 for whole, side in zip(frame, self.screen or frame, strict=True)]
        # A collection that comes only when memory runs out finds it in pieces, so there has to be much to spare.
        roomy = heap.least + 3 * (self.resizing.heap_bytes if self.resizing else 0)
        return _render("application", **shared, ready=READY, corner=corner, roomy=roomy, trimming_read=TRIMMING_READ)


def _sides(size: int) -> str:
    """For set_outputs(), which checks only their product."""
    longest = next(side for side in range(min(size, _LONGEST_SIDE), 0, -1) if size % side == 0)
    return f"1, {size // longest}, {longest}"


def _drawable(text: str, otherwise: str) -> str:
    """The firmware's font has only ASCII, and draws stray memory for the rest. Accents can simply go."""
    plain = "".join(part for part in unicodedata.normalize("NFKD", text) if not unicodedata.combining(part))
    return plain if plain.isascii() and plain.isprintable() else otherwise


def _render(template: str, **values: object) -> str:
    # Users' text enters a script through `literal` only.
    path = Path(__file__).parent / "templates" / f"{template}.py.jinja"
    return render(path, {"literal": repr, "drawable": _drawable, "sides": _sides}, **values)
