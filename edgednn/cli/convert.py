"""edgednn convert"""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, quoted, say, table
from firmware_sim.units import byte_size

if TYPE_CHECKING:
    from edgednn.outputs.fidelity import Fidelity
    from edgednn.pipeline.conversion import Build


@click.command("convert")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Samples to calibrate on: a folder, array or table.")
@click.option(
    "-o",
    "--output-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    help="The folder to write to.  [default: the current folder]",
)
@options.target_option
@options.preprocessing_options
@options.input_kind_option
@options.input_size_option
@options.part_options
@options.labels_option
@options.anchors_option
@options.kmodel_version_option
@options.board_options
@options.microcontroller_options
@click.option("--per-tensor-dense", is_flag=True, help="One scale per dense layer, for older TFLite Micro runtimes.")
@click.option("--overlap", is_flag=True, help="A smaller arena that is safe with the reference kernels only.")
@json_option
def command(model: Path, as_json: bool, **settings: Any) -> None:
    """Compile a model to .kmodel and int8 .tflite.

    MODEL is a Keras .h5 or .keras file, a .tflite, an .onnx, or a SavedModel folder. A model that cannot fit a named
    board, firmware, RAM or flash size is refused.
    """
    from edgednn.pipeline.conversion import convert

    build = convert(model, **settings)
    if as_json:
        facts = {name: getattr(build.manifest, name) for name in ("input", "outputs", "labels")}
        print_json({**vars(build), "manifest": build.manifest_path, **facts})
    else:
        print_build(build)
        print_next_step(build)


def print_build(build: "Build") -> None:
    say("\n".join(build.manifest.input.describe(build.evidence)))
    advice = "" if build.has_data else "; --data with real ones is more accurate"
    say(f"Calibration: {build.calibrated_on}{advice}")
    table(
        ("File", "Format", "Size", "RAM", f"Against float, on {build.checked_on}"),
        (
            (file.path, file.format, byte_size(file.file_bytes), byte_size(file.ram_bytes), _summary(file.fidelity))
            for file in build.files
        ),
        "<<>><",
    )
    for note in build.notes:
        say(f"Note: {note}", colour="yellow")


def print_next_step(build: "Build") -> None:
    from edgednn.manifest import SUFFIX

    sample = build.manifest.input.placeholder
    alone = list(Path().glob(f"*{SUFFIX}")) == [build.manifest_path]
    say(f"Next: edgednn run {sample}{'' if alone else f' -m {quoted(build.manifest_path)}'}", bold=True)


def _summary(outputs: tuple["Fidelity", ...]) -> str:
    worst = min(outputs, key=lambda output: output.sqnr_db)
    agreement = "" if outputs[0].agreement is None else f", same answer {outputs[0].agreement:.0f}%"
    return f"SQNR {worst.sqnr_db:.1f} dB{agreement}"
