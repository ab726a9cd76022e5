"""Which of a table's columns are features, which are answers, and which only count or time the rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from edgednn.data.clocks import ROWS_TO_JUDGE, Clock, all_whole, judge_clock
from edgednn.data.dataset import Columns
from edgednn.data.table_layout import TableLayout
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

_ANSWER_NAMES = ("label", "labels", "class", "target", "category", "species", "output", "activity", "gesture")
_NUMBERED_ANSWER = re.compile(r"(?:label|target|output)[\W_\d].*")
_ROW_NUMBER_NAMES = ("", "id", "index", "unnamed: 0")


@dataclass(frozen=True)
class Request:
    """What is known of a table's columns before it is read: the keywords of `open_dataset`."""

    input_size: int | None
    output_size: int | None
    columns: Columns
    target: str | int | None
    needs_answers: bool
    scoring: bool = False


@dataclass(frozen=True)
class Choice:
    features: Sequence[int]
    answers: Sequence[int]
    # What the user should know of it.
    warnings: tuple[str, ...]
    # The answers were taken for being last, and the features for being the rest.
    guessed: bool = False


@dataclass(frozen=True)
class Table:
    path: Path
    layout: TableLayout
    # A whole column of numbers. It costs a pass over the file.
    values: Callable[[int], Array]
    request: Request

    def choose(self) -> Choice:
        layout, known, warnings = self.layout, self.request.columns, list[str]()
        by_name = bool(known.features and layout.header)
        features = self._find(known.features) if by_name else []
        answers = self._named_answers(taken=features)
        if not by_name:
            usable = [column for column in layout.numeric if column not in answers]
            features = self._without_clocks(usable, answers_among_them=not answers and not self._texts(), say=warnings)
        guessed = False
        if not (answers or by_name):
            answers = list(self._unnamed_answers(features, warnings))
            guessed = bool(answers) and answers == features[-len(answers) :]
        elif not answers:
            answers = self._remaining_answers(features)
        features = [column for column in features if column not in answers]
        if not features:
            raise EdgeDNNError(f"{self.path} has no column of numbers to give to a model.")
        if self.request.input_size not in (None, len(features)):
            raise EdgeDNNError(
                f"{self.path} has {len(features)} columns of features ({self._listed(features)}), but the model takes "
                f"{self.request.input_size} values. Keep those columns, and head any answers 'label', or "
                "'target1', 'target2' and so on."
            )
        if not by_name and (ignored := [column for column in layout.textual if column not in answers]):
            warnings.append(f"{self.path}: these columns hold text and are left out: {self._listed(ignored)}.")
        return Choice(features, answers, tuple(warnings), guessed)

    def names(self, choice: Choice) -> Columns:
        """The headings, as far as they would find the same columns again."""

        def headings(columns: Sequence[int]) -> tuple[str, ...]:
            names = tuple(self.layout.header[column].lstrip("# ") for column in columns) if self.layout.header else ()
            return names if all(name and len(self.layout.find(name)) == 1 for name in names) else ()

        return Columns(headings(choice.features), headings(choice.answers))

    def names_classes(self, answers: Sequence[int]) -> bool:
        """Whether these are one column that is beyond doubt the labels."""
        layout, named = self.layout, self.request.target is not None or bool(self.request.columns.answers)
        headed = bool(answers and layout.keys) and layout.keys[answers[0]] in _ANSWER_NAMES
        return len(answers) == 1 and (named or headed or answers[0] in layout.textual)

    def _listed(self, columns: Sequence[int]) -> str:
        return some_of(map(self.layout.column_name, columns), 20)

    def _find(self, names: Sequence[str]) -> list[int]:
        places = [self.layout.find(name) for name in names]
        if missing := [repr(name) for name, found in zip(names, places, strict=True) if len(found) != 1]:
            raise EdgeDNNError(
                f"{self.path} has no column {some_of(missing)}, or has it twice. Its columns are "
                f"{self._listed(range(self.layout.width))}. Columns are matched by name, so mend the headings."
            )
        return [found[0] for found in places]

    def _named_answers(self, taken: Sequence[int]) -> list[int]:
        layout, known, target = self.layout, self.request.columns, self.request.target
        if isinstance(target, int) and -layout.width <= target < layout.width:
            return [target % layout.width]
        if target is not None:
            return self._find([str(target)])
        # A table to run a model on needs no answers.
        if known.answers and (self.request.input_size is None or any(map(layout.find, known.answers))):
            return self._find(known.answers)
        free = [column for column in range(len(layout.keys)) if column not in taken]
        if named := [column for name in _ANSWER_NAMES for column in layout.find(name) if column in free]:
            return named[:1]
        several = [column for column in free if _NUMBERED_ANSWER.fullmatch(layout.keys[column])]
        room = len(layout.numeric) - len(several) >= (self.request.input_size or 1)
        # An "output_voltage" may be a feature, so they have to come last.
        return several if len(several) > 1 and room and several == free[-len(several) :] else []

    def _remaining_answers(self, features: Sequence[int]) -> list[int]:
        """Beside features that were found by name."""
        request, texts = self.request, self._texts()
        if (known := request.columns.answers) and not request.scoring:
            return []
        free = [column for column in self.layout.numeric if column not in features and not self._is_row_number(column)]
        others = [column for column in free if self._clock(column) < Clock.LIKELY]
        if known and len(texts + others) >= len(known):
            raise EdgeDNNError(
                f"{self.path} has no column {some_of(map(repr, known))} for the answers, but has "
                f"{self._listed(texts + others)}. Mend the headings, or remove those columns if they hold no answers."
            )
        if request.scoring and not (known or texts) and len(others) not in (0, 1, request.output_size):
            raise EdgeDNNError(
                f"{self.path}: any of {self._listed(others)} could hold the answers. Head one 'label', or several "
                "'target1', 'target2' and so on."
            )
        return [] if known else texts[-1:] or (others if len(others) == request.output_size else others[-1:])

    def _texts(self) -> list[int]:
        """The columns of text that could name classes. Dates and file names differ in every row."""

        def could_be_classes(cells: Sequence[str]) -> bool:
            unique = len(set(cells)) == len(cells) >= 2 * ROWS_TO_JUDGE
            return not unique and not all(re.search(r"\d:\d\d|\d[-/.]\d\d?[-/.]\d", cell) for cell in cells)

        return [each for each in self.layout.textual if could_be_classes([row[each] for row in self.layout.preview])]

    def _without_clocks(self, columns: list[int], answers_among_them: bool, say: list[str]) -> list[int]:
        size, columns = self.request.input_size, [column for column in columns if not self._is_row_number(column)]
        # Someone's model may take the time, and a curve over time has no other feature.
        if (spare := len(columns) - (size or 1 + answers_among_them)) <= 0:
            return columns
        # The one column that the model does not take is then either a clock or the answers.
        either = bool(size and answers_among_them and spare == 1)
        ends_in_y = bool(self.layout.keys) and self.layout.keys[columns[-1]] == "y"
        needed = Clock.SURE if either and size == 1 else Clock.LIKELY if either and ends_in_y else Clock.POSSIBLE
        clocks = [column for column in columns if self._clock(column) >= needed][:spare]
        if (either or not size) and (doubtful := [each for each in clocks if self._clock(each) == Clock.POSSIBLE]):
            raise EdgeDNNError(
                f"{self.path}: column {self._listed(doubtful)} rises evenly from row to row, as a clock does. If it is "
                "one, head it 'timestamp'. If it is a feature, "
                + ("head the answers 'label'." if size else "list it in the recipe's data.features.")
            )
        if clocks:
            say.append(f"{self.path}: left out, because they only time or count the rows: {self._listed(clocks)}.")
        return [column for column in columns if column not in clocks]

    def _is_row_number(self, column: int) -> bool:
        return bool(self.layout.keys) and self.layout.keys[column] in _ROW_NUMBER_NAMES

    def _clock(self, column: int) -> Clock:
        return judge_clock(self.layout, column, self.values)

    def _unnamed_answers(self, columns: Sequence[int], say: list[str]) -> Sequence[int]:
        texts, keys = self._texts(), self.layout.keys
        surplus = len(columns) - (self.request.input_size or len(columns))
        last = self._numbered_tail(columns)
        if not self.request.input_size and last and self._stem(last[0]) == "y" and len(last) < len(columns):
            return last
        if surplus == 1 or (self.request.needs_answers and not texts and len(columns) > 1):
            answers = [self._answer_at_an_end(columns)]
        elif surplus > 1 and surplus in (len(last), self.request.output_size):
            answers = list(columns[-surplus:])
        elif not self.request.input_size and texts and columns and texts[-1] < columns[-1]:
            answers = texts[-1:]
        else:
            return texts[-1:]
        if not keys or self._stem(answers[0]) != "y":
            say.append(
                f"{self.path}: the answers are read from column {self._listed(answers)}. "
                "Head a column 'label' to choose another."
            )
        return answers

    def _stem(self, column: int) -> str:
        return self.layout.keys[column].rstrip("0123456789_+ ")

    def _numbered_tail(self, columns: Sequence[int]) -> list[int]:
        """The last columns, as far as they are headed alike: next1, next2, next3."""
        if not (self.layout.keys and columns):
            return []
        alike = [column for column in columns if self._stem(column) == self._stem(columns[-1])]
        return alike if alike == list(columns[-len(alike) :]) else []

    def _answer_at_an_end(self, columns: Sequence[int]) -> int:
        """The last column, unless the first holds classes and the last does not."""
        first, last, tail = columns[0], columns[-1], self._numbered_tail(columns)
        if 1 < len(tail) == len(columns) - 1:
            return first
        if not self.request.input_size and 1 < len(tail) < len(columns):
            raise EdgeDNNError(
                f"{self.path} does not say which columns are the answers. Head one 'label', or several 'target1', "
                "'target2' and so on, or list them in the recipe's data.columns."
            )
        if not all_whole(self.layout.previewed(first)) or not all_whole(labels := self.values(first)):
            return last
        ending, classes = self.values(last), np.unique(labels)
        if ending.min() == ending.max() and len(classes) > 1 and classes[-1] < 100:
            return first
        if not self._holds_classes(labels) or self._holds_classes(ending):
            return last
        if (self.request.output_size or 1) > 1:
            return first
        # A heading such as "rooms" is a feature's, and one output cannot choose among three classes.
        if self.layout.header or (self.request.output_size and len(classes) > 2):
            return last
        in_runs = np.count_nonzero(np.diff(labels)) < len(labels) / ROWS_TO_JUDGE
        if in_runs or (classes[0] == 0 and len(classes) > 2):
            return first
        raise EdgeDNNError(
            f"{self.path} has no header, and either its first column or its last could hold the answers. "
            "Add a line of headings, with 'label' over the answers."
        )

    def _holds_classes(self, values: Array) -> bool:
        classes, outputs = np.unique(values), self.request.output_size or 1
        if outputs > 1:
            return all_whole(classes) and 1 < len(classes) <= outputs
        return all_whole(classes) and 1 < len(classes) <= len(values) / 2 and np.abs(classes).max() <= 2 * len(classes)
