"""Made-up pictures with the statistics of real ones."""

import numpy as np

from edgednn.graph.ops import Shape
from firmware_sim.kernels import Array


def photographs(shape: Shape, count: int, random: np.random.Generator) -> Array:
    """Overlapping shapes under 1/f texture, which is how edges and spectra are spread in photographs. From 0 to 1."""
    return np.stack([_photograph(shape, random) for _ in range(count)])


def drawings(shape: Shape, count: int, random: np.random.Generator) -> Array:
    """Bright pen strokes on black, like digits and sketches. From 0 to 1."""
    return np.stack([_drawing(shape, random) for _ in range(count)])


def _photograph(shape: Shape, random: np.random.Generator) -> Array:
    height, width, channels = shape
    leaves = int(random.integers(4, 60))
    # Radii follow a power law, so that the picture looks alike at every scale. Small leaves fall last.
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
    picture = colours[top] + roughness[top] * _texture(shape, saturation / 2, random)
    picture -= picture.mean()
    picture *= random.uniform(0.12, 0.32) / (picture.std() + 1e-6)
    clipped: Array = np.clip(picture + np.float32(random.normal(0.45, 0.11)), 0, 1)
    return clipped


def _colours(size: Shape, channels: int, saturation: float, random: np.random.Generator) -> Array:
    """Channels that mostly rise and fall together."""
    grey = random.standard_normal((*size, 1), np.float32)
    return grey + saturation * random.standard_normal((*size, channels), np.float32)


def _texture(shape: Shape, saturation: float, random: np.random.Generator) -> Array:
    height, width, channels = shape
    frequency = np.hypot.outer(np.fft.fftfreq(height), np.fft.rfftfreq(width)) + 1 / max(height, width)
    amplitude = (frequency ** -random.uniform(0.8, 1.6)).astype(np.float32)
    real, imaginary = _colours((2, *frequency.shape), channels, saturation, random) * amplitude[..., None]
    texture = np.fft.irfft2(real + 1j * imaginary, (height, width), axes=(0, 1))
    normalised: Array = texture / (texture.std() + 1e-6)
    return normalised


def _drawing(shape: Shape, random: np.random.Generator) -> Array:
    height, width, channels = shape
    along = np.linspace(0, 1, 24)[:, None]
    bezier = np.hstack([(1 - along) ** 3, 3 * along * (1 - along) ** 2, 3 * along**2 * (1 - along), along**3])
    points = (bezier @ random.uniform(0.1, 0.9, (random.integers(1, 4), 4, 2))).reshape(-1, 2).astype(np.float32)
    rows, columns = (
        (np.linspace(0, 1, extent, dtype=np.float32) - points[:, axis, None]) ** 2
        for axis, extent in enumerate((height, width))
    )
    distance = np.sqrt((rows[:, :, None] + columns[:, None, :]).min(axis=0))
    ink = np.clip((random.uniform(0.03, 0.08) - distance) * max(height, width) + 0.5, 0, 1)
    return np.repeat(ink[..., None], channels, axis=2)
