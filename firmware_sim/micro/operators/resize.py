"""Resizing of maps, with TFLite Micro's own arithmetic for the positions."""

import numpy as np

from firmware_sim.kernels import Array
from firmware_sim.micro.geometry import bilinear_places, nearest_places
from firmware_sim.micro.op_context import Kernel, OpContext, require, round_half_away
from firmware_sim.micro.operators.movement import rearranging


def nearest(context: OpContext) -> Kernel:
    rows, columns = (nearest_sources(context, *sizes) for sizes in _sizes(context))
    return rearranging(context, lambda x: x.take(columns, axis=3).take(rows, axis=2))


def nearest_sources(context: OpContext, before: int, after: int) -> Array:
    return nearest_places(before, after, context.options.align_corners, context.options.half_pixel_centers)


def bilinear(context: OpContext) -> Kernel:
    """The exact weighted sum of four codes, rounded with halves away from code 0."""
    require(
        not (context.options.align_corners and context.options.half_pixel_centers), "aligns both corners and centres"
    )
    (above, below, down), (left, right, across) = (neighbours(context, *sizes) for sizes in _sizes(context))
    down, across, zero_point = down[:, None, None], across[:, None], context.input.zero_point

    def blend(x: Array) -> Array:
        codes = x.astype(np.float64) + zero_point
        rows = codes.take(left, axis=3) * (1 - across) + codes.take(right, axis=3) * across
        mixed = rows.take(above, axis=2) * (1 - down) + rows.take(below, axis=2) * down
        return round_half_away(mixed).astype(np.float32) - zero_point

    return rearranging(context, blend)


def neighbours(context: OpContext, before: int, after: int) -> tuple[Array, Array, Array]:
    """For each output position, the two inputs around it and the weight of the second."""
    places = bilinear_places(before, after, context.options.align_corners, context.options.half_pixel_centers)
    require(places[-1] < before, f"enlarges {before} to {after}, for which TFLite Micro reads beyond its input")
    first = np.floor(places).astype(np.intp).clip(min=0)
    return first, np.ceil(places).astype(np.intp).clip(max=before - 1), places - first


def _sizes(context: OpContext) -> list[tuple[int, int]]:
    """Height and width, each before and after."""
    context.expect_rank(4, context.input, context.output)
    (batch, *before, channels), after = context.input.shape, context.integers(1, count=2)
    context.expect_shape([batch, *after, channels])
    return list(zip(before, after, strict=True))
