"""edgednn ops"""

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, paragraph, print_json, say, table


@click.command("ops")
@options.target_option
@click.option("--markdown", "as_markdown", is_flag=True, help="Print the manual's page of supported layers.")
@json_option
def command(target: str | None, as_markdown: bool, as_json: bool) -> None:
    """List the supported layers, and what each target does with them."""
    from edgednn.analysis.support import markdown, sections

    shown = sections(target)
    if as_json:
        print_json({"sections": shown})
    elif as_markdown:
        say(markdown())
    else:
        for section in shown:
            say(section.title, bold=True)
            table(section.headings, section.rows, "<" * len(section.headings), fold=True)
            for note in section.notes:
                paragraph(f"  - {note}")
            say()
        say("To check a model of your own: edgednn inspect MODEL")
