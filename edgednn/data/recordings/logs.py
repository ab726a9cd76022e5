"""Sensor logs: CSV tables with a row for each time step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgednn import limits
from edgednn.data import tables
from edgednn.data.dataset import Columns
from edgednn.data.labels import folded
from edgednn.data.recordings.log_columns import SHORTEST, choose_columns, refuse_readings_in_text
from edgednn.data.recordings.tracks import Recording, Spool, Track
from firmware_sim.kernels import Array

_ROWS_LOOKED_AT = 2**14
_LONGEST_CAPTURE = 1024
_FEWEST_CAPTURES = 5
# Where captures meet, the readings jump further than in this share of all steps, nearly every time.
_RARE_JUMP, _NEARLY_ALL = 0.7, 0.9
_MOST_CHANCE = 1e-7
# A log keeps each label for this many rows, and half of its columns follow their own past this closely.
STEADY_ROWS, _LAGS, _CORRELATION = 64, 8, 0.4


@dataclass(frozen=True)
class Log:
    recordings: Sequence[Recording]
    columns: Columns
    # Rows a second, if a column of times tells.
    rate: int | None


def read_log(path: Path, columns: Columns, target: str | None, spool: Spool) -> Log:
    """A recording ends where the label or an identifier changes, at an empty line, or with each of many captures."""
    changes: list[tuple[int, str]] = []
    gaps: list[int] = []

    def blocks() -> Iterator[Array]:
        count, line, previous = 0, 0, None
        for chunk in tables.row_chunks(path, layout):
            steps = np.diff([line or chunk[0][0], *(number for number, _ in chunk)])
            # Some programs leave an empty line after every row.
            gaps.extend(count + np.flatnonzero(steps > max(np.median(steps), 1)))
            labels = tables.answers_in(chunk, chosen.labels, layout, path) if chosen.labels else np.full(len(chunk), "")
            marks = np.column_stack([labels, [[cells[each] for each in chosen.identifiers] for _, cells in chunk]])
            for row in (0, *np.flatnonzero((marks[1:] != marks[:-1]).any(axis=1)) + 1):
                if (mark := [folded(str(cell)) for cell in marks[row]]) != previous:
                    changes.append((count + row, str(labels[row]).removesuffix(".0")))
                previous = mark
            count, line = count + len(chunk), chunk[-1][0]
            yield tables.numbers_in(chunk, chosen.readings, layout, path, limits.MAGNITUDE)

    with tables.reading(path):
        chosen = choose_columns(path, columns, target)
        layout = chosen.layout
        if not (columns.features and layout.header):
            refuse_readings_in_text(path, layout)
        track = spool.add(str(path), blocks(), is_sound=False)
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
    return Log(recordings, chosen.names, chosen.rate)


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
        chosen = choose_columns(path, columns, target)
        if not chosen.labels:
            return False
        chunk = next(tables.row_chunks(path, chosen.layout))
        labels = tables.answers_in(chunk, chosen.labels, chosen.layout, path)
        values = tables.numbers_in(chunk, chosen.readings, chosen.layout, path, limits.MAGNITUDE)
    runs = np.split(values, np.flatnonzero(labels[1:] != labels[:-1]) + 1)
    if np.median([len(run) for run in runs]) < STEADY_ROWS:
        return False
    centred = np.concatenate([run - run.mean(axis=0) for run in runs])
    products = [np.abs((centred[lag:] * centred[:-lag]).sum(axis=0)) for lag in range(1, _LAGS + 1)]
    return bool(np.mean(np.max(products, axis=0) > _CORRELATION * np.square(centred).sum(axis=0)) > 0.5)
