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


def read_text(path: Path) -> str:
    with open_text(path) as stream:
        if path.stat().st_size > limits.FILE_BYTES:
            raise EdgeDNNError(f"{path} is larger than {limits.FILE_BYTES >> 20} MiB, too large for a file of labels.")
        return stream.read()


def some_of(items: Iterable[object], most: int = 8, separator: str = ", ") -> str:
    """A list for a message, cut short."""
    words = list(map(str, items))
    return separator.join(words if len(words) <= most else (*words[:most], f"and {len(words) - most:,} more"))
