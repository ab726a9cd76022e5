"""The 256 real values that the bytes of a tensor stand for."""

from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array


@dataclass(frozen=True, eq=False)
class QuantParams:
    """real = scale[channel] * (code - zero_point), for codes 0 to 255. An int8 target stores code - 128."""

    scale: Array
    zero_point: int

    @classmethod
    def uniform(cls, scale: float, zero_point: int, channels: int) -> "QuantParams":
        return cls(np.full(channels, scale, np.float64), zero_point)

    @property
    def is_uniform(self) -> bool:
        return bool((self.scale == self.scale[0]).all())

    def widest(self, channels: int) -> "QuantParams":
        """One scale that covers every channel, for the same values in another shape."""
        return QuantParams.uniform(float(self.scale.max()), self.zero_point, channels)
