"""A board that is switched on, and the run of one script on it."""

import re
from dataclasses import replace

from firmware_sim.board.budget import Budget
from firmware_sim.board.profiles import FIRMWARES, Board, Firmware
from firmware_sim.maixpy.cures import heap_cures
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.interpreter import Interpreter
from firmware_sim.maixpy.microphone import TAIL_SECONDS
from firmware_sim.maixpy.results import Ending, Finding, Run, RunLog, frame_rate
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.stimuli import Timeline

MAX_RESETS = 5
_MOST_FRAMES_A_SECOND = 100
FRAMES_WITHOUT_IMAGES = 10
_FULL_HEAPS = ("system-heap", "python-heap")


class Device:
    """Runs one piece of code after another in one namespace, as the REPL does."""

    def __init__(self, hardware: Hardware, frame_limit: int | None = None) -> None:
        self.hardware, self._frame_limit = hardware, frame_limit
        self.record, self._timeline = RunLog(), Timeline(hardware.presses, hardware.messages)
        self.reset()

    def reset(self) -> None:
        """Flash, files and stored settings stay. No start-up script is run."""
        self.session = Session(self.hardware, self.record, self._timeline, self._frame_limit)
        self._interpreter = Interpreter(self.session)
        self.files = self.session.files

    def execute(self, source: str | bytes, name: str = "<stdin>") -> tuple[Ending, str]:
        """How the code ended, and its traceback if any. After a reset or a crash, call `reset` to go on."""
        try:
            return self._interpreter.execute(source, name)
        finally:
            self.session.interrupted = False

    def interrupt(self) -> None:
        """Ctrl-C, from any thread. The running code gets KeyboardInterrupt at its next loop pass or wait."""
        self.session.interrupted = True


def firmware_for(source: bytes, board: Board) -> Firmware:
    """The board's usual firmware, unless the script is written for CanMV."""
    return FIRMWARES[
        "canmv" if re.search(rb"^[^#\n]*\b(from|import)\s+maix\b", source, re.MULTILINE) else board.firmware
    ]


def default_frames(hardware: Hardware) -> int:
    """Once through the images, and to the end of the scripted input."""
    last_change = Timeline(hardware.presses, hardware.messages).last_change
    # A script that records is stopped sooner, by the end of the sound.
    listening = round((hardware.sound.seconds + TAIL_SECONDS) * _MOST_FRAMES_A_SECOND) if hardware.sound else 0
    return max(len(hardware.pictures) or FRAMES_WITHOUT_IMAGES, last_change, listening)


def run_script(source: str | bytes, hardware: Hardware, frames: int | None = None, name: str = "main.py") -> Run:
    """Run a script as the start-up script, so again after each reset."""
    run = _run(source, hardware, frames or default_frames(hardware), name)
    full = [finding for finding in run.findings if finding.kind in _FULL_HEAPS]
    if not full:
        return run

    def trial(changed: Hardware) -> tuple[Budget, Budget] | None:
        tried = _run(source, changed, run.frames + 2, name)
        failed = tried.failed or any(finding.kind in (*_FULL_HEAPS, "load") for finding in tried.findings)
        return None if failed else (tried.system_heap, tried.python_heap)

    cured = replace(full[0], message=f"{full[0].message} {heap_cures(hardware, trial)}")
    return replace(run, findings=[cured if finding is full[0] else finding for finding in run.findings])


def _run(source: str | bytes, hardware: Hardware, frames: int, name: str) -> Run:
    printed: list[str] = []

    def console(text: str) -> None:
        printed.append(text)
        hardware.console(text)

    device = Device(replace(hardware, console=console), frames)
    ending, traceback = device.execute(source, name)
    for _ in range(MAX_RESETS):
        if ending is Ending.RESET:
            device.reset()
            ending, traceback = device.execute(source, name)
    if traceback:
        console(traceback)
    session, record = device.session, device.record
    run = Run(
        ending,
        "".join(printed),
        traceback,
        findings=record.findings,
        events=record.events,
        frames=record.frames,
        estimated_fps=frame_rate(session.frame_times),
        system_heap=session.system_heap.peak,
        python_heap=session.python_heap.peak,
    )
    if not record.unused_models or run.failed:
        return run
    cure = f" The script looks for input, which you can give with {' or '.join(session.wiring.wanted)}."
    message = "The model that is loaded here never ran." + cure * bool(session.wiring.wanted)
    never_ran = [Finding("never-ran", *place, message) for place in sorted(record.unused_models)]
    return replace(run, findings=run.findings + never_ran, estimated_fps=None)
