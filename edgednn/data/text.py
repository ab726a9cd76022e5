"""Opening users' text files, and quoting what is in them."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from edgednn import limits
from edgednn.errors import EdgeDNNError


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Unicode text, with or without a byte-order mark, whatever its line endings."""
    try:
        with path.open("rb") as start, path.open(encoding=json.detect_encoding(start.read(4))) as stream:
            yield stream
    except UnicodeError as error:
        raise EdgeDNNError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from error
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror}.") from error


def read_text(path: Path, limit: int = limits.TEXT_BYTES) -> str:
    with open_text(path) as stream:
        # Python allocates all that is asked for. A device has the size 0, and may never end.
        text = stream.read(min(path.stat().st_size or limit, limit) + 1)
    if len(text) > limit:
        raise EdgeDNNError(f"{path} is larger than {limit >> 20} MiB, the limit for a file of its kind.")
    return text


def read_yaml(path: Path) -> object:
    import yaml

    try:
        # The base loader keeps every value as text, so a class called "no" is not False.
        document = yaml.load(read_text(path, limits.ANNOTATION_BYTES), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise EdgeDNNError(f"{path} is not readable YAML: {error}") from error
    # An alias repeats a part, which may hold aliases itself.
    waiting, room = [document], 2 * limits.ANNOTATION_BYTES
    while waiting:
        part = waiting.pop() or ""
        if (room := room - len(part)) < 0:
            raise EdgeDNNError(f"{path} is too large with its aliases spelt out. Write it without them.")
        waiting += [*part, *part.values()] if isinstance(part, dict) else part if isinstance(part, list) else ()
    return document


def bounded_lines(stream: TextIO, path: Path) -> Iterator[str]:
    """A table may be of any length, but each line is held whole."""
    while line := stream.readline(limits.TABLE_LINE_BYTES + 1):
        if len(line) > limits.TABLE_LINE_BYTES:
            raise EdgeDNNError(
                f"{path} has a line of more than {limits.TABLE_LINE_BYTES >> 20} MiB. "
                "Give one sample a line, or save large samples as .npy."
            )
        yield line


def some_of(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """A list for a message, cut short."""
    words = list(map(str, items))
    return separator.join(words if len(words) <= most else (*words[:most], f"and {len(words) - most:,} more"))
