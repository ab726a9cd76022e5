"""edgednn ops"""

import click

from edgednn.cli.output import json_option, print_json


@click.command("ops")
@json_option
def command(as_json: bool) -> None:
    """List the layers that can be read, and what each target does with them."""
    from edgednn.analysis.support import sections

    print_json(sections())
