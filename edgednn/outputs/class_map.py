"""One tensor with a score for each class at each cell of a grid over the image."""

from dataclasses import dataclass, field

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.outputs.base import Output, Tensor
from edgednn.outputs.maps import flat_places, steps_along
from firmware_sim.kernels import Array


@dataclass(frozen=True)
class ClassMap(Output):
    channels_first: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if len(self.shape) != 3:
            raise EdgeDNNError(f"A map has rows, columns and channels, but {self.name!r} has the shape {self.shape}.")

    @property
    def sides(self) -> tuple[int, ...]:
        """Rows, columns and channels."""
        return (*self.shape[1:], self.shape[0]) if self.channels_first else self.shape

    def channels_last(self, batch: Array) -> Array:
        return np.moveaxis(batch, 1, -1) if self.channels_first else batch

    def steps(self, planar: bool) -> list[int]:
        """How far apart neighbouring rows, columns and channels lie in the firmware's flat tensor."""
        return steps_along(self.channels_last(flat_places(self.shape, planar)[None])[0])


def over_image(tensor: Tensor) -> tuple[float, bool] | None:
    """The stride and whether the channels come first, if the tensor is a grid of square cells over an image."""
    if len(tensor.shape) != 3 or len(tensor.source) != 3 or tensor.source[-1] not in (1, 3):
        return None
    for first in (tensor.channels_first, not tensor.channels_first):
        grid = tensor.shape[1:] if first else tensor.shape[:2]
        down, across = np.divide(tensor.source[:2], grid).tolist()
        if min(grid) >= 4 and abs(down - across) < 0.1 * down:
            return down, first
    return None
