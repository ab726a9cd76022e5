"""Where the stored values of a sparse tensor belong."""

import math

import numpy as np

from firmware_sim.formats.tflite import schema
from firmware_sim.formats.tflite.flatbuffer import Flatbuffer, Table
from firmware_sim.kernels import Array


def stored_places(sparsity: Table, shape: tuple[int, ...], file: Flatbuffer) -> Array:
    """Flat indices. The tensor is cut into blocks, and its levels are the axes and then those of a block.

    Raises ValueError or LookupError if the description does not suit the shape.
    """
    order, blocked = sparsity.integers("traversal_order"), sparsity.integers("block_map")
    levels = dict(zip(order, sparsity.tables("levels", schema.SPARSE_LEVEL), strict=True))
    if sorted(order) != list(range(len(shape) + len(blocked))):
        raise ValueError
    sizes, steps = list(shape), [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    for axis in blocked:
        block = levels[len(sizes)].scalar("size")
        if block < 1 or not 0 <= axis < len(shape) or sizes[axis] % block:
            raise ValueError
        sizes, steps = [*sizes, block], [*steps, steps[axis]]
        sizes[axis], steps[axis] = sizes[axis] // block, steps[axis] * block

    places = np.zeros(1, np.int64)
    for axis, level in levels.items():
        if level.scalar("compressed"):
            segments, indices = _vector(level, "segments"), _vector(level, "indices")
            file.spend(len(segments) + len(indices))
            if segments[0] or segments[-1] != len(indices) or (np.diff(segments) < 0).any():
                raise ValueError
            if ((indices < 0) | (indices >= sizes[axis])).any():
                raise ValueError
            places = places.repeat(np.diff(segments)) + indices * steps[axis]
        else:
            file.spend(len(places) * sizes[axis])
            places = np.add.outer(places, np.arange(sizes[axis]) * steps[axis]).ravel()
    return places


def _vector(level: Table, name: str) -> Array:
    if (vector := level.table(name, schema.SPARSE_VECTOR)) is None:
        raise ValueError
    return vector.array("values", schema.SPARSE_VECTOR_TYPES[level.scalar(f"{name}_type")]).astype(np.int64)
