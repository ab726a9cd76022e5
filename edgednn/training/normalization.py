"""Standardising, PCA and whitening as parts of the model, so that the board feeds raw values."""

from typing import Any

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.training.backend import keras
from edgednn.training.recipe import InputSettings
from firmware_sim.kernels import Array

_MOST_DIMENSIONS = 4096
# Whitening a direction with less of the strongest one's variance would magnify rounding noise alone.
_FAINTEST = 1e-4


def standardize(x: Any, samples: Array) -> tuple[Any, Array]:
    """`samples` are values of `x`. Both come back with mean 0 and deviation 1 at each place on the last axis."""
    rows = samples.reshape(-1, x.shape[-1]).astype(np.float64)
    mean, deviation = rows.mean(axis=0), np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0), 1)
    layer = keras.layers.Rescaling((1 / deviation).tolist(), (-mean / deviation).tolist(), name="standardize")
    return layer(x), (rows - mean) / deviation


def decorrelate(x: Any, samples: Array, settings: InputSettings) -> Any:
    """A fixed layer that takes the last axis of `x` to its principal components."""
    rows = samples.reshape(-1, x.shape[-1]).astype(np.float64)
    axes = _principal_axes(rows, settings)
    options = {"trainable": False, "name": settings.normalize}
    flat = len(x.shape) == 2
    layer = keras.layers.Dense(axes.shape[1], **options) if flat else keras.layers.Conv2D(axes.shape[1], 1, **options)
    x = layer(x)
    layer.set_weights([axes.reshape(layer.kernel.shape), -rows.mean(axis=0) @ axes])
    return x


def _principal_axes(rows: Array, settings: InputSettings) -> Array:
    dimensions = rows.shape[1]
    if dimensions > _MOST_DIMENSIONS:
        raise EdgeDNNError(f"PCA takes up to {_MOST_DIMENSIONS} values a sample, not {dimensions:,}. Lower input.size.")
    if (settings.components or 0) > dimensions:
        raise EdgeDNNError(
            f"input.components is {settings.components}, but there are only {dimensions} to choose from."
        )
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(rows, rowvar=False, bias=True)))
    variances, axes = variances[::-1], axes[:, ::-1]
    floor = _FAINTEST * variances[0] or 1
    count = settings.components or max(np.count_nonzero(variances >= floor), 1)
    # Without whitening, the strongest component gets unit variance and the others keep their proportions.
    scales = np.maximum(variances if settings.normalize == "whiten" else variances[0], floor) ** -0.5
    scaled: Array = (axes * scales)[:, :count]
    return scaled
