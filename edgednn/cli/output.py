"""What the commands print with. Users' text passes through as text: never as markup or terminal escapes."""

import math
import os
import shlex
import shutil
import sys
import textwrap
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import PurePath

import click

from edgednn.progress import Advance
from edgednn.records import compact_json, to_plain

# Work that ends sooner shows no progress.
PATIENCE_SECONDS = 0.5
_PAGE_WIDTH = 100
_LEAST_PAGE_WIDTH = 60
_UNFOLDED_WIDTH = 4096
_JSON_PRINTED = "edgednn.json_printed"

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document instead of text.")

_CONTROLS = (*range(10), *range(11, 32), *range(127, 160), *range(0x202A, 0x202F), *range(0x2066, 0x206A))
_ESCAPES = {code: ascii(chr(code))[1:-1] for code in _CONTROLS}


def printable(text: str) -> str:
    """The text with escapes in place of control characters, and of those that the terminal cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.translate(_ESCAPES).encode(encoding, "backslashreplace").decode(encoding)


def say(text: str = "", *, bold: bool = False, colour: str | None = None) -> None:
    click.secho(printable(text), sys.stdout, bold=bold or None, fg=colour)


def page_width() -> int:
    """The columns that text is laid out for: fewer on a narrow terminal, and always the same in a file or pipe."""
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PAGE_WIDTH
    return max(min(columns, _PAGE_WIDTH), _LEAST_PAGE_WIDTH)


def paragraph(text: str, bold: bool = False, colour: str | None = None) -> None:
    """Like `say`, with each line folded under a hanging indent."""
    for line in printable(text).splitlines():
        hanging = " " * (len(line) - len(line.lstrip()) + 2)
        folded = textwrap.fill(line, page_width(), subsequent_indent=hanging, break_on_hyphens=False)
        say(folded, bold=bold, colour=colour)


def quoted(path: PurePath) -> str:
    """As it has to be typed in a command."""
    return f'"{path}"' if os.name == "nt" else shlex.quote(str(path))


def warn(text: str) -> None:
    """Goes to stderr, so it is safe beside --json."""
    click.secho(printable(f"Warning: {text}"), sys.stderr, fg="yellow")


def print_json(document: object) -> None:
    """Dataclasses, paths and arrays become plain JSON. So do NaN and infinity, as null."""
    click.echo(compact_json(to_plain(document, finite=True)))
    if context := click.get_current_context(silent=True):
        context.meta[_JSON_PRINTED] = True


def print_json_error(message: str) -> None:
    """The one document of a command that failed before it had printed its own."""
    if _JSON_PRINTED not in click.get_current_context().meta:
        print_json({"error": message})


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], align: str = "", fold: bool = False) -> None:
    """Print indented columns. `align` has "<" for each that is flush left; by default the first.

    Those fold to the page on a terminal or, with `fold`, anywhere. Otherwise a row stays one line, for other programs.
    """
    from rich.console import Console
    from rich.padding import Padding
    from rich.table import Column, Table
    from rich.text import Text

    lines = [[Text(printable(str(cell)).replace("\n", "\\n")) for cell in row] for row in (headings, *rows) if row]
    columns = (
        Column(overflow="fold") if side == "<" else Column(justify="right", no_wrap=True)
        for side in (align or "<").ljust(len(lines[0]) if lines else 0, ">")
    )
    width = page_width() if fold or sys.stdout.isatty() else _UNFOLDED_WIDTH
    grid, console = Table.grid(*columns, padding=(0, 2)), Console(width=width, color_system=None)
    for line in lines:
        grid.add_row(*line)
    with console.capture() as drawn:
        console.print(Padding(grid, (0, 0, 0, 2), expand=False))
    for number, text in enumerate(drawn.get().splitlines()):
        say(text.rstrip(), bold=number == 0 and bool(headings))


@contextmanager
def show_progress(description: str, total: int | None) -> Iterator[Advance]:
    """The display for `edgednn.progress`: a bar on a terminal's stderr, which goes when the work ends."""
    due = time.monotonic() + PATIENCE_SECONDS if sys.stderr.isatty() else math.inf
    unshown = 0
    bar: Advance | None = None

    def advance(steps: int) -> None:
        nonlocal unshown, bar
        unshown += steps
        if time.monotonic() >= due:
            bar = bar or shown.enter_context(_bar(description, total))
            bar(unshown)
            unshown = 0

    with ExitStack() as shown:
        # A failure may leave the generator that holds this task suspended. The bar still has to go before the message.
        if command := click.get_current_context(silent=True):
            command.call_on_close(shown.close)
        yield advance


@contextmanager
def _bar(description: str, total: int | None) -> Iterator[Advance]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
    )
    # rich takes over stdout to print above the bar, which is right only where both are the terminal.
    display = progress.Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()
    )
    with display:
        task = display.add_task(printable(description), total=total)
        yield lambda steps: display.advance(task, steps)
