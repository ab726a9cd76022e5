"""Training images from the board's own camera: over a serial port, or by a script that saves them to the card."""

import re
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from edgednn import progress
from edgednn.deploy.boot_script import may_never_end
from edgednn.deploy.folders import card_entries
from edgednn.deploy.link.connection import Connection
from edgednn.deploy.link.repl import BoardError, LinkLost
from edgednn.errors import EdgeDNNError
from edgednn.files import write_keeping, write_together
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.camera import frame_resizing
from edgednn.targets.k210.footprint import board_and_firmware
from edgednn.templates import render
from firmware_sim.board.profiles import BUTTONS, QVGA, Board, Firmware

CARD_FOLDER = "photos"
# A raw frame would take 18 s on the wire. At this quality, JPEG's error is about that of the camera's 5-bit colours.
_QUALITY = 90
_HEADLINE = "# Written by edgednn capture."
# What the board's FAT driver takes, and its font can show.
_CARD_NAME = re.compile(r"[\w\-]([\w\- ]{0,28}[\w\-])?", re.ASCII)
_BUTTON_PINS = {"m5stickv": BUTTONS["BUTTON_A"], "unitv": 18}


@dataclass(frozen=True)
class Captured:
    folder: Path
    files: tuple[Path, ...]
    # The user stopped it before the count was reached.
    interrupted: bool


@dataclass(frozen=True)
class CardScript:
    path: Path
    button: int
    classes: tuple[str, ...]


def capture(folder: Path, port: str, count: int, board: str | None = None, firmware: str | None = None) -> Captured:
    """Saves frames as they arrive. Nothing is written to the board, which goes back to its own scripts afterwards."""
    if (nearest := next(place for place in (folder, *folder.parents) if place.exists())).is_file():
        raise EdgeDNNError(f"{nearest} is a file, so it cannot hold images. Name a folder, such as photos/cup.")
    profile, build = board_and_firmware(board, firmware)
    files, interrupted = list[Path](), False
    with closing(Connection(port, profile)) as link:
        try:
            link.take_over()
            # The script that was stopped still holds the camera's buffers.
            link.start_afresh()
            link.repl.execute(_script("port", profile, build))
            for _ in progress.track(range(count), f"Capturing {folder.name}"):
                jpeg = link.download("read_jpeg", 0, link.repl.evaluate("shoot()"))
                write_together({(path := _next_file(folder)): jpeg})
                files.append(path)
        except KeyboardInterrupt:
            interrupted = True
        except LinkLost as error:
            raise EdgeDNNError(f"{error} {len(files)} of {count} images are saved in {folder}.") from error
        except BoardError as error:
            raise EdgeDNNError(
                f"The camera at {port} does not work: {error}. Check its ribbon cable, and that --board is right."
            ) from error
        finally:
            link.hand_back()
    return Captured(folder, tuple(files), interrupted)


def _next_file(folder: Path) -> Path:
    stems = [path.stem for path in folder.iterdir()] if folder.is_dir() else []
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    return folder / f"{max(len(stems), *numbers, 0) + 1:04}.jpg"


def write_card_script(
    classes: Sequence[str], card: Path, button: int | None = None, board: str | None = None, firmware: str | None = None
) -> CardScript:
    """A start-up script that saves a frame at each press of a button. The card's other files stay as they are."""
    if odd := [name for name in classes if not _CARD_NAME.fullmatch(name)]:
        raise EdgeDNNError(
            f"The board cannot make a folder named {odd[0]!r}. Use up to 30 ASCII letters, digits, spaces, - and _, "
            "and rename the folder on the PC."
        )
    profile, build = board_and_firmware(board, firmware)
    button = _BUTTON_PINS.get(profile.name, BUTTONS["BOOT_KEY"]) if button is None else button
    path = _free_script(card, build)
    script = _script("card", profile, build, classes=tuple(classes), button=button, folder=f"/sd/{CARD_FOLDER}")
    write_keeping({path: script.encode()})
    return CardScript(path, button, tuple(classes))


def _free_script(card: Path, firmware: Firmware) -> Path:
    """main.py if that is free. Otherwise boot.py, which runs first and so leaves the user's main.py unstarted."""
    entries = card_entries(card)
    scripts = {name: entries[name] for name in ("boot.py", firmware.startup_script) if name in entries}
    for path in scripts.values():
        if path.read_bytes().startswith(_HEADLINE.encode()):
            return path
    boot = scripts.get("boot.py")
    if not boot:
        return card / ("boot.py" if scripts else firmware.startup_script)
    if firmware.startup_script in scripts or may_never_end(boot.read_bytes(), entries):
        raise EdgeDNNError(f"{boot} would start instead, and is left as it is. Rename it, or use another card.")
    return card / firmware.startup_script


def _script(name: str, board: Board, firmware: Firmware, **values: object) -> str:
    if not board.camera:
        raise EdgeDNNError(f"The {board.title} has no camera. Name your board with --board.")
    values |= {"board": board, "canmv": firmware.family == "CanMV", "quality": _QUALITY, "headline": _HEADLINE}
    values |= {"fragments": str(ImageInput.fragments), "resizing": frame_resizing((*QVGA[::-1], 3), "stretch")}
    return render(Path(__file__).with_name(f"{name}.py.jinja"), {"literal": repr}, **values)
