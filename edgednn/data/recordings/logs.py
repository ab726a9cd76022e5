"""Sensor logs: CSV tables with a row for each time step."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgednn.data import tables
from edgednn.data.clocks import Clock, judge_clock
from edgednn.data.columns import Request, Table
from edgednn.data.dataset import Columns
from edgednn.data.labels import folded
from edgednn.data.recordings.tracks import Recording, Spool, Track
from firmware_sim.kernels import Array

SHORTEST = 8
_ROWS_LOOKED_AT = 2**14
_LONGEST_CAPTURE = 1024
_FEWEST_CAPTURES = 5
# Where captures meet, the readings jump further than in this share of all steps, nearly every time.
_RARE_JUMP, _NEARLY_ALL = 0.7, 0.9
_MOST_CHANCE = 1e-7
# A log keeps each label for this many rows, and half of its columns follow their own past this closely.
_STEADY_ROWS, _LAGS, _CORRELATION = 64, 8, 0.4
# A step of the clock that is this many times the usual one is a pause.
_PAUSE = 5
_TIME_UNITS = {r"micros|(?<![a-z])us\b": 1e-6, r"millis|ms\b": 1e-3, r"sec|[\W_]s\b": 1.0}


@dataclass(frozen=True)
class Log:
    recordings: Sequence[Recording]
    columns: Columns
    # Rows a second, if a column of times tells.
    rate: int | None


def read_log(path: Path, columns: Columns, target: str | None, spool: Spool) -> Log:
    """A recording ends where the label changes, at an empty line, or where one of many equal captures does."""
    with tables.reading(path):
        table = tables.open_table(path, Request(None, None, columns, target, needs_answers=False))
        layout, choice = table.layout, table.choose()
        features, answers = list(choice.features), list(choice.answers)
        if target is None and not columns.answers and not table.names_classes(answers):
            # In a log, y is an axis.
            features, answers = features if columns.features and layout.header else sorted(features + answers), []
        changes: list[tuple[int, str]] = []
        gaps: list[int] = []

        def blocks() -> Iterator[Array]:
            count, line = 0, 0
            for chunk in tables.row_chunks(path, layout):
                steps = np.diff([line or chunk[0][0], *(number for number, _ in chunk)])
                # Some programs leave an empty line after every row.
                gaps.extend(count + np.flatnonzero(steps > max(np.median(steps), 1)))
                labels = tables.answers_in(chunk, answers, layout, path) if answers else np.zeros(1)
                for row in (0, *np.flatnonzero(labels[1:] != labels[:-1]) + 1):
                    label = str(labels[row]).removesuffix(".0") if answers else ""
                    changes.extend(
                        [(count + row, label)] if not changes or folded(changes[-1][1]) != folded(label) else []
                    )
                count, line = count + len(chunk), chunk[-1][0]
                yield tables.numbers_in(chunk, features, layout, path)

        track = spool.add(str(path), blocks(), is_sound=False)
        rate = _rate(table, [column for column in layout.numeric if column not in features + answers])
    starts = np.array([row for row, _ in changes])
    # An empty line here and there, as a serial monitor leaves them, parts no captures.
    regular = len(gaps) >= 2 and np.diff([0, *gaps, track.length]).mean() >= SHORTEST
    seams = _capture_starts(track, starts) or (gaps if regular else ())
    bounds = sorted(map(int, {*starts, *seams, track.length}))
    recordings = [
        Recording(
            f"{path}, rows {a + 1}-{b}", track, a, b - a, changes[np.searchsorted(starts, a, "right") - 1][1] or None
        )
        for a, b in pairwise(bounds)
    ]
    if len(recordings) == 1:
        recordings = [replace(recordings[0], name=str(path))]
    return Log(recordings, table.names(replace(choice, features=features, answers=answers)), rate)


def _rate(table: Table, others: Sequence[int]) -> int | None:
    layout = table.layout
    for column in others if layout.header else ():
        heading, steps = layout.keys[column], np.diff(layout.previewed(column))
        timed = re.search(r"time|millis|micros|sec|^(?:t|ts|ms|us|s)\b", heading)
        if not (timed and (steps > 0).any() and judge_clock(layout, column, layout.previewed) > Clock.POSSIBLE):
            continue
        step = steps[(steps >= 0) & (steps <= _PAUSE * np.median(steps[steps > 0]))].mean()
        stated = [unit for pattern, unit in _TIME_UNITS.items() if re.search(pattern, heading)]
        # A motion sensor gives from a few to a thousand rows a second, which tells the unit of a plain "time".
        unit = stated[0] if stated else 1000.0 ** -max(np.ceil(np.log(step * 1.01) / np.log(1000)), 0)
        return round(float(1 / (step * unit))) or None
    return None


def _capture_starts(track: Track, label_starts: Array) -> range:
    """A sketch that records a fixed number of rows at each trigger leaves only jumps between its captures."""
    samples = Recording.of(track).read(0, min(track.length, _ROWS_LOOKED_AT))
    if len(samples) < SHORTEST * _FEWEST_CAPTURES:
        return range(0)
    jumps = (np.abs(np.diff(samples, axis=0)) / (samples.std(axis=0) + 1e-30)).mean(axis=1)
    # A start is also abrupt: a gesture's own jumps follow others.
    rare = (jumps > np.quantile(jumps, _RARE_JUMP)) & (jumps > 2 * np.roll(jumps, 1))
    for period in range(2 * SHORTEST, min(_LONGEST_CAPTURE, len(samples) // _FEWEST_CAPTURES) + 1):
        if not (track.length % period or (label_starts % period).any()):
            seams = rare[period - 1 :: period]
            if seams.mean() >= _NEARLY_ALL and rare.mean() ** seams.sum() < _MOST_CHANCE:
                return range(0, track.length, period)
    return range(0)


def is_time_series(path: Path, columns: Columns, target: str | None) -> bool:
    """Whether a labelled table's rows are time steps, and not samples that happen to be sorted by class."""
    with tables.reading(path):
        table = tables.open_table(path, Request(None, None, columns, target, needs_answers=False))
        choice = table.choose()
        if not table.names_classes(choice.answers):
            return False
        chunk = next(tables.row_chunks(path, table.layout))
        labels = tables.answers_in(chunk, choice.answers, table.layout, path)
        values = tables.numbers_in(chunk, choice.features, table.layout, path)
    runs = np.split(values, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    if np.median([len(run) for run in runs]) < _STEADY_ROWS:
        return False
    centred = np.concatenate([run - run.mean(axis=0) for run in runs])
    products = [np.abs((centred[lag:] * centred[:-lag]).sum(axis=0)) for lag in range(1, _LAGS + 1)]
    return bool(np.mean(np.max(products, axis=0) > _CORRELATION * np.square(centred).sum(axis=0)) > 0.5)
