"""edgednn convert"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, quoted, say, table
from firmware_sim.units import byte_size

if TYPE_CHECKING:
    from edgednn.inputs.image.input_range.decision import UnknownInputRange
    from edgednn.outputs.scoring import Scores
    from edgednn.pipeline.conversion import Build, BuiltFile

_ERRORS_SHOWN = 8


@click.command("convert")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--data", type=click.Path(path_type=Path), help="Samples to calibrate on: a folder, array or table.")
@options.output_dir_option()
@options.target_option
@options.preprocessing_options
@options.input_kind_option
@click.option(
    "--front-end",
    metavar="SETTINGS",
    help="How a model of sound makes its features: mlperf, or as in rate=16000,frame=400,hop=160,bands=40.",
)
@options.input_size_option
@options.part_options
@options.labels_option
@options.anchors_option
@options.kmodel_version_option
@options.board_options
@options.microcontroller_options
@click.option("--per-tensor-dense", is_flag=True, help="One scale per dense layer, also with --runtime reference.")
@click.option("--overlap", is_flag=True, help="A smaller arena that is safe with the reference kernels only.")
@json_option
def command(model: Path, as_json: bool, **settings: Any) -> None:
    """Compile a model to .kmodel and int8 .tflite.

    MODEL is a Keras .h5 or .keras file, a .tflite, an .onnx, or a SavedModel folder. A model that cannot fit a named
    board, firmware, RAM or flash size is refused.
    """
    from edgednn.inputs.image.input_range.decision import UnknownInputRange
    from edgednn.pipeline.conversion import convert

    try:
        build = convert(model, **settings)
    except UnknownInputRange as unknown:
        if as_json or not _on_terminal():
            raise
        build = convert(model, **settings | _ask_for_range(unknown, settings["bgr"]))
    if as_json:
        facts = {name: getattr(build.manifest, name) for name in ("input", "outputs", "labels")}
        print_json({**vars(build), "manifest": build.manifest_path, **facts})
    else:
        print_build(build)
        print_next_step(build)


def _on_terminal() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()


def _ask_for_range(unknown: "UnknownInputRange", bgr: bool) -> dict[str, Any]:
    say("Nothing in the model tells how its training scaled the pixels. The usual ways:")
    for number, line in enumerate(unknown.choices, 1):
        say(f"  {number}  {line}")
    chosen = [*unknown.choices.values()][click.prompt("Which was it", type=click.IntRange(1, len(unknown.choices))) - 1]
    return {"input_range": chosen.input_range, "mean": chosen.mean, "std": chosen.std, "bgr": bgr or chosen.bgr}


def print_build(build: "Build") -> None:
    say("\n".join(build.manifest.input.describe(build.evidence)))
    advice = "" if build.has_data else "; --data with real ones is more accurate"
    say(f"Calibration: {build.calibrated_on}{advice}")
    for name, scores in build.calibration_scores.by_output.items():
        if figure := _accuracy(scores):
            say(f"Float model{f', output {name}' if name else ''}: {figure} on {build.scored_samples} of your samples")
    table(
        ("File", "Format", "Size", "RAM", f"Against float, on {build.checked_on}"),
        (
            (file.path, file.format, byte_size(file.file_bytes), byte_size(file.ram_bytes), _summary(file, build))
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


def _summary(file: "BuiltFile", build: "Build") -> str:
    worst = min(file.fidelity, key=lambda output: output.sqnr_db)
    agreements = [output.agreement for output in file.fidelity if output.agreement is not None]
    agreement = f", same answer {min(agreements):.0f}%" if agreements else ""
    ours, theirs = file.scores.accuracy, build.float_scores.accuracy
    accuracy = "" if ours is None else f", right {ours:.0f}% (float {theirs:.0f}%)"
    return f"SQNR {worst.sqnr_db:.1f} dB{agreement}{accuracy}"


def _accuracy(scores: "Scores") -> str:
    if scores.top1 is not None:
        return f"top-1 accuracy {scores.top1:.1f}%"
    if scores.label_accuracy is not None:
        return f"accuracy {scores.label_accuracy:.1f}% over its labels"
    errors = scores.rms_errors[:_ERRORS_SHOWN] or [scores.rms_error]
    return "" if scores.rms_error is None else f"RMS error {', '.join(f'{error:.3g}' for error in errors)}"
