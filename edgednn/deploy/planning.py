"""Decides how a model is held on a board, generates its script, and tries both in the simulator."""

import hashlib
import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from edgednn.deploy.script.generation import HeapSetting, Script, Source
from edgednn.deploy.script.known_answer import VERDICT, VERDICTS
from edgednn.errors import EdgeDNNError
from firmware_sim.board.budget import Budget, budget, streamed_model_bytes
from firmware_sim.board.profiles import FILE_SYSTEM_AREA, FIRMWARES, FLASH_BLOCK, MODEL_AREA, Board
from firmware_sim.formats import files
from firmware_sim.k210 import K210Model
from firmware_sim.maixpy.device import Run, run_script
from firmware_sim.maixpy.hardware import Hardware
from firmware_sim.maixpy.kpu import MAX_DUAL_BUFFER_LAYERS, MAX_STREAMED_LAYERS
from firmware_sim.maixpy.session import Ending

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
    payload: Payload
    # In flash. None for a file on the card.
    address: int | None
    script: bytes
    rehearsal: Run


def payload_for(script: Script, on_card: bool) -> Payload:
    """The whole model in memory if that fits, with a smaller Python heap if need be. Otherwise streamed from flash."""
    kmodel, firmware = cast(K210Model, script.model.firmware), script.firmware
    _check_support(script, kmodel)
    assert script.model.path
    data = bytes(files.find_kmodel(files.read(script.model.path))[1])
    # The card's file system has no other characters, and the firmware goes by what a name contains.
    file_name = re.sub(r"[^\w-]", "_", script.name, flags=re.ASCII)[:64] + ".kmodel"
    whole = _budget(script, kmodel, kmodel.file_bytes)
    if whole.fits:
        return Payload(file_name, data, 0, _heap_setting(script, whole), ())
    too_large = f"The model does not fit in the memory of the {firmware.name} firmware: it needs {whole}."
    roomier = [
        other.name
        for other in FIRMWARES.values()
        if other.family == firmware.family and kmodel.format in other.formats and other.heap_bytes >= whole.used
    ]
    cures = [f"a board with one of these firmwares, named with --firmware: {', '.join(roomier)}"] if roomier else []
    if kmodel.version == 3 and firmware.family == "MaixPy":
        for buffers, most_layers in (2, MAX_DUAL_BUFFER_LAYERS), (1, MAX_STREAMED_LAYERS):
            streamed = _budget(script, kmodel, streamed_model_bytes(max(map(len, kmodel.file.bodies)), buffers))
            if streamed.fits and len(kmodel.file.layers) <= most_layers:
                if on_card:
                    cures.insert(0, "--port or --kfpkg, which let it run from flash")
                    break
                note = f"{too_large} It will be read from flash on every run, which takes 1.4 to 2.7 times as long."
                note += "".join(f" For full speed, use {cure}." for cure in cures)
                swapped = files.swap_words(data + bytes(-len(data) % 4))
                return Payload(file_name, swapped, buffers, _heap_setting(script, streamed), (note,))
    if script.screen:
        cures.append("--no-screen, if little is missing")
    raise EdgeDNNError(f"{too_large} Use {', or '.join([*cures, 'a smaller model'])}.")


def _check_support(script: Script, kmodel: K210Model) -> None:
    firmware = script.firmware
    if kmodel.format not in firmware.formats:
        able = ", ".join(other.name for other in FIRMWARES.values() if kmodel.format in other.formats)
        raise EdgeDNNError(f"The {firmware.name} firmware does not load a {kmodel.format}. These do: {able}.")
    if any(port.dtype != kmodel.maixpy_type for port in kmodel.outputs):
        raise EdgeDNNError(f"The firmware reads every output as {kmodel.maixpy_type}, and this model has others.")
    if firmware.family == "CanMV" and not (
        script.model.input.picture and [port.dtype.kind for port in kmodel.outputs] == ["f"]
    ):
        raise EdgeDNNError("CanMV runs only models from a picture to one float output. Use a MaixPy firmware.")


def _budget(script: Script, kmodel: K210Model, model_bytes: int) -> Budget:
    working, heap = kmodel.main_memory, script.heap_bytes
    return budget(script.firmware, model_bytes, working, camera=script.camera, screen=script.screen, python_heap=heap)


def _heap_setting(script: Script, tightest: Budget) -> HeapSetting:
    least, most, usual = script.heap_bytes, script.heap_bytes + tightest.spare, script.firmware.python_heap_bytes
    return HeapSetting(least, most, usual if least <= usual <= most else least)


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


def plan(script: Script, board: Board, payload: Payload, address: int | None) -> Plan:
    """Nothing is planned that has not run in the simulator, byte for byte, without a single finding."""
    place = f"/sd/{payload.file_name}" if address is None else address
    source = Source(place, len(payload.data), hashlib.sha256(payload.data).hexdigest(), payload.stream_buffers)
    text = script.text(source, payload.heap).encode()
    hardware = Hardware(board, script.firmware)
    with tempfile.TemporaryDirectory() as card:
        if address is None:
            hardware.card = Path(card)
            (hardware.card / payload.file_name).write_bytes(payload.data)
        else:
            check_address(address, len(payload.data))
            hardware.flash.write(address, payload.data)
        run = run_script(text, hardware, _REHEARSED_FRAMES, board.startup_script)
    problems = [finding.message for finding in run.findings if finding.kind != "no-pictures"]
    passed = VERDICT + VERDICTS[0] in run.console if script.self_test else run.ending is Ending.OUT_OF_FRAMES
    if problems or not passed:
        details = problems or run.console.splitlines()[-5:]
        raise EdgeDNNError("\n  ".join(("The script fails in the simulator, so nothing was written:", *details)))
    return Plan(board, payload, address, text, run)
