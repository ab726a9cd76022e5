"""Long work reports its progress here. The library shows nothing; the command line installs a display."""

from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Advance = Callable[[int], None]
Display = Callable[[str, int | None], AbstractContextManager[Advance]]


def _silent(description: str, total: int | None) -> AbstractContextManager[Advance]:
    return nullcontext(lambda steps: None)


display: ContextVar[Display] = ContextVar("display", default=_silent)


def task(description: str, total: int | None = None) -> AbstractContextManager[Advance]:
    """`with task("Reading", total) as advance:`, then `advance(steps)` as the work gets done."""
    return display.get()(description, total)


def track(items: Iterable[Item], description: str) -> Iterator[Item]:
    with task(description, len(items) if isinstance(items, Sized) else None) as advance:
        for item in items:
            yield item
            advance(1)
