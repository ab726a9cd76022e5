"""Tables of interchangeable implementations."""

from collections.abc import Iterator
from pkgutil import resolve_name
from typing import Generic, TypeVar

from edgednn.errors import EdgeDNNError

Implementation = TypeVar("Implementation")


class Registry(Generic[Implementation]):
    """Each row is a name and a "module:attribute", which is imported on first use so that commands start quickly."""

    def __init__(self, noun: str, **rows: str) -> None:
        self.noun, self.rows = noun, rows

    def __getitem__(self, name: str) -> Implementation:
        if name not in self.rows:
            raise EdgeDNNError(f"There is no {self.noun} {name!r}. Choose {' or '.join(map(repr, self.rows))}.")
        found: Implementation = resolve_name(self.rows[name])
        return found

    def chosen(self, name: str | None = None) -> Iterator[Implementation]:
        """The one that is named, or else all, in the table's order."""
        return (self[each] for each in ([name] if name else self.rows))
