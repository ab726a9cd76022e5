"""MicroPython's raw REPL, entered without the soft reset that a looping boot.py never returns from."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from edgednn.deploy.link.ports import open_console
from edgednn.errors import EdgeDNNError

ANSWER_SECONDS = 10.0

_RAW_MODE, _INTERRUPT, _END = b"\x01", b"\x03", b"\x04"
_RAW_PROMPT = b"raw REPL; CTRL-B to exit\r\n>"
# The board's receive buffer has no flow control, and drops what it cannot hold.
_BURST_BYTES, _BURST_SECONDS = 256, 0.01
# Well within the 200 ms of a boot in which Ctrl-C skips the start-up scripts.
_INTERRUPT_SECONDS = 0.05
# Tells a result from what the firmware prints of its own accord.
_RESULT = "edgednn="


class LinkLost(EdgeDNNError):
    """The port went away, or the board fell silent."""


class BoardError(EdgeDNNError):
    """Code raised an exception on the board. The message is the traceback's last line."""


class Repl:
    def __init__(self, port: str) -> None:
        self._name, self._port = port, open_console(port)
        self._unread = b""

    def close(self) -> None:
        self._port.close()

    def enter(self, seconds: float) -> bool:
        """Repeats Ctrl-C until there is a prompt, since a script may catch it or be in a long call."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._write(b"\r" + _INTERRUPT + _RAW_MODE)
            if self.read_until(_RAW_PROMPT, seconds=_INTERRUPT_SECONDS).endswith(_RAW_PROMPT):
                return True
        return False

    def execute(self, code: str | bytes, seconds: float = 0) -> str:
        """What the code prints. `seconds` is what it may take beyond the usual."""
        self._start(code.encode() if isinstance(code, str) else code)
        printed = self._expect(_END, seconds)
        if traceback := self._expect(_END + b">").strip():
            raise BoardError(traceback.splitlines()[-1])
        return printed

    def evaluate(self, expression: str) -> Any:
        printed = self.execute(f"import ujson\nprint({_RESULT!r} + ujson.dumps({expression}))")
        try:
            return json.loads(printed.partition(_RESULT)[2].partition("\n")[0])
        except ValueError:
            raise LinkLost(f"The board at {self._name} gave a garbled answer. Try another cable.") from None

    def restart(self) -> None:
        """A hard reset, after which the board runs its start-up scripts."""
        self._start(b"import machine, time\ntime.sleep_ms(20)\nmachine.reset()")

    def read_until(self, *endings: bytes, seconds: float) -> bytes:
        """Up to and with the first of the endings, or all that came within the time."""
        deadline = time.monotonic() + seconds
        while not (ends := [self._unread.index(end) + len(end) for end in endings if end in self._unread]):
            if time.monotonic() > deadline:
                return self._unread
            with self._watching():
                self._unread += self._port.read(self._port.in_waiting or 1)
        text, self._unread = self._unread[: min(ends)], self._unread[min(ends) :]
        return text

    def _start(self, code: bytes) -> None:
        for start in range(0, len(code), _BURST_BYTES):
            time.sleep(_BURST_SECONDS if start else 0)
            self._write(code[start : start + _BURST_BYTES])
        self._write(_END)
        self._expect(b"OK")

    def _expect(self, ending: bytes, extra_seconds: float = 0) -> str:
        text = self.read_until(ending, seconds=ANSWER_SECONDS + extra_seconds)
        if not text.endswith(ending):
            raise LinkLost(f"The board at {self._name} stopped answering. Check the cable, and reset the board.")
        return console_text(text.removesuffix(ending))

    def _write(self, data: bytes) -> None:
        with self._watching():
            self._port.write(data)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise LinkLost(f"The connection to {self._name} was lost. Check the cable.") from error


def console_text(data: bytes) -> str:
    return data.decode(errors="replace").replace("\r\n", "\n")
