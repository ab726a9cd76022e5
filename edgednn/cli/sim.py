"""edgednn sim"""

from collections.abc import Iterator
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING

import click

from edgednn.cli.options import board_or_image_options, byte_count, camera_option, card_option, parsed_by
from edgednn.cli.output import json_option, print_json, printable, say, table, warn
from edgednn.cli.stimuli import stimulus_options
from edgednn.errors import EdgeDNNError
from firmware_sim.board.profiles import Firmware, too_old
from firmware_sim.maixpy.stimuli import Message, Press

if TYPE_CHECKING:
    from firmware_sim.maixpy.results import Run

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_EVENTS_SHOWN = 12
_ENDINGS = {
    "finished": "The script finished",
    "out of frames": "The run ended",
    "idle": "The script only waits or computes, and was stopped",
    "reset": "The script resets the board again and again, and was stopped",
    "exception": "The script failed",
    "crash": "The board would have crashed",
}


def _placements(context: click.Context, option: click.Parameter, texts: list[str]) -> list[tuple[int | None, Path]]:
    placements: list[tuple[int | None, Path]] = []
    for text in texts:
        address, _, name = text.partition(":")
        try:
            placements.append((int(address, 0), _FILE.convert(name, option, context)))
        except ValueError:
            if not text.lower().endswith(".kfpkg"):
                raise click.BadParameter("give ADDRESS:FILE, such as 0x300000:model.kmodel, or a .kfpkg.") from None
            placements.append((None, _FILE.convert(text, option, context)))
    return placements


@click.command("sim")
@click.argument("script", type=_FILE)
@camera_option
@click.option("--microphone", type=_FILE, help="A sound file for the microphone to hear. The run ends after it.")
@click.option(
    "--flash",
    metavar="ADDR:FILE",
    multiple=True,
    callback=_placements,
    help="Put a model in flash. A .kfpkg needs no address.",
)
@card_option
@click.option("--frames", type=click.IntRange(min=1), help="Stop after this many frames. Default: each image once.")
@click.option(
    "--screen", type=click.Path(path_type=Path), help="Save the screen as PNGs in this folder, or as FILE.gif."
)
@board_or_image_options
@click.option(
    "--python-heap",
    metavar="SIZE",
    callback=parsed_by(byte_count, "256k"),
    help="The Python heap that the board has stored with Maix.utils.gc_heap_size(). Default: the firmware's.",
)
@click.option("--apply-flips", is_flag=True, help="Let the script's set_vflip and set_hmirror flip the images.")
@stimulus_options
@json_option
def command(
    script: Path,
    camera: Path | None,
    microphone: Path | None,
    flash: list[tuple[int | None, Path]],
    sd: Path | None,
    frames: int | None,
    screen: Path | None,
    board: str | None,
    firmware: str | None,
    python_heap: int | None,
    apply_flips: bool,
    presses: list[Press],
    messages: list[Message],
    as_json: bool,
) -> None:
    """Run a MaixPy or CanMV script on the PC.

    With --firmware FILE.bin, or a .kfpkg that holds a firmware, the script runs in that image, on an emulated K210.
    Otherwise it runs with your rights, like any Python script. The board is by default a Maix Dock with its usual
    firmware, or with canmv for a CanMV script.
    """
    from edgednn import progress
    from edgednn.data.frames import read_frames
    from edgednn.data.screens import ScreenRecorder
    from edgednn.targets.k210.footprint import board_and_firmware
    from firmware_sim.board.running import run_on
    from firmware_sim.maixpy.device import firmware_for
    from firmware_sim.maixpy.hardware import Hardware

    if camera and screen and camera.resolve() == screen.resolve():
        raise EdgeDNNError(f"The screen would overwrite the camera's images in {camera}. Give --screen another path.")
    source, firmware = script.read_bytes(), firmware or _packaged_firmware([path for _, path in flash])
    profile, chosen = board_and_firmware(board, firmware)
    chosen = chosen if firmware else firmware_for(source, profile)
    if firmware and _is_package(Path(firmware)) and not any(path.samefile(firmware) for _, path in flash):
        flash = [(None, Path(firmware)), *flash]
    if old := too_old(chosen.release):
        warn(old)
    images = read_frames(camera) if camera else ()
    hardware = Hardware(profile, chosen, card=sd, pictures=images, apply_flips=apply_flips)
    hardware.python_heap_bytes, hardware.presses, hardware.messages = python_heap, presses, messages
    if microphone:
        from edgednn.data.recordings.sounds import for_microphone

        hardware.sound = for_microphone(microphone)
    for address, path in flash:
        hardware.flash.install(path, address)
    if not as_json:
        hardware.console = lambda text: click.echo(printable(text.replace("\r\n", "\n")), nl=False)
    recorder = ScreenRecorder(screen) if screen else None
    hardware.screen = recorder.add if recorder else None
    with progress.task("Frames", frames or len(images) or None) as hardware.on_frame:
        run = run_on(hardware, source, frames, script.name)
    if recorder:
        recorder.finish()
        for note in recorder.notes:
            warn(note)
    screens = recorder.files if recorder else []
    if as_json:
        document = {"script": script, "board": profile.name, "firmware": chosen.name, **vars(run), "screens": screens}
        for name, heap in ("system_heap", run.system_heap), ("python_heap", run.python_heap):
            document[name] = vars(heap) | {"used": heap.used}
        print_json(document)
    else:
        _summarise(run, profile.title, chosen)
        if screen:
            say(f"Saved the screen in {screen}." if screens else "The script showed nothing on the screen.")
    if run.failed:
        raise click.exceptions.Exit(1)


def _is_package(path: Path) -> bool:
    return path.suffix.lower() == ".kfpkg"


def _packaged_firmware(paths: list[Path]) -> str | None:
    from firmware_sim.emulator.image import FirmwareImage

    return next((str(path) for path in filter(_is_package, paths) if FirmwareImage.in_package(path)), None)


def _summarise(run: "Run", board: str, firmware: Firmware) -> None:
    say()
    for finding in run.findings:
        place = f"{finding.file}, line {finding.line}" if finding.line else finding.file
        say(f"{place}: {finding.message}", colour="yellow")
    if run.events:
        say("Pins, buses and timers:")
        shown = run.events[:_EVENTS_SHOWN]
        lines = (f"line {event.line}" if event.line else "" for event in shown)
        table(
            (),
            [
                (f"{each.seconds:.3f} s", line, each.device, each.action)
                for each, line in zip(shown, lines, strict=True)
            ],
            "><<<",
        )
        if len(run.events) > len(shown):
            say(f"  and {len(run.events) - len(shown):,} more, which --json lists")
    setting = f"{'an emulated' if firmware.image else 'a simulated'} {board} with the {firmware.name} firmware"
    say(f"{_ENDINGS[run.ending]} after {run.frames:,} frame{'s' * (run.frames != 1)} on {setting}.", bold=True)
    table((), [row for row in _figures(run, firmware) if row[1]], "<<")


def _figures(run: "Run", firmware: Firmware) -> Iterator[tuple[str, str]]:
    estimated = "" if firmware.heap_measured else "; the total is an estimate"
    yield "Peak system heap", f"{run.system_heap}{estimated}" if run.system_heap.capacity else ""
    yield "Python heap at the end" if firmware.image else "Peak Python heap", str(run.python_heap)
    yield "Instructions a frame", f"{median(run.frame_instructions):,.0f}" if run.frame_instructions else ""
    yield "Estimated rate", f"{run.estimated_fps:.1f} fps" if run.estimated_fps else ""
