"""The command line: one thin command per library call, and the only place that prints.

Commands import the library inside their functions, so that each pays only for what it uses.
"""

import gc
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

import click

from edgednn import progress
from edgednn.cli.output import print_json_error, printable, show_progress
from edgednn.errors import INTERRUPTED, EdgeDNNError
from firmware_sim.errors import FirmwareError

COMMANDS = (
    "convert",
    "run",
    "verify",
    "inspect",
    "report",
    "sim",
    "deploy",
    "board",
    "export",
    "capture",
    "train",
    "demo",
    "ops",
)


class Commands(click.Group):
    """Finds each command in the module of its name, and turns explained failures into exit status 1."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return import_module(f"edgednn.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            if close := get_close_matches(args[0].lower(), COMMANDS, n=1):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {close[0]!r}?")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        # Importing makes many objects and no garbage; at the usual threshold, collecting takes 5% of a short command.
        gc.set_threshold(100_000)
        # Pillow's remarks on odd metadata and large images are for programmers.
        warnings.filterwarnings("ignore", module=r"PIL\.")
        installed = progress.display.set(show_progress)
        wants_json = "--json" in ctx.args
        try:
            with _explained():
                return super().invoke(ctx)
        except click.ClickException as failure:
            if wants_json:
                print_json_error(failure.format_message())
            raise
        finally:
            progress.display.reset(installed)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (EdgeDNNError, FirmwareError) as error:
        raise click.ClickException(printable(str(error))) from error
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough. click ends quietly.
        raise
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}." if error.filename else str(error)
        raise click.ClickException(printable(cause)) from error
    except MemoryError as error:
        raise click.ClickException("Out of memory. Close other programs, or try a smaller model.") from error
    except KeyboardInterrupt as error:
        raise click.ClickException(INTERRUPTED) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="edgednn")
def main() -> None:
    """Take a neural network from Keras to a microcontroller. Start with: edgednn demo"""
