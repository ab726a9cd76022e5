"""Writing flash through the chip's boot ROM, with kflash under a time limit."""

import json
import queue
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from edgednn import progress
from edgednn.errors import EdgeDNNError
from firmware_sim.board.profiles import MODEL_AREA, Board
from firmware_sim.formats import kfpkg

# Longer than kflash takes to give up on a greeting, and than a block takes at the slowest speed.
SILENCE_SECONDS = 20.0


class FlasherFailure(EdgeDNNError):
    """kflash gave up, or was stopped."""


def flash(port: str, board: Board, blocks: Mapping[int, bytes], baud: int) -> None:
    """Resets the board, writes blocks of up to 64 KiB at their addresses, and restarts it.

    Returning proves nothing: kflash passes over a block that arrived damaged, and reports success.
    """
    assert all(address in MODEL_AREA and address + len(data) <= MODEL_AREA.stop for address, data in blocks.items())
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "blocks.kfpkg")
        package.write_bytes(package_of(blocks))
        # -P keeps modules in the user's folder from being imported.
        program = sys.executable, "-P", "-m", f"{__package__}.flasher_process"
        command = [*program, port, board.kflash_board, str(baud), str(package)]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
            lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
            reader = threading.Thread(target=_forward, args=(child, lines))
            reader.start()
            try:
                _follow(lines, len(blocks))
            finally:
                child.kill()
                reader.join()


def package_of(blocks: Mapping[int, bytes]) -> bytes:
    return kfpkg.dumps([kfpkg.Entry(address, f"{address:#x}.bin", data) for address, data in blocks.items()])


def _forward(child: "subprocess.Popen[bytes]", lines: "queue.SimpleQueue[bytes]") -> None:
    for line in child.stdout or ():
        if line.startswith(b'["'):
            lines.put(line)
    lines.put(b'["failed", "kflash ended without a word"]')


def _follow(lines: "queue.SimpleQueue[bytes]", block_count: int) -> None:
    with progress.task("Flashing" if block_count else "Resetting the board", block_count or None) as advance:
        while True:
            try:
                event, detail = json.loads(lines.get(timeout=SILENCE_SECONDS))
            except queue.Empty:
                raise FlasherFailure(f"the board was silent for {SILENCE_SECONDS:g} s") from None
            if event == "failed":
                raise FlasherFailure(detail)
            if event == "done":
                return
            advance(event == "block")
