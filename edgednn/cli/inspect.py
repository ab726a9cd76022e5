"""edgednn inspect"""

import string
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from edgednn.analysis.figures import count, dimensions, time_range
from edgednn.cli import options
from edgednn.cli.output import json_option, page_width, paragraph, print_json, say, table
from edgednn.errors import EdgeDNNError
from firmware_sim.units import byte_size

if TYPE_CHECKING:
    from edgednn.analysis.inspection import FileInspection, Inspection
    from edgednn.targets.verdict import Verdict

_WIDE_PAGE = 100
_COLUMN_WIDTH = 12
_COLOURS = {True: "green", False: "red", None: None}


@click.command("inspect")
@options.model_argument
@options.target_option
@options.board_or_image_options
@options.microcontroller_options
@options.input_kind_option
@options.input_size_option
@options.part_options
@options.anchors_option
@options.kmodel_version_option
@click.option("--overlap", is_flag=True, help="Plan the .tflite's arena as convert --overlap does.")
@json_option
def command(model: Path | None, as_json: bool, **settings: Any) -> None:
    """Show a model's layers, memory and time, and whether it fits.

    MODEL is a source model (untrained is fine, and no data is needed), a manifest, or anyone's .kmodel, .kfpkg or
    .tflite; by default the one manifest in the current folder. Nothing is written.
    """
    from edgednn.analysis.inspection import inspect

    result = inspect(model, **settings)
    if as_json:
        print_json(result)
    if not result.files:
        raise EdgeDNNError("\n".join(result.refusals.values()))
    if not as_json:
        print_inspection(result)


def print_inspection(result: "Inspection") -> None:
    takes = f"{dimensions(result.input_shape)} {result.input_noun}"
    size = f", {count(result.weights)} weights, {count(result.macs)} MACs" if result.macs and result.weights else ""
    say(f"{result.name}: {takes}{size}", bold=True)
    for file in result.files:
        say()
        origin = file.path or "trial compilation"
        say(f"{file.title}: {origin}, {file.format}, {byte_size(file.file_bytes)}", bold=True)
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
    paragraph(file.verdict.summary, bold=True, colour=_COLOURS[file.verdict.fits])
    for number, fix in enumerate(file.verdict.fixes):
        paragraph(f"  {'Or' if number and file.verdict.alternatives else 'Fix'}: {fix.advice}")
    paragraph(f"  Estimated time: {time_range(file.milliseconds)} ms {file.clock}.")
    if file.findings:
        paragraph(f"  The checker has {len(file.findings)} finding(s), listed above.", colour="yellow")


def _print_layers(file: "FileInspection") -> None:
    layers = file.layers
    reasons = dict.fromkeys(reason for layer in layers for reason in layer.reasons)
    marks = dict(zip(reasons, cycle(string.ascii_letters)))
    sizes = [
        {"weights": layer.weight_bytes, **layer.live_bytes} | ({"flash": layer.flash_bytes} if file.standalone else {})
        for layer in layers
    ]
    rows = [
        (
            layer.name,
            layer.unit if file.accelerated else layer.kind,
            dimensions(layer.shape),
            count(layer.macs) if layer.macs else "",
            *(byte_size(size) if size else "" for size in own.values()),
            time_range(layer.milliseconds),
            "!" * layer.costly + "".join(sorted(marks[reason] for reason in layer.reasons)),
        )
        for layer, own in zip(layers, sizes, strict=True)
    ]
    names = list(sizes[0]) if sizes else ["weights"]
    overall = ((max if layers and name in layers[0].live_bytes else sum)(own[name] for own in sizes) for name in names)
    macs = count(sum(layer.macs for layer in layers))
    total = ("total, or peak", "", "", macs, *map(byte_size, overall), time_range(file.milliseconds), "")
    headings = "layer", "on" if file.accelerated else "operator", "output", "MACs", *names, "est. ms", "notes"
    # A narrow terminal does without output, MACs and weights.
    wide = page_width() >= _WIDE_PAGE + _COLUMN_WIDTH * bool(file.standalone)
    shown = [(*row[:2], *row[2 if wide else 5 :]) for row in (headings, *rows, total)]
    table(shown[0], shown[1:], f"<<{'>' * (len(shown[0]) - 3)}<", fold=True)
    say()
    for line in file.legend:
        paragraph(f"  {line}")
    if costly := [layer for layer in layers if layer.costly]:
        shares = (f"{layer.name} ({layer.milliseconds.typical / file.milliseconds.typical:.0%})" for layer in costly)
        paragraph(f"  ! costly: {', '.join(shares)}", colour="yellow")
    for reason, mark in marks.items():
        paragraph(f"  {mark} {reason}")


def _print_budget(verdict: "Verdict") -> None:
    for account in verdict.budget:
        rows = [*account.items.items()] + [("total", account.used)] * (len(account.items) > 1)
        if account.capacity is not None:
            spare = account.capacity - account.used
            rows += [("available", account.capacity), ("spare" if spare >= 0 else "short by", abs(spare))]
        say()
        title = f"{account.name}, {verdict.firmware} firmware" if verdict.firmware else account.name
        table((f"{title:<33}", ""), ((name, byte_size(size)) for name, size in rows))
    if verdict.firmwares:
        say()
        table(
            ("Firmware", "verdict", "spare", "heap size from"),
            (
                (
                    each.name,
                    each.word,
                    byte_size(each.spare_bytes) if each.loads_format else "",
                    "its image" if each.published else "an estimate",
                )
                for each in verdict.firmwares
            ),
            "<<><",
        )


def _print_remarks(file: "FileInspection") -> None:
    remarks = [f"Note: {note}" for note in file.notes]
    if file.path and file.verdict.firmwares:
        loaders = file.verdict.loaders
        every = len(loaders) == len(file.verdict.firmwares)
        remarks.append(f"Firmwares that load a {file.format}: {'all' if every else ', '.join(loaders)}.")
        remarks += [f"Checker: {finding}" for finding in file.findings or ("nothing found.",)]
    if remarks:
        say()
    for remark in remarks:
        paragraph(f"  {remark}")
