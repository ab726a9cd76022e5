"""Class names: reading them from a file, and numbering the names that data uses."""

import ast
import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from edgednn import limits
from edgednn.data.text import read_text, read_yaml, some_of
from edgednn.errors import EdgeDNNError

# Where Ultralytics, Hugging Face, Teachable Machine and others keep the names among their settings.
_NAME_KEYS = ("names", "id2label", "labels", "classes", "class_names", "class_indices", "label2id")
# A class of such a name is what happens between events.
_BACKGROUND = re.compile(r"(?:background|noise|silence|silent|quiet|idle|none|nothing|other|unknown|rest|still|_| )+")


def read_labels(path: Path | str) -> tuple[str, ...]:
    """Names in the order of the model's outputs: one a line, perhaps numbered from 0, or a list or dictionary."""
    if Path(path).suffix.lower() in (".yaml", ".yml"):
        return names_in(read_yaml(Path(path)), path)
    text = unicodedata.normalize("NFC", read_text(Path(path))).strip()
    value = re.sub(r"\A\w+\s*=\s*", "", text)
    if Path(path).suffix.lower() == ".json" or re.match(r'\{|\[\s*"[^\\]*\\u', value):
        return names_in(_literal(value, path), path)
    if listed := re.fullmatch(r"(?:\w+\s*=\s*)?\[\s*([\"'].*)\]", text, re.DOTALL):
        names = _split_list(listed[1].replace("\n", " "), path)
    elif "\n" not in text:
        names = _split_list(text, path)
    else:
        names = _without_numbers([line.strip() for line in text.split("\n") if line.strip()])
    if not names:
        raise EdgeDNNError(f"{path} holds no labels. Write one class name a line, in the order of the model's outputs.")
    return tuple(names)


def names_in(document: object, path: Path | str) -> tuple[str, ...]:
    """From a list, or a dictionary of names to numbers or of numbers to names, which may lie among other settings."""
    if isinstance(document, dict):
        document = next((document[key] for key in _NAME_KEYS if isinstance(document.get(key), list | dict)), document)
    if isinstance(document, dict):
        # Keras's class_indices may have digits as names too, so numbers as values come first.
        by_name = all(isinstance(value, int | float) for value in document.values())
        by_name |= not all(str(key).isdecimal() for key in document)
        pairs = ((value, key) if by_name else (key, value) for key, value in document.items())
        numbered = {str(number).removesuffix(".0"): name for number, name in pairs}
        document = [numbered.get(str(number)) for number in range(len(document))]
    if isinstance(document, list) and document:
        with suppress(ValueError):
            # ImageNet's index has ["n01440764", "tench"].
            return tuple(class_name(name[-1] if isinstance(name, list) and name else name) for name in document)
    raise EdgeDNNError(f"{path} should number the classes' names from 0, without gaps, or list them in order.")


def class_name(value: object) -> str:
    """From a value in JSON or YAML."""
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError("a class has no name")
    return " ".join(unicodedata.normalize("NFC", str(value)).split())


def _literal(text: str, path: Path | str) -> object:
    """JSON, or what Python prints."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(text[: limits.ANNOTATION_BYTES])
    raise EdgeDNNError(f"{path} is no valid JSON. Mend it, or write one class name a line.")


def _split_list(line: str, path: Path | str) -> list[str]:
    quote = "'" if line.startswith("'") else '"'
    delimiter = max(",;\t", key=line.count)
    try:
        cells = next(csv.reader([line], delimiter=delimiter, quotechar=quote, skipinitialspace=True))
    except csv.Error as error:
        raise EdgeDNNError(f"{path} is no list of labels: {error}. Write one class name a line.") from error
    return [cell.strip() for cell in cells if cell.strip()]


def _without_numbers(lines: list[str]) -> list[str]:
    """Teachable Machine and others write "0 cat", "1 dog"."""
    numbered = [re.fullmatch(rf"{number}[\s:,;]+(.+)", line) for number, line in enumerate(lines)]
    names = [match[1] for match in numbered if match]
    return names if len(names) == len(lines) else lines


def number_classes(
    names: Iterable[str], labels: Sequence[str], origin: object
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and each name's place among them: in the order of `labels`, or else sorted, as in Keras."""
    uses = Counter(names)
    found = sorted(sorted(uses), key=uses.__getitem__)
    # "Cat" and "cat" are one class, under its commonest spelling, but the letters "A" and "a" are two.
    spellings = {folded(name) if len(name) > 1 else name: unicodedata.normalize("NFC", name) for name in found}
    classes = tuple(labels or sorted(spellings.values()))
    places = match_classes(found, classes)
    if unknown := [name for name in found if name not in places]:
        raise EdgeDNNError(
            f"{origin} has classes that are not among the labels: {some_of(map(repr, unknown))}. "
            f"The labels are {some_of(map(repr, labels))}. Rename or remove those classes, or give other labels."
        )
    return classes, places


def match_classes(names: Sequence[str], labels: Sequence[str]) -> dict[str, int]:
    """The place of each name that is among the labels. Where no name is, names that are all numbers are places."""
    exact = {label: place for place, label in reversed(list(enumerate(labels)))}
    loose = {folded(label): place for label, place in exact.items()}
    places = {name: exact.get(name, loose[folded(name)]) for name in names if folded(name) in loose}
    if not places and all(re.fullmatch(r"\d{1,9}", name) and int(name) < len(labels) for name in names):
        return {name: int(name) for name in names}
    return places


def is_background(label: str) -> bool:
    return bool(_BACKGROUND.fullmatch(label.casefold()))


def folded(name: str) -> str:
    """macOS decomposes the accents in file names, Windows ignores case, and people avoid spaces."""
    return unicodedata.normalize("NFKC", name).casefold().replace("_", " ").rstrip(".")
