"""The inputs of both exports' self-tests, and what the reference kernels make of them."""

import zlib
from typing import NamedTuple

import numpy as np

from edgednn.data import Data
from edgednn.inference.model import CompiledModel
from firmware_sim.kernels import Array
from firmware_sim.model import Port

_CANDIDATES = 32
_FEWEST, _MOST = 2, 4
# Large inputs get fewer vectors, since the self-test may keep them in flash.
_FLASH_BYTES = 128 * 1024
# A float input takes the codes times this.
REAL_STEP = 1 / 32
# Knuth's multiplicative hash.
SCATTER = 2654435761


class Noise(NamedTuple):
    """From `lowest` up, over `spread` codes. It changes at every `hold`th value. Stand-alone C makes it for itself."""

    lowest: int
    spread: int
    hold: int

    def sample(self, port: Port) -> Array:
        steps = np.arange(np.prod(port.shape, dtype=int), dtype=np.uint32) // np.uint32(self.hold) + np.uint32(1)
        noise = (steps * steps * np.uint32(SCATTER) + steps) * np.uint32(SCATTER) >> 24
        codes = self.lowest + noise.astype(np.int64) * self.spread // 256
        return np.reshape(codes * REAL_STEP if port.dtype.kind == "f" else codes, port.shape).astype(port.dtype)


class Vectors(NamedTuple):
    """Each array has a row for each vector."""

    inputs: Array
    outputs: list[Array]
    # What makes each input. Empty where they are the user's samples.
    noises: list[Noise]

    @property
    def checksums(self) -> list[int]:
        return [zlib.crc32(b"".join(output.tobytes() for output in each)) for each in zip(*self.outputs, strict=True)]


def self_test_vectors(model: CompiledModel, data: Data | None) -> Vectors:
    """Those with the most varied answers: a saturated answer would hide a wrong kernel.

    Samples are the user's own, and end up in sources and firmware that get passed on. So they come only from `data`.
    """
    port = model.firmware.input
    if data is None:
        noises = _noises(port)
        batch = np.array([noise.sample(port) for noise in noises])
    else:
        samples = model.open_samples(data).sample(_CANDIDATES).load(model.input)
        noises, batch = [], np.unique(model.firmware_input(samples), axis=0)
    outputs = model.firmware.run(batch)
    variety = [sum(len(np.setdiff1d(output, (-128, 127))) for output in each) for each in zip(*outputs, strict=True)]
    count = np.clip(_FLASH_BYTES // sum(each[0].nbytes for each in (batch, *outputs)), _FEWEST, _MOST)
    best = np.argsort(np.negative(variety), kind="stable")[:count]
    return Vectors(batch[best], [output[best] for output in outputs], [noises[index] for index in best if noises])


def _noises(port: Port) -> list[Noise]:
    floor = 0 if port.dtype.kind == "u" else -128
    noises = (
        Noise(int(np.clip(centre - spread // 2, floor, floor + 256 - spread)), spread, hold)
        for spread, hold in ((256, 1), (64, 1), (16, 1), (128, 7))
        for centre in (floor + 128, port.zero_point)
    )
    return list(dict.fromkeys(noises))
