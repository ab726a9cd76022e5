"""From a v4 node's ranges, shapes and windows to regions, refusing those that disagree."""

import math
from collections.abc import Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats import kmodel_v4 as v4
from firmware_sim.formats.kpu import Map
from firmware_sim.k210.memory import BYTE, FLOAT, Flat, Mapped, Memory
from firmware_sim.k210.program import LoadedLayer
from firmware_sim.k210.sliding import Axis, Sliding
from firmware_sim.kernels import Array


@singledispatch
def layer_of(node: v4.Node) -> LoadedLayer:
    raise NotImplementedError(type(node))


def whole(place: v4.Range, dtype: np.dtype[Any] | None = None) -> Flat:
    """Most nodes know their element type, and ignore the one that the range declares."""
    if dtype is None:
        dtype = FLOAT if place.datatype is v4.DataType.FLOAT32 else BYTE
    return Flat(Memory[place.memory.name], place.start, place.size // dtype.itemsize, dtype)


def tensor(place: v4.Range, shape: Sequence[int], dtype: np.dtype[Any] | None = None) -> Flat:
    room, elements = whole(place, dtype), math.prod(shape)
    if min(shape) < 1 or elements > room.elements:
        raise FirmwareError(
            f"a {room.dtype} tensor of shape {tuple(shape)} cannot lie in a range of {place.size:,} bytes"
        )
    return room._replace(elements=elements)


def mapped(place: v4.Range, shape: Map) -> Mapped:
    if place.memory is not v4.Memory.KPU or min(shape) < 1:
        raise FirmwareError(f"a map of shape {tuple(shape)} in {whole(place).memory.value} is of no use to the KPU")
    return Mapped(place.start, shape)


def axes(window: v4.Window, size: Sequence[int]) -> list[Axis]:
    paddings = window.vertical_padding, window.horizontal_padding
    return [
        Axis(
            inputs,
            (inputs + sum(padding) - (taps - 1) * dilation - 1) // (stride or 1) + 1,
            taps,
            stride,
            padding[0],
            dilation,
        )
        for inputs, padding, taps, stride, dilation in zip(
            size, paddings, window.size, window.stride, window.dilation, strict=True
        )
    ]


class Image:
    """A four-axis tensor that a window slides over. `planes` always gives it as [..., N, C, H, W]."""

    def __init__(self, shape: Sequence[int], window: v4.Window, channels_last: bool) -> None:
        self._shape, self._channels_last = tuple(shape), channels_last
        self.channels = shape[3 if channels_last else 1]
        self.window = Sliding(*axes(window, shape[1:3] if channels_last else shape[2:]))

    def output_shape(self, channels: int) -> tuple[int, ...]:
        size = self.window.output_size
        return (self._shape[0], *size, channels) if self._channels_last else (self._shape[0], channels, *size)

    def planes(self, flat: Array, shape: Sequence[int] | None = None) -> Array:
        x = flat.reshape(-1, *(shape or self._shape))
        return np.moveaxis(x, -1, -3) if self._channels_last else x

    def stored(self, planes: Array) -> Array:
        return np.moveaxis(planes, -3, -1) if self._channels_last else planes
