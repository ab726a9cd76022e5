"""Delivery over a serial port: look at the board, write the model, swap the script in, and watch it start."""

import itertools
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from zlib import crc32

from edgednn import progress
from edgednn.deploy.boot_script import BOOT_SET_ASIDE, may_never_end
from edgednn.deploy.link import flasher
from edgednn.deploy.link.connection import Connection
from edgednn.deploy.link.repl import BoardError, LinkLost, console_text
from edgednn.deploy.planning import DeployStep, Plan
from edgednn.deploy.script.generation import READY
from edgednn.errors import EdgeDNNError
from edgednn.files import backup_name, write_together
from firmware_sim.board.profiles import FIRMWARES, FLASH_BLOCK, MODEL_AREA, Firmware

START_SECONDS = 30.0
SELF_TEST_SECONDS = 60.0

_BLANK = b"\xff" * FLASH_BLOCK
# A flag byte and a length before the firmware, and a SHA-256 after it.
_FIRMWARE_HEADER, _FIRMWARE_TRAILER = 5, 32
_DRAFT = "edgednn.part"
_PROMPT = b"\n>>> "
_TRACEBACK_SECONDS = 0.3
_CHECK_FIRMWARE = "Check that --board and --firmware name what you have."


def blocks_of(data: bytes, address: int) -> dict[int, bytes]:
    return {address + start: data[start : start + FLASH_BLOCK] for start in range(0, len(data), FLASH_BLOCK)}


def find_place(board: Connection, data: bytes, address: int | None) -> tuple[int, list[int]]:
    """Where the model goes, and the blocks there that hold something else.

    Without an address, that is the first place where nothing would be lost, so that earlier scripts keep their models.
    Reading a model back to save it takes two minutes per MiB.
    """
    length = int.from_bytes(board.read_flash(1, _FIRMWARE_HEADER - 1), "little")
    firmware_end = _FIRMWARE_HEADER + length + _FIRMWARE_TRAILER
    starts = range(MODEL_AREA.start, MODEL_AREA.stop - len(data) + 1, FLASH_BLOCK) if address is None else [address]
    candidates = [start for start in starts if start >= firmware_end]
    if not candidates:
        raise EdgeDNNError(f"The model would overwrite this board's firmware, which reaches up to {firmware_end:#x}.")
    held = cache(lambda block: board.flash_checksum(block, FLASH_BLOCK))
    blank = crc32(_BLANK)
    wanted = {at: crc32(block.ljust(FLASH_BLOCK, b"\xff")) for at, block in blocks_of(data, 0).items()}

    def occupied(start: int, at: int) -> bool:
        return held(start + at) not in (blank, wanted[at])

    for start in progress.track(candidates, "Looking for room in flash"):
        if not any(occupied(start, at) for at in wanted):
            return start, []
    return candidates[0], [candidates[0] + at for at in wanted if occupied(candidates[0], at)]


def measured_firmware(board: Connection, named: Firmware) -> Firmware:
    """The named firmware, with what the board says of itself."""
    family = board.family()
    if family != named.family:
        name = "canmv" if family == "CanMV" else "with the name of its variant, such as full"
        raise EdgeDNNError(f"The board runs {family}, and the script is for {named.family}. Give --firmware {name}.")
    firmware = FIRMWARES["m5stickv"] if board.runs_m5stack_build() and not named.image else named
    return replace(firmware, heap_bytes=board.heap_bytes(), heap_measured=True)


@dataclass(frozen=True)
class Upload:
    board: Connection
    plan: Plan
    steps: list[DeployStep]
    notes: list[str]
    # Blocks of flash to save first, and the package on the PC that they go into.
    occupied: list[int]
    flash_backup: Path
    # The board's working directory, and the new names of the scripts there that are in the way.
    folder: str
    backups: dict[str, str]
    writes_script: bool

    def install(self) -> list[str]:
        """The script's first answer. The old scripts give way only once everything new is on the board."""
        board, draft = self.board, f"{self.folder}/{_DRAFT}"
        if self.writes_script:
            board.write_file(draft, self.plan.script)
        try:
            self._write_model()
        except LinkLost:
            raise
        except EdgeDNNError:
            board.discard(draft)
            raise
        for name, backup in self.backups.items():
            board.rename(f"{self.folder}/{name}", f"{self.folder}/{backup}")
        if self.writes_script:
            board.rename(draft, f"{self.folder}/{self.plan.script_name}")
        board.repl.restart()
        return self._first_answer()

    def run_self_test(self) -> list[str]:
        """The report. The board's own scripts stay, and run again afterwards."""
        board, heap = self.board, self.plan.payload.heap
        self._write_model()
        # The script would set the heap itself, but its reset would end it.
        size = board.repl.evaluate("utils.gc_heap_size()")
        resized = not heap.least <= size <= heap.most
        if resized:
            board.repl.execute(f"utils.gc_heap_size({heap.chosen})")
        board.start_afresh()
        try:
            report = board.repl.execute(self.plan.script, SELF_TEST_SECONDS).splitlines()
        except BoardError as error:
            raise EdgeDNNError(f"The self-test fails on the board: {error}. {_CHECK_FIRMWARE}") from error
        finally:
            if resized:
                board.repl.execute(f"utils.gc_heap_size({size})")
        board.hand_back()
        return report

    def _write_model(self) -> None:
        assert self.plan.address is not None
        if self.occupied:
            blocks = progress.track(self.occupied, "Saving what the flash holds")
            saved = {address: self.board.read_flash(address, FLASH_BLOCK) for address in blocks}
            write_together({self.flash_backup: flasher.package_of(saved)})
        self.board.write_flash(blocks_of(self.plan.payload.data, self.plan.address))

    def _first_answer(self) -> list[str]:
        repl, ready = self.board.repl, f"{READY}\r\n".encode()
        text = repl.read_until(ready, _PROMPT, seconds=START_SECONDS)
        if text.endswith(ready):
            text = repl.read_until(b"\n", seconds=START_SECONDS)
            rest = repl.read_until(_PROMPT, seconds=_TRACEBACK_SECONDS)
            if text.endswith(b"\n") and b"Traceback (most recent call last)" not in text + rest:
                return console_text(text).splitlines()
            text += rest
        headline = "The model and the script are on the board and verified, but the script does not run."
        last_lines = [line for line in console_text(text).splitlines() if line.strip("> ")][-8:]
        raise EdgeDNNError("\n  ".join((f"{headline} {_CHECK_FIRMWARE} The board's last words:", *last_lines)))


def prepare(board: Connection, plan: Plan, occupied: list[int], backups_in: Path, self_test: bool) -> Upload:
    """Works out the steps. Nothing is written."""
    steps: list[DeployStep] = []
    notes: list[str] = []
    backups: dict[str, str] = {}
    packages = (backups_in / f"flash-backup-{number}.kfpkg" for number in itertools.count(1))
    package = next(path for path in packages if not path.exists())
    if occupied:
        steps.append(DeployStep(f"Save the flash from {occupied[0]:#x} as", str(package), len(occupied) * FLASH_BLOCK))
    steps.append(DeployStep("Write the model to", f"flash at {plan.address:#x}", len(plan.payload.data)))
    if self_test:
        steps.append(DeployStep("Run the self-test from", "the board's memory", len(plan.script)))
        return Upload(board, plan, steps, notes, occupied, package, folder="", backups=backups, writes_script=False)

    folder = "/sd" if "sd" in board.names("/") else "/flash"
    if folder == "/sd":
        notes.append("The board has an SD card, which hides the scripts in /flash. The script goes on the card.")
    names = board.names(folder)
    present = {name.lower() if folder == "/sd" else name for name in names}
    script = plan.script_name
    writes_script = not (script in present and board.holds(f"{folder}/{script}", plan.script))
    in_the_way = [script] if writes_script and script in present else []
    if script != "boot.py" and "boot.py" in present and may_never_end(board.read_file(f"{folder}/boot.py"), names):
        in_the_way.append("boot.py")
        notes.append(BOOT_SET_ASIDE)
    for name in in_the_way:
        backups[name] = backup_name(name, names)
        steps.append(DeployStep(f"Save {name} as", f"{folder}/{backups[name]}", board.file_size(f"{folder}/{name}")))
    steps.append(DeployStep("Write" if writes_script else "Keep", f"{folder}/{script}", len(plan.script)))
    return Upload(
        board, plan, steps, notes, occupied, package, folder=folder, backups=backups, writes_script=writes_script
    )
