"""The choice between the two ways to run a script: in the firmware's image if there is one, else in Python modules."""

from firmware_sim.maixpy.device import Run, run_script
from firmware_sim.maixpy.hardware import Hardware


def run_on(hardware: Hardware, source: str | bytes, frames: int | None, name: str) -> Run:
    if not (image := hardware.firmware.image):
        return run_script(source, hardware, frames, name)
    from firmware_sim.emulator.scripts import emulate

    return emulate(source, hardware, image, frames, name)
