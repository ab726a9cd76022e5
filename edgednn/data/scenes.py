"""Finding the images that show one scene: copies, and neighbouring frames of a video."""

import math

import numpy as np

from firmware_sim.kernels import Array

_THUMBNAIL_SIDE = 16
# As shares of the distance between unrelated images. Images that follow each other may differ by more.
_NEAR = 0.15
_NEAR_IN_SEQUENCE = 0.45
# Images are frames if the share of close pairs is this much higher in sequence than at random.
_SEQUENTIAL = 0.2
# So many images in sequence are compared each with each.
_BLOCK = 4096


def thumbnails(images: Array) -> Array:
    """Means of blocks, float32 [N, up to 16, up to 16, channels], of images [N, height, width, channels]."""
    count, height, width, channels = images.shape
    down, across = math.ceil(height / _THUMBNAIL_SIDE), math.ceil(width / _THUMBNAIL_SIDE)
    rows, columns = height // down, width // across
    blocks = images[:, : rows * down, : columns * across].reshape(count, rows, down, columns, across, channels)
    means: Array = blocks.mean(axis=2, dtype=np.float32).mean(axis=3)
    return means


def squared_distances(first: Array, second: Array) -> Array:
    """Between each sample of the first and each of the second."""
    centre = first.mean(axis=0)
    a, b = ((samples - centre).reshape(len(samples), -1) for samples in (first, second))
    squares: Array = np.square(a).sum(axis=1)[:, None] + np.square(b).sum(axis=1) - 2 * a @ b.T
    return squares.clip(0)


def scenes(images: Array) -> Array:
    """For each image, the index of the first of its scene. Give them in the order of their names.

    Nearness is judged against the images' own variety, so that a fixed camera does not make them all one scene.
    """
    firsts = np.arange(len(images))
    for start in range(0, len(images), _BLOCK):
        small = thumbnails(images[start : start + _BLOCK])
        distances = np.sqrt(squared_distances(small, small))
        # In two clips, half of all pairs are related.
        unrelated = np.quantile(distances[:: len(small) // 256 + 1], 0.75)
        near = distances <= _NEAR * unrelated
        close = distances <= _NEAR_IN_SEQUENCE * unrelated
        (links,) = np.nonzero(close.diagonal(1))
        if len(links) / len(small) > close.mean() + _SEQUENTIAL:
            near[links, links + 1] = near[links + 1, links] = True
        firsts[start : start + _BLOCK] = start + _components(near)
    return firsts


def still_classes(images: Array, labels: Array) -> Array:
    """The labels whose images hardly differ, beside the way to the nearest other class.

    A camera that was never moved gives those. They have no variety of their own to judge nearness against.
    """
    small, classes = thumbnails(images), np.unique(labels)
    if len(classes) < 2:
        return classes[:0]
    means = np.stack([small[labels == label].mean(axis=0) for label in classes])
    spreads = np.array([small[labels == label].var(axis=0).sum() for label in classes])
    gaps = squared_distances(means, means)
    np.fill_diagonal(gaps, np.inf)
    return np.asarray(classes[spreads < _NEAR**2 * gaps.min(axis=1)])


def _components(linked: Array) -> Array:
    firsts = np.full(len(linked), -1)
    for first in range(len(linked)):
        reached = np.array([first] if firsts[first] < 0 else [], int)
        while len(reached):
            firsts[reached] = first
            reached = np.flatnonzero(linked[reached].any(axis=0) & (firsts < 0))
    return firsts
