"""edgednn train"""

from pathlib import Path
from typing import Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json


@click.command("train")
@click.argument("source", metavar="(RECIPE.toml | DATA)", type=click.Path(path_type=Path))
@click.option("-o", "--output-dir", type=click.Path(path_type=Path), default=".", help="[default: the current folder]")
@click.option("--data", type=click.Path(path_type=Path), help="Use this data instead of the recipe's.")
@click.option("--epochs", type=click.IntRange(min=1), help="Train for at most this many passes over the data.")
@options.board_options
@click.option("--force", is_flag=True, help="Start afresh, replacing an earlier model or checkpoint of this name.")
@json_option
def command(source: Path, as_json: bool, **settings: Any) -> None:
    """Train a model in Keras, convert it and score it."""
    from edgednn.training.session import train

    print_json(train(source, **options.given(settings)))
