"""Failures that a user can act on. Any other exception is a bug in edgednn."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from firmware_sim.errors import FirmwareError

INTERRUPTED = "Interrupted. Files written earlier are whole."


class EdgeDNNError(Exception):
    """An explained failure: the message gives the cause and a way out."""


class Refusal(EdgeDNNError):
    """One layer breaks one rule. Whoever walks the layers collects these into `UnsupportedLayers`."""

    def __init__(self, rule: str, hint: str = "") -> None:
        super().__init__(f"{rule}. {hint}".strip())


@dataclass(frozen=True)
class Problem:
    layer: str
    explanation: str


class UnsupportedLayers(EdgeDNNError):
    """Every offending layer at once, under the user's own names."""

    def __init__(self, headline: str, problems: Iterable[Problem]) -> None:
        self.problems = tuple(dict.fromkeys(problems))
        lines = (f"  layer {problem.layer!r}: {problem.explanation}" for problem in self.problems)
        super().__init__("\n".join((f"{headline}:", *lines)))


class TooLarge(UnsupportedLayers):
    """Layers that a smaller input would mend. The hint says how much smaller."""

    def __init__(self, headline: str, problems: Iterable[Problem], hint: str) -> None:
        super().__init__(headline, problems)
        self.headline, self.args = headline, (f"{self}\n  {hint}",)


@contextmanager
def naming(action: str, file: object) -> Iterator[None]:
    """The firmware sees only bytes, so its refusals do not say which file they are about."""
    try:
        yield
    except FirmwareError as error:
        raise EdgeDNNError(f"Cannot {action} {file}: {error}") from error
