"""Calibration for a picture model that comes with little or no data."""

import numpy as np

from edgednn.graph import Graph
from edgednn.quantize.contract import Calibration
from edgednn.quantize.exposure import StoredStatistics
from edgednn.quantize.pictures import STYLES, drawings, photographs, variations
from firmware_sim.kernels import Array

_GENERATED = 48
# Fewer real pictures than this are supplemented.
_FEW = 32


def generated_calibration(graph: Graph) -> Calibration:
    """For a graph whose input is a picture on a grid of pixels."""
    shape, random = graph.input.shape, np.random.default_rng(0)
    black, white = (float(_as_input(graph, np.array([level]))[0]) for level in (0, 1))
    stored = StoredStatistics.of(graph)
    exposures = stored.exposures(shape, STYLES, [(black, white)]) if stored else []
    if possible := [exposure for exposure in exposures if exposure.is_possible(black, white)]:
        exposure = min(possible, key=lambda exposure: exposure.surprise(black, white))
        brightness, error, contrast = exposure.between(black, white)
        pictures = exposure.style.draw(shape, _GENERATED, random)
        # Strokes keep their pure background.
        if exposure.style.draw is photographs:
            drawn = float(pictures.mean())
            pictures = (pictures - drawn) * (contrast / pictures.std()) + (brightness if error < 0.1 else drawn)
    else:
        # Grey models are as likely to read digits as to look at scenes.
        strokes = _GENERATED // (2 if shape[-1] == 1 else 8)
        pictures = np.concatenate([photographs(shape, _GENERATED - strokes, random), drawings(shape, strokes, random)])
    return Calibration(_as_input(graph, pictures), generated=True)


def supplemented(graph: Graph, samples: Array) -> Array:
    """A few pictures with variations of them and generated ones of their style added. Anything else as it is."""
    shape, grid, random = graph.input.shape, graph.input.grid, np.random.default_rng(0)
    if len(samples) >= _FEW or len(shape) != 3 or grid is None or (grid.scale != 1).any():
        return samples
    real = (samples + grid.zero_point) / 255
    style = min(STYLES, key=lambda style: style.surprise(float(real.mean()), 0, float(real.std()) + 0.01))
    made_up = style.draw(shape, (_FEW - len(real) + 1) // 2, random)
    return _as_input(graph, np.concatenate([real, variations(real, _FEW * 3 // 4, random), made_up]))


def _as_input(graph: Graph, pictures: Array) -> Array:
    grid = graph.input.grid
    assert grid is not None
    samples: Array = (np.rint(np.clip(pictures, 0, 1) * 255) - grid.zero_point) * grid.scale.astype(np.float32)
    return samples.astype(np.float32, copy=False)
