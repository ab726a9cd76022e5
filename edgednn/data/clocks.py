"""Telling whether a table's column only times or counts its rows."""

import re
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from edgednn.data.table_layout import TableLayout
from firmware_sim.kernels import Array

# These words make a column a clock only if it rises: a "time" may also be how long something took.
_CLOCK_WORDS = re.compile(
    r"\b(?:t|ts|time|date|datetime|uptime|elapsed|epoch|unix|millis|micros|ms|us|s|secs?|seconds|ticks?"
    r"|id|idx|index|row|no|nr|n|seq|counter|frame|sample|step)\b|^#$"
)
_UNIX_TIME = 10**9
# Fewer rows may rise, or all differ, by chance.
ROWS_TO_JUDGE = 10


class Clock(IntEnum):
    NO = 0
    # It rises evenly, as a quantity that was swept does too.
    POSSIBLE = 1
    LIKELY = 2
    SURE = 3


def judge_clock(layout: TableLayout, column: int, whole_column: Callable[[int], Array]) -> Clock:
    heading, start = layout.header[column] if layout.header else "", layout.previewed(column)
    # "timeMs" and "time_ms" are two words each, and the unit in "speed (m/s)" is none.
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|_", " ", re.sub(r"[(\[].*", "", heading)).lower().strip()
    named, unix = bool(_CLOCK_WORDS.search(words)), bool(start.min() >= _UNIX_TIME)
    numbers_rows = re.search(r"\b(?:id|idx|row)$", words) and len(np.unique(start)) == len(start) >= ROWS_TO_JUDGE
    # These are known in shuffled rows too.
    if "timestamp" in words.replace(" ", "") or (named and unix) or numbers_rows:
        return Clock.SURE
    if not (
        (named or unix or column == layout.numeric[0]) and _rises(start) and _rises(values := whole_column(column))
    ):
        return Clock.NO
    if len(np.unique(values)) < (min(len(values), ROWS_TO_JUDGE) if named else ROWS_TO_JUDGE):
        return Clock.NO
    if named or unix:
        return Clock.LIKELY
    steps = np.diff(values)
    step = np.median(steps)
    if not np.median(np.abs(steps - step)) < step / 4:
        return Clock.NO
    counts = all_whole(values) and (not heading or (step == 1 and values[0] in (0, 1)))
    return Clock.LIKELY if counts else Clock.POSSIBLE


def all_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _rises(values: Array) -> bool:
    """A clock may tick more slowly than rows come, and start again with each recording."""
    steps = np.diff(values)
    return int(np.sum(steps > 0)) > max(8 * int(np.sum(steps < 0)), len(steps) / 20)
