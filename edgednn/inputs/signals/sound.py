"""Sound: one channel, from -1 to 1."""

import json
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from edgednn.data.recordings.windows import Windowing
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import InputEvidence
from edgednn.inputs.signals import SignalInput
from edgednn.inputs.signals.front_end import FrontEnd
from edgednn.options import Options
from edgednn.records import from_plain

FRONT_ENDS = {
    # MLPerf Tiny's keyword spotting.
    "mlperf": "rate=16000,frame=480,hop=320,bands=40,low=20,high=4000,power=1,coefficients=10,peak=true",
}
# Two buffers of both channels' 32-bit words, and what the script makes of one.
_BYTES_PER_NEW_SAMPLE = 96
# A list of small integers, which is copied as it moves on.
_BYTES_PER_SAMPLE = 48


@dataclass(frozen=True)
class SoundInput(SignalInput):
    kind, noun, placeholder = "sound", "sounds", "SOUND.wav"
    is_sound, step = True, 2**-15
    fragments = Path(__file__).with_name("sound.jinja")

    # It goes on, as a machine's does. A window that is partly silence would be unlike any of training.
    steady: bool = field(default=False, kw_only=True)

    @property
    def windowing(self) -> Windowing:
        return replace(super().windowing, margin=0 if self.steady else self.length - self.stride)

    @classmethod
    def stated(cls, options: Options, shape: tuple[int, ...]) -> Self | None:
        if not options.front_end:
            return None
        front_end = _parsed(options.front_end)
        sides = [side for side in shape if side > 1]
        if not sides or sides[-1] % front_end.features or (len(sides) > 1 and sides[1:] != [front_end.features]):
            raise EdgeDNNError(
                f"This front end gives {front_end.features} values for each frame, but the model takes the shape "
                f"{shape}. It has to take a row for each frame. Check bands and coefficients."
            )
        length = front_end.length(sides[0] if len(sides) > 1 else sides[0] // front_end.features)
        try:
            return cls(shape, length=length, rate=front_end.rate, front_end=front_end)
        except ValueError as error:
            raise EdgeDNNError(f"--front-end: {error}.") from None

    @classmethod
    def recognise(cls, evidence: InputEvidence, stated: bool) -> Self | None:
        found = cls.stated(evidence.options, evidence.graph.input.shape) or evidence.recorded
        if isinstance(found, cls):
            return replace(found, channels_first=evidence.source.channels_first)
        if stated:
            raise EdgeDNNError("A model of sound needs the front end of its training. Give it with --front-end.")
        return None

    @property
    def script_heap_bytes(self) -> int:
        return _BYTES_PER_SAMPLE * self.length + _BYTES_PER_NEW_SAMPLE * self.stride


def _parsed(text: str) -> FrontEnd:
    """From settings such as "frame=400,hop=160,bands=40", which may follow the name of a known front end."""
    settings: dict[str, object] = {}
    expanded = ",".join(FRONT_ENDS.get(part.strip().lower(), part) for part in text.split(","))
    for key, _, value in (part.partition("=") for part in expanded.split(",") if part.strip()):
        with suppress(ValueError, RecursionError):
            value = json.loads(value.lower())
        settings[key.strip()] = [value] if key.strip() in ("mean", "std") else value
    if isinstance(rate := settings.get("rate", FrontEnd.rate), int):
        settings.setdefault("high", rate / 2)
    try:
        return from_plain(FrontEnd, settings)
    except ValueError as error:
        raise EdgeDNNError(
            f"--front-end: {error}. Give {' or '.join(FRONT_ENDS)}, or settings as in "
            "rate=16000,frame=400,hop=160,bands=40,coefficients=13."
        ) from None
