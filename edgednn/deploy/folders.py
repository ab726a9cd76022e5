"""Delivery as files on the PC: to an SD card, or as a flash package with its script."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from edgednn.deploy.boot_script import BOOT_SET_ASIDE, may_never_end
from edgednn.deploy.planning import DeployStep, Plan
from edgednn.errors import EdgeDNNError
from edgednn.files import backup_name, write_together
from firmware_sim.formats import kfpkg

# Where Linux and macOS mount cards.
_MOUNT_FOLDERS = ("/media", "/run/media", "/mnt", "/Volumes")


@dataclass(frozen=True)
class FileChanges:
    steps: list[DeployStep]
    notes: list[str]
    next_steps: list[str]
    # Backups come first.
    contents: dict[Path, bytes]
    removed: list[Path]

    def apply(self) -> None:
        write_together(self.contents)
        for path, content in self.contents.items():
            if path.read_bytes() != content:
                raise EdgeDNNError(f"{path} does not hold what was written to it. The card or disk may be failing.")
        for path in self.removed:
            path.unlink()


def card_entries(card: Path) -> dict[str, Path]:
    """By their names in lower case."""
    place = card.absolute()
    if not card.exists() and (not place.parent.is_dir() or _is_mount_place(place)):
        raise EdgeDNNError(f"There is no card at {card}. Insert and mount it, or give the folder where it is mounted.")
    return _entries(card)


def for_card(plan: Plan, card: Path) -> FileChanges:
    files = {plan.payload.file_name: plan.payload.data, plan.script_name: plan.script}
    entries = card_entries(card)
    boot = entries.get("boot.py") if "boot.py" not in files else None
    blocking = [boot] if boot and boot.is_file() and may_never_end(boot.read_bytes(), entries) else []
    next_step = (
        "Eject the card, put it in the board, and switch on."
        if os.path.ismount(card.resolve())
        else f"{card} is a folder, not a mounted card. Copy its files to the top of a card, and put that in the board."
    )
    return _changes(card, files, blocking, [next_step])


def _is_mount_place(path: Path) -> bool:
    """As /media/CARD or /media/USER/CARD. Deeper folders lie on a disk that is mounted there."""
    return not os.path.ismount(path.parent) and any(above.as_posix() in _MOUNT_FOLDERS for above in path.parents[:2])


def for_package(plan: Plan, path: Path) -> FileChanges:
    # kflash takes a file of any other name for firmware, and writes it over MaixPy.
    if path.suffix != ".kfpkg":
        raise EdgeDNNError(f"A flash package's name has to end in .kfpkg, or the flasher overwrites MaixPy: {path}")
    assert plan.address is not None
    package = kfpkg.dumps([kfpkg.Entry(plan.address, plan.payload.file_name, plan.payload.data)])
    script = path.with_name(plan.script_name)
    next_steps = [
        f"The package holds only the model: a flasher cannot add {script.name} without wiping the board's other files.",
        "Flash the package, with kflash_gui or with:",
        f"  kflash -p PORT -B {plan.board.kflash_board} {shlex.quote(str(path))}",
        f"Then put {script.name} on the board's SD card or, if it has none, send it from the MaixPy IDE or with:",
        f"  mpremote connect PORT resume fs cp {shlex.quote(str(script))} :/flash/{script.name}",
        "Neither saves what it replaces, or checks what arrived. edgednn deploy --port PORT does all of this.",
    ]
    return _changes(path.parent, {path.name: package, script.name: plan.script}, [], next_steps)


def _entries(folder: Path) -> dict[str, Path]:
    return {path.name.lower(): path for path in folder.iterdir()} if folder.is_dir() else {}


def _changes(folder: Path, files: Mapping[str, bytes], blocking: list[Path], next_steps: list[str]) -> FileChanges:
    entries = _entries(folder)
    # The board takes MAIN.PY for main.py, even where the PC does not.
    wanted = {entries.get(name.lower(), folder / name): content for name, content in files.items()}
    changed = {path: new for path, new in wanted.items() if not (path.is_file() and path.read_bytes() == new)}
    steps, backups = [], {}
    for path in filter(Path.is_file, [*blocking, *changed]):
        backup = folder / backup_name(path.name, entries)
        backups[backup] = path.read_bytes()
        steps.append(DeployStep(f"Save {path.name} as", str(backup), len(backups[backup])))
    steps += [DeployStep("Write" if path in changed else "Keep", str(path), len(new)) for path, new in wanted.items()]
    return FileChanges(steps, [BOOT_SET_ASIDE] * len(blocking), next_steps, backups | changed, blocking)
