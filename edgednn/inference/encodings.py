"""Between real, channels-last values and tensors as the firmware holds them."""

import math
from collections.abc import Mapping

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.manifest import Encoding, LayerPlace
from firmware_sim.kernels import Array
from firmware_sim.model import Port

_AGAIN = "Run edgednn convert again."


# An overflow saturates, like any value beyond the input's range.
@np.errstate(over="ignore")
def encode(values: Array, encoding: Encoding, port: Port) -> Array:
    """A batch as the firmware takes it, rounded to the nearest code where the input is integer."""
    _check(math.prod(values.shape[1:]) == math.prod(port.shape), values.shape[-1], encoding)
    stored: Array
    unscaled = encoding.scale == (1,)
    if unscaled and encoding.zero_point == (-128,) and values.dtype == np.uint8 and port.dtype == np.int8:
        stored = (values ^ 128).view(np.int8)
    elif unscaled and encoding.zero_point == (0,) and values.dtype == port.dtype:
        stored = values
    else:
        fraction, whole = np.modf(np.array(encoding.zero_point, np.float64))
        stored = values / np.array(encoding.scale, np.float32) + fraction.astype(np.float32)
        if port.dtype.kind in "iu":
            # As in TFLite's own quantization, halves round away from zero before a whole zero point is added.
            stored = np.trunc(stored + np.copysign(np.float32(0.5), stored)) + whole
            stored = stored.clip(np.iinfo(port.dtype).min, np.iinfo(port.dtype).max)
        else:
            stored = stored + whole
    if encoding.planar:
        stored = np.moveaxis(stored, -1, 1)
    return np.ascontiguousarray(stored, port.dtype).reshape(len(values), *port.shape)


# A kmodel's float layers can return any bits, which are passed on as the board would pass them.
@np.errstate(invalid="ignore", over="ignore")
def decode(stored: Array, encoding: Encoding, shape: tuple[int, ...]) -> Array:
    """What the firmware returned, as float32 [N, *shape]."""
    _check(stored[0].size == math.prod(shape), shape[-1], encoding, math.prod(shape))
    if encoding.planar:
        stored = np.moveaxis(stored.reshape(len(stored), shape[-1], -1), 1, -1)
    scale, zero_point = (np.array(each, np.float32) for each in (encoding.scale, encoding.zero_point))
    rows = stored.reshape(len(stored), -1, max(len(scale), len(zero_point))).astype(np.float32)
    values: Array = ((rows - zero_point) * scale).reshape(len(stored), *shape)
    return values


def layer_values(trace: Mapping[int, Array], place: LayerPlace) -> Array:
    """A source layer's real output, [N, *place.shape], out of the simulator's trace."""
    try:
        parts = [trace[step] for step in place.steps]
        if place.region:
            rows, columns = (slice(*bounds) for bounds in place.region)
            parts = [part[..., rows, columns] for part in parts]
        count, positions = len(parts[0]), math.prod(place.shape[:-1])
        if place.encoding.planar:
            stored = np.concatenate([part.reshape(count, -1) for part in parts], axis=1)
        else:
            stored = np.concatenate([part.reshape(count, positions, -1) for part in parts], axis=2)
    except (LookupError, ValueError) as error:
        raise EdgeDNNError(
            f"The compiled file has no layer {place.name!r} where the manifest says. {_AGAIN}"
        ) from error
    return decode(stored, place.encoding, place.shape)


def _check(sizes_agree: bool, channels: int, encoding: Encoding, values: int = 1) -> None:
    lengths = {len(encoding.scale), len(encoding.zero_point)} - {1}
    if not sizes_agree or lengths not in (set(), {channels}, {values}):
        raise EdgeDNNError(f"The shapes in the manifest are not those of the compiled file. {_AGAIN}")
