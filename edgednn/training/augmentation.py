"""Random changes to training samples. One warp does all the geometry, so an image is resampled once."""

from collections.abc import Sequence

import numpy as np

from edgednn.data import Boxes
from edgednn.data.images import WHOLE
from edgednn.training.backend import keras
from edgednn.training.recipe import AugmentSettings
from firmware_sim.kernels import Array


def augment_images(
    images: Array, boxes: Sequence[Boxes], settings: AugmentSettings, generator: np.random.Generator
) -> tuple[Array, Sequence[Boxes]]:
    """float32 pixels from 0 to 255, and the boxes where their objects now are."""
    pixels = images.astype(np.float32)
    if settings.scale or settings.crop or settings.rotation or settings.flip != "none":
        size = np.array(images.shape[2:0:-1])
        linear, shift = _draw_warps(len(images), size, settings, generator)
        pixels = _warp(pixels, linear, shift, size)
        boxes = [_follow(*each, size) for each in zip(boxes, linear, shift, strict=False)]
    if settings.colour:
        pixels = _recolour(pixels, settings.colour, generator)
    return add_noise(pixels, 255 * settings.noise, generator).clip(0, 255), boxes


def add_noise(samples: Array, deviation: float | Array, generator: np.random.Generator) -> Array:
    if not np.any(deviation):
        return samples
    noisy: Array = samples + deviation * generator.standard_normal(samples.shape, np.float32)
    return noisy


def _draw_warps(
    count: int, size: Array, settings: AugmentSettings, generator: np.random.Generator
) -> tuple[Array, Array]:
    """A point (x, y), in pixels from the image's centre, goes to linear @ point + shift."""
    zoom, turn, *moves = generator.uniform(-1, 1, (4, count))
    angle = np.radians(settings.rotation * turn)
    rotation = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]).transpose(2, 0, 1)
    may_flip = settings.flip in ("horizontal", "both"), settings.flip in ("vertical", "both")
    mirror = np.where(may_flip, generator.choice((-1, 1), (count, 1, 2)), 1)
    return rotation * mirror * (1 + settings.scale * zoom)[:, None, None], np.transpose(moves) * settings.crop * size


def _warp(pixels: Array, linear: Array, shift: Array, size: Array) -> Array:
    # Keras wants the way back, from each pixel of the result, with the origin in the first pixel's middle.
    back, centre = np.linalg.inv(linear), (size - 1) / 2
    origin = centre - np.einsum("nij,nj->ni", back, centre + shift)
    rows = np.concatenate([back, origin[..., None]], axis=2).reshape(-1, 6)
    transforms = np.pad(rows, ((0, 0), (0, 2))).astype(np.float32)
    return np.asarray(keras.ops.image.affine_transform(pixels, transforms, fill_mode="nearest"))


def _follow(boxes: Boxes, linear: Array, shift: Array, size: Array) -> Boxes:
    """Turns the ellipse inside each box: turning the corners would make every box too large."""
    low, high = boxes.corners[:, :2], boxes.corners[:, 2:]
    centres = (((low + high) / 2 - 0.5) * size @ linear.T + shift) / size + 0.5
    halves = np.sqrt(((high - low) / 2 * size) ** 2 @ linear.T**2) / size
    return Boxes(np.hstack([centres - halves, centres + halves]), boxes.labels, boxes.difficult).within(WHOLE)


def _recolour(pixels: Array, strength: float, generator: np.random.Generator) -> Array:
    """Saturation, contrast, brightness and a slight tint, as one colour matrix for each image."""
    count, channels = len(pixels), pixels.shape[-1]
    saturation, contrast, brightness = 1 + strength * generator.uniform(-1, 1, (3, count, 1, 1))
    gain = brightness * (1 + strength / 4 * generator.uniform(-1, 1, (count, 1, channels)))
    matrix = (saturation * np.eye(channels) + (1 - saturation) / channels) * contrast * gain
    offset = (1 - contrast) * gain * pixels.reshape(count, -1).mean(axis=1)[:, None, None]
    result: Array = pixels.reshape(count, -1, channels) @ matrix.astype(np.float32) + offset.astype(np.float32)
    return result.reshape(pixels.shape)
