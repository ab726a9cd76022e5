"""What the firmware does on its serial console: the boot sequence, the start-up scripts and both REPLs."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from firmware_sim.maixpy.device import Device
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.results import Ending

RAW_MODE, FRIENDLY_MODE, INTERRUPT, END = 1, 2, 3, 4
RECEIVE_BUFFER_BYTES = 2048
# The firmware's pause for Ctrl-C, after an estimate of the time that it takes to get there.
BOOT_SECONDS = 0.3 + 0.2

_RAW_PROMPT = "raw REPL; CTRL-B to exit\n>"
_DEFAULT_MAIN = 'print("Welcome to MaixPy")\n'
_LONGEST_WAIT = 0.05


class _Reset(Exception):
    """The board starts over."""


class _PowerOff(BaseException):
    """Unwinds the console's thread."""


class Console:
    """Runs in a thread of its own, from `start` to `stop`."""

    def __init__(self, hardware: Hardware, send: Callable[[bytes], None]) -> None:
        self._send, self._echo = send, hardware.console
        self._hardware = hardware
        self._device = Device(replace(hardware, console=self._print, on_frame=self._keep_pace))
        self._received: deque[int] = deque()
        self._woken = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._stopping = self._executing = self._in_startup_script = False
        self._time_zero = 0.0

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        while self._thread.is_alive():
            self._device.session.ending = Ending.RESET
            self._woken.set()
            self._thread.join(_LONGEST_WAIT)

    def receive(self, data: bytes) -> None:
        for byte in data:
            if byte == INTERRUPT and self._executing:
                self._device.interrupt()
            elif len(self._received) < RECEIVE_BUFFER_BYTES:
                self._received.append(byte)
        self._woken.set()

    def _run(self) -> None:
        with suppress(_PowerOff):
            while True:
                with suppress(_Reset):
                    self._received.clear()
                    self._print(f"\n[MAIXPY] cpu:freq:{self._device.hardware.cpu_mhz}000000\n")
                    self._boot(raw=False)
                    while True:
                        self._friendly_repl()
                        self._raw_repl()

    def _boot(self, raw: bool) -> None:
        device = self._device
        device.reset()
        self._print(f"[MaixPy] gc heap=({device.session.python_heap.capacity})\n[MaixPy] init end\n")
        deadline = time.monotonic() + BOOT_SECONDS
        while time.monotonic() < deadline:
            self._wait(deadline - time.monotonic())
        if INTERRUPT in self._received.copy():
            return
        with suppress(OSError):
            if not device.files.is_file("main.py"):
                device.files.open("main.py", "w").write(_DEFAULT_MAIN)
        # A card hides the scripts in /flash, except from M5Stack's firmware, which in turn knows no main.py.
        if self._hardware.firmware.startup_script == "boot.py":
            scripts = [name for name in ("boot.py", "/flash/boot.py") if device.files.is_file(name)][:1]
        else:
            scripts = ["boot.py"] if raw else ["boot.py", "main.py"]
        for name in filter(device.files.is_file, scripts):
            self._in_startup_script = True
            try:
                self._print(self._execute(device.files.read(name), name))
            finally:
                self._in_startup_script = False

    def _friendly_repl(self) -> None:
        """One line at a time, with no editing beyond backspace. Returns on Ctrl-A."""
        self._print('\nMicroPython v0.6.2; Sipeed_M1 with kendryte-k210\nType "help()" for more information.\n>>> ')
        line = bytearray()
        while (byte := self._read()) != RAW_MODE:
            if byte in b"\b\x7f":
                self._send(b"\b \b" if line else b"")
                del line[-1:]
            elif byte >= ord(" "):
                self._send(bytes([byte]))
                line.append(byte)
            elif byte in (ord("\r"), INTERRUPT, END):
                self._print("\n")
                if byte == END and not line:
                    self._soft_reboot(raw=False)
                elif byte == ord("\r") and line:
                    self._print(self._execute(_showing_value(bytes(line))))
                line.clear()
                self._print(">>> ")

    def _raw_repl(self) -> None:
        """The classic one, without raw-paste mode. Returns on Ctrl-B."""
        self._print(f"\n{_RAW_PROMPT}")
        code = bytearray()
        while (byte := self._read()) != FRIENDLY_MODE:
            if byte not in (RAW_MODE, INTERRUPT, END):
                code.append(byte)
                continue
            if byte == RAW_MODE:
                self._print(_RAW_PROMPT)
            elif byte == END and code:
                self._print("OK")
                self._print(f"\x04{self._execute(bytes(code))}\x04>")
            elif byte == END:
                self._print("OK\n")
                self._soft_reboot(raw=True)
                self._print(_RAW_PROMPT)
            code.clear()

    def _soft_reboot(self, raw: bool) -> None:
        self._print("[MaixPy]: soft reboot\n")
        self._boot(raw)

    def _execute(self, source: bytes, name: str = "<stdin>") -> str:
        """The traceback, if any."""
        session = self._device.session
        self._time_zero = time.monotonic() - session.seconds
        session.interrupted, self._executing = False, True
        try:
            ending, traceback = self._device.execute(source, name)
        finally:
            self._executing = False
            # Stored settings outlast this console.
            self._hardware.python_heap_bytes = self._device.hardware.python_heap_bytes
        if self._stopping:
            raise _PowerOff
        if ending is Ending.RESET:
            raise _Reset
        while ending in (Ending.CRASH, Ending.IDLE):
            self._wait(_LONGEST_WAIT)  # a board hangs until its next reset
        return traceback

    def _keep_pace(self, frames: int) -> None:
        """Simulated time would otherwise race ahead, and take a whole core to do it."""
        session = self._device.session
        while not (session.interrupted or self._stopping):
            if (ahead := session.seconds - (time.monotonic() - self._time_zero)) <= 0:
                return
            time.sleep(min(ahead, _LONGEST_WAIT))

    def _print(self, text: str) -> None:
        if self._in_startup_script:
            self._echo(text)
        self._send(text.replace("\r\n", "\n").replace("\n", "\r\n").encode(errors="replace"))

    def _read(self) -> int:
        while not self._received:
            self._wait(None)
        return self._received.popleft()

    def _wait(self, seconds: float | None) -> None:
        self._woken.wait(seconds)
        self._woken.clear()
        if self._stopping:
            raise _PowerOff


def _showing_value(line: bytes) -> bytes:
    try:
        compile(line, "<stdin>", "eval")
    except (SyntaxError, ValueError):
        return line
    return b"_ = (" + line + b"\n)\nif _ is not None: print(repr(_))"
