"""CSV tables: one sample a row, perhaps with columns of answers."""

import csv
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import cache
from itertools import chain, islice, pairwise
from pathlib import Path

import numpy as np

from edgednn import progress
from edgednn.data.arrays import StoredArray, with_answers
from edgednn.data.columns import Request, Table
from edgednn.data.dataset import Columns, Dataset
from edgednn.data.numbers import parse_number
from edgednn.data.stores import ArrayRows
from edgednn.data.table_layout import Row, TableLayout, decimal_mark, detect, is_remark, rows
from edgednn.data.text import bounded_lines, open_text
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

_LARGEST = float(np.finfo(np.float32).max)
_PREVIEW_LINES = 60
_CHUNK_CELLS = 2**16


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise EdgeDNNError(f"{path} is no CSV table: {error}.") from error


def open_table(path: Path, request: Request, is_log: bool = False) -> Table:
    def column_values(column: int) -> Array:
        return np.concatenate([numbers_in(chunk, [column], layout, path)[:, 0] for chunk in row_chunks(path, layout)])

    with open_text(path) as stream:
        layout = replace(detect(list(islice(bounded_lines(stream, path), _PREVIEW_LINES)), path), is_log=is_log)
    return Table(path, layout, cache(column_values), request)


def is_narrow(path: Path, input_size: int) -> bool:
    """Whether a sample of this size would take many of its rows."""
    with reading(path):
        return 5 * len(open_table(path, Request(None, None, Columns(), None, False)).layout.numeric) < input_size


def from_table(path: Path, labels: Sequence[str], request: Request) -> Dataset:
    with reading(path):
        table = open_table(path, request)
        choice = table.choose()
        store, answers = _read(path, table.layout, choice.features, choice.answers)
    # Numbers are names, not places, where the labels spell them all: classes 1, 2 and 3, say.
    if answers is not None and answers.dtype.kind == "f" and answers.ndim == 1 and labels:
        names = [f"{value:.0f}" if value.is_integer() else "" for value in answers.tolist()]
        answers = np.array(names) if set(names) <= set(labels) else answers
    return replace(
        with_answers(store, answers, labels),
        columns=table.names(choice),
        guessed_from=tuple(
            map(table.layout.column_name, (*choice.features, *choice.answers) if choice.guessed else ())
        ),
        warnings=choice.warnings,
    )


def _read(
    path: Path, layout: TableLayout, features: Sequence[int], answer: Sequence[int]
) -> tuple[ArrayRows, Array | None]:
    # The numbers go to a temporary file, so that a long table takes no more memory than a short one.
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    stored = StoredArray(lambda: nullcontext(spool), 0, (), np.dtype(np.float32))
    weakref.finalize(stored.stream, spool.close)
    count, highest, whole, answers = 0, 0.0, True, []
    for chunk in row_chunks(path, layout):
        values = numbers_in(chunk, features, layout, path).astype(np.float32)
        spool.write(values.tobytes())
        count, highest = count + len(values), max(highest, values.max())
        whole = whole and bool((values == np.rint(values)).all())
        if answer:
            answers.append(answers_in(chunk, answer, layout, path))
    stored = replace(stored, shape=(count, len(features)))
    # A table of only 0 and 1 is black and white after preprocessing, not two shades of black.
    store = ArrayRows(str(path), stored.shape, stored.dtype, stored.open, whole_numbers=whole and highest > 1)
    return store, np.concatenate(answers) if answers else None


def row_chunks(path: Path, layout: TableLayout) -> Iterator[list[Row]]:
    with open_text(path) as stream, progress.task(f"Reading {path.name}") as advance:
        data = (
            (line, cells)
            for line, cells in rows(bounded_lines(stream, path), layout.separator)
            if line >= layout.first_line and not is_remark(cells) and cells != layout.header
        )
        whole = _without_cut_ends(data, layout.width) if layout.is_log else data
        while chunk := list(islice(whole, max(1, _CHUNK_CELLS // layout.width))):
            for line, cells in chunk:
                if len(cells) != layout.width:
                    raise EdgeDNNError(
                        f"{path}, line {line}: {len(cells)} cells, where other rows have {layout.width}. "
                        f"Mend or remove that row, which starts with {cells[0]!r:.40}."
                    )
            yield chunk
            advance(len(chunk))


def _without_cut_ends(data: Iterator[Row], width: int) -> Iterator[Row]:
    for number, (row, following) in enumerate(pairwise(chain(data, [None]))):
        if row and (len(row[1]) >= width or (number and following)):
            yield row


def numbers_in(
    chunk: Sequence[Row], columns: Sequence[int], layout: TableLayout, path: Path, largest: float = _LARGEST
) -> Array:
    cells = [row[column] for _, row in chunk for column in columns]
    text = "".join(cells)
    mark = layout.mark or (decimal_mark(chunk, layout.separator, path) if "." in text or "," in text else None) or "."
    values = None
    with suppress(ValueError):
        # Plain numbers take the fast way.
        if mark == ".":
            values = np.array(cells, np.float64)
        elif "." not in text:
            values = np.array([cell.replace(",", ".") for cell in cells], np.float64)
    if values is None:
        values = np.array([parse_number(cell, mark) for cell in cells], np.float64)
    if not (usable := np.abs(values) <= largest).all():
        row, place = divmod(int(usable.argmin()), len(columns))
        cell = cells[usable.argmin()].strip()
        fault = f"{cell!r:.40} is not a finite number with {mark!r} as decimal mark" if cell else "it is empty"
        fault = f"{cell!r:.40} is beyond {largest:.1e}" if np.isfinite(values[usable.argmin()]) else fault
        raise EdgeDNNError(
            f"{path}, line {chunk[row][0]}, column {layout.column_name(columns[place])}: {fault}. "
            "Mend or remove that row."
        )
    return values.reshape(len(chunk), len(columns))


def answers_in(chunk: Sequence[Row], columns: Sequence[int], layout: TableLayout, path: Path) -> Array:
    if len(columns) > 1:
        return numbers_in(chunk, columns, layout, path)
    (column,) = columns
    if column in layout.numeric:
        return numbers_in(chunk, [column], layout, path)[:, 0]
    for line, cells in chunk:
        if not cells[column].strip():
            raise EdgeDNNError(f"{path}, line {line}: the label is missing. Mend or remove that row.")
    return np.array([" ".join(cells[column].split()) for _, cells in chunk])
