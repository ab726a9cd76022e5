"""edgednn export"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.analysis.figures import count, time_range
from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, say, table, warn
from firmware_sim.units import byte_size

if TYPE_CHECKING:
    from edgednn.deploy.c_export.sources import Export
    from edgednn.deploy.standalone.export import StandaloneExport

_NEXT_STEPS = {
    "arduino": "In the Arduino IDE choose Sketch > Include Library > Add .ZIP Library, then File > Examples > {name}.",
    "esp-idf": "Copy the folder {name} into your project's components, or run idf.py build in {name}/examples/run.",
}


@click.command("export")
@options.model_argument
@options.output_dir_option()
@click.option("--name", help="What the C names start with.  [default: the model's name]")
@options.labels_option
@options.runtime_option
@click.option("--data", type=click.Path(path_type=Path), help="Copy a few of these samples into the self-test.")
@click.option("--standalone", is_flag=True, help="Write the network as plain C, which needs no TFLite Micro.")
@click.option(
    "--package",
    type=click.Choice(list(_NEXT_STEPS)),
    help="Write stand-alone C as an Arduino library zip or an ESP-IDF component, with an example.",
)
@options.anchors_option
@json_option
def command(as_json: bool, **settings: Any) -> None:
    """Write C sources: for TFLite Micro, or stand-alone.

    MODEL is a manifest or any int8 .tflite; by default the one manifest in the current folder. For TFLite Micro, the
    header has the arena size, the operators to register, scales and zero points, labels and a self-test. With
    --standalone the two files are all that your firmware needs, and are faster and smaller.
    """
    from edgednn.deploy.exporting import export
    from edgednn.deploy.standalone.export import StandaloneExport

    result = export(**settings)
    for note in result.notes:
        warn(note)
    if not isinstance(result, StandaloneExport) and result.reference_kernels_only:
        warn("This model's memory plan overlaps tensors: build TFLite Micro with its reference kernels only.")
    if as_json:
        print_json(result)
    elif isinstance(result, StandaloneExport):
        _show_standalone(result)
    else:
        _show_for_micro(result)


def _show_standalone(result: "StandaloneExport") -> None:
    from edgednn.targets.micro import MICRO

    say(f"Exported {result.model} to {' and '.join(str(path) for path in result.files[:2])}", bold=True)
    time = f"{time_range(result.milliseconds)} ms {MICRO.clock}" + ", plus the front end" * result.has_front_end
    rows = [
        ("RAM", f"{byte_size(result.buffer_bytes)} in one static buffer; about {byte_size(result.ram_bytes)} in all"),
        ("Flash", f"about {byte_size(result.flash_bytes)}"),
        ("Time", f"about {count(result.instructions)} instructions, {time}"),
    ]
    table((), rows, "<<")
    plain = "Add both files to your firmware, and compile with -O2. {name}.h describes the functions."
    say((_NEXT_STEPS[result.package] if result.package else plain).format(name=result.prefix))


def _show_for_micro(result: "Export") -> None:
    say(f"Exported {result.model} to {result.header} and {result.source}", bold=True)
    arena = f"{byte_size(result.activation_bytes)} of activations; the rest is scratch, records and a margin"
    rows = [
        ("Flash", byte_size(result.model_bytes)),
        ("Arena", f"{byte_size(result.arena_bytes)} for --runtime {result.runtime} ({arena})"),
        *(("", f"{byte_size(size)} with {kernels}") for kernels, size in result.arena_bytes_with.items()),
        ("Operators", ", ".join(result.operators)),
        ("Self-test", f"{result.test_vectors} vectors" if result.test_vectors else "none"),
    ]
    table((), rows, "<<")
    say(f"Add both files to your firmware. The top of {result.header.name} shows how to start the interpreter.")
