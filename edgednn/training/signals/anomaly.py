"""A detector of anomalies: the distance from a window's mean features to the nearest cluster of healthy ones.

Each cluster whitens the features in its own way, and the distance is the mean magnitude of the result. Unlike an
autoencoder, that needs no gradient descent, and has no way to learn to reproduce faults too. It is all dense layers,
since |z| = ReLU(z) + ReLU(-z).
"""

from typing import Any

import numpy as np

from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import Input
from edgednn.outputs.anomaly import Anomaly
from edgednn.training.backend import keras
from edgednn.training.examples import Split
from edgednn.training.recipe import Recipe
from firmware_sim.kernels import Array

_FEWEST_WINDOWS = 8
_MOST_CLUSTERS, _WINDOWS_A_CLUSTER, _MOST_WEIGHTS = 8, 20, 2**15
# A cluster's covariance leans on that of all clusters as if that had come from so many of its windows.
_PRIOR_WINDOWS = 40
# Of standardised features. A finer spread would be lost in 8 bits, and a sensor's mean drifts between sessions.
_LEAST_SPREAD, _DRIFT = 0.05, 0.3
_FOLDS, _ROUNDS = 4, 20
# The threshold lies this far above the score that this share of unseen healthy windows stay below.
_MARGIN, _HEALTHY_SHARE = 1.1, 0.99
# Scores are in thresholds, and stop here. So does a whitened feature, in deviations.
HIGHEST_SCORE, _FURTHEST = 4.0, 24.0
_CALIBRATION_DECIBELS, _CALIBRATION_SWINGS = 15, 5


def learn(recipe: Recipe, spec: Input, split: Split) -> tuple[Any, Anomaly]:
    """The Keras model, whose threshold is 1, and its output."""
    samples = np.concatenate([split.train.samples, split.validation.samples])
    if len(samples) < _FEWEST_WINDOWS:
        raise EdgeDNNError(
            f"{split.train.dataset.origin} leaves {len(samples)} healthy windows to learn from, and "
            f"{_FEWEST_WINDOWS} are the least. Add recordings, or set a shorter input.window."
        )
    points, generator = spec.to_source(samples).mean(axis=1, dtype=float), np.random.default_rng(recipe.seed)
    size, levels = points.shape[1], spec.prelude.front_end.levels * spec.prelude.channels if spec.prelude else 0
    spreads = np.where(np.arange(size) < size - levels, _LEAST_SPREAD, _DRIFT)
    count = max(min(_MOST_CLUSTERS, len(points) // _WINDOWS_A_CLUSTER, _MOST_WEIGHTS // (2 * size * (size + 8))), 1)
    # Neighbouring windows overlap, so they go into a fold together.
    folds = np.arange(len(points)) // max(min(len(points) // (4 * _FOLDS), 8), 1) % _FOLDS
    unseen = [
        _distances(points[folds == fold], *_clusters(points[folds != fold], count, spreads, generator))
        for fold in range(_FOLDS)
    ]
    threshold = max(_MARGIN * float(np.quantile(np.concatenate(unseen), _HEALTHY_SHARE)), 1.0)
    return _network(spec, *_clusters(points, count, spreads, generator), threshold), Anomaly(
        "", (1,), healthy=recipe.data.healthy
    )


def with_faults(samples: Array, spec: Input) -> Array:
    """To calibrate on. Healthy windows alone would set ranges that clip every fault to look healthy."""
    faulty, random = samples.copy(), np.random.default_rng(0)
    some = faulty[::3]
    centre, shape = some.mean(axis=1, keepdims=True), (len(some), 1, some.shape[2])
    swing, drifts = samples.std(axis=(0, 1)), bool(spec.prelude and spec.prelude.front_end.levels)
    # Some bands grow far more than others: this filter favours low or high ones.
    changed = some - centre + random.uniform(-1, 1, shape) * np.roll(some - centre, 1, axis=1)
    changed += swing * 10 ** random.uniform(-2, 0, shape) * random.normal(size=some.shape)
    gain = 10 ** (random.uniform(-_CALIBRATION_DECIBELS, _CALIBRATION_DECIBELS, shape) / 20)
    some[:] = (
        changed * gain + centre + swing * random.uniform(-_CALIBRATION_SWINGS, _CALIBRATION_SWINGS, shape) * drifts
    )
    return faulty


def _clusters(points: Array, count: int, spreads: Array, generator: np.random.Generator) -> tuple[Array, Array]:
    """The centres, by k-means++, and the matrix that whitens each."""

    def squares(centres: Array) -> Array:
        return np.stack([np.square(points - centre).sum(axis=1) for centre in centres], axis=1)

    centres = points[generator.integers(len(points), size=1)]
    for _ in range(count - 1):
        odds = squares(centres).min(axis=1) + 1e-12
        centres = np.vstack([centres, points[generator.choice(len(points), p=odds / odds.sum())]])
    for _ in range(_ROUNDS):
        nearest = squares(centres).argmin(axis=1)
        members = [points[nearest == number] for number in np.unique(nearest)]
        centres = np.array([each.mean(axis=0) for each in members])
    scatters = [(each - centre).T @ (each - centre) for each, centre in zip(members, centres, strict=True)]
    shared, size = sum(scatters) / len(points), points.shape[1]
    # Few windows say little about how features go together.
    doubt = max(size / (size + len(points)), 0.1)
    shared = (1 - doubt) * shared + doubt * np.diag(np.diag(shared))
    matrices = []
    for each, scatter in zip(members, scatters, strict=True):
        covariance = (scatter + _PRIOR_WINDOWS * shared) / (len(each) + _PRIOR_WINDOWS) + np.diag(spreads**2)
        variances, axes = np.linalg.eigh(covariance)
        matrices.append(axes / np.sqrt(variances))
    return centres, np.array(matrices)


def _distances(points: Array, centres: Array, matrices: Array) -> Array:
    return np.asarray(np.abs((points - centres[:, None]) @ matrices).clip(max=_FURTHEST).mean(axis=2).min(axis=0))


def _network(spec: Input, centres: Array, matrices: Array, threshold: float) -> Any:
    (count, size), layers = centres.shape, keras.layers

    def dense(x: Any, name: str, weights: Array, bias: Array, activation: str | None) -> Any:
        layer = layers.Dense(len(bias), activation, name=name)
        x = layer(x)
        layer.set_weights([weights, bias])
        return x

    signed = np.concatenate([matrices, -matrices], axis=2) * 6 / _FURTHEST
    x = start = keras.Input(spec.shape, name="features")
    x = layers.GlobalAveragePooling1D(name="average")(x)
    x = dense(x, "whiten", np.hstack(list(signed)), -(centres[:, None] @ signed).ravel(), "relu6")
    # The nearest cluster is the one of the greatest closeness, which unlike a distance has a small range.
    sums = np.eye(count).repeat(2 * size, axis=0) * _FURTHEST / 6 / size / threshold
    x = dense(x, "closeness", -sums, np.full(count, HIGHEST_SCORE), "relu")
    x = layers.GlobalMaxPooling1D(name="nearest")(layers.Reshape((count, 1), name="clusters")(x))
    return keras.Model(start, dense(x, "score", -np.ones((1, 1)), np.full(1, HIGHEST_SCORE), None), name="anomaly")
