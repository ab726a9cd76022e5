"""edgednn run"""

import atexit
import gc
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, printable, say, warn

if TYPE_CHECKING:
    from edgednn.inference.model import CompiledModel
    from edgednn.inference.results import Result


@click.command("run")
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option(
    "-m",
    "--model",
    "path",
    type=click.Path(path_type=Path),
    help="A manifest, .kmodel, .tflite or .kfpkg.  [default: the one manifest in the current folder]",
)
@options.target_option
@options.labels_option
@options.anchors_option
@click.option("--threshold", type=click.FloatRange(0, 1), help="The score that an object needs.  [default: 0.5]")
@click.option("--save", type=click.Path(path_type=Path), help="Draw the answers, into this image file or folder.")
@json_option
def command(
    inputs: tuple[Path, ...], threshold: float | None, save: Path | None, as_json: bool, **settings: Any
) -> None:
    """Run a compiled model in the simulator.

    INPUT is an image, a folder of images, a .npy or .npz file, or a CSV table; or for a model of sound or motion,
    recordings or a folder of them.
    """
    from edgednn.data.dataset import UnreadableImages
    from edgednn.inference.loading import load
    from edgednn.inference.results import open_inputs, results
    from edgednn.outputs.answers import DETECTION_THRESHOLD

    # Collecting every module's objects at exit takes longer than running a small model does.
    atexit.register(gc.freeze)
    model = load(**settings)
    datasets = open_inputs(inputs, model)
    for warning in (warning for dataset in datasets for warning in dataset.warnings):
        warn(warning)
    found = results(model, datasets, DETECTION_THRESHOLD if threshold is None else threshold)
    if save:
        from edgednn.inference.drawing import ImageWriter

        found = ImageWriter(save, datasets, model.input).saving(found, warn)
    if not as_json:
        print_results(model, found, in_detail=sum(map(len, datasets)) == 1)
        if save:
            say(f"Saved to {save}")
        return
    entries: list[object] = []
    document = {"model": model.path, "format": model.layout.format, "manifest": model.manifest_path, "results": entries}
    try:
        for result in found:
            outputs = [output.to_json(answer) for output, answer in result.answers]
            events = {} if result.events is None else {"events": result.events}
            entries.append({"input": result.input, "label": result.label, "outputs": outputs, **events})
    except UnreadableImages as error:
        print_json(document | {"unreadable": error.problems})
        raise
    print_json(document)


def print_results(model: "CompiledModel", results: Iterable["Result"], in_detail: bool) -> None:
    """Name the model, then give each sample a line; `in_detail` adds the runners-up, or the objects."""
    # Importing rich's tables would take a tenth of this command's time.
    from rich.cells import cell_len, set_cell_size

    source = "" if model.manifest_path else ", no manifest"
    say(f"Model: {model.path} ({model.layout.format}{source})")
    for result in results:
        for output, answer in result.answers:
            say(result.headline(output, answer), bold=in_detail)
            rows = [
                (printable(label).replace("\n", "\\n"), rest)
                for label, rest in output.details(answer, result.labelled, in_detail and not result.events)
            ]
            width = max((cell_len(label) for label, _ in rows), default=0)
            for label, rest in rows:
                say(f"  {set_cell_size(label, width)} {rest}".rstrip())
        for event in result.events or ():
            windowing = model.input.windowing
            times = "{:.2f} s to {:.2f} s" if windowing and windowing.rate else "rows {:.0f} to {:.0f}"
            say(f"  {times.format(event.start, event.end)}: {event.label} ({event.score:.2f})")
        if result.events is not None and not result.events:
            say("  no events")
    if model.may_need_anchors:
        say("The output is a grid. If this is a YOLOv2 detector, add its --anchors and --labels.")
