"""edgednn report"""

from pathlib import Path
from typing import Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, say, warn


@click.command("report")
@options.model_argument
@options.scored_data_options
@click.option(
    "-o", "--output", type=click.Path(path_type=Path), help="The page to write, or its folder.  [default: NAME.html]"
)
@options.labels_option
@options.target_option
@options.board_or_image_options
@options.microcontroller_options
@options.native_option
@json_option
def command(model: Path | None, as_json: bool, **settings: Any) -> None:
    """Write an HTML page on accuracy, memory and time.

    It holds what verify and inspect find, and works offline.

    MODEL is a manifest, a compiled file or package beside one, or the source model; by default the one manifest in
    the current folder.
    """
    from edgednn.analysis.report import report
    from edgednn.cli.inspect import print_verdict

    result = report(model, **settings)
    for warning in (*result.verification.warnings, *result.notes):
        warn(warning)
    if as_json:
        print_json(result)
        return
    for file in result.inspection.files:
        print_verdict(file)
    say(f"Wrote {result.path}. Open it in a browser.", bold=True)
