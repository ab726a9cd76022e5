"""edgednn inspect"""

from pathlib import Path
from typing import Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--target", type=click.Choice(["k210", "tflite"]), help="Show only this one.  [default: both]")
@options.board_options
@options.microcontroller_options
@json_option
def command(model: Path, as_json: bool, **settings: Any) -> None:
    """Show a model's layers, memory and time, and whether it fits."""
    from edgednn.analysis.inspection import inspect

    print_json(inspect(model, **options.given(settings)))
