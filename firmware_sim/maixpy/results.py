"""What the run of a script comes to, in the Python modules and in a firmware image alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from firmware_sim.board.budget import Budget


class Ending(StrEnum):
    FINISHED = "finished"
    OUT_OF_FRAMES = "out of frames"
    IDLE = "idle"
    RESET = "reset"
    EXCEPTION = "exception"
    CRASH = "crash"


@dataclass(frozen=True)
class Finding:
    """Something that goes wrong on the board, or that the simulator does differently, with its cause."""

    kind: str
    file: str
    line: int
    message: str


@dataclass(frozen=True)
class Event:
    """Something that the script did to a pin, a bus or a timer."""

    seconds: float
    line: int
    device: str
    action: str


@dataclass
class RunLog:
    """What has been seen so far, resets included."""

    frames: int = 0
    findings: list[Finding] = field(default_factory=list)
    events: list[Event] = field(default_factory=list)
    # Where each model that has not run yet was loaded.
    unused_models: set[tuple[str, int]] = field(default_factory=set)

    def add(self, finding: Finding) -> None:
        place = finding.kind, finding.file, finding.line
        if all((known.kind, known.file, known.line) != place for known in self.findings):
            self.findings.append(finding)


@dataclass(frozen=True)
class Run:
    ending: Ending
    console: str
    traceback: str
    findings: list[Finding]
    events: list[Event]
    frames: int
    estimated_fps: float | None
    # Each heap at its fullest.
    system_heap: Budget
    python_heap: Budget
    # Only in a firmware image. Core 0's instructions, without waiting: in each frame, and up to each time.ticks_cpu().
    frame_instructions: Sequence[int] = ()
    marks: Sequence[int] = ()

    @property
    def failed(self) -> bool:
        return self.ending in (Ending.EXCEPTION, Ending.CRASH, Ending.RESET)


def frame_rate(starts: Sequence[float]) -> float | None:
    """From the seconds at which frames began."""
    return (len(starts) - 1) / (starts[-1] - starts[0]) if starts and starts[-1] > starts[0] else None
