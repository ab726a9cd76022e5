"""Scripted input: the buttons that are pressed and the bytes that the UARTs receive, frame by frame."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Press:
    """A button is held from the start of one frame until the end of another. The first frame is 1; 0 is start-up."""

    pin: int
    first: int
    last: int


@dataclass(frozen=True)
class Message:
    """Bytes that every open UART but the console receives as a frame starts."""

    frame: int
    data: bytes


class Timeline:
    """How far one run has come through its scripted input."""

    def __init__(self, presses: Sequence[Press], messages: Sequence[Message]) -> None:
        self._presses = presses
        self._unsent = sorted(messages, key=lambda message: message.frame)
        self._changes = {frame for press in presses for frame in (press.first, press.last + 1)}
        self._changes |= {message.frame for message in messages}
        self.frame = 0

    @property
    def last_change(self) -> int:
        return max(self._changes, default=0)

    @property
    def pressed(self) -> set[int]:
        """The pins whose buttons are down."""
        return {press.pin for press in self._presses if press.first <= self.frame <= press.last}

    def begin_frame(self) -> None:
        self.frame += 1

    def skip_ahead(self) -> None:
        """For a script that waits, and so takes no frames: the next change comes now, and later ones follow from it."""
        self.frame = min((frame for frame in self._changes if frame > self.frame), default=self.frame)

    def take_bytes(self) -> bytes:
        """What has fallen due since the last call. Call it only while a UART is open, and nothing is lost."""
        due = [message.data for message in self._unsent if message.frame <= self.frame]
        del self._unsent[: len(due)]
        return b"".join(due)
