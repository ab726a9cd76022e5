"""The self-test's inputs, and checksums of the simulator's answers. Noise takes no flash, since C can make it."""

import zlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from edgednn.data import Data
from edgednn.deploy.c_export.vectors import self_test_vectors
from edgednn.inference.model import CompiledModel
from firmware_sim.kernels import Array
from firmware_sim.model import Model, Port

_TRIALS = 3
# A float input takes the codes times this.
REAL_STEP = 1 / 32
# Knuth's multiplicative hash.
SCATTER = 2654435761


class Noise(NamedTuple):
    """From `lowest` up, over `spread` codes. It changes at every `hold`th value."""

    lowest: int
    spread: int
    hold: int

    def sample(self, port: Port) -> Array:
        steps = np.arange(np.prod(port.shape, dtype=int), dtype=np.uint32) // np.uint32(self.hold) + np.uint32(1)
        noise = (steps * steps * np.uint32(SCATTER) + steps) * np.uint32(SCATTER) >> 24
        codes = self.lowest + noise.astype(np.int64) * self.spread // 256
        return np.reshape(codes * REAL_STEP if port.dtype.kind == "f" else codes, port.shape).astype(port.dtype)


class SelfTest(NamedTuple):
    """It has either noises or samples, and a checksum for each."""

    noises: list[Noise]
    samples: Array
    checksums: list[int]


def plan_self_test(model: CompiledModel, data: Data | None) -> SelfTest:
    """The user's samples end up in sources and firmware that get passed on, so they come only from `data`."""
    if data is None:
        return _with_noises(model.firmware)
    vectors = self_test_vectors(model, data)
    return SelfTest([], vectors.inputs, list(map(_checksum, zip(*vectors.outputs, strict=True))))


def _with_noises(firmware: Model) -> SelfTest:
    """Of several, those with the least saturated answers: a saturated answer would hide a wrong kernel."""
    port = firmware.input
    floor = 0 if port.dtype.kind == "u" else -128
    candidates = [
        Noise(int(np.clip(centre - spread // 2, floor, floor + 256 - spread)), spread, hold)
        for spread, hold in ((256, 1), (64, 1), (16, 1), (128, 7))
        for centre in (floor + 128, port.zero_point)
    ]
    candidates = list(dict.fromkeys(candidates))
    answers = list(zip(*firmware.run(np.array([each.sample(port) for each in candidates])), strict=True))
    variety = [sum(len(np.setdiff1d(output, (-128, 127))) for output in answer) for answer in answers]
    best = sorted(range(len(answers)), key=lambda index: -variety[index])[:_TRIALS]
    return SelfTest([candidates[index] for index in best], np.empty(0), [_checksum(answers[index]) for index in best])


def _checksum(outputs: Iterable[Array]) -> int:
    return zlib.crc32(b"".join(output.tobytes() for output in outputs))
