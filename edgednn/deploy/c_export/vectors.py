"""The inputs of the self-test, and what the reference kernels make of them."""

from typing import NamedTuple

import numpy as np

from edgednn.data import Data
from edgednn.inference.model import CompiledModel
from firmware_sim.kernels import Array
from firmware_sim.model import Port

_CANDIDATES = 32
_FEWEST, _MOST = 2, 4
# Large inputs get fewer vectors, since the self-test keeps them in flash.
_FLASH_BYTES = 128 * 1024


class Vectors(NamedTuple):
    """Each array has a row for each vector."""

    inputs: Array
    outputs: list[Array]
    real: bool


def self_test_vectors(model: CompiledModel, data: Data | None) -> Vectors:
    """Those with the most varied answers: a saturated answer would hide a wrong kernel.

    Samples are the user's own, and end up in sources and firmware that get passed on. So they come only from `data`.
    """
    if data is None:
        batch = _noises(model.firmware.input)
    else:
        batch = model.firmware_input(model.open_samples(data).sample(_CANDIDATES).load(model.input))
    batch = np.unique(batch, axis=0)
    outputs = model.firmware.run(batch)
    variety = [sum(len(np.unique(output[index])) for output in outputs) for index in range(len(batch))]
    count = np.clip(_FLASH_BYTES // sum(each[0].nbytes for each in (batch, *outputs)), _FEWEST, _MOST)
    best = np.argsort(np.negative(variety), kind="stable")[:count]
    return Vectors(batch[best], [output[best] for output in outputs], real=data is not None)


def _noises(port: Port) -> Array:
    random = np.random.default_rng(0)
    if port.dtype.kind == "f":
        return np.array([random.uniform(-reach, reach, port.shape) for reach in (0.25, 1, 2, 4)], port.dtype)
    codes = np.iinfo(port.dtype)
    centres = (codes.min + codes.max) / 2, port.zero_point
    noises = [centre + random.uniform(-reach, reach, port.shape) for centre in centres for reach in (127, 48, 16, 4)]
    return np.array(np.clip(np.rint(noises), codes.min, codes.max), port.dtype)
