"""What an output contributes to the board's script and to the C sources."""

from dataclasses import dataclass
from pathlib import Path

from edgednn.outputs.answers import DETECTION_THRESHOLD
from edgednn.outputs.events import Trigger
from firmware_sim.kernels import Array


@dataclass(frozen=True)
class ScriptFragment:
    # MicroPython that defines describe_N(values) or, with labels, describe_N(values, labels). It may call best().
    definitions: str
    # An expression over the list `outputs` that gives describe_N its values, unless those are the raw tensor.
    decode: str = ""
    # Statements that draw on `frame`, in place of a line of text.
    draw: str = ""


@dataclass(frozen=True)
class ScriptSlot:
    """An output's place in a script."""

    number: int
    labelled: bool
    # The firmware stores the tensor's last axis first.
    planar: bool
    # The part of the camera's frame that the model sees: left, top, width and height.
    window: tuple[int, int, int, int]
    # The variable that holds the labels for the screen.
    screen_labels: str

    def class_name(self, labels: str = "labels") -> str:
        """An expression for the name of class i."""
        return f"{labels}[i]" if self.labelled else '"class %d" % i'

    def in_frame(self, width: float, height: float) -> str:
        """Defines in_frame(x, y), from a model's image of this size to the nearest pixel of the camera's frame."""
        lines = ["def in_frame(x, y):"]
        for axis, side, start, seen in zip("xy", (width, height), self.window, self.window[2:], strict=False):
            # A letterbox's window reaches as far beyond the frame's end as before its start.
            low, high = max(start, 0), seen + (2 if start < 0 else 1) * start
            lines.append(f"{axis} = {axis} * {seen / side:.6g} + {start + 0.5}")
            lines.append(f"{axis} = {low} if {axis} < {low} else int({axis}) if {axis} < {high} else {high}")
        return "\n    ".join((*lines, "return x, y"))

    def render(self, template: Path, output: object, **values: object) -> str:
        from edgednn.templates import render

        return render(template, {}, output=output, slot=self, threshold=DETECTION_THRESHOLD, **values).rstrip()

    def describing(self, *statements: str) -> ScriptFragment:
        head = f"def describe_{self.number}(values{', labels' * self.labelled}):"
        return ScriptFragment("\n    ".join((head, *statements)))


@dataclass(frozen=True)
class CSlot:
    """What the template of an input or output is told of its place. Templates call it `c`."""

    name: str
    # The code of a pixel that is 0.
    black: int = 0
    number: int = 0
    # What tells its functions from those of other outputs of its kind.
    suffix: str = ""
    labelled: bool = False
    threshold: float = DETECTION_THRESHOLD
    # What makes events of a stream's answers.
    trigger: Trigger | None = None

    @property
    def NAME(self) -> str:
        return self.name.upper()


@dataclass(frozen=True, eq=False)
class CTable:
    """Becomes NAME_ROW_COUNT, and the float array name_rows."""

    row: str
    comment: str
    values: Array
