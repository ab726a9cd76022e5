"""Finding augmentation that turns one class into another, as brightness does to "dim" and "bright"."""

from collections.abc import Iterator
from dataclasses import asdict, replace

import numpy as np

from edgednn.data.scenes import squared_distances, thumbnails
from edgednn.training.augmentation import augment_images
from edgednn.training.examples import Examples
from edgednn.training.history import Blurring
from edgednn.training.probe import ridge
from edgednn.training.recipe import AugmentSettings
from firmware_sim.kernels import Array

_IMAGES = 240
_AUGMENTED_COPIES = 1440
# As shares of the way from guessing to perfect: what plain images have to reach, and how much of that has to be left.
_SEPARABLE = 0.5
_LEFT = 0.75
# As a share of a pixel's variance.
_PENALTY = 0.01


def blurrings(train: Examples, settings: AugmentSettings) -> Iterator[Blurring]:
    """Tries each setting alone, with classifiers that need no training: a poor network is then no evidence."""
    stated = {name: value for name, value in asdict(settings).items() if value != getattr(AugmentSettings(), name)}
    if train.dataset.labels is None or not (stated and train.dataset.holds_images):
        return
    examples = train.sample(_IMAGES, balanced=True)
    small = thumbnails(examples.samples)
    classes, labels = np.unique(np.asarray(examples.dataset.labels), return_inverse=True)
    chance, before = 1 / len(classes), _separability(small, labels, np.arange(len(small)))
    if before - chance < _SEPARABLE * (1 - chance):
        return
    originals = np.resize(np.arange(len(small)), _AUGMENTED_COPIES)
    for name, value in stated.items():
        alone = AugmentSettings(**{name: value})
        # A thumbnail's pixel is a mean, which has less noise.
        alone = replace(alone, noise=alone.noise * (small.size / examples.samples.size) ** 0.5)
        changed, _ = augment_images(small[originals], (), alone, np.random.default_rng(0))
        after = _separability(changed, labels[originals], originals)
        if after - chance < _LEFT * (before - chance):
            yield Blurring(name, before, after)


def _separability(images: Array, labels: Array, originals: Array) -> float:
    """The balanced accuracy of the nearest neighbour or of a linear fit, whichever is better, on unseen images."""
    x = images.reshape(len(images), -1)
    distances = squared_distances(x, x)
    distances[originals[:, None] == originals] = np.inf
    fitted, truth = np.empty_like(labels), np.eye(labels.max() + 1)[labels]
    for unseen in (originals % 3 == fold for fold in range(3)):
        seen = x[None, ~unseen].astype(float)
        (kernel,), (bias,) = ridge(seen, truth[~unseen], np.ones(seen.shape[1]), np.array([_PENALTY / x.shape[1]]))
        fitted[unseen] = (x[unseen] @ kernel + bias).argmax(axis=1)
    rights = (answers == labels for answers in (labels[distances.argmin(axis=1)], fitted))
    return max(float(np.mean(np.bincount(labels, right) / np.bincount(labels))) for right in rights)
