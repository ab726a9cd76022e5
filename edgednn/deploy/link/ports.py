"""Finding and opening serial ports."""

import errno

import serial
from serial.tools import list_ports

from edgednn.errors import EdgeDNNError
from firmware_sim.board.profiles import BOARDS

CONSOLE_BAUD = 115_200
_POLL_SECONDS = 0.02
_WRITE_SECONDS = 5


def likely_ports(board: str | None = None) -> dict[str, str]:
    """The ports whose USB bridge is one that the board has, with their descriptions. None of them is opened."""
    bridges = {known.usb_id for known in BOARDS.values() if board in (None, known.name)}
    return {port.device: port.description for port in sorted(list_ports.comports()) if (port.vid, port.pid) in bridges}


def open_console(name: str) -> serial.Serial:
    """With DTR and RTS released, which on these boards are wired to reset and to the boot pin."""
    port = serial.Serial(None, CONSOLE_BAUD, timeout=_POLL_SECONDS, write_timeout=_WRITE_SECONDS)
    port.port, port.dtr, port.rts = name, False, False
    try:
        port.open()
    except (serial.SerialException, ValueError) as error:
        raise EdgeDNNError(f"Cannot open the serial port {name}: {_cause(error)}") from error
    return port


def _cause(error: Exception) -> str:
    match getattr(error, "errno", None):
        case errno.EACCES:
            return "permission denied. On Linux, join the group that owns it (dialout or uucp), and log in again."
        case errno.ENOENT:
            likely = ", ".join(likely_ports())
            return "it does not exist. " + (f"A board may be at: {likely}" if likely else "Is the board plugged in?")
        case _:
            return f"{error}. Check the name, and close any IDE or terminal that uses the port."
