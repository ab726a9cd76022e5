"""edgednn board"""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import click

from edgednn.cli.options import board_or_image_options, camera_option, card_option
from edgednn.cli.output import printable, say
from edgednn.errors import EdgeDNNError
from firmware_sim.board.faults import Fault


@click.command("board")
@camera_option
@card_option
@board_or_image_options
@click.option(
    "--fault",
    "faults",
    type=click.Choice([fault.value for fault in Fault]),
    metavar="NAME",
    multiple=True,
    help=f"Make something go wrong: {', '.join(Fault)}.",
)
def command(camera: Path | None, sd: Path | None, board: str | None, firmware: str | None, faults: list[str]) -> None:
    """Start a simulated board on a serial port.

    deploy --port, kflash's protocol and mpremote work on it as on a real one. Its flash lasts until Ctrl-C. With
    --firmware FILE.bin it runs that image. Otherwise scripts sent to it run with your rights, like any Python script.
    """
    if os.name != "posix":
        raise EdgeDNNError("The simulated board needs a pseudo-terminal, as on Linux or macOS. Use edgednn sim.")
    from edgednn.data.frames import read_frames
    from edgednn.targets.k210.footprint import board_and_firmware
    from firmware_sim.board.stand_in import StandIn
    from firmware_sim.maixpy.hardware import Hardware

    hardware = Hardware(*board_and_firmware(board, firmware), card=sd)
    hardware.pictures = read_frames(camera) if camera else ()
    hardware.console = lambda text: click.echo(printable(text), nl=False)
    with suppress(KeyboardInterrupt), StandIn(hardware, list(map(Fault, faults))) as stand_in:
        say(f"A simulated {hardware.board.title} is at {stand_in.port}. Ctrl-C switches it off.", bold=True)
        given = ("board", board), ("firmware", firmware)
        chosen = "".join(f" --{name} {shlex.quote(value)}" for name, value in given if value)
        say(f"In another terminal: edgednn deploy --port {stand_in.port}{chosen}")
        stand_in.wait()
    say("The board is off.")
