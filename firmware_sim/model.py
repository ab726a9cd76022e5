"""What every loaded model offers, whichever firmware runs it."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from firmware_sim.kernels import Array


@dataclass(frozen=True)
class Port:
    """An input or output as the file describes it. The shape is that of one sample."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    # Only a .tflite records these: real = scale * (code - zero_point).
    scale: float | None = None
    zero_point: int = 0


class Model(Protocol):
    """A model file, prepared once and then run on batches."""

    @property
    def format(self) -> str:
        """One of "kmodel v3", "kmodel v4" and "tflite"."""

    @property
    def input(self) -> Port: ...

    @property
    def outputs(self) -> tuple[Port, ...]: ...

    def run(self, batch: Array) -> list[Array]:
        """What the firmware returns for each sample, batch axis first."""

    def trace(self, batch: Array) -> dict[int, Array]:
        """Every intermediate result, batch axis first: by layer number in a kmodel, by tensor number in a .tflite."""
