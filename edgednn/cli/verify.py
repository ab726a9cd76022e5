"""edgednn verify"""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from edgednn.analysis.figures import decibels
from edgednn.cli import options
from edgednn.cli.output import json_option, print_json, say, table, warn
from edgednn.errors import EdgeDNNError

if TYPE_CHECKING:
    from edgednn.analysis.verification import FileResult, Verification
    from edgednn.outputs.fidelity import Fidelity
    from edgednn.outputs.scoring import Scores

_CLASSES_SHOWN = 20
_CHANGES_SHOWN = 10
# By heading: the field of `Scores`, its format and its unit.
_SCORE_COLUMNS = {
    "top-1": ("top1", ".1f", "%"),
    "label accuracy": ("label_accuracy", ".1f", "%"),
    "mAP@0.5": ("mean_average_precision", ".3f"),
    "mask IoU": ("mask_iou", ".3f"),
    "AUC": ("auc", ".3f"),
    "point distance": ("point_distance", ".2f", " px"),
    "RMS error": ("rms_error", ".4g"),
}


@click.command("verify")
@options.model_argument
@options.scored_data_options
@options.labels_option
@options.target_option
@options.native_option
@click.option("--min-top1", type=click.FloatRange(0, 100), metavar="PERCENT", help="Fail below this top-1.")
@click.option("--max-drop", type=float, metavar="POINTS", help="Fail if top-1 or mAP is this far below float.")
@click.option("--min-agreement", type=click.FloatRange(0, 100), metavar="PERCENT", help="Fail below this agreement.")
@click.option("--min-sqnr", type=float, metavar="DB", help="Fail if an output's SQNR is lower.")
@click.option("--min-map", type=click.FloatRange(0, 1), metavar="0..1", help="Fail below this mAP@0.5.")
@json_option
def command(as_json: bool, **settings: Any) -> None:
    """Compare the compiled files with the float model, on your data.

    MODEL is a manifest, a compiled file or package beside one, or the source model; by default the one manifest in
    the current folder.
    """
    from edgednn.analysis.thresholds import Thresholds
    from edgednn.analysis.verification import verify

    thresholds = Thresholds(**{limit.name: settings.pop(limit.name) for limit in fields(Thresholds)})
    result = verify(**settings)
    failures = thresholds.failures(result)
    for warning in result.warnings:
        warn(warning)
    if as_json:
        print_json({**vars(result), "passed": not failures, "failures": failures})
    else:
        print_verification(result)
    if failures:
        raise EdgeDNNError("\n  ".join(("The model misses its thresholds:", *failures)))


def print_verification(result: "Verification") -> None:
    say(f"Float: {result.source}, run by {result.float_runtime}")
    say(f"Data:  {result.data}, {result.samples:,} sample{'s' * (result.samples != 1)}")
    _print_layers(result)
    print_classes(result)
    _print_errors(result)
    for file in result.files:
        _print_changes(file)
    _print_streams(result)
    print_summary(result)


def _print_streams(result: "Verification") -> None:
    played = {file.path.name: file.stream for file in result.files if file.stream}
    if not played:
        return
    hours = next(iter(played.values())).hours
    _heading("Played as streams" + (f", {hours * 60:.1f} minutes in all" if hours else ""))
    rows = (
        (
            name,
            s.events,
            s.misses,
            _cell(s.misses_per_hour, ".1f"),
            s.false_alarms,
            _cell(s.false_alarms_per_hour, ".1f"),
        )
        for name, s in played.items()
    )
    table(("", "events", "misses", "an hour", "false alarms", "an hour"), rows)


def print_summary(result: "Verification") -> None:
    """Several outputs get a row each. A column without figures is left out."""
    several = result.float_scores.outputs
    rows = [("float", _score_cells(None if several else result.float_scores))]
    rows += [(f"  {name}", _score_cells(scores)) for name, scores in several.items()]
    for file in result.files:
        cells, own = _score_cells(None if several else file.scores), file.scores.outputs.get
        if len(file.outputs) == 1:
            rows.append((file.path.name, cells | _fidelity_cells(file.outputs[0])))
        else:
            rows.append((file.path.name, cells))
            rows += [(f"  {each.name}", _score_cells(own(each.name)) | _fidelity_cells(each)) for each in file.outputs]
    rows = rows if several or any(rows[0][1].values()) else rows[1:]
    used = [heading for heading in rows[-1][1] if any(cells.get(heading) for _, cells in rows)]
    _heading("Result")
    table(("", *used), ((name, *(cells.get(heading, "") for heading in used)) for name, cells in rows))
    for file in result.files:
        for line in file.differences:
            say(f"{file.path.name}: {line}.")


def _score_cells(scores: "Scores | None") -> dict[str, str]:
    return {heading: _cell(getattr(scores, name, None), *style) for heading, (name, *style) in _SCORE_COLUMNS.items()}


def _fidelity_cells(output: "Fidelity") -> dict[str, str]:
    return {
        "agreement": _cell(output.agreement, ".1f", "%"),
        "SQNR": decibels(output.sqnr_db),
        "cosine": f"{output.cosine:.5f}",
        "largest error": f"{output.largest_error:.3g}",
    }


def _print_errors(result: "Verification") -> None:
    columns = [result.float_scores.rms_errors, *(file.scores.rms_errors for file in result.files)]
    if columns[0]:
        _heading("RMS error by value")
        rows = ((index, *(f"{error:.4g}" for error in row)) for index, row in enumerate(zip(*columns, strict=True)))
        table(("value", "float", *(file.format for file in result.files)), rows)


def print_classes(result: "Verification") -> None:
    columns = [result.float_scores.classes, *(file.scores.classes for file in result.files)]
    rows = list(zip(*columns, strict=True))
    detects = result.float_scores.accuracy is None
    title = "Average precision by class" if detects else "Top-1 by class"
    title = title if result.float_scores.label_accuracy is None else "Accuracy by label"
    if len(rows) > _CLASSES_SHOWN:
        losses = ((min(cell.score for cell in row[1:]) - row[0].score, row) for row in rows)
        worst = [row for loss, row in sorted(losses, key=lambda pair: pair[0]) if loss < 0][:_CLASSES_SHOWN]
        title, rows = f"{title}: the {len(worst)} of {len(rows):,} that lost most", worst
    if not rows:
        return
    style = (".3f", "") if detects else (".1f", "%")
    _heading(title)
    table(
        ("class", "objects" if detects else "samples", "float", *(file.format for file in result.files)),
        ((row[0].label, row[0].count, *(_cell(cell.score, *style) for cell in row)) for row in rows),
    )


def _print_changes(file: "FileResult") -> None:
    if not file.changed:
        return
    shown = file.changed[:_CHANGES_SHOWN]
    rest = f" (the first {len(shown)}; --json has all)" if len(shown) < len(file.changed) else ""
    _heading(f"{file.path.name} changed {len(file.changed):,} answer{'s' * (len(file.changed) != 1)}{rest}")
    rows = ((change.sample, change.truth or "?", change.float_answer, change.answer) for change in shown)
    table(("sample", "truth", "float", file.format), rows, "<<<<")


def _print_layers(result: "Verification") -> None:
    files, first = result.files, result.fused_from
    names: list[str] = []
    # The targets fold different layers, so each one's list is merged in after the last name that both have.
    for file in files:
        place = 0
        for layer in file.layers:
            if layer.name not in names:
                names.insert(place, layer.name)
            place = names.index(layer.name) + 1
    if not names:
        return
    columns = []
    for file in files:
        worst = file.steepest_drop
        columns.append(
            {layer.name: decibels(layer.sqnr_db) + (" <" if layer is worst else "  ") for layer in file.layers}
        )
    _heading("SQNR after each layer; < marks where most error enters")
    headings = ("layer", *(f"{file.format}  " for file in files))
    titles = {name: f"{first[name]} to {name}" if name in first else name for name in names}
    table(headings, ((title, *(column.get(name, "") for column in columns)) for name, title in titles.items()))


def _heading(text: str) -> None:
    say()
    say(text, bold=True)


def _cell(value: float | None, style: str, unit: str = "") -> str:
    return "" if value is None else f"{value:{style}}{unit}"
