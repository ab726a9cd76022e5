"""The run of one script in a firmware image, with the same settings and results as in the Python modules."""

import copy
import re
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

from firmware_sim.board.profiles import FILE_SYSTEM_AREA
from firmware_sim.emulator.bus import Crash
from firmware_sim.emulator.chip import Wiring
from firmware_sim.emulator.devices.sensors import sensor_for
from firmware_sim.emulator.fat import FolderDisk
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.machine import COMMAND_END, INTERRUPT, RUN, Machine, decode
from firmware_sim.emulator.survey import STARTUP_SCRIPTS, Call, survey
from firmware_sim.kernels import Array
from firmware_sim.maixpy.device import MAX_RESETS, Run, default_frames
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.heap import HeapUse
from firmware_sim.maixpy.sensor import COLOUR_BARS
from firmware_sim.maixpy.session import IDLE_TIME, Ending, Event, Finding, Record
from firmware_sim.maixpy.stimuli import Timeline

# Without a frame, a run ends after IDLE_TIME, or after this many instructions: some seconds of a board's work.
MAX_BUSY_INSTRUCTIONS = 1_000_000_000
# Without a camera, each run of a model is a frame. Such scripts often end by themselves, so they get more.
MODEL_RUNS = 100
# Emulated seconds without a frame after which a script gets its next scripted input: sooner, if it reads a pin.
_POLLING_PATIENCE, _PATIENCE = 0.25, 1.0
_ANSWER_SECONDS = 0.2
_CALL_INSTRUCTIONS = 20_000_000
_MOST_EVENTS = 100_000

_SCRIPT = "/flash/.script"
_WATCHED = (Call.START_CAMERA, Call.SNAPSHOT, Call.DISPLAY, Call.LOAD_MODEL, Call.RUN_MODEL, Call.START_THREAD)
_TRACEBACK = re.compile(r"^(?:Traceback|Unhandled exception).*\n((?:(?:  |Traceback).*\n)*)(.+)", re.MULTILINE)
_PLACE = re.compile(r'File "(.*)", line (\d+)')


@dataclass(frozen=True)
class EmulatedRun(Run):
    """The system heap is at the fullest seen between frames, and the Python heap as it was left, without garbage."""

    # Core 0's instructions, without those that only wait: in each whole frame, and up to each time.ticks_cpu().
    frame_instructions: list[int]
    marks: list[int]


def emulate(
    source: str | bytes, hardware: Hardware, image: FirmwareImage, frames: int | None = None, name: str = "main.py"
) -> EmulatedRun:
    """Run a script on a board that has just started, and again after each reset. Only the card keeps changes."""
    return _Runner(hardware, image, frames, name).run(source.encode() if isinstance(source, str) else source)


class _Runner:
    def __init__(self, hardware: Hardware, image: FirmwareImage, frames: int | None, name: str) -> None:
        self._hardware, self._frames, self._name = hardware, frames, name
        self._survey = survey(image)
        self._record, self._timeline = Record(), Timeline(hardware.presses, hardware.messages)
        flash = copy.deepcopy(hardware.flash)
        flash.write(FILE_SYSTEM_AREA.start, self._survey.file_system)
        self._disk = FolderDisk(hardware.card, dict.fromkeys(STARTUP_SCRIPTS, b"")) if hardware.card else None
        sensor = sensor_for(hardware.board.camera)
        self._machine = Machine(image, Wiring(flash, sensor, self._scene, self._disk, self._on_output, self._on_absent))
        self._printed: list[str] = []
        self._calls: deque[Call] = deque()
        self._seen: set[Call] = set()
        self._frame_starts: list[tuple[float, int]] = []  # seconds and instructions
        self._marks: list[int] = []
        self._least_free = self._survey.heap_bytes or 0
        self._traceback = ""
        self._started = self._last_frame = self._last_input = 0.0
        self._last_frame_executed = 0
        self._running = False

    def run(self, source: bytes) -> EmulatedRun:
        machine = self._machine
        with machine.interruptible():
            self._install(source)
            for resets in range(MAX_RESETS + 1):
                if resets:
                    self._restart()
                try:
                    ending = self._execute()
                except Crash as crash:
                    ending = self._crashed(f"The firmware crashed: {crash}.")
                if ending is not Ending.RESET:
                    break
            self._show_screen()
            if self._disk:
                self._disk.save()
            return self._result(ending)

    def _install(self, source: bytes) -> None:
        hardware, machine = self._hardware, self._machine
        machine.boot_to_raw_repl()
        machine.write_file(_SCRIPT, source)
        for name, content in hardware.spiffs.files.items():
            if name not in STARTUP_SCRIPTS:
                machine.write_file(f"/flash/{name}", bytes(content))
        if hardware.python_heap_bytes not in (None, self._survey.python_heap_bytes):
            utils = f"__import__({self._survey.settings_module!r}).utils"
            machine.execute(f"{utils}.gc_heap_size({hardware.python_heap_bytes})")
            self._restart()

    def _restart(self) -> None:
        self._running = False
        self._machine.reset()
        self._machine.boot_to_raw_repl()

    def _execute(self) -> Ending:
        machine, chip = self._machine, self._machine.chip
        for call in _WATCHED:
            for address in self._survey.functions[call]:
                chip.cores[0].watch(address, partial(self._calls.append, call))
        for address in self._survey.functions[Call.MARK]:
            chip.cores[0].watch(address, lambda: self._marks.append(chip.instructions))
        self._running = True
        self._frame_starts.clear()
        self._started = chip.clock.seconds
        self._note_progress()
        self._give_input()
        machine.start(f"__import__('gc').collect(); execfile({_SCRIPT!r})")
        while not (ending := self._follow_calls() or self._read_console() or self._check_patience()):
            if chip.system.wants_reset:
                return Ending.RESET
            self._give_input()
            machine.step()
        return ending

    def _follow_calls(self) -> Ending | None:
        while self._calls:
            call = self._calls.popleft()
            has_camera = Call.START_CAMERA in self._seen
            if call is Call.START_CAMERA and not has_camera:
                self._record.frames = 0
                self._frame_starts.clear()
            elif call is Call.DISPLAY and not has_camera:
                self._show_screen()
            elif call is (Call.SNAPSHOT if has_camera else Call.RUN_MODEL):
                least = 0 if has_camera else MODEL_RUNS
                if not self._begin_frame(self._frames or max(default_frames(self._hardware), least)):
                    return Ending.OUT_OF_FRAMES
                if call is Call.SNAPSHOT and call not in self._seen and not self._hardware.apply_flips:
                    self._machine.chip.sensor.take_as_upright()
            self._seen.add(call)
        return None

    def _begin_frame(self, limit: int) -> bool:
        chip = self._machine.chip
        self._frame_starts.append((chip.clock.seconds, chip.instructions))
        self._show_screen()
        self._log_uarts()
        self._look_at_heap()
        if self._record.frames >= limit:
            return False
        self._record.frames += 1
        self._hardware.on_frame(1)
        self._timeline.begin_frame()
        self._note_progress()
        return True

    def _note_progress(self) -> None:
        chip = self._machine.chip
        self._last_frame = self._last_input = chip.clock.seconds
        self._last_frame_executed = chip.executed

    def _give_input(self) -> None:
        chip, timeline = self._machine.chip, self._timeline
        polling = any(gpio.read_by_program for gpio in chip.gpio)
        if chip.clock.seconds - self._last_input > (_POLLING_PATIENCE if polling else _PATIENCE) and self._is_waiting():
            self._last_input = chip.clock.seconds
            timeline.skip_ahead()
        for gpio in chip.gpio:
            gpio.press(timeline.pressed)
        if listeners := [uart for uart in chip.uarts if uart.listening]:
            data = timeline.take_bytes()
            for uart in listeners:
                uart.receive(data)

    def _is_waiting(self) -> bool:
        """Setting up a camera takes seconds, so before the first frame only a long silence counts."""
        chip = self._machine.chip
        polling = any(gpio.read_by_program for gpio in chip.gpio)
        return bool(self._record.frames) or polling or chip.clock.seconds - self._started > 5 * _PATIENCE

    def _read_console(self) -> Ending | None:
        chip = self._machine.chip
        if end := COMMAND_END.search(heard := bytes(chip.console.sent)):
            chip.console.sent[:] = heard[: end.start()] + heard[end.end() :]
            self._flush_console()
            self._traceback = self._own_names(decode(end[1]))
            if self._traceback:
                return Ending.EXCEPTION
            # Threads outlive the script that started them.
            return None if Call.START_THREAD in self._seen else Ending.FINISHED
        # Whole lines, and nothing that may turn out to be the traceback.
        if whole := heard.partition(RUN)[0].rfind(b"\n") + 1:
            self._print(heard[:whole])
            del chip.console.sent[:whole]
        return None

    def _check_patience(self) -> Ending | None:
        chip = self._machine.chip
        busy = chip.executed - self._last_frame_executed > MAX_BUSY_INSTRUCTIONS
        if not busy and chip.clock.seconds - self._last_frame < IDLE_TIME:
            return None
        # Ctrl-C tells a script that waits from firmware that hangs, and on which line.
        self._flush_console()
        chip.console.receive(INTERRUPT)
        deadline = chip.clock.seconds + _ANSWER_SECONDS
        while chip.clock.seconds < deadline and not COMMAND_END.search(chip.console.sent):
            self._machine.step()
        answer = self._own_names(decode(chip.console.take_sent()))
        if not answer and chip.resting:
            return self._crashed(f"The firmware hangs at address {chip.cores[0].pc:#x}, and does not answer Ctrl-C.")
        if places := _PLACE.findall(answer):
            doing = f"run {MAX_BUSY_INSTRUCTIONS:,} instructions" if busy else f"waited {IDLE_TIME} s"
            self._note("no-frames", f"The script was here when it had {doing} without taking a frame.", places[-1])
        return Ending.IDLE

    def _crashed(self, what: str) -> Ending:
        self._flush_console()
        cause = ""
        if "Out of memory" in "".join(self._printed[-5:]):
            cause = " It had run out of system heap: use a smaller model, Python heap or frame, or load from a card."
        self._note("crash", what + cause)
        return Ending.CRASH

    def _result(self, ending: Ending) -> EmulatedRun:
        self._flush_console()
        self._log_uarts()
        for lines, error in _TRACEBACK.findall("".join(self._printed)):
            message = f"A callback, a thread or an except clause printed {error.strip()}"
            self._note("callback", message, *_PLACE.findall(lines)[-1:])
        if self._traceback:
            self._say(self._traceback)
        never_ran = Call.LOAD_MODEL in self._seen and Call.RUN_MODEL not in self._seen
        if never_ran and ending in (Ending.FINISHED, Ending.OUT_OF_FRAMES, Ending.IDLE):
            self._note("never-ran", "A model was loaded, but never ran. --press and --uart give a script input.")
        seconds, instructions = zip(*self._frame_starts, strict=True) if self._frame_starts else ((), ())
        has_rate = len(seconds) > 1 and not never_ran
        python_heap, allocated = self._hardware.python_heap_bytes or self._survey.python_heap_bytes, None
        if ending not in (Ending.CRASH, Ending.RESET):
            self._look_at_heap()
            self._call(Call.COLLECT)
            allocated = self._call(Call.ALLOCATED)
        heap = self._survey.heap_bytes or 0
        return EmulatedRun(
            ending,
            "".join(self._printed),
            self._traceback,
            findings=self._record.findings,
            events=self._record.events,
            frames=self._record.frames,
            estimated_fps=(len(seconds) - 1) / (seconds[-1] - seconds[0]) if has_rate else None,
            system_heap=HeapUse(heap, {}, heap - self._least_free),
            python_heap=HeapUse(python_heap, {}, allocated or 0),
            frame_instructions=[after - before for before, after in pairwise(instructions)],
            marks=self._marks,
        )

    def _look_at_heap(self) -> None:
        if (free := self._call(Call.HEAP_FREE)) is not None:
            self._least_free = min(self._least_free, free)

    def _call(self, call: Call) -> int | None:
        """The result as one of MicroPython's small integers, which are stored doubled."""
        for address in self._survey.functions[call]:
            with suppress(Crash):
                if (result := self._machine.chip.cores[0].call(address, _CALL_INSTRUCTIONS)) is not None:
                    return result >> 1
        return None

    def _scene(self) -> Array:
        pictures = self._hardware.pictures
        if not len(pictures):
            self._note("no-images", "The camera shows colour bars. Give it images with --camera.")
            pictures = [COLOUR_BARS]
        scene: Array = pictures[max(self._record.frames - 1, 0) % len(pictures)]
        return scene

    def _show_screen(self) -> None:
        if self._hardware.screen and (image := self._machine.chip.screen.take_image()) is not None:
            self._hardware.screen(image)

    def _on_output(self, pin: int, level: int) -> None:
        self._log(f"pin {pin}", f"set to {level}")

    def _on_absent(self, device: str) -> None:
        if self._running:
            self._note(device, f"The firmware uses the {device}, which the emulator lacks: it reads as zeros.")

    def _log_uarts(self) -> None:
        for number, uart in enumerate(self._machine.chip.uarts, 1):
            if uart.sent:
                self._log(f"UART{number}", f"sent {uart.take_sent()!r}")

    def _log(self, device: str, action: str) -> None:
        if self._running and len(self._record.events) < _MOST_EVENTS:
            seconds = self._machine.chip.clock.seconds - self._started
            self._record.events.append(Event(round(seconds, 6), 0, device, action))

    def _note(self, kind: str, message: str, place: tuple[str, str] | None = None) -> None:
        file, line = place or (self._name, "0")
        self._record.add(Finding(kind, file, int(line), message))

    def _flush_console(self) -> None:
        self._print(self._machine.chip.console.take_sent())

    def _print(self, output: bytes) -> None:
        if output:
            self._say(self._own_names(decode(output)))

    def _say(self, text: str) -> None:
        self._printed.append(text)
        self._hardware.console(text)

    def _own_names(self, text: str) -> str:
        """Tracebacks as they would be if the script had been started by the firmware."""
        return text.replace('  File "<stdin>", line 1, in <module>\n', "").replace(f'"{_SCRIPT}"', f'"{self._name}"')
