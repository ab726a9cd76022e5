"""Made-up images with the statistics of real ones."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from edgednn.graph.ops import Shape
from firmware_sim.kernels import Array


@dataclass(frozen=True)
class Style:
    """A kind of image, on a scale from black 0 to white 1, and how sets of such images differ from each other."""

    draw: Callable[[Shape, int, np.random.Generator], Array]
    brightness: float
    brightness_leeway: float
    contrast: float
    log_contrast_leeway: float
    rarity: float = 0

    def surprise(self, brightness: float, error: float, contrast: float) -> float:
        """Twice the negative log likelihood, up to a constant, of a set with this brightness and contrast."""
        brighter = (brightness - self.brightness) / math.hypot(self.brightness_leeway, error)
        return brighter**2 + (math.log(contrast / self.contrast) / self.log_contrast_leeway) ** 2 + self.rarity


def photographs(shape: Shape, count: int, random: np.random.Generator) -> Array:
    """Overlapping shapes under 1/f texture, which is how edges and spectra are spread in photographs. From 0 to 1."""
    return np.stack([_photograph(shape, random) for _ in range(count)])


def drawings(shape: Shape, count: int, random: np.random.Generator) -> Array:
    """Bright pen strokes on black, like digits and sketches. From 0 to 1."""
    return np.stack([_drawing(shape, random) for _ in range(count)])


def documents(shape: Shape, count: int, random: np.random.Generator) -> Array:
    """Dark pen strokes on white. From 0 to 1."""
    return 1 - drawings(shape, count, random)


STYLES = (
    Style(photographs, 0.45, 0.13, 0.24, 0.4),
    Style(drawings, 0.18, 0.1, 0.31, 0.25, rarity=0.5),
    Style(documents, 0.85, 0.1, 0.3, 0.3, rarity=2),
)


def style_of(images: Array) -> Style:
    """Of a training set that these images, from 0 to 255, are a fair sample of."""

    def draw(shape: Shape, count: int, random: np.random.Generator) -> Array:
        return images[random.permutation(len(images))[:count]]

    levels = images[:, ::3, ::3] / np.float32(255)
    doubt = len(images) ** -0.5
    leeway, log_leeway = 0.02 + 0.2 * doubt, 0.08 + 0.5 * doubt
    # The Gaussian's normalising term, 2 ln(product of the leeways), relative to that of photographs.
    rarity = 2 * math.log(leeway / STYLES[0].brightness_leeway * log_leeway / STYLES[0].log_contrast_leeway)
    return Style(draw, float(levels.mean()), leeway, max(float(levels.std()), 0.01), log_leeway, rarity)


def variations(images: Array, count: int, random: np.random.Generator) -> Array:
    """Copies that are shifted, mirrored and exposed a little differently."""
    copies = []
    for index in range(count):
        image = images[index % len(images)]
        shift = np.rint(random.normal(0, 0.06, 2) * image.shape[:2]).astype(int)
        image = np.roll(image, tuple(shift), (0, 1))[:: random.choice([1, 1, -1]), :: random.choice([1, -1])]
        # Turning about the median leaves a plain background as it is.
        pivot = np.median(image)
        copies.append(pivot + (image - pivot) * np.float32(random.lognormal(0.1, 0.2)))
    return np.stack(copies)


def _photograph(shape: Shape, random: np.random.Generator) -> Array:
    height, width, channels = shape
    leaves = int(random.integers(4, 60))
    # Radii follow a power law, so that the image looks alike at every scale. Small leaves fall last.
    radii = np.sort(0.04 / np.sqrt(random.uniform(0.005, 1, leaves)))[::-1, None] * random.lognormal(
        0, 0.5, (leaves, 2)
    )
    centres = random.uniform(0, 1, (leaves, 2))
    rows, columns = (
        ((np.linspace(0, 1, extent) - centres[:, axis, None]) / radii[:, axis, None]).astype(np.float32) ** 2
        for axis, extent in enumerate((height, width))
    )
    top = np.zeros((height, width), np.intp)
    for leaf in range(leaves):
        combine = np.maximum if leaf % 3 == 0 else np.add
        top[combine.outer(rows[leaf], columns[leaf]) < 1] = leaf + 1
    saturation = random.uniform(0.1, 0.7)
    colours = _colours((leaves + 1,), channels, saturation, random)
    roughness = random.lognormal(-0.5, 0.6, (leaves + 1, 1)).astype(np.float32)
    image = colours[top] + roughness[top] * _texture(shape, saturation / 2, random)
    image -= image.mean()
    image *= random.uniform(0.12, 0.32) / (image.std() + 1e-6)
    clipped: Array = np.clip(image + np.float32(random.normal(0.45, 0.11)), 0, 1)
    return clipped


def _colours(size: Shape, channels: int, saturation: float, random: np.random.Generator) -> Array:
    """Channels that mostly rise and fall together."""
    grey = random.standard_normal((*size, 1), np.float32)
    return grey + saturation * random.standard_normal((*size, channels), np.float32)


def _texture(shape: Shape, saturation: float, random: np.random.Generator) -> Array:
    height, width, channels = shape
    frequency = np.hypot.outer(np.fft.fftfreq(height), np.fft.rfftfreq(width)) + 1 / max(height, width)
    amplitude = (frequency ** -random.uniform(1.0, 2.0)).astype(np.float32)
    real, imaginary = _colours((2, *frequency.shape), channels, saturation, random) * amplitude[..., None]
    texture = np.fft.irfft2(real + 1j * imaginary, (height, width), axes=(0, 1))
    normalised: Array = texture / (texture.std() + 1e-6)
    return normalised


def _drawing(shape: Shape, random: np.random.Generator) -> Array:
    height, width, channels = shape
    along = np.linspace(0, 1, 32)[:, None]
    bezier = np.hstack([(1 - along) ** 3, 3 * along * (1 - along) ** 2, 3 * along**2 * (1 - along), along**3])
    points = (bezier @ random.uniform(0.1, 0.9, (random.integers(1, 4), 4, 2))).reshape(-1, 2).astype(np.float32)
    rows, columns = (
        (np.linspace(0, 1, extent, dtype=np.float32) - points[:, axis, None]) ** 2
        for axis, extent in enumerate((height, width))
    )
    distance = np.sqrt((rows[:, :, None] + columns[:, None, :]).min(axis=0))
    ink = np.clip((random.uniform(0.03, 0.08) - distance) * max(height, width) + 0.5, 0, 1)
    return np.repeat(ink[..., None], channels, axis=2)
