"""What a script prints in the raw REPL, made to read as if the firmware had started it."""

import re
from collections.abc import Callable, Iterator

from firmware_sim.emulator.machine import COMMAND_END, decode

SCRIPT_PATH = "/flash/.script"
_CALLER = '  File "<stdin>", line 1, in <module>\n'
_TRACEBACK = re.compile(r"^(?:Traceback|Unhandled exception).*\n((?:(?:  |Traceback).*\n)*)(.+)", re.MULTILINE)
_POSSIBLE_END = re.compile(rb"\x04[^\x04]*(?:\x04(?:\[[\w\]: ]*)?)?\Z")
_PLACE = re.compile(r'File "(.*)", line (\d+)')


class Transcript:
    def __init__(self, name: str, console: Callable[[str], object]) -> None:
        self._name, self._console = name, console
        self._printed: list[str] = []
        self._unsaid = b""
        # Once the script has ended: its traceback, which is empty if it ended well.
        self.traceback: str | None = None

    @property
    def text(self) -> str:
        return "".join(self._printed)

    def hear(self, output: bytes) -> None:
        if not output:
            return
        self._unsaid += output
        if end := COMMAND_END.search(self._unsaid):
            self._unsaid, self.traceback = self._unsaid[: end.start()], self.readable(end[1])
            self.flush()
        # Whole lines, and nothing that may turn out to be the traceback.
        elif whole := _POSSIBLE_END.sub(b"", self._unsaid).rfind(b"\n") + 1:
            self.say(self.readable(self._unsaid[:whole]))
            self._unsaid = self._unsaid[whole:]

    def flush(self) -> None:
        self.say(self.readable(self._unsaid))
        self._unsaid = b""

    def say(self, text: str) -> None:
        if text:
            self._printed.append(text)
            self._console(text)

    def readable(self, output: bytes) -> str:
        return decode(output).replace(_CALLER, "").replace(f'"{SCRIPT_PATH}"', f'"{self._name}"')

    def printed_errors(self) -> Iterator[tuple[str, tuple[str, int] | None]]:
        """The exceptions that did not end the script, and where each was raised."""
        for lines, error in _TRACEBACK.findall(self.text):
            yield error.strip(), last_place(lines)


def last_place(traceback: str) -> tuple[str, int] | None:
    return next(((file, int(line)) for file, line in reversed(_PLACE.findall(traceback))), None)
