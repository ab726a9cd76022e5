"""Which mirrors leave a detector's objects what they are. A blood cell has no upside, but a face does."""

from typing import Any

import numpy as np

from edgednn.data import Boxes
from edgednn.training import anchor_free
from edgednn.training.backend import keras
from edgednn.training.job import Job
from edgednn.training.networks import Network
from edgednn.training.probe import ridge
from edgednn.training.recipe import Flip
from firmware_sim.kernels import Array

_IMAGES = 48
_BATCH = 8
_FOLDS = 3
_PENALTY = np.array([0.003])
# A class that is recognised less often than this is no evidence, so nothing is mirrored.
_KNOWN_RECALL = 0.7
# The shares of their scores that objects have to keep in a mirror: all together, and each class, which is noisier.
_KEPT, _KEPT_BY_EACH = 0.96, 0.9


def harmless_flip(job: Job, network: Network) -> Flip:
    """A linear classifier learns the base's features of the objects as they are, and is shown them mirrored."""
    layers = network.model.layers
    trunk = keras.Model(network.model.input, layers[layers.index(network.reused[-1]) + 1].input)
    examples, classes = job.split.train.sample(_IMAGES), len(job.split.classes)

    def cells(across: bool, down: bool) -> tuple[Array, Array, Array]:
        """Each cell's features, its class as one-hot with the background last, and its fold."""
        images = examples.samples[:, :: -1 if down else 1, :: -1 if across else 1]
        maps = _features(trunk, job.input.to_source(images))
        boxes = (_mirrored(each, across, down) for each in examples.boxes)
        truth = np.stack([anchor_free.encode(each, maps.shape[1:3], classes)[..., -classes:] for each in boxes])
        truth = np.concatenate([truth, 1 - truth.sum(axis=-1, keepdims=True)], axis=-1)
        folds = np.indices(maps.shape[:3])[0] % _FOLDS
        return maps.reshape(-1, maps.shape[-1]), truth.reshape(-1, classes + 1), folds.ravel()

    features, truth, folds = plain = cells(across=False, down=False)
    if len(examples) < _FOLDS or not truth.any(axis=0).all():
        return "none"
    weights = 1 / (truth @ truth.sum(axis=0))
    fits = [ridge(features[None, seen], truth[seen], weights[seen], _PENALTY) for seen in folds != np.c_[:_FOLDS]]

    def judged(features: Array, truth: Array, folds: Array) -> tuple[Array, Array]:
        """Each class's recall and mean score, from fits that did not see the image."""
        scores = np.choose(folds[:, None], [features @ kernel + bias for (kernel,), (bias,) in fits])
        right, counts = scores.argmax(axis=1) == truth.argmax(axis=1), truth.sum(axis=0).clip(1)
        return (right @ truth / counts)[:classes], ((scores * truth).sum(axis=0) / counts)[:classes]

    recalls, scores = judged(*plain)

    def is_harmless(across: bool, down: bool) -> bool:
        kept = judged(*cells(across, down))[1] / scores
        return bool(kept.min() > _KEPT_BY_EACH and np.average(kept, weights=truth.sum(axis=0)[:classes]) > _KEPT)

    if recalls.min() < _KNOWN_RECALL or not is_harmless(across=True, down=False):
        return "none"
    return "both" if is_harmless(across=False, down=True) else "horizontal"


def _features(trunk: Any, x: Array) -> Array:
    return np.concatenate([trunk.predict_on_batch(x[start : start + _BATCH]) for start in range(0, len(x), _BATCH)])


def _mirrored(boxes: Boxes, across: bool, down: bool) -> Boxes:
    opposite = 1 - np.roll(boxes.corners, 2, axis=1)
    return Boxes(np.where([across, down] * 2, opposite, boxes.corners), boxes.labels, boxes.difficult)
