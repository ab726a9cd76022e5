"""Boards and firmware variants, as data. Heaps were measured in the released images, under emulation."""

import re
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from firmware_sim.emulator.image import FirmwareImage

KIB = 1024
Size = tuple[int, int]  # width, height
QVGA: Size = (320, 240)
QQVGA: Size = (160, 120)

FLASH_BYTES = 0x1000000
FLASH_BLOCK = 0x10000  # addresses are safest as multiples of this: how much the flasher erases is not known
MODEL_AREA = range(0x300000, 0xD00000)
FILE_SYSTEM_AREA = range(0xD00000, FLASH_BYTES)
BUTTONS = {"BOOT_KEY": 16, "BUTTON_A": 36, "BUTTON_B": 37}  # their pins; the last two are the M5StickV's


@dataclass(frozen=True)
class Firmware:
    name: str
    # The system heap after boot, with the Python heap still to come out of it: the least of the releases measured.
    heap_bytes: int
    # Whether that figure was measured. Otherwise it is an estimate.
    heap_measured: bool
    loads_v4: bool
    # An upper estimate of what the firmware takes at the start of flash.
    flash_bytes: int
    ide: bool = True
    full_image_library: bool = True
    # It makes grey from a table an eighth of the size, and so differs by up to two levels.
    small_colour_table: bool = False
    family: Literal["MaixPy", "CanMV"] = "MaixPy"
    python_heap_bytes: int = 512 * KIB
    # The file to install an application as. M5Stack's firmware never goes on from boot.py to main.py.
    startup_script: str = "main.py"
    # The boards whose drivers it has, if it is not for all that need none.
    made_for: tuple[str, ...] = ()
    # The file that the user gave, from which the rest was measured, and the release that it says it is.
    image: "FirmwareImage | None" = None
    release: str = ""

    @property
    def formats(self) -> tuple[str, ...]:
        """The values of `Model.format` that it loads."""
        return ("kmodel v3", "kmodel v4") if self.loads_v4 else ("kmodel v3",)

    @property
    def flash_area(self) -> range:
        return range(self.flash_bytes)


@dataclass(frozen=True)
class Board:
    name: str
    title: str
    kflash_board: str
    # Vendor and product of the serial bridge. Bridges are generic, so a match does not prove that a K210 is attached.
    usb_id: tuple[int, int]
    camera: str | None
    screen: Size | None = QVGA
    firmware: str = "full"
    # lcd.init()'s type, and the quarter turns after which the screen is the right way up.
    screen_type: int = 1
    screen_turns: int = 0
    # The data, word-select and clock pins of its I2S microphone.
    microphone: tuple[int, int, int] | None = None


_SMALL, _MEDIUM, _LARGE = 0x180000, 0x200000, 0x280000
_reduced = partial(Firmware, full_image_library=False, small_colour_table=True)
FIRMWARES = {
    firmware.name: firmware
    for firmware in (
        Firmware("full", 3044 * KIB, True, True, _LARGE),
        _reduced("minimum", 5324 * KIB, True, False, _SMALL, ide=False),
        _reduced("minimum_with_ide_support", 5288 * KIB, True, False, _SMALL),
        _reduced("minimum_speech_with_ide_support", 4004 * KIB, True, True, _SMALL),
        _reduced("minimum_with_kmodel_v4_support", 4888 * KIB, True, True, _MEDIUM, ide=False),
        Firmware("openmv_kmodel_v4_with_ide_support", 4424 * KIB, True, True, _MEDIUM, small_colour_table=True),
        Firmware("with_lvgl", 2856 * KIB, True, False, 0x300000),
        Firmware("m5stickv", 3072 * KIB, True, True, _LARGE, startup_script="boot.py", made_for=("m5stickv", "unitv")),
        Firmware("amigo", 2152 * KIB, True, True, _LARGE, made_for=("amigo",)),
        _reduced("amigo_minimum", 4344 * KIB, True, True, _MEDIUM, made_for=("amigo",)),
        Firmware("canmv", 3600 * KIB, False, True, _LARGE, family="CanMV", python_heap_bytes=768_432),
    )
}

_CH340, _FT2232, _FT232 = (0x1A86, 0x7523), (0x0403, 0x6010), (0x0403, 0x6001)
BOARDS = {
    board.name: board
    for board in (
        Board("dock", "Maix Dock (M1, M1W)", "dan", _CH340, "GC0328", microphone=(20, 30, 32)),
        Board("bit", "Maix Bit, early", "bit", _CH340, "OV2640"),
        Board("bit_mic", "Maix Bit with microphone", "bit_mic", _FT2232, "OV2640", microphone=(20, 19, 18)),
        Board("maixduino", "Maixduino", "goE", _FT2232, "GC0328", microphone=(20, 19, 18)),
        Board("go", "Maix Go", "goE", _FT2232, "OV2640", microphone=(20, 19, 18)),
        Board("cube", "Maix Cube", "goE", _FT2232, "OV7740", (240, 240)),
        Board("amigo", "Maix Amigo", "goE", _FT2232, "OV7740", (480, 320), firmware="amigo"),
        Board("nano", "Maix Nano", "goE", _FT2232, "GC0328", None),
        Board(
            "m5stickv",
            "M5StickV",
            "goE",
            _FT232,
            "OV7740",
            (240, 135),
            firmware="m5stickv",
            screen_type=3,
            screen_turns=2,
            microphone=(12, 10, 13),
        ),
        Board("unitv", "M5 UnitV", "goE", _FT232, "OV2640", None, firmware="m5stickv"),
        Board("kd233", "Kendryte KD233", "kd233", _CH340, None),
    )
}

DEFAULT_BOARD = BOARDS["dock"]
DEFAULT_FIRMWARE = FIRMWARES[DEFAULT_BOARD.firmware]


def alternatives(board: Board, chosen: Firmware) -> list[Firmware]:
    """The chosen firmware, and then those of its family that suit the board, by how little they give up."""
    boards = FIRMWARES[board.firmware].made_for
    others = [each for each in FIRMWARES.values() if (each.family, each.made_for) == (chosen.family, boards)]
    others.sort(key=lambda each: (not each.ide, not each.full_image_library, -each.heap_bytes))
    return [chosen, *(each for each in others if each.name != chosen.name)]


def too_old(release: str) -> str | None:
    """What to tell the owner of a MaixPy whose release is written like this, if it is older than 0.5.1."""
    found = re.match(r"v?(\d+)\.(\d+)\.(\d+)", release)
    if not found or tuple(map(int, found.groups())) >= (0, 5, 1):
        return None
    return f"MaixPy {found[0]} is too old: it cannot read back its flash or make grey images. Flash 0.5.1 or later."
