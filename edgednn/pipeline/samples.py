"""The samples that a conversion calibrates on and checks itself with."""

import math

import numpy as np

from edgednn.data import Dataset
from edgednn.errors import EdgeDNNError
from edgednn.graph import Graph
from edgednn.manifest import InputSpec
from edgednn.quantize import Calibration, generated_calibration
from edgednn.quantize.pictures import photographs
from firmware_sim.kernels import Array

DRAFT_SAMPLES = 4
# Enough to tell a good model from a collapsed one. Large inputs get fewer, down to a quarter of this.
_CHECK_SAMPLES = 32
_CHECK_VALUES = 2**19
# The standard deviation, in codes, of the features made up for a source that brings its own scales.
_NOISE_CODES = 16


def for_calibration(graph: Graph, spec: InputSpec, chosen: Dataset | None, draft: bool) -> Calibration:
    grid, random = graph.input.grid, np.random.default_rng(0)
    zero_point = grid.zero_point if grid and spec.picture else 0
    if chosen:
        return Calibration(chosen.load(spec).astype(np.float32) - zero_point, generated=draft)
    if spec.picture and not draft:
        return generated_calibration(graph)
    if spec.picture:
        samples = np.rint(photographs(graph.input.shape, DRAFT_SAMPLES, random).clip(0, 1) * 255) - zero_point
    elif grid:
        codes = random.normal(0, _NOISE_CODES, (_CHECK_SAMPLES, *spec.shape)).round()
        samples = codes.clip(-grid.zero_point, 255 - grid.zero_point) * grid.scale
    elif draft:
        samples = random.normal(size=(DRAFT_SAMPLES, *spec.shape))
    else:
        raise EdgeDNNError(
            f"The model takes features of shape {spec.source_shape}, whose range only real samples can tell. "
            "Give a hundred or so with --data FILE (.npy, .npz or .csv). If it takes pictures, add --input-kind image."
        )
    return Calibration(samples.astype(np.float32), generated=True)


def for_checking(graph: Graph, spec: InputSpec, calibration: Calibration) -> Array:
    """A spread of the calibration samples, as a dataset would give them."""
    count = max(min(_CHECK_VALUES // math.prod(spec.shape), _CHECK_SAMPLES), _CHECK_SAMPLES // 4)
    samples = calibration.samples[:: max(len(calibration.samples) // count, 1)][:count]
    if graph.input.grid and spec.picture:
        samples = np.rint(samples + graph.input.grid.zero_point).clip(0, 255).astype(np.uint8)
    return samples
