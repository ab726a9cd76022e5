"""From a stream of answers to events. The board's script and the C do the same.

Each answer is averaged with the one before. An event starts when its best value reaches `on`, unless that one's
event is still going on, and ends when the value falls below `off`.
"""

from dataclasses import dataclass, replace

from firmware_sim.kernels import Array


@dataclass(frozen=True)
class Trigger:
    # For each of the output's values.
    names: tuple[str, ...]
    on: float
    off: float
    # The values that stand for nothing happening.
    ignored: tuple[int, ...] = ()


@dataclass(frozen=True)
class Event:
    index: int
    label: str
    # At its height.
    score: float
    # In seconds, or in rows where the rate is not known: the middle of the window at its height, the start of its
    # first window and the end of its last.
    time: float
    start: float
    end: float


class EventFinder:
    def __init__(self, trigger: Trigger) -> None:
        self._trigger, self._active = trigger, False
        self._previous: Array | None = None
        self._found: list[Event] = []

    def add(self, values: Array, start: float, end: float) -> None:
        """The answer for the window from `start` to `end`."""
        trigger, found = self._trigger, self._found
        smoothed = (values + (values if self._previous is None else self._previous)) / 2
        best, self._previous = int(smoothed.argmax()), values
        self._active = self._active and smoothed[found[-1].index] >= trigger.off
        if smoothed[best] >= trigger.on and not (self._active and best == found[-1].index):
            self._active = True
            found.append(Event(best, trigger.names[best], 0.0, start, start, end))
        if self._active:
            score, event = float(smoothed[found[-1].index]), replace(found[-1], end=end)
            found[-1] = replace(event, score=score, time=(start + end) / 2) if score > event.score else event

    @property
    def events(self) -> list[Event]:
        return [event for event in self._found if event.index not in self._trigger.ignored]
