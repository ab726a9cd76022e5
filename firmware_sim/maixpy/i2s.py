"""Maix.I2S. It records from the microphone; whatever else a script does with it is only logged."""

from typing import Any

from firmware_sim.maixpy.microphone import NO_SOUND, Microphone
from firmware_sim.maixpy.peripherals import Recorder
from firmware_sim.maixpy.results import Ending
from firmware_sim.maixpy.session import Session
from firmware_sim.maixpy.values import integer


class Audio:
    def __init__(self, words: bytes) -> None:
        self._words = bytearray(words)

    def to_bytes(self) -> bytearray:
        return self._words


class I2S(Recorder):
    def __init__(self, session: Session) -> None:
        super().__init__(session, "I2S")
        self._microphone = Microphone(session.hardware.sound)
        self._rate, self._done = 0, 0.0

    def set_sample_rate(self, rate: Any) -> bool:
        self._record("set_sample_rate", rate)
        self._rate = integer(rate)
        return True

    def record(self, points: int = 0, *, time: int = 0) -> Audio:
        """It waits for the recording before, and returns as this one starts."""
        session, words = self._session, integer(points) or integer(time) * self._rate
        if self._rate <= 0:
            raise ValueError("[MAIXPY]I2S:please set sample rate")
        if words <= 0:
            raise ValueError("[MAIXPY]I2S:please input recording points or time")
        if not session.hardware.sound:
            session.note("no-sound", NO_SOUND)
        self.wait_record()
        if self._microphone.has_ended:
            session.halt(Ending.OUT_OF_FRAMES)
        self._done = session.seconds + words / 2 / self._rate
        return Audio(self._microphone.record(words, self._rate).tobytes())

    def wait_record(self) -> None:
        self._session.pulse(max(self._done - self._session.seconds, 0))
