"""Working out from a table's first lines how it is written: separator, header, columns and decimal mark."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from edgednn.data.numbers import DecimalMark, is_number, parse_number
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

# A line number, and the cells on that line.
Row = tuple[int, list[str]]

# The order settles ties: a comma may be a decimal mark, and a space may group digits.
_SEPARATORS = ";\t|, "
# Enough cells of a wide table to tell how it is separated.
_CELLS_JUDGED = 32


@dataclass(frozen=True)
class TableLayout:
    separator: str
    # None where the first lines hold only whole numbers.
    mark: DecimalMark | None
    first_line: int
    width: int
    # Empty where the table has no header.
    header: Sequence[str]
    numeric: Sequence[int]
    textual: Sequence[int]
    # The first rows of data.
    preview: Sequence[list[str]]
    # A log that was caught from a serial port, or lost its power, starts or ends in the middle of a row.
    is_log: bool = False

    @cached_property
    def keys(self) -> list[str]:
        """The headings as they are compared."""
        return list(map(_key, self.header))

    @cached_property
    def _columns_by_key(self) -> dict[str, list[int]]:
        columns: dict[str, list[int]] = {}
        for column, key in enumerate(self.keys):
            columns.setdefault(key, []).append(column)
        return columns

    def find(self, name: str) -> list[int]:
        """The columns of this heading. Case and spacing count only where they tell two apart."""
        alike = self._columns_by_key.get(_key(name), [])
        return [column for column in alike if self.header[column].lstrip("# ") == name] or alike

    def previewed(self, column: int) -> Array:
        """A column's first numbers, with NaN for what is none."""
        return np.array([parse_number(cells[column], self.mark or ".") for cells in self.preview] or [None], float)

    def column_name(self, column: int) -> str:
        return repr(self.header[column]) if self.header and self.header[column] else str(column + 1)


def _key(heading: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", heading).lstrip("# ").casefold().split())


def rows(lines: Iterable[str], separator: str) -> Iterator[Row]:
    """The rows that hold anything, without the empty cells at their ends."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for cells in reader:
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield reader.line_num, cells


def is_remark(cells: Sequence[str]) -> bool:
    """A spreadsheet's #DIV/0! and #N/A are none, and neither is a row number."""
    return cells[0].startswith("#") and not re.fullmatch(r"#[A-Z/\d]+[!?]?", cells[0].strip())


def detect(lines: Sequence[str], path: Path) -> TableLayout:
    separator = max(_SEPARATORS, key=lambda candidate: _share_of_numbers(lines, candidate))
    found = [(line, [cell.strip() for cell in cells]) for line, cells in rows(lines, separator)]
    body = [(line, cells) for line, cells in found if not is_remark(cells) and any(map(_is_value, cells))]
    if not body:
        raise EdgeDNNError(f"{path} holds no rows of numbers. Give a table with one sample a row.")
    width = max(Counter(len(cells) for _, cells in body).items(), key=lambda seen: (seen[1], seen[0]))[0]
    full = [cells for _, cells in body if len(cells) == width]
    numeric = [column for column in range(width) if _mostly_numbers([cells[column] for cells in full])]
    data = [(line, cells) for line, cells in body if _holds_sample(cells, numeric, width)]
    if len(data) > 1 and _numbers_its_columns(data[0][1], data[1][1]):
        del data[0]
    if not data or not numeric:
        raise EdgeDNNError(f"{path} has no column of numbers. Give a table with one sample a row.")
    above = [row for row in found if row[0] < data[0][0]]
    # Columns that are yet to be filled in still have their headings and separators.
    written = len(next(csv.reader(lines[data[0][0] - 1 :], delimiter=separator, skipinitialspace=True)))
    headers = [(line, cells[:width]) for line, cells in above if width <= len(cells) <= max(written, width)]
    header_line, header = max(headers, key=_filled, default=(data[0][0], []))
    # Under the header only a row of units is passed over: anything with digits is data, and its faults are reported.
    first_line = next(
        (line for line, cells in above if line > header_line and re.search(r"\d", "".join(cells))), data[0][0]
    )
    if separator == "," and width == 2 and above and not header and _splits_decimals(data):
        raise EdgeDNNError(
            f"{path}, line {data[0][0]}: {','.join(data[0][1])!r} could be one number with a decimal comma, or two. "
            "Write decimals with a point, or give each column a header."
        )
    preview = [cells for _, cells in data if len(cells) == width]
    textual = [column for column in range(width) if column not in numeric and any(row[column] for row in preview)]
    return TableLayout(
        separator, decimal_mark(data, separator, path), first_line, width, header, numeric, textual, preview
    )


def _share_of_numbers(lines: Sequence[str], separator: str) -> float:
    """Of the rows' characters, the share that this separator leaves in cells that are numbers."""
    try:
        split = [cells for _, cells in rows(lines, separator)]
    except csv.Error:
        return -1.0
    cells = [cell for row in split[len(split) // 2 :] for cell in row[:_CELLS_JUDGED]]
    digits = [(sum(map(str.isdecimal, cell)), is_number(cell)) for cell in cells]
    share = sum(count for count, numeric in digits if numeric) / max(1, sum(count for count, _ in digits))
    # A separator that separates nothing wins only where no other finds numbers.
    return share if any(len(row) > 1 for row in split[len(split) // 2 :]) else share / 2


def _is_value(cell: str) -> bool:
    """NaN and an accountant's (1.5) or 1.5- count, so that they are reported, not taken for names or headings."""
    negative = re.fullmatch(r"\([\d.,]+\)|[\d.,]+-", cell)
    return is_number(cell) or bool(negative) or cell.lower().lstrip("-#") in ("nan", "inf", "n/a")


def _mostly_numbers(cells: Sequence[str]) -> bool:
    filled = [cell for cell in cells if cell]
    return bool(filled) and 2 * sum(map(_is_value, filled)) >= len(filled)


def _holds_sample(cells: Sequence[str], numeric: Sequence[int], width: int) -> bool:
    """A title may have a number in it, but does not start with one."""
    values = sum(column < len(cells) and _is_value(cells[column]) for column in numeric)
    return 2 * values >= len(numeric) and (len(cells) == width or _is_value(cells[0]))


def _numbers_its_columns(cells: Sequence[str], next_cells: Sequence[str]) -> bool:
    """pandas heads unnamed columns 0, 1, 2, and so on. In a narrow table of whole numbers, that may well be data."""
    numbers = [cell for cell in cells if is_number(cell)]
    fractions_follow = any(is_number(cell) and not cell.lstrip("-").isdecimal() for cell in next_cells)
    return len(numbers) > (2 if fractions_follow else 4) and numbers == [str(number) for number in range(len(numbers))]


def _filled(row: Row) -> int:
    return sum(map(bool, row[1]))


def _splits_decimals(data: Sequence[Row]) -> bool:
    return all(parse_number(",".join(cells), ",") is not None and "." not in cells[0] for _, cells in data)


def decimal_mark(data: Sequence[Row], separator: str, path: Path) -> DecimalMark | None:
    doubtful = None
    for line, cells in data:
        for cell in cells:
            if "." in cell or "," in cell:
                with_point, with_comma = parse_number(cell, "."), parse_number(cell, ",")
                if (with_point is None) != (with_comma is None):
                    return "." if with_comma is None else ","
                if with_point is not None:
                    doubtful = doubtful or (line, cell)
    # Only numbers such as 1.234 were seen. Where the mark is the one that goes with the separator, it is decimal.
    usual: DecimalMark = "," if separator == ";" else "."
    if doubtful and usual not in doubtful[1]:
        raise EdgeDNNError(
            f"{path}, line {doubtful[0]}: {doubtful[1]!r} could have decimals or be in the thousands. "
            "Save the table with commas between cells, decimal points and no thousands separators."
        )
    return usual if doubtful else None
