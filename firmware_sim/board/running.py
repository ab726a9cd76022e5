"""The choice between the two ways to run a script: in the firmware's image if there is one, else in Python modules."""

import codecs
from dataclasses import replace

from firmware_sim.maixpy.device import run_script
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.results import Finding, Run

_BYTE_ORDER_MARK = (
    "The file starts with a byte order mark, which the firmware takes for part of a name, and fails on. "
    "Save it as UTF-8 without BOM."
)


def run_on(hardware: Hardware, source: bytes, frames: int | None, name: str) -> Run:
    if image := hardware.firmware.image:
        from firmware_sim.emulator.scripts import emulate

        run = emulate(source, hardware, image, frames, name)
    else:
        run = run_script(source, hardware, frames, name)
    if source.startswith(codecs.BOM_UTF8):
        return replace(run, findings=[Finding("syntax", name, 1, _BYTE_ORDER_MARK), *run.findings])
    return run
