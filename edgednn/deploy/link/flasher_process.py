"""Runs kflash on one package, as a program of its own, and reports on stdout as lines of JSON.

kflash waits for a silent board for ever, and only a process can be stopped wherever it waits.
"""

import errno
import json
import sys
from collections.abc import Callable

import kflash
import serial

# pyserial's private methods that set the modem lines.
LINE_SETTERS = ("_update_dtr_state", "_update_rts_state")


def _where_lines_exist(setter: Callable[[serial.Serial], None]) -> Callable[[serial.Serial], None]:
    """A pseudo-terminal has no modem lines, and kflash would give up on it."""

    def set_line(port: serial.Serial) -> None:
        try:
            setter(port)
        except OSError as error:
            if error.errno not in (errno.ENOTTY, errno.EINVAL):
                raise

    return set_line


def _report(event: str, detail: object = None) -> None:
    sys.stdout.write(json.dumps([event, detail]) + "\n")
    sys.stdout.flush()


def _progress(name: str, done: int, total: int, speed: str) -> None:
    _report("block" if name.endswith(".bin") else "loader")


def main(port: str, board: str, baud: str, package: str) -> None:
    for name in LINE_SETTERS:
        setattr(serial.Serial, name, _where_lines_exist(getattr(serial.Serial, name)))
    kflash.KFlash.print_callback = lambda *texts, **options: None
    try:
        kflash.KFlash().process(
            terminal=False, dev=port, baudrate=int(baud), board=board, file=package, callback=_progress, noansi=True
        )
    # kflash raises nothing more specific.
    except Exception as error:
        _report("failed", str(error).removeprefix("[ERROR]").strip() or "the board stopped answering")
    else:
        _report("done")


if __name__ == "__main__":
    main(*sys.argv[1:])
