"""Decides how a model is held on a board, generates its script, and tries both in the simulator."""

import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from edgednn.deploy.script.generation import HeapSetting, Script, StoredModel
from edgednn.deploy.script.known_answer import VERDICT, VERDICTS
from edgednn.errors import EdgeDNNError, naming
from edgednn.targets.k210.footprint import Footprint
from firmware_sim.board.profiles import FILE_SYSTEM_AREA, FLASH_BLOCK, MODEL_AREA, Board, Firmware, too_old
from firmware_sim.board.running import run_on
from firmware_sim.formats import files
from firmware_sim.k210 import K210Model
from firmware_sim.k210.reading import parse
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.results import Ending, Run

_REHEARSED_FRAMES = 2


@dataclass(frozen=True)
class Payload:
    """The model as the board needs it, and the memory settings that go with that."""

    file_name: str
    data: bytes
    stream_buffers: int
    heap: HeapSetting
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Plan:
    board: Board
    # What the script is installed as.
    script_name: str
    payload: Payload
    # In flash. None for a file on the card.
    address: int | None
    script: bytes
    rehearsal: Run


@dataclass(frozen=True)
class DeployStep:
    """One line of the plan that the user is shown."""

    action: str
    place: str
    size: int


def payload_for(script: Script, on_card: bool) -> Payload:
    """The whole model in memory if that fits, with a smaller Python heap if need be. Otherwise streamed from flash."""
    if old := too_old(script.firmware.release):
        raise EdgeDNNError(old)
    _check_outputs(script)
    data, firmware = script.data, script.firmware
    # The card's file system has no other characters, and the firmware goes by what a name contains.
    file_name = re.sub(r"[^\w-]", "_", script.path.stem, flags=re.ASCII)[:64] + ".kmodel"
    footprint = Footprint(parse(data), script.model, script.board, script.screen, on_card, script.self_test)
    verdict = footprint.verdict(firmware)
    if verdict.fits:
        return Payload(file_name, data, 0, _heap_setting(footprint, firmware, 0), ())
    if on_card or not (buffers := footprint.stream_buffers(firmware)):
        raise EdgeDNNError(str(verdict))
    note = f"{verdict.summary} It will be read from flash on every run, which takes 1.4 to 2.7 times as long."
    note += "".join(f" For full speed: {fix.advice}" for fix in verdict.fixes if fix.firmware and not fix.from_flash)
    swapped = files.swap_words(data + bytes(-len(data) % 4))
    return Payload(file_name, swapped, buffers, _heap_setting(footprint, firmware, buffers), (note,))


def _check_outputs(script: Script) -> None:
    kmodel = cast(K210Model, script.model.firmware)
    if any(port.dtype != kmodel.maixpy_type for port in kmodel.outputs):
        raise EdgeDNNError(f"The firmware reads every output as {kmodel.maixpy_type}, and this model has others.")
    if script.firmware.family == "CanMV" and not (
        script.model.input.image_shape and [port.dtype.kind for port in kmodel.outputs] == ["f"]
    ):
        raise EdgeDNNError("CanMV runs only models from an image to one float output. Use a MaixPy firmware.")


def _heap_setting(footprint: Footprint, firmware: Firmware, stream_buffers: int) -> HeapSetting:
    heap = footprint.heap(firmware, stream_buffers)
    return HeapSetting(footprint.least_python_heap(firmware), heap.python_heap + heap.spare, heap.python_heap)


def check_address(address: int, size: int) -> None:
    if address < MODEL_AREA.start:
        raise EdgeDNNError(
            f"A model at {address:#x} could overwrite the firmware. Choose an address from {MODEL_AREA.start:#x} on."
        )
    if address + size > MODEL_AREA.stop:
        raise EdgeDNNError(
            f"{size:,} bytes at {address:#x} would overwrite the file system, which starts at "
            f"{FILE_SYSTEM_AREA.start:#x}. Choose a lower address, or a smaller model."
        )
    if address % FLASH_BLOCK:
        raise EdgeDNNError(
            f"The flasher may erase what lies just before {address:#x}. Choose a multiple of {FLASH_BLOCK:#x}."
        )


def plan(script: Script, payload: Payload, address: int | None) -> Plan:
    """Nothing is planned that has not run in the simulator, byte for byte, without a single finding."""
    place = f"/sd/{payload.file_name}" if address is None else address
    source = StoredModel(place, len(payload.data), hashlib.sha256(payload.data).hexdigest(), payload.stream_buffers)
    text = script.text(source, payload.heap).encode()
    hardware = Hardware(script.board, script.firmware)
    with tempfile.TemporaryDirectory() as card:
        if address is None:
            hardware.card = Path(card)
            (hardware.card / payload.file_name).write_bytes(payload.data)
        else:
            check_address(address, len(payload.data))
            hardware.flash.write(address, payload.data)
        with naming("rehearse", "the script"):
            run = run_on(hardware, text, _REHEARSED_FRAMES, script.firmware.startup_script)
    problems = [finding.message for finding in run.findings if finding.kind not in ("no-images", "no-sound")]
    agrees = any(VERDICT + verdict in run.console for verdict in VERDICTS[:2])
    passed = agrees if script.self_test else run.ending is Ending.OUT_OF_FRAMES
    if problems or not passed:
        details = problems or run.console.splitlines()[-5:]
        raise EdgeDNNError("\n  ".join(("The script fails in the simulator, so nothing was written:", *details)))
    return Plan(script.board, script.firmware.startup_script, payload, address, text, run)
