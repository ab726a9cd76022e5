"""One run of the firmware, from reset to reset: its time, its heaps and what it has to tell the user."""

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType
from typing import ClassVar, NoReturn, Self

from firmware_sim.board.budget import SMALLEST_PYTHON_HEAP
from firmware_sim.k210.timing import seconds_for
from firmware_sim.maixpy.files import Files
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.heap import CollectedHeap, Heap, HeapBlock
from firmware_sim.maixpy.results import Ending, Event, Finding, RunLog
from firmware_sim.maixpy.stimuli import Timeline
from firmware_sim.maixpy.values import Error
from firmware_sim.maixpy.wiring import Wiring
from firmware_sim.units import byte_size

# The builtin through which scripts call `Session.pulse`. It also tells a script's stack frames from ours.
PULSE = "__pulse__"
# Estimates, in seconds.
LOOP_PASS_TIME = 20e-6
ITEM_TIME = seconds_for(900)  # a pass of a `for` loop
CHARACTER_TIME = 10 / 115_200
# A limited run ends once it has gone this long, in simulated seconds, without taking a frame.
IDLE_TIME = 60

OUT_OF_IMAGE_MEMORY = (
    "Out of normal MicroPython Heap Memory! Please reduce the resolution of the image you are running this "
    "algorithm on to bypass this issue!"
)


class Halt(BaseException):
    """Unwinds the script. No `except` clause can hold it up."""


class Interrupt(KeyboardInterrupt):
    """Ctrl-C sent to the board, as opposed to Ctrl-C on the PC."""


def in_script(frame: FrameType) -> bool:
    return PULSE in frame.f_builtins


def script_position() -> tuple[str, int]:
    """The file and line of the script that is calling."""
    frame: FrameType | None = sys._getframe()
    while frame and not in_script(frame):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


def script_places(error: BaseException) -> list[tuple[str, int, str]]:
    """The file, line and function of each call of the script's that an exception came through."""
    calls = traceback.walk_tb(error.__traceback__)
    return [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in calls if in_script(frame)]


class Session:
    def __init__(self, hardware: Hardware, record: RunLog, timeline: Timeline, frame_limit: int | None) -> None:
        self.hardware, self.record, self._frame_limit = hardware, record, frame_limit
        self.wiring, self.files = Wiring(timeline), Files(hardware)
        self.seconds = 0.0
        self.ending: Ending | None = None
        self.pc_error: Exception | None = None
        self.interrupted = False
        self.camera_started = False
        self.frame_times: list[float] = []
        self.before_frame: Callable[[], None] = lambda: None
        # When each timer's callback is due next.
        self.alarms: dict[Callable[[], None], float] = {}
        self._in_alarm = False
        self._deadline = IDLE_TIME if frame_limit else float("inf")
        self.system_heap = Heap(hardware.firmware.heap_bytes)
        wanted = hardware.python_heap_bytes or hardware.firmware.python_heap_bytes
        self.python_heap = CollectedHeap(wanted if wanted <= self.system_heap.free else SMALLEST_PYTHON_HEAP)
        self.driver_block: HeapBlock | None = None
        self._python_heap_block = self.system_heap.take("Python heap", self.python_heap.capacity)

    @contextmanager
    def on_the_pc(self) -> Iterator[None]:
        """A full disk or a damaged image is no business of the script's, which would catch the error."""
        try:
            yield
        except Exception as error:
            self.pc_error = self.pc_error or error
            self.halt(Ending.CRASH)

    def print(self, text: str, end: str = "\n") -> None:
        if self.ending not in (Ending.CRASH, Ending.RESET):
            self.seconds += len(text + end) * CHARACTER_TIME
            with self.on_the_pc():
                self.hardware.console(text + end)

    def work(self, instructions: int) -> None:
        """The counts that callers give are those of the real firmware under emulation."""
        self.seconds += seconds_for(instructions)

    def note(self, kind: str, message: str) -> None:
        self.record.add(Finding(kind, *script_position(), message))

    def fail(self, error: Error, kind: str, message: str) -> Error:
        """The firmware's own error, to be raised. Its cause is noted now, since most scripts catch everything."""
        self.note(kind, message)
        return error

    def log(self, device: str, action: str) -> None:
        self.record.events.append(Event(round(self.seconds, 6), script_position()[1], device, action))

    def halt(self, ending: Ending) -> NoReturn:
        self.ending = self.ending or ending
        raise Halt

    def crash(self, kind: str, message: str) -> NoReturn:
        """For what the firmware does not check, and so hangs or corrupts memory on."""
        if not self.ending:
            self.note(kind, f"{message} The firmware does not check this: a board would crash or hang here.")
        self.halt(Ending.CRASH)

    def pulse(self, seconds: float = LOOP_PASS_TIME) -> None:
        """Let time pass, and give timers, Ctrl-C and the end of the run their turn."""
        until = self.seconds + seconds
        if self.alarms and not self._in_alarm:
            self._ring_alarms(min(until, self._deadline))
        self.seconds = max(self.seconds, until)
        self.wiring.wait_until(self.seconds)
        if isinstance(error := sys.exception(), KeyboardInterrupt) and not isinstance(error, Interrupt):
            raise error  # a script's `except` must not swallow Ctrl-C on the PC
        if self.ending or self.seconds > self._deadline:
            self.halt(Ending.IDLE)
        if self.interrupted:
            self.interrupted = False
            raise Interrupt

    def call_back(self, function: Callable[..., object], *args: object) -> None:
        """The board prints a callback's exception, and the script goes on."""
        try:
            function(*args)
        except Exception as error:
            text = f"{type(error).__name__}: {error}"
            self.print(text)
            place = places[-1] if (places := script_places(error)) else script_position()
            message = f"A callback raised {text}. The board prints that and goes on, with the callback's work undone."
            self.record.add(Finding("callback", place[0], place[1], message))

    def _ring_alarms(self, until: float) -> None:
        self._in_alarm = True
        try:
            while self.alarms and not (self.ending or self.interrupted) and min(self.alarms.values()) <= until:
                alarm = min(self.alarms, key=self.alarms.__getitem__)
                self.seconds = max(self.seconds, self.alarms.pop(alarm))
                alarm()
        finally:
            self._in_alarm = False

    def begin_frame(self) -> None:
        self.before_frame()
        if self._frame_limit:
            self.frame_times.append(self.seconds)
            if self.record.frames >= self._frame_limit:
                self.halt(Ending.OUT_OF_FRAMES)
            self._deadline = self.seconds + IDLE_TIME
        self.record.frames += 1
        self.hardware.on_frame(1)
        self.wiring.begin_frame(self.seconds)

    def start_camera(self) -> None:
        """From now on snapshots are the frames, and not the loop passes that stood in for them."""
        if not self.camera_started:
            self.record.frames -= len(self.frame_times)
            self.frame_times.clear()
        self.camera_started = True

    def allocate(self, purpose: str, size: int, *, image: bool = True) -> HeapBlock:
        """Memory from the Python heap."""
        if block := self.python_heap.take(purpose, size):
            return block
        cause = (
            f"{byte_size(size)} more for {purpose} do not fit in the Python heap, which holds {self.python_heap.use}."
        )
        error = OUT_OF_IMAGE_MEMORY if image else f"memory allocation failed, allocating {size} bytes"
        raise self.fail(MemoryError(error), "python-heap", cause)

    def reserve(self, purpose: str, size: int, error: Exception | None) -> HeapBlock:
        """Memory from the system heap. Without an error to raise, the firmware does not notice that there is none."""
        if block := self.system_heap.take(purpose, size):
            return block
        cause = (
            f"The system heap of the {self.hardware.firmware.name} firmware is "
            f"{byte_size(size - self.system_heap.free)} short of the {byte_size(size)} for {purpose}. "
            f"It holds {self.system_heap.use}."
        )
        if error is None:
            self.crash("system-heap", cause)
        raise self.fail(error, "system-heap", cause)


class SessionBound:
    """A class that scripts instantiate. Each session has a subclass of it, which knows that session."""

    session: ClassVar[Session]

    @classmethod
    def bind(cls, session: Session, **members: object) -> type[Self]:
        return type(cls.__name__, (cls,), {"session": session, **members})
