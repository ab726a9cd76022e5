"""edgednn ops"""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import click

from edgednn.cli.output import json_option, page_width, paragraph, print_json, say, table


@click.command("ops")
@click.option("--target", type=click.Choice(["k210", "tflite"]), help="Show only this target's tables.")
@click.option("--markdown", "as_markdown", is_flag=True, help="Print the manual's page of supported layers.")
@json_option
def command(target: str | None, as_markdown: bool, as_json: bool) -> None:
    """List the supported layers, and what each target does with them."""
    from edgednn.analysis.support import markdown, sections

    shown = [section for section in sections() if target in (None, section.topic)]
    if as_json:
        print_json({"sections": shown})
    elif as_markdown:
        say(markdown())
    else:
        for section in shown:
            say(section.title, bold=True)
            table(section.headings, _wrapped([section.headings, *section.rows]), "<" * len(section.headings))
            for note in section.notes:
                paragraph(f"  - {note}")
            say()
        say("To check a model of your own: edgednn inspect MODEL")


def _wrapped(lines: Sequence[Sequence[str]]) -> Iterator[Sequence[str]]:
    """The rows under the headings, with the widest columns folded until the table fits the terminal."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    while sum(widths) + 2 * len(widths) > page_width():
        widths[widths.index(max(widths))] -= 1
    for row in lines[1:]:
        cells = (textwrap.wrap(cell, width, break_on_hyphens=False) for cell, width in zip(row, widths, strict=True))
        yield from zip_longest(*cells, fillvalue="")
