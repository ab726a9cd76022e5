"""Reading the same lines of KPU RAM as a map with fewer channels.

Every channel of a layer costs weights and a batch-norm entry, and a sum costs the square of its channels. A layer that
treats all channels alike need not pay that: the lines of one channel follow those of the one before, so together they
are also the rows of one tall channel.
"""

import numpy as np

from firmware_sim.formats import kpu
from firmware_sim.kernels import Array


def stack_height(shape: kpu.Map) -> int:
    """How many channels can lie on top of each other, in stacks of equal height."""
    most = min(kpu.MAX_HEIGHT, kpu.MAX_OUTPUT_PIXELS // shape.width) // shape.height
    return next((count for count in range(most, 1, -1) if shape.groups % count == 0), 1)


def stacked(shape: kpu.Map, count: int) -> kpu.Map:
    """For a layer whose kernel has one row. With more, one channel would leak into the next."""
    return kpu.Map(shape.groups // count * shape.channels_per_line, count * shape.height, shape.width)


def side_by_side(shape: kpu.Map) -> kpu.Map:
    """The narrow channels of each line as one wide channel, for a layer whose kernel has one column."""
    per_line = shape.channels_per_line
    width = kpu.LINE_BYTES // per_line * (per_line - 1) + shape.width
    return kpu.Map(shape.groups, shape.height, width)


def planes_in_stacks(shape: kpu.Map, stacks: kpu.Map) -> Array:
    """For each channel, the number of its plane once the stacks are packed."""
    per_line, count = shape.channels_per_line, stacks.height // shape.height
    group, slot = np.divmod(np.arange(shape.channels), per_line)
    planes: Array = (group // count * per_line + slot) * count + group % count
    return planes
