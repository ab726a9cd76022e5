"""A simulated board behind a pseudo-terminal, for the programs that talk to a real one. POSIX only.

A pseudo-terminal has no reset line and no baud rate. The boot ROM's greeting stands for a reset into the ROM.
"""

import os
import select
import tempfile
import termios
import threading
import tty
from collections.abc import Collection
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

from firmware_sim.board import isp
from firmware_sim.board.console import Console
from firmware_sim.board.faults import Fault
from firmware_sim.emulator.console import EmulatedConsole
from firmware_sim.errors import FirmwareError
from firmware_sim.maixpy.hardware import Hardware

_POLL_SECONDS = 0.05
# What nobody has read by then is lost, as on a wire.
_UNREAD_SECONDS = 1.0
_BOOT_SCRIPTS = {
    Fault.LOOPING_BOOT: b"import time\nwhile True:\n    time.sleep_ms(100)\n",
    Fault.STUBBORN_BOOT: (
        b"import time\ndef wait():\n    while True:\n        time.sleep_ms(100)\n"
        b"while True:\n    try:\n        wait()\n    except KeyboardInterrupt:\n        pass\n"
    ),
}


class StandIn:
    """`with StandIn(hardware) as board:` switches it on at `board.port`. `hardware` keeps what is written to it.

    Its `console` hears what the start-up scripts print.
    """

    def __init__(self, hardware: Hardware, faults: Collection[Fault] = ()) -> None:
        self._hardware, self._faults = hardware, set(faults)
        if hardware.firmware.image and (refused := self._faults & {*_BOOT_SCRIPTS, Fault.FULL_FILE_SYSTEM}):
            raise FirmwareError(f"The fault {min(refused)} needs a firmware's name, such as full, and not its image.")
        self._firmware = isp.firmware_image(hardware.firmware)
        if not any(0 in written for written in hardware.flash.written):
            hardware.flash.write(0, self._firmware)
        for fault in self._faults.intersection(_BOOT_SCRIPTS):
            hardware.spiffs.files["boot.py"] = bytearray(_BOOT_SCRIPTS[fault])
        if Fault.FULL_FILE_SYSTEM in self._faults:
            capacity, free = hardware.spiffs.space()
            hardware.spiffs.capacity = capacity - free
        self._console: Console | EmulatedConsole | None = None
        self._loader: isp.Loader | None = None
        self._pending = b""
        self._blocks_sent = 0
        self._unplugged, self._off = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self) -> Self:
        # The client's end stays open here too, so that clients may come and go.
        self._line, self._client_end = os.openpty()
        tty.setraw(self._client_end)
        os.set_blocking(self._line, False)
        # A link that goes with the board, because the pseudo-terminal's own name passes on to some other terminal.
        self._folder = tempfile.TemporaryDirectory(prefix="k210-")
        self.port = str(Path(self._folder.name, "port"))
        Path(self.port).symlink_to(os.ttyname(self._client_end))
        self._thread.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._unplugged.set()
        self.wait()

    def wait(self) -> None:
        """Until the cable is pulled."""
        # Not Thread.join: before Python 3.13, Ctrl-C during it marks the thread as ended, and the next returns at once.
        self._off.wait()

    @property
    def firmware_intact(self) -> bool:
        return self._hardware.flash.read(0, len(self._firmware)) == self._firmware

    def _serve(self) -> None:
        with ExitStack() as at_end:
            at_end.callback(self._off.set)
            at_end.callback(os.close, self._client_end)
            at_end.callback(os.close, self._line)
            at_end.callback(self._folder.cleanup)
            at_end.callback(self._halt)
            self._boot()
            while not self._unplugged.is_set():
                if select.select([self._line], [], [], _POLL_SECONDS)[0]:
                    with suppress(BlockingIOError):
                        self._receive(os.read(self._line, 2**16))

    def _boot(self) -> None:
        self._loader = None
        if self.firmware_intact and Fault.NO_ANSWER not in self._faults:
            hardware, image = self._hardware, self._hardware.firmware.image
            self._console = EmulatedConsole(hardware, image, self._send) if image else Console(hardware, self._send)
            self._console.start()

    def _halt(self) -> None:
        console, self._console, self._loader = self._console, None, None
        if console:
            console.stop()

    def _receive(self, data: bytes) -> None:
        if Fault.NO_ANSWER in self._faults:
            return
        self._pending += data
        if not self._loader:
            if (start := self._pending.find(isp.ROM_GREETING_FRAME)) < 0:
                self._pending = self._pending[-len(isp.ROM_GREETING_FRAME) :]
                if self._console:
                    self._console.receive(data)
                return
            self._halt()
            # The script's last output was lost to the reset.
            termios.tcflush(self._client_end, termios.TCIFLUSH)
            self._loader, self._pending = isp.Loader(self._hardware.flash), self._pending[start:]
        *frames, self._pending = self._pending.split(isp.END)
        for frame in filter(None, frames):
            if self._loader:
                self._obey(self._loader, isp.unescape(frame))

    def _obey(self, loader: isp.Loader, request: bytes) -> None:
        if request[0] == isp.Operation.WRITE_FLASH:
            self._blocks_sent += 1
            first = self._blocks_sent == 1
            if Fault.ALWAYS_BAD_CHECKSUM in self._faults or (first and Fault.BAD_CHECKSUM in self._faults):
                request = request[:-1] + bytes([request[-1] ^ 1])
            if first and self._faults & {Fault.PULLED_CABLE, Fault.STALLED_WRITE}:
                loader.answer(request)
                self._halt()
                if Fault.PULLED_CABLE in self._faults:
                    self._unplugged.set()
                return
        # Text that was meant for the console is no request.
        if request[0] >= isp.Operation.ROM_GREETING:
            self._send(loader.answer(request))
        if loader.rebooting:
            self._boot()

    def _send(self, data: bytes) -> None:
        while data:
            try:
                data = data[os.write(self._line, data) :]
            except BlockingIOError:
                if not select.select([], [self._line], [], _UNREAD_SECONDS)[1]:
                    termios.tcflush(self._client_end, termios.TCIFLUSH)
