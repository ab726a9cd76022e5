"""Calibration for a picture model that comes with no data."""

import numpy as np

from edgednn.graph import Graph
from edgednn.quantize.contract import Calibration
from edgednn.quantize.pictures import drawings, photographs


def generated_calibration(graph: Graph) -> Calibration:
    """For a graph whose input is a picture on a grid of pixels."""
    shape, grid = graph.input.shape, graph.input.grid
    assert grid is not None
    random = np.random.default_rng(0)
    pictures = np.concatenate([photographs(shape, 48, random), drawings(shape, 16, random)])
    return Calibration(((np.rint(pictures * 255) - grid.zero_point) * grid.scale).astype(np.float32), generated=True)
