"""edgednn deploy"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, say, table, warn
from firmware_sim.units import byte_size

if TYPE_CHECKING:
    from edgednn.deploy.deployment import Deployment


@click.command("deploy")
@options.model_argument
@options.port_option
@click.option("--sd", type=click.Path(file_okay=False, path_type=Path), help="Write to the SD card at this folder.")
@click.option(
    "--kfpkg", type=click.Path(dir_okay=False, path_type=Path), help="Write a flash package, and the script beside it."
)
@options.board_or_image_options
@click.option(
    "--address",
    metavar="ADDR",
    callback=options.parsed_by(lambda text: int(text, 0), "0x300000"),
    help="The model's place in flash.  [default: 0x300000, or on a board the first free place from there]",
)
@click.option("--screen/--no-screen", default=True, help="Use the board's screen, if it has one.  [default: screen]")
@options.labels_option
@options.anchors_option
@click.option("--self-test", is_flag=True, help="Have the board run a known input, and compare with the simulator.")
@click.option("--dry-run", is_flag=True, help="Show the plan and write nothing.")
@json_option
def command(model: Path | None, as_json: bool, **settings: Any) -> None:
    """Put a model and its script on a K210 board.

    MODEL is a manifest or a .kmodel; by default the one manifest in the current folder. The script is generated and
    tried first in the simulator, or in the image given as --firmware FILE.bin. Whatever it replaces is saved. Board
    and firmware are by default those given to convert.
    """
    destinations = [name for name in ("port", "sd", "kfpkg") if settings[name] is not None]
    if len(destinations) > 1 or not (destinations or sys.stdin.isatty()):
        raise click.UsageError("Give one of --port PORT, --sd DIR and --kfpkg FILE.")
    from edgednn.deploy.deployment import deploy

    if not destinations:
        settings["port"] = _confirmed_port(settings["board"])
    announce = (lambda plan: None) if as_json else _print_plan
    result = deploy(model, announce=announce, **settings)
    if as_json:
        print_json(result)
    else:
        say(result.outcome, bold=True)
        for line in (*result.next_steps, *result.console):
            say(line)
    if result.self_test == "different":
        raise click.exceptions.Exit(1)


def _confirmed_port(board: str | None) -> str:
    """A bridge's id does not prove that a K210 is behind it, so only the user can choose."""
    from edgednn.deploy.link.ports import likely_ports

    for port, description in likely_ports(board).items():
        if click.confirm(f"Is the board at {port} ({description})? It will be reset and written to", err=True):
            return port
    raise click.UsageError("No board was chosen. Give one of --port PORT, --sd DIR and --kfpkg FILE.")


def _print_plan(plan: "Deployment") -> None:
    say(f"Plan for {plan.model} on a {plan.board} with the {plan.firmware} firmware", bold=True)
    table((), [(step.action, step.place, byte_size(step.size)) for step in plan.steps], "<<>")
    say(f"The script ran in {'that image, with the KPU simulated' if plan.emulated else 'the simulator'}:")
    rate = [("Estimated rate", f"{plan.estimated_fps:.1f} fps")] if plan.estimated_fps else []
    work = [("Instructions a frame", f"{plan.frame_instructions:,}")] if plan.frame_instructions else []
    words = [("Last line printed", line) for line in plan.rehearsal[-1:]]
    table((), [("System heap", plan.system_heap), ("Python heap", plan.python_heap), *work, *rate, *words], "<<")
    for note in plan.notes:
        warn(note)
