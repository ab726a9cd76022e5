"""Calibration for an image model that comes with little or no data."""

from dataclasses import replace

import numpy as np

from edgednn.graph import Graph
from edgednn.graph.ops import Weighted
from edgednn.quantize.batchnorm_stats import BatchNormStats
from edgednn.quantize.contract import Calibration
from edgednn.quantize.images import STYLES, drawings, photographs, style_of, variations
from firmware_sim.kernels import Array

_GENERATED = 48
# Fewer real images than this are supplemented.
_FEW = 32
# Images with less than this share of the training images' contrast would leave the ranges too narrow.
_DULL = 0.4
# The share of the pixels' variance that lies between images. It is about 0.7 for digits and 1 for photographs.
_ALIKE = 0.05
# Values this many times those of photographs, in a quarter of the layers, would take three bits from all real images.
_WILD = 8


def generated_calibration(graph: Graph) -> Calibration:
    """For a graph whose input is an image in pixel values."""
    shape, random = graph.input.shape, np.random.default_rng(0)
    black, white = _extent(graph)
    stored = BatchNormStats.of(graph)
    estimates = stored.estimates(shape, STYLES, [(black, white)]) if stored else []
    if possible := [estimate for estimate in estimates if estimate.is_possible(black, white)]:
        estimate = min(possible, key=lambda estimate: estimate.surprise(black, white))
        brightness, error, contrast = estimate.between(black, white)
        images = estimate.style.draw(shape, _GENERATED, random)
        # Strokes keep their pure background.
        if estimate.style.draw is photographs:
            drawn = float(images.mean())
            images = (images - drawn) * (contrast / images.std()) + (brightness if error < 0.1 else drawn)
    else:
        # Grey models are as likely to read digits as to look at scenes.
        strokes = _GENERATED // (2 if shape[-1] == 1 else 8)
        images = np.concatenate([photographs(shape, _GENERATED - strokes, random), drawings(shape, strokes, random)])
        if _blows_up(graph, images[-2:], usual=images[:2]):
            images = images[:-strokes]
    return Calibration(_as_input(graph, images), generated=True)


def supplemented(graph: Graph, samples: Array) -> Array:
    """A few images with variations of them and generated ones of their style added. Anything else as it is."""
    shape, qparams, random = graph.input.shape, graph.input.qparams, np.random.default_rng(0)
    if len(samples) >= _FEW or len(shape) != 3 or qparams is None or (qparams.scale != 1).any():
        return samples
    real = (samples + qparams.zero_point) / 255
    style = min(STYLES, key=lambda style: style.surprise(float(real.mean()), 0, float(real.std()) + 0.01))
    made_up = style.draw(shape, (_FEW - len(real) + 1) // 2, random)
    return _as_input(graph, np.concatenate([real, variations(real, _FEW * 3 // 4, random), made_up]))


def duller_than_training(graph: Graph, images: Array) -> bool:
    """Whether images, from 0 to 255, are far darker or paler than batch normalisation's statistics imply."""
    style, stored, extent = style_of(images), BatchNormStats.of(graph), _extent(graph)
    if style.contrast > _DULL * max(usual.contrast for usual in STYLES):
        return False
    # The solver may not get from the images' own brightness and contrast to usual ones.
    starts = [style, replace(STYLES[0], draw=style.draw)]
    estimates = stored.estimates(graph.input.shape, starts, [extent]) if stored else []
    return any(style.contrast < _DULL * estimate.between(*extent)[2] for estimate in estimates)


def all_alike(images: Array) -> bool:
    """Whether images that are too many to be supplemented differ as little as a burst of camera frames does."""
    levels = images[:, ::3, ::3].astype(np.float32)
    return len(images) >= _FEW and bool(levels.var(axis=0).mean() < _ALIKE * levels.var())


@np.errstate(all="ignore")
def _blows_up(graph: Graph, images: Array, usual: Array) -> bool:
    """A network that never saw pure black may answer it with values a hundred times its usual ones."""
    results = graph.values(_as_input(graph, np.concatenate([images, usual])))
    sizes = (np.abs(values) for node, values in results if isinstance(node.op, Weighted))
    wild = [size[: len(images)].max() > _WILD * size[len(images) :].max() for size in sizes]
    return sum(wild) > max(len(wild) / 4, 1)


def _extent(graph: Graph) -> tuple[float, float]:
    black, white = _as_input(graph, np.array([0, 1])[:, None])[:, 0].tolist()
    return black, white


def _as_input(graph: Graph, images: Array) -> Array:
    qparams = graph.input.qparams
    assert qparams is not None
    samples: Array = (np.rint(np.clip(images, 0, 1) * 255) - qparams.zero_point) * qparams.scale.astype(np.float32)
    return samples.astype(np.float32, copy=False)
