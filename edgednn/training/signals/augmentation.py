"""Random changes to raw windows: where they start, how strong they are, and the noise around them."""

from collections.abc import Sequence

import numpy as np

from edgednn.data.labels import is_background
from edgednn.training.recipe import AugmentSettings
from firmware_sim.kernels import Array

# An event counts in full with the second share of its energy in the window, and not at all with the first.
_LOST, _KEPT = 0.5, 0.9
# A window holds an event if its quietest eighth has less of the energy of its loudest.
_PARTS, _QUIET = 8, 0.03
_NOISE_DECADES = 2.5
# As shares of the rate: where noise of every colour is as strong as white, and below which it grows no more.
_PIVOT, _RUMBLE = 1 / 16, 1 / 400


def activity(windows: Array) -> Array:
    """[N, samples]: the energy of a lone channel, or how fast several change, each in its own unit."""
    if windows.shape[2] == 1:
        return np.asarray(np.square(windows - windows.mean(axis=1, keepdims=True))[..., 0])
    changes = np.square(np.diff(windows, axis=1, prepend=windows[:, :1]))
    return np.asarray((changes / (changes.mean(axis=(0, 1)) + 1e-30)).sum(axis=2))


def holds_events(windows: Array) -> bool:
    """Words and gestures do. A hum or a vibration goes on."""
    parts = np.array([part.mean(axis=1) for part in np.array_split(activity(windows), _PARTS, axis=1)])
    return bool(np.mean(parts.min(axis=0) < _QUIET * parts.max(axis=0)) > 0.5)


def _room_noise(windows: Array, in_background: Array, generator: np.random.Generator) -> Array:
    """From a hiss to a rumble, or for half of the windows one of those among them that hold only background."""
    count, length, _ = windows.shape
    size = 1 << (length - 1).bit_length()
    slopes = np.log(np.maximum(np.fft.rfftfreq(size), _RUMBLE) / _PIVOT) * generator.uniform(-1.2, 0, (count, 1))
    white = generator.standard_normal((count, size + 2), np.float32).view(np.complex64)
    noise = np.fft.irfft(white * np.exp(slopes.astype(np.float32)), norm="ortho")[:, :length, None] * 0.5**0.5
    if len(recorded := windows[in_background & (windows.std(axis=(1, 2)) > 0)]):
        chosen = recorded[generator.integers(len(recorded), size=count // 2)]
        noise[: count // 2] = chosen / chosen.std(axis=1, keepdims=True)
    return np.asarray(noise, np.float32)


def augment_signals(
    windows: Array,
    targets: Array,
    classes: Sequence[str],
    is_sound: bool,
    settings: AugmentSettings,
    generator: np.random.Generator,
) -> tuple[Array, Array]:
    """A stream also shows the gaps between events, and parts of events. Those are to give no confident answer."""
    count, length, channels = windows.shape
    reach = np.where(generator.random(count) < settings.gaps, 1.0, settings.shift)
    shifts = generator.uniform(-reach, reach)
    places = np.arange(length) + np.rint(shifts * length).astype(int)[:, None]
    inside, rows = (places >= 0) & (places < length), np.arange(count)[:, None]
    centre = 0.0 if is_sound else windows.mean(axis=1, keepdims=True)
    nothing = np.array([*map(is_background, classes)], float)
    in_background = targets @ nothing[-targets.shape[1] :] > 0.5
    if settings.gaps:
        places, energy = places.clip(0, length - 1), activity(windows) + 1e-30
        moved = windows[rows, places] * (inside[..., None] if is_sound else 1)
        kept = (energy[rows, places] * inside).sum(axis=1) / energy.sum(axis=1)
        sure = np.interp(kept, (_LOST, _KEPT), (0, 1))[:, None]
        # A gesture that triggered its own capture lies at the very start, and has to count there.
        sure[(np.abs(shifts) <= settings.shift) & (not is_sound)] = 1
        nothing = nothing if nothing.any() else nothing + 1
        unsure = (nothing / nothing.sum())[-targets.shape[1] :]
        targets = (sure * targets + (1 - sure) * unsure).astype(np.float32)
    else:
        moved = windows[rows, np.abs(length - 1 - np.abs(length - 1 - np.abs(places)))]

    def per_window(low: float, high: float) -> Array:
        return generator.uniform(low, high, (count, 1, 1)).astype(np.float32)

    if is_sound:
        noise = _room_noise(windows, in_background, generator)
    else:
        noise = generator.standard_normal((count, length, channels), np.float32)
        # From white to dull.
        noise += per_window(0, 1) * np.roll(noise, 1, axis=1)
    noise *= settings.noise * 10 ** per_window(-_NOISE_DECADES, 0) * windows.std(axis=1, keepdims=True)
    gain = 10 ** (per_window(-settings.gain, settings.gain) / 20)
    drift = settings.drift * windows.std(axis=(0, 1)) * generator.standard_normal((count, 1, channels), np.float32)
    return (moved + noise - centre) * gain + centre + drift, targets
