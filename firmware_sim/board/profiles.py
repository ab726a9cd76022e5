"""Boards and firmware variants, as data. None of it has been checked on hardware."""

from dataclasses import dataclass
from typing import Literal

KIB = 1024
Size = tuple[int, int]  # width, height
QVGA: Size = (320, 240)

FLASH_BYTES = 0x1000000
FLASH_BLOCK = 0x10000  # addresses are safest as multiples of this: how much the flasher erases is not known
MODEL_AREA = range(0x300000, 0xD00000)
FILE_SYSTEM_AREA = range(0xD00000, FLASH_BYTES)
BUTTONS = {"BOOT_KEY": 16, "BUTTON_A": 36, "BUTTON_B": 37}  # their pins; the last two are the M5StickV's


@dataclass(frozen=True)
class Firmware:
    name: str
    # The system heap after boot, with the Python heap still to come out of it.
    heap_bytes: int
    # Whether that figure comes from a published boot log. Otherwise it is an estimate.
    heap_published: bool
    loads_v4: bool
    # An upper estimate of what the firmware takes at the start of flash.
    flash_bytes: int
    ide: bool = True
    full_image_library: bool = True
    family: Literal["MaixPy", "CanMV"] = "MaixPy"
    python_heap_bytes: int = 512 * KIB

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
    # The file to install an application as. M5Stack's firmware never goes on from boot.py to main.py.
    startup_script: str = "main.py"


_SMALL, _LARGE = 0x180000, 0x280000
FIRMWARES = {
    firmware.name: firmware
    for firmware in (
        Firmware("full", 3084 * KIB, True, True, _LARGE),
        Firmware("minimum", 5338 * KIB, True, False, _SMALL, ide=False, full_image_library=False),
        Firmware("minimum_with_ide_support", 5030 * KIB, False, False, _SMALL, full_image_library=False),
        Firmware("minimum_speech_with_ide_support", 4620 * KIB, False, False, _SMALL, full_image_library=False),
        Firmware(
            "minimum_with_kmodel_v4_support", 3800 * KIB, False, True, 0x200000, ide=False, full_image_library=False
        ),
        Firmware("openmv_kmodel_v4_with_ide_support", 3390 * KIB, False, True, 0x200000),
        Firmware("with_lvgl", 2670 * KIB, False, False, 0x300000),
        Firmware("m5stickv", 3084 * KIB, False, True, _LARGE),
        Firmware("amigo", 3084 * KIB, False, True, _LARGE),
        Firmware("canmv", 3600 * KIB, False, True, _LARGE, family="CanMV", python_heap_bytes=768_432),
    )
}

_CH340, _FT2232, _FT232 = (0x1A86, 0x7523), (0x0403, 0x6010), (0x0403, 0x6001)
BOARDS = {
    board.name: board
    for board in (
        Board("dock", "Maix Dock (M1, M1W)", "dan", _CH340, "GC0328"),
        Board("bit", "Maix Bit, early", "bit", _CH340, "OV2640"),
        Board("bit_mic", "Maix Bit with microphone", "bit_mic", _FT2232, "OV2640"),
        Board("maixduino", "Maixduino", "goE", _FT2232, "GC0328"),
        Board("go", "Maix Go", "goE", _FT2232, "OV2640"),
        Board("cube", "Maix Cube", "goE", _FT2232, "OV7740", (240, 240)),
        Board("amigo", "Maix Amigo", "goE", _FT2232, "OV7740", (480, 320), firmware="amigo"),
        Board("nano", "Maix Nano", "goE", _FT2232, "GC0328", None),
        Board(
            "m5stickv", "M5StickV", "goE", _FT232, "OV7740", (240, 135), firmware="m5stickv", startup_script="boot.py"
        ),
        Board("unitv", "M5 UnitV", "goE", _FT232, "OV2640", None, firmware="m5stickv", startup_script="boot.py"),
        Board("kd233", "Kendryte KD233", "kd233", _CH340, None),
    )
}

DEFAULT_BOARD = BOARDS["dock"]
DEFAULT_FIRMWARE = FIRMWARES[DEFAULT_BOARD.firmware]
