"""edgednn run"""

import atexit
import gc
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from edgednn.cli.options import anchors_option, labels_option
from edgednn.cli.output import json_option, print_json, say, table, warn

if TYPE_CHECKING:
    from edgednn.inference import CompiledModel
    from edgednn.inference.answers import Answer, Ranked
    from edgednn.inference.results import Result
    from edgednn.manifest import Target

_VALUES_SHOWN = 12
_BAR_WIDTH = 20


@click.command("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-m",
    "--model",
    "model_path",
    type=click.Path(path_type=Path),
    help="A manifest, .kmodel, .tflite or .kfpkg.  [default: the one manifest in the current folder]",
)
@click.option("--target", type=click.Choice(["k210", "tflite"]), help="Which file of a manifest.  [default: k210]")
@labels_option
@anchors_option
@click.option("--threshold", type=click.FloatRange(0, 1), help="The score that an object needs.  [default: 0.5]")
@click.option("--save", type=click.Path(path_type=Path), help="Draw the answers, into this image file or folder.")
@json_option
def command(
    inputs: tuple[Path, ...],
    model_path: Path | None,
    target: "Target | None",
    labels: Path | None,
    anchors: tuple[float, ...] | None,
    threshold: float | None,
    save: Path | None,
    as_json: bool,
) -> None:
    """Run a compiled model in the simulator.

    INPUT is an image, a folder of images, a .npy or .npz file, or a CSV table.
    """
    from edgednn.data import read_labels
    from edgednn.data.dataset import UnreadableImages
    from edgednn.inference import load
    from edgednn.inference.answers import DETECTION_THRESHOLD
    from edgednn.inference.results import open_inputs, results

    # Collecting every module's objects at exit takes longer than running a small model does.
    atexit.register(gc.freeze)
    model = load(model_path, target, read_labels(labels) if labels else (), anchors or ())
    datasets = open_inputs(inputs, model)
    for warning in (warning for dataset in datasets for warning in dataset.warnings):
        warn(warning)
    found = results(model, datasets, DETECTION_THRESHOLD if threshold is None else threshold)
    if save:
        from edgednn.inference.drawing import ImageWriter

        found = ImageWriter(save, datasets, model.input).saving(found)
    if not as_json:
        print_results(model, found, in_detail=sum(map(len, datasets)) == 1)
        if save:
            say(f"Saved to {save}")
        return
    entries: list[object] = []
    document = {"model": model.path, "format": model.layout.format, "manifest": model.manifest_path, "results": entries}
    try:
        for result in found:
            entries.append(_entry(result))
    except UnreadableImages as error:
        print_json(document | {"unreadable": error.problems})
        raise
    print_json(document)


def _entry(result: "Result") -> dict[str, object]:
    first = result.answers[0]
    label = first.top[0].label if first.top and first.kind != "yolo2" else None
    # A detector's raw grid is long, and means nothing undecoded.
    outputs = [
        {"name": answer.name, "kind": answer.kind, "objects": answer.top} if answer.kind == "yolo2" else answer
        for answer in result.answers
    ]
    return {"input": result.input, "label": label, "outputs": outputs}


def print_results(model: "CompiledModel", results: Iterable["Result"], in_detail: bool) -> None:
    """Name the model, then give each sample a line; `in_detail` adds the runners-up, or the objects."""
    source = "" if model.manifest_path else ", no manifest"
    say(f"Model: {model.path} ({model.layout.format}{source})")
    for result in results:
        for answer in result.answers:
            output = f" {answer.name}" if len(result.answers) > 1 else ""
            say(f"{result.input}{output}: {_headline(answer, bool(model.labels))}", bold=in_detail)
            if answer.top and (answer.kind == "yolo2" or (in_detail and (answer.kind != "values" or model.labels))):
                table((), (_row(ranked, answer) for ranked in answer.top), "<><")
    if not model.manifest_path and not model.anchors and len(model.outputs[0].shape) == 3:
        say("The output is a grid. If this is a YOLOv2 detector, add its --anchors and --labels.")


def _headline(answer: "Answer", has_labels: bool) -> str:
    if answer.kind == "yolo2":
        return f"{len(answer.top) or 'no'} object{'' if len(answer.top) == 1 else 's'}"
    if not answer.top:
        return _values(answer)
    best = answer.top[0]
    if answer.kind != "values":
        return f"{best.label if has_labels else f'class {best.label}'} ({best.score:.1%})"
    if has_labels:
        return f"{best.label} (raw value {best.score:.4g})"
    return f"{_values(answer)} (largest: index {best.index})"


def _values(answer: "Answer") -> str:
    values = answer.values
    if values.size <= _VALUES_SHOWN:
        return ", ".join(f"{value:.5g}" for value in values.ravel().tolist())
    return f"{'x'.join(map(str, values.shape))} values from {values.min():.5g} to {values.max():.5g}; --json has all"


def _row(ranked: "Ranked", answer: "Answer") -> tuple[str, str, str]:
    from edgednn.inference.answers import Found

    if answer.kind == "values":
        return ranked.label, f"{ranked.score:.4g}", ""
    if isinstance(ranked, Found):
        left, top, right, bottom = ranked.box
        return ranked.label, f"{ranked.score:.1%}", f"x {left:.0%} to {right:.0%}, y {top:.0%} to {bottom:.0%}"
    return (
        ranked.label,
        f"{ranked.score:.1%}",
        "#" * sum(step + 0.5 < ranked.score * _BAR_WIDTH for step in range(_BAR_WIDTH)),
    )
