"""Inputs that C can make for itself, and checksums of the simulator's answers. They take a few bytes of flash."""

import zlib
from typing import NamedTuple

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.model import Model, Port

_TRIALS = 3
# A float input takes the codes times this.
REAL_STEP = 1 / 32
# Knuth's multiplicative hash.
SCATTER = 2654435761


class Trial(NamedTuple):
    """Noise from `lowest` up, over `spread` codes, that changes at every `hold`th value."""

    lowest: int
    spread: int
    hold: int
    checksum: int = 0

    def sample(self, port: Port) -> Array:
        steps = np.arange(np.prod(port.shape, dtype=int), dtype=np.uint32) // np.uint32(self.hold) + np.uint32(1)
        noise = (steps * steps * np.uint32(SCATTER) + steps) * np.uint32(SCATTER) >> 24
        codes = self.lowest + noise.astype(np.int64) * self.spread // 256
        return np.reshape(codes * REAL_STEP if port.dtype.kind == "f" else codes, port.shape).astype(port.dtype)


def trials(firmware: Model) -> list[Trial]:
    """Of several noises, those with the least saturated answers: a saturated answer would hide a wrong kernel."""
    port = firmware.input
    floor = 0 if port.dtype.kind == "u" else -128
    candidates = [
        Trial(int(np.clip(centre - spread // 2, floor, floor + 256 - spread)), spread, hold)
        for spread, hold in ((256, 1), (64, 1), (16, 1), (128, 7))
        for centre in (floor + 128, port.zero_point)
    ]
    candidates = list(dict.fromkeys(candidates))
    answers = list(zip(*firmware.run(np.array([each.sample(port) for each in candidates])), strict=True))
    variety = [sum(len(np.setdiff1d(output, (-128, 127))) for output in answer) for answer in answers]
    return [
        candidates[index]._replace(checksum=zlib.crc32(b"".join(output.tobytes() for output in answers[index])))
        for index in sorted(range(len(answers)), key=lambda index: -variety[index])[:_TRIALS]
    ]
