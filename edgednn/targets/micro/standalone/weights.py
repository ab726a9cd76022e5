"""Weights in the order in which the kernels read them."""

from typing import NamedTuple

import numpy as np

from edgednn.targets.micro.standalone.layers import (
    IDLE_GAIN,
    LANES,
    Convolution,
    Dense,
    Depthwise,
    Gain,
    Transposed,
    Weighted,
)
from firmware_sim.kernels import Array

# Arm's SXTB16 widens bytes 0 and 2 of a word, or bytes 1 and 3.
_WIDENED_ORDER = [0, 2, 1, 3]
_BYTES_BESIDE_WEIGHTS = 12


class Filters(NamedTuple):
    """Blocks of the output channels that a kernel computes at once. Each field has a row for each block."""

    # With the input's zero point folded in.
    bias: Array
    weights: Array
    gains: list[list[Gain]]

    @property
    def slow_channels(self) -> int:
        return sum(not gain.is_fast for block in self.gains for gain in block)

    @property
    def nbytes(self) -> int:
        return self.weights.nbytes + _BYTES_BESIDE_WEIGHTS * self.bias.size


def packed(layer: Weighted) -> Filters:
    flat = layer.weights.reshape(len(layer.weights), -1)
    match layer:
        case Convolution():
            # [block, step, tap of the step, filter]: widening a word gives one filter's two taps.
            blocks = _blocks(_as_gathered(flat, layer), 2, layer.groups)
            return _filters(layer, blocks.swapaxes(1, 2), 2, layer.groups)
        case Dense():
            # [block, word of the input, filter, byte]
            blocks = _blocks(_rounded_up(flat, LANES), LANES)
            return _filters(layer, blocks.reshape(len(blocks), LANES, -1, LANES).swapaxes(1, 2), LANES)
        case Depthwise():
            # [block, tap, channel]. Small windows are stored widened.
            taps = _blocks(flat, LANES).swapaxes(1, 2)
            return _filters(layer, taps[..., _WIDENED_ORDER].astype(np.int16) if layer.lists_taps else taps, LANES)
    return _filters(layer, flat, 1)


def _rounded_up(values: Array, multiple: int, fill: int = 0) -> Array:
    """Lengthens the last axis."""
    return np.pad(values, [*[(0, 0)] * (values.ndim - 1), (0, -values.shape[-1] % multiple)], constant_values=fill)


def _blocks(channels: Array, size: int, groups: int = 1, fill: int = 0) -> Array:
    """From [channels, values] to [blocks, size, values]. No block spans two groups."""
    grouped = channels.reshape(groups, len(channels) // groups, -1).swapaxes(1, 2)
    return _rounded_up(grouped, size, fill).swapaxes(1, 2).reshape(-1, size, grouped.shape[1])


def _as_gathered(flat: Array, layer: Convolution) -> Array:
    """A run is widened word by word. One or two bytes that are left over stay in order."""
    runs = _rounded_up(flat.reshape(len(flat), layer.runs, layer.run), 2)
    order = np.arange(runs.shape[-1])
    whole = len(order) // LANES * LANES
    order[:whole] = order[:whole].reshape(-1, LANES)[:, _WIDENED_ORDER].ravel()
    return runs[..., order].reshape(len(flat), -1)


def _filters(layer: Weighted, weights: Array, size: int, groups: int = 1) -> Filters:
    bias = layer.bias
    # A transposed convolution meets other weights at each pixel, so its kernel subtracts the zero point itself.
    if not isinstance(layer, Transposed):
        centred = layer.weights.astype(np.int64) - (layer.weight_zero_point if isinstance(layer, Dense) else 0)
        bias = bias - layer.input_zero_point * centred.sum(axis=(1, 2, 3))
    # A gain of 0 has no fast form. Such a channel gets no weights and no bias instead.
    silent = layer.gains.mantissa == 0
    columns = [(bias, 0), *zip(layer.gains, IDLE_GAIN, strict=True)]
    if not layer.weights[silent].any() and not (isinstance(layer, Dense) and layer.weight_zero_point):
        columns = [(np.where(silent, idle, values), idle) for values, idle in columns]
    bias, mantissas, exponents = (_blocks(values[:, None], size, groups, idle)[..., 0] for values, idle in columns)
    gains = [list(map(Gain, *block)) for block in zip(mantissas.tolist(), exponents.tolist(), strict=True)]
    return Filters(bias.astype(np.int32), weights.reshape(len(bias), -1), gains)
