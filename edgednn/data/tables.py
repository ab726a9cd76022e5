"""CSV tables: one sample a row, perhaps with a column of answers."""

import csv
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from edgednn import progress
from edgednn.data.arrays import StoredArray, with_answers
from edgednn.data.dataset import Dataset
from edgednn.data.numbers import parse_number
from edgednn.data.stores import ArrayRows
from edgednn.data.table_layout import Row, TableLayout, decimal_mark, detect, is_remark, rows
from edgednn.data.text import bounded_lines, open_text, some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

_ANSWER_NAMES = ("label", "labels", "class", "target", "category", "species", "output")
_ROW_NUMBER_NAMES = ("", "id", "index", "unnamed: 0")
_PREVIEW_LINES = 60
_CHUNK_CELLS = 2**16


def from_table(path: Path, labels: Sequence[str], input_size: int | None, target: str | int | None) -> Dataset:
    try:
        with open_text(path) as stream:
            layout = detect(list(islice(bounded_lines(stream, path), _PREVIEW_LINES)), path)
        features, answer, warnings = _choose_columns(layout, input_size, target, path)
        store, answers = _read(path, layout, features, answer)
    except csv.Error as error:
        raise EdgeDNNError(f"{path} is no CSV table: {error}.") from error
    # Numbers are names, not places, where the labels spell them all: classes 1, 2 and 3, say.
    if answers is not None and answers.dtype.kind == "f" and labels:
        names = [f"{value:.0f}" if value.is_integer() else "" for value in answers.tolist()]
        answers = np.array(names) if set(names) <= set(labels) else answers
    return replace(with_answers(store, answers, labels), warnings=warnings)


def _choose_columns(
    layout: TableLayout, input_size: int | None, target: str | int | None, path: Path
) -> tuple[list[int], int | None, tuple[str, ...]]:
    """The columns of features, the column of answers, and what the user should know of the choice."""
    names = [name.lstrip("# ").casefold() for name in layout.header]
    features = [column for column in layout.numeric if not names or names[column] not in _ROW_NUMBER_NAMES]
    answer = _named_answer(layout, names, target, path)
    warnings = []
    if answer is None and input_size == len(features) - 1:
        answer = _answer_at_an_end(layout, features)
        if not names or names[answer] != "y":
            warnings.append(
                f"{path} has one column more than the model takes: column {layout.column_name(answer)} "
                "is read as the answers. Head a column 'label' to choose another."
            )
    elif answer is None and names and input_size is None and names[features[-1] if features else 0] == "y":
        answer = features[-1] if features else None
    elif answer is None and layout.textual:
        answer = layout.textual[-1]
        if input_size is None and features and answer < features[-1]:
            warnings.append(
                f"{path}: column {layout.column_name(answer)} is read as the answers, because it holds text. "
                "Head a column 'label' to choose another."
            )
    features = [column for column in features if column != answer]
    if not features:
        raise EdgeDNNError(f"{path} has no column of numbers to give to a model.")
    if input_size not in (None, len(features)):
        raise EdgeDNNError(
            f"{path} has {len(features)} columns of features ({some_of(map(layout.column_name, features))}), "
            f"but the model takes {input_size} values. Keep those columns, and at most one more headed 'label'."
        )
    if ignored := [layout.column_name(column) for column in layout.textual if column != answer]:
        warnings.append(f"{path}: these columns hold text and are left out: {some_of(ignored)}.")
    return features, answer, tuple(warnings)


def _named_answer(layout: TableLayout, names: Sequence[str], target: str | int | None, path: Path) -> int | None:
    if target is None:
        return next((names.index(name) for name in _ANSWER_NAMES if name in names), None)
    if isinstance(target, int) and -layout.width <= target < layout.width:
        return target % layout.width
    if isinstance(target, str) and target.casefold() in names:
        return names.index(target.casefold())
    columns = some_of(map(layout.column_name, range(layout.width)), 20)
    raise EdgeDNNError(f"{path} has no column {target!r}. Its columns are {columns}.")


def _answer_at_an_end(layout: TableLayout, columns: Sequence[int]) -> int:
    """The last column, unless only the first looks like class numbers, as in the usual tables of digits."""

    def could_be_classes(column: int) -> bool:
        values = {cells[column] for cells in layout.preview}
        return len(values) > 1 and all(value.isdecimal() and len(value) < 3 for value in values)

    last_varies = len({cells[columns[-1]] for cells in layout.preview}) > 1
    return columns[0] if could_be_classes(columns[0]) and not last_varies else columns[-1]


def _read(
    path: Path, layout: TableLayout, features: Sequence[int], answer: int | None
) -> tuple[ArrayRows, Array | None]:
    # The numbers go to a temporary file, so that a long table takes no more memory than a short one.
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    stored = StoredArray(lambda: nullcontext(spool), 0, (), np.dtype(np.float32))
    weakref.finalize(stored.stream, spool.close)
    count, highest, whole, answers = 0, 0.0, True, []
    for chunk in _chunks(path, layout):
        values = _numbers(chunk, features, layout, path).astype(np.float32)
        spool.write(values.tobytes())
        count, highest = count + len(values), max(highest, values.max())
        whole = whole and bool((values == np.rint(values)).all())
        if answer is not None:
            answers.append(_answers(chunk, answer, layout, path))
    stored = replace(stored, shape=(count, len(features)))
    # A table of only 0 and 1 is black and white after preprocessing, not two shades of black.
    store = ArrayRows(str(path), stored.shape, stored.dtype, stored.open, whole_numbers=whole and highest > 1)
    return store, np.concatenate(answers) if answers else None


def _chunks(path: Path, layout: TableLayout) -> Iterator[list[Row]]:
    with open_text(path) as stream, progress.task(f"Reading {path.name}") as advance:
        data = (
            (line, cells)
            for line, cells in rows(bounded_lines(stream, path), layout.separator)
            if line >= layout.first_line and not is_remark(cells) and cells != layout.header
        )
        while chunk := list(islice(data, max(1, _CHUNK_CELLS // layout.width))):
            for line, cells in chunk:
                if len(cells) != layout.width:
                    raise EdgeDNNError(
                        f"{path}, line {line}: {len(cells)} cells, where other rows have {layout.width}. "
                        f"Mend or remove that row, which starts with {cells[0]!r:.40}."
                    )
            yield chunk
            advance(len(chunk))


def _numbers(chunk: Sequence[Row], columns: Sequence[int], layout: TableLayout, path: Path) -> Array:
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
    if not (usable := np.abs(values) <= np.finfo(np.float32).max).all():
        row, place = divmod(int(usable.argmin()), len(columns))
        cell = cells[usable.argmin()].strip()
        fault = f"{cell!r:.40} is not a finite number with {mark!r} as decimal mark" if cell else "it is empty"
        raise EdgeDNNError(
            f"{path}, line {chunk[row][0]}, column {layout.column_name(columns[place])}: {fault}. "
            "Mend or remove that row."
        )
    return values.reshape(len(chunk), len(columns))


def _answers(chunk: Sequence[Row], column: int, layout: TableLayout, path: Path) -> Array:
    if column in layout.numeric:
        return _numbers(chunk, [column], layout, path)[:, 0]
    for line, cells in chunk:
        if not cells[column].strip():
            raise EdgeDNNError(f"{path}, line {line}: the label is missing. Mend or remove that row.")
    return np.array([" ".join(cells[column].split()) for _, cells in chunk])
