"""A board with a firmware image, across its resets, and the raw REPL on its console."""

import re
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from firmware_sim.emulator.bus import Crash
from firmware_sim.emulator.chip import Chip, Parts
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.errors import FirmwareError
from firmware_sim.maixpy.device import MAX_RESETS

INTERRUPT, RUN = b"\x03", b"\x04"
# What follows a command's output in the raw REPL: whole lines of traceback, between two marks.
COMMAND_END = re.compile(rb"\x04((?:[^\x04]*\n)?)\x04(?:>|\[\w+\]: soft reboot)")

_RAW_MODE, _RAW_PROMPT, _ACCEPTED = b"\x01", re.compile(rb"raw REPL; CTRL-B to exit\r\n>"), re.compile(rb"OK")
_PROMPT = re.compile(rb">>> ")
_PYTHON_HEAP = re.compile(rb"gc heap=\S*\((\d+)\)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FILE_CHUNK = 4096
# Many times what a boot or one of our commands takes.
_PATIENCE = 20, 400_000_000
# However slowly a program's instructions are emulated, a wait takes no more of the PC's processor than this.
_HOST_SECONDS = 30
_QUOTED_CHARACTERS = 200


class Deadline:
    """So many emulated seconds or instructions from now, whichever comes first."""

    def __init__(self, chip: Chip, seconds: float, instructions: int) -> None:
        self._chip = chip
        self._seconds, self._executed = chip.clock.seconds + seconds, chip.executed + instructions
        self._host_seconds = time.thread_time() + _HOST_SECONDS

    @property
    def passed(self) -> bool:
        chip = self._chip
        late = chip.clock.seconds > self._seconds or chip.executed > self._executed
        return late or time.thread_time() > self._host_seconds


class Machine:
    def __init__(self, image: FirmwareImage, parts: Parts) -> None:
        self.image, self._parts = image, parts
        self._interrupted = False
        self.python_heap_bytes: int | None = None  # as announced at the last boot
        self.reset()

    def reset(self) -> None:
        self.chip = Chip(self.image.data, self._parts)

    def step(self) -> None:
        """Raises Crash. Afterwards, `chip.system.wants_reset` says whether to call `reset`."""
        if self._interrupted:
            raise KeyboardInterrupt
        self.chip.step()

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        """Keeps Ctrl-C on the PC for the next step: within the engine's callbacks, Python would drop it."""
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        previous = signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, previous)
            if self._interrupted:
                signal.raise_signal(signal.SIGINT)

    def expect(self, pattern: re.Pattern[bytes], doing: str) -> re.Match[bytes]:
        """Run until the console shows a pattern. What it has shown up to there is used up."""
        # Some firmware stores its settings, and starts over.
        for resets in range(MAX_RESETS):
            if resets:
                self.reset()
            try:
                if found := self._wait_for(pattern, doing):
                    return found
            except Crash as crash:
                raise self.failure(f"crashed while {doing}: {crash}") from None
        raise self.failure(f"reset the board again and again while {doing}")

    def boot_to_raw_repl(self) -> None:
        banner = self.expect(_PROMPT, "starting").string
        self.python_heap_bytes = int(found[1]) if (found := _PYTHON_HEAP.search(banner)) else None
        self.chip.console.receive(_RAW_MODE)
        self.expect(_RAW_PROMPT, "entering its raw REPL")

    def start(self, code: str) -> None:
        self.chip.console.receive(code.encode() + RUN)
        self.expect(_ACCEPTED, "reading a command")

    def execute(self, code: str) -> str:
        """What a short piece of code prints."""
        self.start(code)
        end = self.expect(COMMAND_END, "running a command")
        if end[1]:
            raise FirmwareError(f"{self.image.name} could not be set up: {decode(end[1]).splitlines()[-1]}")
        return decode(end.string[: end.start()])

    def write_file(self, path: str, content: bytes) -> None:
        self.execute(f"_ = open({path!r}, 'wb')")
        for start in range(0, len(content), _FILE_CHUNK):
            self.execute(f"_.write({content[start : start + _FILE_CHUNK]!r})")
        self.execute("_.close()\ndel _")

    def _wait_for(self, pattern: re.Pattern[bytes], doing: str) -> re.Match[bytes] | None:
        """None if the firmware asks for a reset first."""
        chip, heard = self.chip, self.chip.console.sent
        deadline = Deadline(chip, *_PATIENCE)
        while not (found := pattern.search(bytes(heard))):
            if chip.system.wants_reset:
                return None
            if deadline.passed:
                raise self.failure(f"hung while {doing}")
            self.step()
        del heard[: found.end()]
        return found

    def failure(self, what: str) -> FirmwareError:
        words = " ".join(decode(self.chip.console.sent).split())[-_QUOTED_CHARACTERS:]
        return FirmwareError(
            f"{self.image.name} {what}. {f'Its last words were {words!r}. ' if words else ''}The file may be damaged, "
            "or made for hardware that the emulator lacks. Download it again, or try a released MaixPy image."
        )


def decode(output: bytes | bytearray) -> str:
    return re.sub(r"\r+\n", "\n", _COLOUR.sub("", output.decode(errors="replace")))
