"""edgednn capture"""

import shlex
from pathlib import Path
from typing import Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, say


@click.command("capture")
@click.argument("classes", metavar="CLASS...", nargs=-1, required=True)
@options.port_option
@click.option("-n", "--count", type=click.IntRange(1, 10_000), default=30, show_default=True, help="Images to take.")
@click.option(
    "-o", "--output-dir", type=click.Path(path_type=Path), default=".", help="Holds the class's folder.  [default: .]"
)
@click.option(
    "--sd", type=click.Path(file_okay=False, path_type=Path), help="Write a script to this card, for use without a PC."
)
@click.option("--button", type=click.IntRange(0, 47), metavar="PIN", help="That script's.  [default: the board's own]")
@options.board_or_image_options
@json_option
def command(
    classes: tuple[str, ...], port: str | None, count: int, output_dir: Path, as_json: bool, **settings: Any
) -> None:
    """Take training images with the board's camera.

    With --port, they go into the folder CLASS, such as photos/cup, numbered after the files that are there. With --sd,
    the board saves one to the card at each press of its button. The board's own scripts stay as they are.
    """
    card, button = settings.pop("sd"), settings.pop("button")
    if (port is None) == (card is None):
        raise click.UsageError("Give one of --port PORT and --sd DIR.")
    if port and len(classes) > 1:
        raise click.UsageError("With --port, give one class at a time. Put a name that has spaces in quotes.")
    from edgednn.deploy.capture import CARD_FOLDER, capture, write_card_script

    if port is None:
        script = write_card_script([Path(name).name for name in classes], card, button, **settings)
        holding = " Hold it for a second to change the class." * (len(classes) > 1)
        result: object = script
        lines = (
            f"Wrote {script.path}. Put the card in the board, and switch on.",
            f"Each press of the button on pin {script.button} saves an image.{holding}",
            f"Afterwards, delete that script, and: edgednn train {shlex.quote(str(card / CARD_FOLDER))}",
        )
    else:
        result = taken = capture(output_dir / classes[0], port, count, **settings)
        names = f": {taken.files[0].name} to {taken.files[-1].name}" if len(taken.files) > 1 else ""
        lines = (
            f"Saved {len(taken.files)} of {count} images in {taken.folder}{names}.",
            "Add more in other places and light, and the other classes.",
            f"Then: edgednn train {shlex.quote(str(taken.folder.parent))}",
        )
    if as_json:
        print_json(result)
    else:
        say("\n".join(lines))
