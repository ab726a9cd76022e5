"""edgednn export"""

from pathlib import Path
from typing import Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, say, table, warn
from firmware_sim.units import byte_size


@click.command("export")
@options.model_argument
@click.option(
    "-o",
    "--output-dir",
    default=".",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where to write.  [default: the current folder]",
)
@click.option("--name", help="What the C names start with.  [default: the model's name]")
@options.labels_option
@json_option
def command(as_json: bool, **settings: Any) -> None:
    """Write C sources for TFLite Micro.

    MODEL is a manifest or any int8 .tflite; by default the one manifest in the current folder. The header has the
    arena size, the operators to register, scales and zero points, labels and a test vector.
    """
    from edgednn.deploy.c_export import export

    result = export(**settings)
    for note in result.notes:
        warn(note)
    if result.reference_kernels_only:
        warn("This model's memory plan overlaps tensors: build TFLite Micro with its reference kernels only.")
    if as_json:
        print_json(result)
        return
    say(f"Exported {result.model} to {result.header} and {result.source}", bold=True)
    arena = f"{byte_size(result.activation_bytes)} of activations, exact; the rest estimated, with a margin"
    rows = [
        ("Flash", byte_size(result.model_bytes)),
        ("Arena", f"{byte_size(result.arena_bytes)} ({arena})"),
        ("Operators", ", ".join(result.operators)),
    ]
    table((), rows, "<<")
    say(f"Add both files to your firmware. The top of {result.header.name} shows how to start the interpreter.")
