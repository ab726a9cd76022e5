"""edgednn inspect"""

import string
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.cli import options
from edgednn.cli.output import byte_size, json_option, page_width, paragraph, print_json, say, table
from edgednn.errors import EdgeDNNError

if TYPE_CHECKING:
    from edgednn.analysis.inspection import FileInspection, Inspection
    from edgednn.pipeline.fit import Verdict

_LEAST_NAME_WIDTH = 14
_OPERATOR_WIDTH = 17
# The columns that give way, in this order, on a narrow terminal.
_DISPENSABLE = ("operator", "MACs", "output", "weights")
_COLOURS = {True: "green", False: "red", None: None}


@click.command("inspect")
@click.argument("model", type=click.Path(path_type=Path))
@click.option("--target", type=click.Choice(["k210", "tflite"]), help="Show only this one.  [default: both]")
@options.board_options
@options.microcontroller_options
@click.option("--input-kind", type=click.Choice(["image", "features"]), help="[default: what the shape suggests]")
@options.input_size_option
@options.anchors_option
@options.kmodel_version_option
@click.option("--overlap", is_flag=True, help="Plan the .tflite's arena as convert --overlap does.")
@json_option
def command(model: Path, as_json: bool, **settings: Any) -> None:
    """Show a model's layers, memory and time, and whether it fits.

    MODEL is a source model (untrained is fine, and no data is needed), a manifest, or anyone's .kmodel, .kfpkg or
    .tflite. Nothing is written.
    """
    from edgednn.analysis.inspection import inspect

    result = inspect(model, **options.given(settings))
    if as_json:
        print_json(result)
    if not result.files:
        raise EdgeDNNError("\n".join(result.refusals.values()))
    if not as_json:
        print_inspection(result)


def print_inspection(result: "Inspection") -> None:
    from edgednn.analysis.figures import TARGET_NAMES, count, dimensions

    takes = f"{dimensions(result.input_shape)} {'images' if result.input_kind == 'image' else 'features'}"
    size = f", {count(result.weights)} weights, {count(result.macs)} MACs" if result.macs and result.weights else ""
    say(f"{result.name}: {takes}{size}", bold=True)
    for file in result.files:
        say()
        origin = file.path or "trial compilation"
        say(f"{TARGET_NAMES[file.target]}: {origin}, {file.format}, {byte_size(file.file_bytes)}", bold=True)
        _print_layers(file)
        _print_budget(file.verdict)
        _print_remarks(file)
    for refusal in result.refusals.values():
        say()
        paragraph(refusal, colour="red")
    for file in result.files:
        say()
        print_verdict(file)


def print_verdict(file: "FileInspection") -> None:
    from edgednn.analysis.figures import time_range

    paragraph(file.verdict.summary, bold=True, colour=_COLOURS[file.verdict.fits])
    for number, fix in enumerate(file.verdict.fixes):
        paragraph(f"  {'Or' if number and file.target == 'k210' else 'Fix'}: {fix.advice}")
    paragraph(f"  Estimated time: {time_range(file.milliseconds)} ms {file.clock}.")
    if file.findings:
        paragraph(f"  The checker has {len(file.findings)} finding(s), listed above.", colour="yellow")


def _print_layers(file: "FileInspection") -> None:
    from edgednn.analysis.figures import count, dimensions, kibibytes, time_range

    layers, on_k210 = file.layers, file.target == "k210"
    reasons = dict.fromkeys(reason for layer in layers for reason in layer.reasons)
    marks = dict(zip(reasons, cycle(string.ascii_letters)))
    memories = ("KPU", "main") if on_k210 else ("arena",)
    rows = [
        (
            layer.name,
            layer.unit if on_k210 else _shortened(layer.kind, _OPERATOR_WIDTH),
            dimensions(layer.shape),
            count(layer.macs) if layer.macs else "",
            *(kibibytes(size) if size else "" for size in (layer.weight_bytes, *layer.live_bytes.values())),
            time_range(layer.milliseconds),
            "!" * layer.costly + "".join(sorted(marks[reason] for reason in layer.reasons)),
        )
        for layer in layers
    ]
    weights = sum(layer.weight_bytes for layer in layers)
    peaks = map(max, zip(*(layer.live_bytes.values() for layer in layers), strict=True))
    macs = count(sum(layer.macs for layer in layers))
    total = ("total, or peak", "", "", macs, *map(kibibytes, (weights, *peaks)), time_range(file.milliseconds), "")
    headings = ("layer", "on" if on_k210 else "operator", "output", "MACs", "weights", *memories, "est. ms", "notes")
    _print_fitted(headings, [*rows, total])
    say()
    live = "Weights and live memory (KPU RAM, main memory)" if on_k210 else "Weights and live arena"
    paragraph(f"  {live} are in KiB.{' The KPU only convolves and pools.' * on_k210}")
    if on_k210 and not any(layer.results for layer in layers):
        paragraph("  Maps are channels x height x width, and MACs are those that the KPU performs.")
    if costly := [layer for layer in layers if layer.costly]:
        shares = (f"{layer.name} ({layer.milliseconds.typical / file.milliseconds.typical:.0%})" for layer in costly)
        paragraph(f"  ! costly: {', '.join(shares)}", colour="yellow")
    for reason, mark in marks.items():
        paragraph(f"  {mark} {reason}")


def _print_fitted(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Shorten the names, and then leave out columns, until the table fits the page."""
    columns = dict(zip(headings, zip(*rows, strict=True), strict=True))
    names = columns.pop("layer")

    def room() -> int:
        return page_width() - 2 - sum(2 + max(map(len, (heading, *cells))) for heading, cells in columns.items())

    for heading in _DISPENSABLE:
        if room() < _LEAST_NAME_WIDTH:
            columns.pop(heading, None)
    shortened = [_shortened(name, max(room(), _LEAST_NAME_WIDTH)) for name in names]
    align = "".join("<" if heading in ("on", "operator", "notes") else ">" for heading in columns)
    table(("layer", *columns), zip(shortened, *columns.values(), strict=True), f"<{align}")


def _print_budget(verdict: "Verdict") -> None:
    from edgednn.analysis.figures import kibibytes

    for account in verdict.budget:
        rows = [*account.items.items()] + [("total", account.used)] * (len(account.items) > 1)
        if account.capacity is not None:
            spare = account.capacity - account.used
            rows += [("available", account.capacity), ("spare" if spare >= 0 else "short by", abs(spare))]
        say()
        title = f"{account.name}, {verdict.firmware} firmware" if verdict.firmware else account.name
        table((f"{title:<33}", "    KiB"), ((name, kibibytes(size)) for name, size in rows))
    if verdict.firmwares:
        say()
        table(
            ("Firmware", "verdict", "spare KiB", "heap size from"),
            (
                (
                    each.name,
                    each.word,
                    kibibytes(each.spare_bytes) if each.loads_format else "",
                    "a boot log" if each.published else "an estimate",
                )
                for each in verdict.firmwares
            ),
            "<<><",
        )


def _print_remarks(file: "FileInspection") -> None:
    remarks = [f"Note: {note}" for note in file.notes]
    if file.path and file.target == "k210":
        loaders = [each.name for each in file.verdict.firmwares if each.loads_format]
        every = len(loaders) == len(file.verdict.firmwares)
        remarks.append(f"Firmwares that load a {file.format}: {'all' if every else ', '.join(loaders)}.")
        remarks += [f"Checker: {finding}" for finding in file.findings or ("nothing found.",)]
    if remarks:
        say()
    for remark in remarks:
        paragraph(f"  {remark}")


def _shortened(text: str, width: int) -> str:
    """Names tend to differ at both ends."""
    head = (width - 1) // 2
    return text if len(text) <= width else f"{text[:head]}~{text[head + 1 - width :]}"
