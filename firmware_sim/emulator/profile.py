"""The profile of a firmware image, from what the image itself does."""

from dataclasses import replace

from firmware_sim.board.isp import WRAPPING_BYTES
from firmware_sim.board.profiles import FIRMWARES, FLASH_BLOCK, Firmware
from firmware_sim.emulator.image import FirmwareImage
from firmware_sim.emulator.introspection import introspect
from firmware_sim.formats.records import align

_M5STACK_BANNER = b"M5StickV by M5Stack"


def nearest_variant(image: FirmwareImage) -> Firmware:
    found = introspect(image)
    family = "CanMV" if found.module == "maix" else "MaixPy"
    startup_script = "boot.py" if _M5STACK_BANNER in image.data else "main.py"
    kin = [each for each in FIRMWARES.values() if each.family == family]
    kin = [each for each in kin if each.startup_script == startup_script] or kin
    return min(kin, key=lambda each: abs(each.heap_bytes - (found.heap_bytes or kin[0].heap_bytes)))


def profile_of(image: FirmwareImage) -> Firmware:
    """What cannot be asked is taken from the known variant that is most like it."""
    found, nearest = introspect(image), nearest_variant(image)
    return replace(
        nearest,
        name=image.name,
        heap_bytes=found.heap_bytes or nearest.heap_bytes,
        heap_measured=found.heap_bytes is not None,
        loads_v4=found.loads_v4,
        flash_bytes=align(len(image.data) + WRAPPING_BYTES, FLASH_BLOCK),
        python_heap_bytes=found.python_heap_bytes,
        release=found.release,
        image=image,
    )
