"""A linear classifier on fixed features: ridge regression on the classes, calibrated by cross-validation."""

from dataclasses import dataclass

import numpy as np

from firmware_sim.kernels import Array

FOLDS = 5
# As shares of the features' whole variance.
_PENALTIES = np.geomspace(3e-2, 1e-4, 6)
# Logits beyond the last would only take up the range that eight bits have to cover.
_GAINS = np.geomspace(1, 12, 16)


@dataclass(frozen=True, eq=False)
class Probe:
    penalty: float
    # From the regression's values, which are about 1 apart, to logits.
    gain: float
    # For each image, from a fit that never saw its scene.
    probabilities: Array
    loss: float


def folds_of(labels: Array, scenes: Array, seed: int) -> Array:
    """Each image's fold. A scene stays whole, and each class is spread evenly."""
    folds, generator = np.zeros(len(labels), int), np.random.default_rng(seed)
    for label in np.unique(labels):
        held = np.zeros(FOLDS)
        for scene in generator.permutation(np.unique(scenes[labels == label])):
            members = (scenes == scene) & (labels == label)
            folds[members] = np.roll(np.arange(FOLDS), label)[held.argmin()]
            held[held.argmin()] += members.sum()
    return folds


def cross_validate(views: Array, truth: Array, weights: Array, folds: Array) -> Probe:
    """`views` are [views, images, features], the unaugmented one first, and `truth` is one-hot."""
    values = np.zeros((len(_PENALTIES), *truth.shape))
    for held in (folds == fold for fold in np.unique(folds)):
        if not held.all():
            kernels, biases = ridge(views[:, ~held], truth[~held], weights[~held], _PENALTIES)
            values[:, held] = views[0, held] @ kernels + biases[:, None]
    logits = values[:, None] * _GAINS[:, None, None]
    logs = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    losses = -np.average((logs * truth).sum(axis=-1), axis=-1, weights=weights)
    penalty, gain = np.unravel_index(losses.argmin(), losses.shape)
    return Probe(float(_PENALTIES[penalty]), float(_GAINS[gain]), np.exp(logs[penalty, gain]), float(losses.min()))


def ridge(views: Array, truth: Array, weights: Array, penalties: Array) -> tuple[Array, Array]:
    """A kernel and a bias for each penalty.

    The features share one scale. Standardising each would magnify the quiet ones, which are mostly noise in eight bits.
    """
    x, y = views.reshape(-1, views.shape[-1]), np.tile(truth, (len(views), 1))
    shares = np.tile(weights / weights.sum() / len(views), len(views)).astype(np.float32)
    mean, prior, roots = shares @ x, shares @ y, np.sqrt(shares)[:, None]
    x, y = (x - mean) * roots, (y - prior) * roots
    scale = np.linalg.norm(x) or 1
    x /= scale
    # Of the two equivalent systems, the smaller is solved.
    few = len(x) < x.shape[1]
    gram, right = (x @ x.T, y) if few else (x.T @ x, x.T @ y)
    solved = np.stack(
        [np.linalg.solve(gram + np.eye(len(gram), dtype=x.dtype) * float(each), right) for each in penalties]
    )
    kernels = (x.T @ solved if few else solved) / scale
    return kernels, prior - mean @ kernels
