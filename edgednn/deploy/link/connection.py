"""A board on a serial port: its flash and its files, with everything that crosses the wire checked by hash."""

import base64
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from zlib import crc32

from edgednn import progress
from edgednn.deploy.link import flasher
from edgednn.deploy.link.ports import CONSOLE_BAUD
from edgednn.deploy.link.repl import BoardError, LinkLost, Repl
from edgednn.errors import EdgeDNNError
from firmware_sim.board.budget import SMALLEST_PYTHON_HEAP
from firmware_sim.board.profiles import Board, too_old

PROMPT_SECONDS = 3.0
BOOT_SECONDS = 10.0
# One attempt at each: damaged blocks are mostly a sign of too high a speed.
_BAUDS = 1_500_000, 460_800, CONSOLE_BAUD
_UPLOAD_BYTES, _DOWNLOAD_BYTES = 600, 4096
_ATTEMPTS = 3

# The script that was interrupted may have left little memory, so all work is in small pieces. The hash is CRC-32,
# because uhashlib drives the chip's SHA-256 unit with a wrong length in firmware from before December 2020.
_HELPERS = """\
import gc, ubinascii, uos
try:
    from Maix import utils
    _canmv = False
except ImportError:
    from maix import utils
    _canmv = True
gc.collect()
_flash = utils.flash_read
def _file(path):
    def read(at, size):
        with open(path, 'rb') as f:
            f.seek(at)
            return f.read(size)
    return read
def _base64(data):
    return ubinascii.b2a_base64(data).decode()
def _checksum(read, start, size):
    crc = 0
    for at in range(start, start + size, 4096):
        crc = ubinascii.crc32(read(at, min(4096, start + size - at)), crc)
    return crc
"""


class Connection:
    def __init__(self, port: str, board: Board) -> None:
        self.port, self._board = port, board
        self.repl = Repl(port)

    def close(self) -> None:
        self.repl.close()

    def take_over(self, seconds: float = 0) -> None:
        """Stops what the board is running. A script that will not stop is got past by a reset."""
        if not self.repl.enter(seconds or PROMPT_SECONDS):
            try:
                self._flash({}, CONSOLE_BAUD)
            except flasher.FlasherFailure as failure:
                raise LinkLost(
                    f"No answer from {self.port}, neither from MaixPy nor from the chip's boot ROM. Check the cable, "
                    "and close any IDE or terminal that uses the port. If the board has two ports, try the other. "
                    f"Resetting depends on the board: this was for a {self._board.title}, and --board names another."
                ) from failure
            if not self.repl.enter(BOOT_SECONDS):
                raise LinkLost(
                    f"The K210 at {self.port} answers, but MaixPy does not start on it. Flash a MaixPy firmware first."
                )
        if message := too_old(self.repl.evaluate("__import__('uos').uname().release")):
            raise EdgeDNNError(message)
        self.repl.execute(_HELPERS)

    def start_afresh(self) -> None:
        """What an interrupted script holds is freed only by a reset."""
        self.repl.restart()
        self.take_over(BOOT_SECONDS)

    def hand_back(self) -> None:
        """Lets the board go back to its own scripts, if it is there to hear it."""
        with suppress(LinkLost):
            if self.repl.enter(PROMPT_SECONDS):
                self.repl.restart()

    def family(self) -> str:
        return "CanMV" if self.repl.evaluate("_canmv") else "MaixPy"

    def runs_m5stack_build(self) -> bool:
        """Its table of pins is all that tells it from the others."""
        return bool(self.repl.evaluate("'CONNEXT_A' in getattr(__import__('board').board_info, 'pin_name', ())"))

    def heap_bytes(self) -> int:
        """The system heap with no script started, and with the Python heap added back."""
        self.start_afresh()
        free, stored, usable = self.repl.evaluate(
            "[utils.heap_free(), utils.gc_heap_size(), gc.mem_free() + gc.mem_alloc()]"
        )
        # The collector's tables take 2% of the Python heap. A stored size that cannot be met is not the one in use.
        return int(free + (stored if usable > 0.9 * stored else SMALLEST_PYTHON_HEAP))

    def flash_checksum(self, address: int, size: int) -> int:
        return int(self.repl.evaluate(f"_checksum(_flash, {address}, {size})"))

    def read_flash(self, address: int, size: int) -> bytes:
        return self.download("_flash", address, size)

    def write_flash(self, blocks: Mapping[int, bytes]) -> None:
        """Writes the blocks that differ, until the board reads all of them back right."""
        cause = "they keep arriving damaged"
        for baud in _BAUDS:
            if not (blocks := self._differing(blocks)):
                return
            try:
                self._flash(blocks, baud)
            except flasher.FlasherFailure as failure:
                cause = f"kflash reports: {failure}"
                self.take_over()
            else:
                self.take_over(BOOT_SECONDS)
        if blocks := self._differing(blocks):
            raise EdgeDNNError(
                f"{len(blocks)} block(s) of the model are wrong in flash after {len(_BAUDS)} attempts at falling "
                f"speeds; {cause}. Try a shorter cable or another USB socket, check --board, or use --sd."
            )

    def _differing(self, blocks: Mapping[int, bytes]) -> dict[int, bytes]:
        checked = progress.track(blocks.items(), "Checking the flash")
        return {address: data for address, data in checked if self.flash_checksum(address, len(data)) != crc32(data)}

    def _flash(self, blocks: Mapping[int, bytes], baud: int) -> None:
        self.repl.close()
        try:
            flasher.flash(self.port, self._board, blocks, baud)
        finally:
            self._reopen()

    def _reopen(self) -> None:
        try:
            self.repl = Repl(self.port)
        except EdgeDNNError as error:
            raise LinkLost(f"The connection to {self.port} was lost while flashing. Check the cable.") from error

    def names(self, folder: str) -> list[str]:
        return list(self.repl.evaluate(f"uos.listdir({folder!r})"))

    def file_size(self, path: str) -> int:
        return int(self.repl.evaluate(f"uos.stat({path!r})[6]"))

    def holds(self, path: str, content: bytes) -> bool:
        size = self.file_size(path)
        return size == len(content) and self.repl.evaluate(f"_checksum(_file({path!r}), 0, {size})") == crc32(content)

    def read_file(self, path: str) -> bytes:
        return self.download(f"_file({path!r})", 0, self.file_size(path))

    def write_file(self, path: str, content: bytes) -> None:
        """A file that cannot be written whole is removed again."""
        for _ in range(_ATTEMPTS):
            try:
                self.repl.execute(f"_f = open({path!r}, 'wb')")
                for start in range(0, len(content), _UPLOAD_BYTES):
                    piece = base64.b64encode(content[start : start + _UPLOAD_BYTES])
                    self.repl.execute(f"_f.write(ubinascii.a2b_base64({piece!r}))")
                self.repl.execute("_f.close()")
                if self.holds(path, content):
                    return
                cause = "it does not read back as it was sent"
            except BoardError as error:
                cause = str(error)
            with suppress(BoardError):
                self.repl.execute("_f.close()")
            self.discard(path)
        # SPIFFS has no error of its own for this.
        block, _, _, free_blocks, *_ = self.repl.evaluate(f"uos.statvfs({posixpath.dirname(path)!r})")
        if block * free_blocks < len(content):
            cause = "the file system is full"
        raise EdgeDNNError(
            f"Cannot write {len(content):,} bytes to {path} on the board: {cause}. "
            "Delete files that you no longer need there, or use an SD card."
        )

    def discard(self, path: str) -> None:
        with suppress(BoardError):
            self.repl.execute(f"uos.remove({path!r})")

    def rename(self, old: str, new: str) -> None:
        self.repl.execute(f"uos.rename({old!r}, {new!r})")

    def download(self, reader: str, start: int, size: int) -> bytes:
        """`reader` is an expression for a function on the board, from a start and a size to bytes."""
        for _ in range(_ATTEMPTS):
            pieces = (
                self.repl.evaluate(f"_base64({reader}({at}, {min(_DOWNLOAD_BYTES, start + size - at)}))")
                for at in range(start, start + size, _DOWNLOAD_BYTES)
            )
            with suppress(ValueError):
                data = b"".join(map(base64.b64decode, pieces))
                if crc32(data) == self.repl.evaluate(f"_checksum({reader}, {start}, {size})"):
                    return data
        raise LinkLost(f"What the board at {self.port} sends keeps arriving damaged. Try another cable.")
