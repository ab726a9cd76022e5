"""Which of a log's columns are readings, and what the others tell: the class, the recording and the rate."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from edgednn.data import tables
from edgednn.data.clocks import judge_clock
from edgednn.data.columns import Request
from edgednn.data.dataset import Columns
from edgednn.data.table_layout import TableLayout
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

SHORTEST = 8
# A model would learn these, and no device could give them.
_IDENTIFIER = re.compile(
    r"(?:user|subject|participant|person|device|session|experiment|trial|take|recording|series|sequence)"
    r"[\W_]*(?:id|no|nr|number|name)?|.+[\W_]id"
)
# As in "12:00:01.250 -> 0.98", "x:0.98" and "0.98;".
_READING_IN_TEXT = re.compile(r"(?:.*->|[a-zA-Z]\w*\s*[:=])\s*[-+]?[\d.]+|[-+]?\d*\.\d+[^\d.]+")
_TIME = re.compile(r"time|millis|micros|sec|^(?:t|ts|ms|us|s)\b")
_TIME_UNITS = {r"micros|(?<![a-z])us\b": 1e-6, r"millis|ms\b": 1e-3, r"sec|[\W_]s\b": 1.0}
# A step of the clock that is this many times the usual one is a pause.
_PAUSE = 5


@dataclass(frozen=True)
class LogColumns:
    layout: TableLayout
    readings: Sequence[int]
    # One column, or none.
    labels: Sequence[int]
    # Where one of these changes, another recording starts.
    identifiers: Sequence[int]
    names: Columns
    # Rows a second, if a column of times tells.
    rate: int | None


def choose_columns(path: Path, known: Columns, target: str | None) -> LogColumns:
    table = tables.open_table(path, Request(None, None, known, target, needs_answers=False), is_log=True)
    layout = table.layout

    @cache
    def first_values(column: int) -> Array:
        """Some thousands of rows tell a clock and its rate, and a whole column would grow with the log."""
        return tables.numbers_in(next(tables.row_chunks(path, layout)), [column], layout, path)[:, 0]

    # A log to run a model on needs no labels.
    known = Columns(known.features, tuple(filter(layout.find, known.answers)))
    named = {column for name in (*known.features, *known.answers, target) if name for column in layout.find(name)}
    free = [column for column in range(layout.width) if column not in named]
    clocks = [each for each in free if each in layout.numeric and judge_clock(layout, each, first_values)]
    identifiers = [each for each in free if layout.header and _IDENTIFIER.fullmatch(layout.keys[each])]

    def rest(columns: Sequence[int]) -> list[int]:
        return [column for column in columns if column not in clocks + identifiers]

    narrowed = replace(layout, numeric=rest(layout.numeric) or layout.numeric, textual=rest(layout.textual))
    table = replace(table, layout=narrowed, values=first_values, request=replace(table.request, columns=known))
    choice = table.choose()
    if not table.names_classes(choice.answers):
        # In a log, y is an axis.
        readings = choice.features if known.features and layout.header else sorted([*choice.features, *choice.answers])
        choice = replace(choice, features=readings, answers=[])
    lasting = [each for each in identifiers if len({row[each] for row in layout.preview[:SHORTEST]}) == 1]
    rate = _rate(layout, clocks, first_values)
    return LogColumns(layout, choice.features, choice.answers, lasting, table.names(choice), rate)


def refuse_readings_in_text(path: Path, layout: TableLayout) -> None:
    """They would be left out as text, or taken for classes."""
    for column in layout.textual:
        cells = [row[column] for row in layout.preview]
        if len(set(cells)) > 2 and all(map(_READING_IN_TEXT.fullmatch, cells)):
            raise EdgeDNNError(
                f"{path}: column {layout.column_name(column)} has text around its readings, as in {cells[0]!r:.40}. "
                "Keep only the numbers. In Arduino's serial monitor, switch the timestamps off."
            )


def _rate(layout: TableLayout, clocks: Sequence[int], values: Callable[[int], Array]) -> int | None:
    for column in clocks if layout.header else ():
        heading = layout.keys[column]
        if _TIME.search(heading) and (step := _usual_step(values(column))):
            stated = [unit for pattern, unit in _TIME_UNITS.items() if re.search(pattern, heading)]
            # A motion sensor gives from a few to a thousand rows a second, which tells the unit of a plain "time".
            unit = stated[0] if stated else 1000.0 ** -max(np.ceil(np.log(step * 1.01) / np.log(1000)), 0)
            return round(float(1 / (step * unit))) or None
    for column in layout.textual:
        if step := _usual_step(_seconds([row[column] for row in layout.preview])):
            return round(1 / step) or None
    return None


def _seconds(cells: Sequence[str]) -> Array:
    """Of times of day to a fraction of a second, which may follow a date. Other text gives none."""
    times = re.findall(r"(\d\d?):(\d\d):(\d\d\.\d+)", " ".join(cells).replace(",", "."))
    return np.asarray(np.array(times, float).reshape(-1, 3) @ (3600, 60, 1))


def _usual_step(times: Array) -> float | None:
    steps = np.diff(times)
    if not (steps > 0).any():
        return None
    return float(steps[(steps >= 0) & (steps <= _PAUSE * np.median(steps[steps > 0]))].mean())
