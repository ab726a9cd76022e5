"""edgednn report"""

from pathlib import Path
from typing import Any

import click

from edgednn.cli import options


@click.command("report")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--data", required=True, type=click.Path(path_type=Path), help="Pictures, arrays or a table.")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: NAME.html]")
@options.board_options
@options.microcontroller_options
def command(model: Path, **settings: Any) -> None:
    """Write what verify and inspect find as one HTML page."""
    from edgednn.analysis.report import report

    report(model, **options.given(settings))
