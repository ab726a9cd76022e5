"""What the pins are mapped to, and the way from scripted input to the GPIO lines and UARTs that a script has opened."""

from collections.abc import Callable

from firmware_sim.maixpy.stimuli import Timeline

# Simulated seconds without a frame after which a script counts as waiting for input: sooner, if it keeps asking.
_POLLING_PATIENCE, _PATIENCE = 0.25, 5.0


class Wiring:
    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self.functions: dict[int, int] = {}  # by pin
        self.watchers: dict[int, Callable[[], None]] = {}  # by function: told when the input may have changed
        self.received: dict[str, bytearray] = {}  # by open UART
        # The options that would give the script what it has asked for.
        self.wanted: dict[str, None] = {}
        self._since = 0.0
        self._first_polls: dict[str, float] = {}

    def pin(self, function: int) -> int | None:
        return next((pin for pin, mapped in self.functions.items() if mapped == function), None)

    def is_pressed(self, function: int) -> bool:
        return self.pin(function) in self._timeline.pressed

    def begin_frame(self, seconds: float) -> None:
        self._timeline.begin_frame()
        self._changed(seconds)

    def poll(self, option: str, seconds: float) -> None:
        self.wanted[option] = None
        if seconds - self._first_polls.setdefault(option, seconds) > _POLLING_PATIENCE:
            self._skip_ahead(seconds)

    def wait_until(self, seconds: float) -> None:
        if seconds - self._since > _PATIENCE:
            self._skip_ahead(seconds)

    def deliver(self) -> None:
        data = self._timeline.take_bytes() if self.received else b""
        for unread in self.received.values():
            unread += data
        for watcher in list(self.watchers.values()):
            watcher()

    def _skip_ahead(self, seconds: float) -> None:
        self._timeline.skip_ahead()
        self._changed(seconds)

    def _changed(self, seconds: float) -> None:
        self._since = seconds
        self._first_polls.clear()
        self.deliver()
