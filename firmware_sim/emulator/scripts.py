"""The run of one script in a firmware image, with the same settings and results as in the Python modules."""

import copy
from collections import deque
from contextlib import nullcontext, suppress
from functools import partial
from itertools import pairwise

from firmware_sim.board.budget import Budget
from firmware_sim.board.profiles import FILE_SYSTEM_AREA
from firmware_sim.emulator.board_info import supply_pin_names
from firmware_sim.emulator.bus import Crash
from firmware_sim.emulator.chip import Parts
from firmware_sim.emulator.devices.sensors import sensor_for
from firmware_sim.emulator.fat import FolderDisk
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.introspection import STARTUP_SCRIPTS, Builtin, introspect
from firmware_sim.emulator.machine import COMMAND_END, INTERRUPT, Deadline, Machine
from firmware_sim.emulator.transcript import SCRIPT_PATH, Transcript, last_place
from firmware_sim.errors import FirmwareError
from firmware_sim.kernels import Array
from firmware_sim.maixpy.device import MAX_RESETS, default_frames
from firmware_sim.maixpy.hardware import NO_IMAGES, Hardware
from firmware_sim.maixpy.microphone import NO_SOUND, Microphone
from firmware_sim.maixpy.results import Ending, Event, Finding, Run, RunLog, frame_rate
from firmware_sim.maixpy.session import IDLE_TIME
from firmware_sim.maixpy.stimuli import Timeline
from firmware_sim.maixpy.wiring import Wiring

# Without a frame, a run ends after IDLE_TIME, or after this many instructions: some five seconds of a board's work.
MAX_BUSY_INSTRUCTIONS = 1_000_000_000
# Without a camera, each run of a model is a frame. Such scripts often end by themselves, so they get more.
MODEL_RUNS = 100
_TO_ANSWER = 0.2, 50_000_000  # seconds and instructions
_CALL_INSTRUCTIONS = 20_000_000
_SHORT_CALL = 1000  # instructions
_MOST_EVENTS = 100_000
_FULL_HEAP = (
    "The firmware had run out of system heap. Use a smaller model, Python heap or frame, or load from a card. "
    "Without an image, sim tries such cures and names those that work."
)
_UNWATCHED = (Builtin.MARK, Builtin.HEAP_FREE, Builtin.COLLECT, Builtin.ALLOCATED)


def emulate(
    source: str | bytes, hardware: Hardware, image: FirmwareImage, frames: int | None = None, name: str = "main.py"
) -> Run:
    """Run a script on a board that has just started, and again after each reset. Only the card keeps changes.

    The system heap is at the fullest seen between frames, and the Python heap as it was left, without garbage.
    """
    for written in hardware.flash.written:
        if 0 < written.start < len(image.data):
            raise FirmwareError(
                f"The file at {written.start:#x} would overwrite {image.name}, which reaches {len(image.data):#x}."
            )
    return _Runner(hardware, image, frames, name).run(source.encode() if isinstance(source, str) else source)


class _Runner:
    def __init__(self, hardware: Hardware, image: FirmwareImage, frames: int | None, name: str) -> None:
        self._hardware, self._frames, self._name = hardware, frames, name
        self._facts = introspect(image)
        self._record, self._transcript = RunLog(), Transcript(name, hardware.console)
        self._timeline = Timeline(hardware.presses, hardware.messages)
        flash = copy.deepcopy(hardware.flash)
        if any(written.stop > FILE_SYSTEM_AREA.start for written in flash.written):
            self._note("flash", f"The flash from {FILE_SYSTEM_AREA.start:#x} on was replaced by an empty file system.")
        flash.write(FILE_SYSTEM_AREA.start, self._facts.file_system)
        self._disk = FolderDisk(hardware.card, dict.fromkeys(STARTUP_SCRIPTS, b"")) if hardware.card else None
        sensor = sensor_for(hardware.board.camera)
        self._microphone = Microphone(hardware.sound)
        parts = Parts(flash, sensor, self._scene, self._disk, self._on_output, self._on_absent, self._listen)
        self._machine = Machine(image, parts)
        self._calls: deque[Builtin] = deque()
        self._seen: set[Builtin] = set()
        self._frame_starts: list[tuple[float, int]] = []  # seconds and instructions
        self._marks: list[int] = []
        self._pin_used = 0  # core 0's instructions at the script's last use of a pin
        self._least_free = self._facts.heap_bytes or 0
        # When the script began, while it runs.
        self._started: float | None = None

    @property
    def _seconds(self) -> float:
        return self._machine.chip.clock.seconds - (self._started or 0)

    def run(self, source: bytes) -> Run:
        with self._machine.interruptible(), self._disk or nullcontext():
            self._install(source)
            for resets in range(MAX_RESETS + 1):
                if resets:
                    self._restart()
                self._name_pins(source)
                try:
                    ending = self._execute()
                except Crash as crash:
                    ending = self._crashed(f"The firmware crashed: {crash}.")
                self._transcript.flush()
                self._log_uarts()
                if ending is not Ending.RESET:
                    break
            self._show_screen()
            return self._result(ending)

    def _install(self, source: bytes) -> None:
        hardware, machine = self._hardware, self._machine
        machine.boot_to_raw_repl()
        machine.write_file(SCRIPT_PATH, source)
        for name, content in hardware.spiffs.files.items():
            if name not in STARTUP_SCRIPTS:
                machine.write_file(f"/flash/{name}", bytes(content))
        if hardware.python_heap_bytes not in (None, self._facts.python_heap_bytes):
            machine.execute(f"__import__({self._facts.module!r}).utils.gc_heap_size({hardware.python_heap_bytes})")
            self._restart()

    def _restart(self) -> None:
        self._started = None
        self._machine.reset()
        try:
            self._machine.boot_to_raw_repl()
        except FirmwareError as error:
            raise FirmwareError(
                f"{self._machine.image.name} no longer starts after a reset. Undo what was stored before it, such as "
                "too small a Python heap, or a boot.py or main.py that never ends."
            ) from error

    def _name_pins(self, source: bytes) -> None:
        if added := supply_pin_names(self._machine, source, self._hardware):
            names = ", ".join(f"{name} = {pin}" for name, pin in added.items())
            self._note("pins", f"board_info was given {names}. A board needs these in its /flash/config.json.")

    def _execute(self) -> Ending:
        machine, chip = self._machine, self._machine.chip
        for call, addresses in self._facts.functions.items():
            for address in () if call in _UNWATCHED else addresses:
                chip.cores[0].watch(address, partial(self._calls.append, call))
        for address in self._facts.functions[Builtin.MARK]:
            chip.cores[0].watch(address, lambda: self._marks.append(chip.instructions))
        self._frame_starts.clear()
        self._least_free = self._facts.heap_bytes or 0
        self._started, self._wiring = chip.clock.seconds, Wiring(self._timeline)
        self._deadline = Deadline(chip, IDLE_TIME, MAX_BUSY_INSTRUCTIONS)
        machine.start(f"__import__('gc').collect(); execfile({SCRIPT_PATH!r})")
        while True:
            self._transcript.hear(chip.console.take_sent())
            if ending := self._follow_calls() or self._ending():
                return ending
            self._give_input()
            machine.step()

    def _follow_calls(self) -> Ending | None:
        while self._calls:
            call, has_camera = self._calls.popleft(), Builtin.START_CAMERA in self._seen
            if call is Builtin.START_CAMERA and not has_camera:
                self._record.frames = 0
                self._frame_starts.clear()
            elif call is Builtin.DISPLAY and not has_camera:
                self._show_screen()
            elif call is Builtin.READ_UART and any(uart.listening for uart in self._machine.chip.uarts):
                self._wiring.poll("--uart", self._seconds)
            elif call is (Builtin.SNAPSHOT if has_camera else Builtin.RUN_MODEL):
                least = 0 if has_camera else MODEL_RUNS
                if not self._begin_frame(self._frames or max(default_frames(self._hardware), least)):
                    return Ending.OUT_OF_FRAMES
                if has_camera and len(self._frame_starts) == 1 and not self._hardware.apply_flips:
                    self._machine.chip.sensor.take_as_upright()
            if call is Builtin.USE_PIN:
                self._pin_used = self._machine.chip.cores[0].executed
            self._seen.add(call)
        return None

    def _begin_frame(self, limit: int) -> bool:
        chip = self._machine.chip
        self._frame_starts.append((self._seconds, chip.instructions))
        self._show_screen()
        self._log_uarts()
        self._look_at_heap()
        if self._record.frames >= limit:
            return False
        self._record.frames += 1
        self._hardware.on_frame(1)
        self._wiring.begin_frame(self._seconds)
        self._deadline = Deadline(chip, IDLE_TIME, MAX_BUSY_INSTRUCTIONS)
        return True

    def _give_input(self) -> None:
        chip = self._machine.chip
        self._wiring.wait_until(self._seconds)
        for gpio in chip.gpio:
            if gpio.take_polled():
                self._wiring.poll("--press", self._seconds)
            gpio.press(self._timeline.pressed)
        if listeners := [uart for uart in chip.uarts if uart.listening]:
            data = self._timeline.take_bytes()
            for uart in listeners:
                uart.receive(data)

    def _ending(self) -> Ending | None:
        chip, traceback = self._machine.chip, self._transcript.traceback
        if chip.system.wants_reset:
            return Ending.RESET
        if traceback:
            return Ending.EXCEPTION
        if self._microphone.has_ended:
            return Ending.OUT_OF_FRAMES
        # Threads outlive the script that started them.
        if traceback is not None and (chip.resting or Builtin.START_THREAD not in self._seen):
            return Ending.FINISHED
        return self._give_up() if self._deadline.passed else None

    def _give_up(self) -> Ending:
        """Ctrl-C tells a script that waits from firmware that hangs, and on which line."""
        chip = self._machine.chip
        chip.console.receive(INTERRUPT)
        deadline = Deadline(chip, *_TO_ANSWER)
        while not (deadline.passed or COMMAND_END.search(chip.console.sent)):
            self._machine.step()
        if not chip.console.sent and chip.resting:
            return self._crashed(f"The firmware hangs at address {chip.cores[0].pc:#x}, and does not answer Ctrl-C.")
        place = last_place(self._transcript.readable(chip.console.take_sent()))
        self._note("no-frames", f"After {self._seconds:.0f} s, the script was still not taking frames.", place)
        return Ending.IDLE

    def _crashed(self, what: str) -> Ending:
        self._transcript.hear(self._machine.chip.console.take_sent())
        self._note("crash", f"{what} {_FULL_HEAP}" if self._ran_out_of_heap else what)
        return Ending.CRASH

    @property
    def _ran_out_of_heap(self) -> bool:
        """The C library's complaint is the only sign."""
        return "Out of memory" in self._transcript.text[-500:]

    def _result(self, ending: Ending) -> Run:
        transcript = self._transcript
        for error, place in transcript.printed_errors():
            self._note("callback", f"A callback, a thread or an except clause printed {error}", place)
        if ending is Ending.EXCEPTION and self._ran_out_of_heap:
            self._note("system-heap", _FULL_HEAP, last_place(transcript.traceback or ""))
        transcript.say(transcript.traceback or "")
        never_ran = Builtin.LOAD_MODEL in self._seen and Builtin.RUN_MODEL not in self._seen
        if never_ran and ending in (Ending.FINISHED, Ending.OUT_OF_FRAMES, Ending.IDLE):
            self._note("never-ran", "A model was loaded, but never ran. --press and --uart give a script input.")
        allocated = 0
        if ending not in (Ending.CRASH, Ending.RESET):
            self._look_at_heap()
            self._call(Builtin.COLLECT)
            allocated = self._call(Builtin.ALLOCATED) or 0
        heap = self._facts.heap_bytes or 0
        python_heap = self._machine.python_heap_bytes or self._facts.python_heap_bytes
        rest = max(heap - self._least_free - python_heap, 0)
        return Run(
            ending,
            transcript.text,
            transcript.traceback or "",
            findings=self._record.findings,
            events=self._record.events,
            frames=self._record.frames,
            estimated_fps=None if never_ran else frame_rate([start for start, _ in self._frame_starts]),
            system_heap=Budget(heap, {"Python heap": python_heap, "the rest": rest}),
            python_heap=Budget(python_heap, {"live objects": allocated}),
            frame_instructions=[after - before for (_, before), (_, after) in pairwise(self._frame_starts)],
            marks=self._marks,
        )

    def _look_at_heap(self) -> None:
        if (free := self._call(Builtin.HEAP_FREE)) is not None:
            self._least_free = min(self._least_free, free)

    def _call(self, call: Builtin) -> int | None:
        """The result as one of MicroPython's small integers, which are stored doubled."""
        for address in self._facts.functions[call]:
            with suppress(Crash):
                if (result := self._machine.chip.cores[0].call(address, _CALL_INSTRUCTIONS)) is not None:
                    return result >> 1
        return None

    def _scene(self) -> Array:
        if not len(self._hardware.pictures):
            self._note("no-images", NO_IMAGES)
        return self._hardware.scene(max(self._record.frames - 1, 0))

    def _listen(self, words: int, rate: int) -> Array:
        if not self._hardware.sound:
            self._note("no-sound", NO_SOUND)
        return self._microphone.record(words, rate)

    def _show_screen(self) -> None:
        if self._hardware.screen and (image := self._machine.chip.screen.take_image()) is not None:
            self._hardware.screen(image)

    def _on_output(self, pin: int, level: int) -> None:
        # The drivers of screen and card move pins too.
        if 0 < self._machine.chip.cores[0].executed - self._pin_used < _SHORT_CALL:
            self._log(f"pin {pin}", f"set to {level}")

    def _on_absent(self, device: str) -> None:
        if self._started:
            self._note(device, f"The firmware uses the {device}, which the emulator lacks: it reads as zeros.")

    def _log_uarts(self) -> None:
        for number, uart in enumerate(self._machine.chip.uarts, 1):
            if uart.sent:
                self._log(f"UART{number}", f"sent {uart.take_sent()!r}")

    def _log(self, device: str, action: str) -> None:
        if self._started and len(self._record.events) < _MOST_EVENTS:
            self._record.events.append(Event(round(self._seconds, 6), 0, device, action))

    def _note(self, kind: str, message: str, place: tuple[str, int] | None = None) -> None:
        self._record.add(Finding(kind, *(place or (self._name, 0)), message))
