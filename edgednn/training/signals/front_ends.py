"""Choosing the window and the front end that a recipe leaves open."""

import math
from dataclasses import replace

import numpy as np

from edgednn.data.labels import is_background
from edgednn.data.recordings.collection import Recordings
from edgednn.errors import EdgeDNNError
from edgednn.inputs.signals import SignalInput
from edgednn.inputs.signals.front_end import SHORTEST_FRAME, FrontEnd
from edgednn.inputs.signals.motion import MotionInput
from edgednn.inputs.signals.sound import SoundInput
from edgednn.training.recipe import ANOMALY, Recipe
from edgednn.training.signals.augmentation import activity
from firmware_sim.kernels import Array

# In seconds. Sounds that are mostly longer than a clip are cut into windows.
_FRAME, _HOP, _SHORTEST_WINDOW, _WINDOW, _LONGEST_CLIP = 0.032, 0.02, 0.5, 1.0, 1.5
# A word needs room to lie anywhere in its window.
_ROOM = 1.2
# In rows.
_MOTION_WINDOW, _LONGEST_MOTION_CLIP = 128, 512
# 60 dB below the bands of a loud window, or a tenth of the weakest sensor's quietest ones.
_SOUND_FLOOR, _MOTION_FLOOR = 1e-6, 0.1
# A signal is steady if the quietest tenth of its parts, of 60 ms or 16 rows, has this share of the loudest's energy.
_STEADY, _PART_SECONDS, _PART_ROWS = 0.15, 0.06, 16
_RECORDINGS_JUDGED, _PARTS_JUDGED = 64, 256


def _is_steady(recordings: Recordings) -> bool:
    """A hum or a vibration is, and words and gestures are not."""
    size = round(_PART_SECONDS * recordings.rate) if recordings.is_sound and recordings.rate else _PART_ROWS
    judged = [each for each in recordings.items if each.length >= 4 * size and not is_background(each.label or "")]
    verdicts = []
    for recording in judged[:: len(judged) // _RECORDINGS_JUDGED + 1]:
        samples = recording.read(0, min(recording.length // size, _PARTS_JUDGED) * size)
        energies = activity(samples[None]).reshape(-1, size).mean(axis=1)
        verdicts.append(np.quantile(energies, 0.1) > _STEADY * energies.max())
    return 2 * sum(verdicts) > len(verdicts)


def choose_input(recordings: Recordings, asked: Recipe) -> SignalInput:
    given, rate, channels = asked.input, recordings.rate, recordings.channels
    lengths = np.array([recording.length for recording in recordings.items])
    # The window of a steady signal fits into nearly every recording: a stream has none of the padding of a shorter one.
    steady = asked.task == ANOMALY or _is_steady(recordings)
    # This share of all samples is in recordings up to this long.
    usual = int(np.quantile(lengths, 0.05 if steady else 0.5, weights=lengths, method="inverted_cdf"))
    try:
        if recordings.is_sound and rate:
            seconds = np.quantile(lengths, 0.95) / rate
            seconds = min(seconds * _ROOM, max(seconds, _WINDOW)) if seconds <= _LONGEST_CLIP else _WINDOW
            seconds = min(usual / rate, _WINDOW) if steady else max(seconds, _SHORTEST_WINDOW)
            window = given.window or round(seconds * rate)
            frame, hop = given.frame or 2 ** round(math.log2(_FRAME * rate)), given.hop or round(_HOP * rate)
            front_end = FrontEnd(frame, hop, given.bands or 32, rate=rate, low=60, high=0.49 * rate)
        else:
            window = given.window or (usual if usual <= _LONGEST_MOTION_CLIP else _MOTION_WINDOW)
            frame = given.frame or max(2 ** round(math.log2(window / 4)), SHORTEST_FRAME)
            # The frames are to reach the window's end.
            hop = given.hop or max((window - frame) // max(round(3 * (window - frame) / frame), 1), 1)
            bands, levels = (8, 1) if asked.task == ANOMALY else (12, 4)
            front_end = FrontEnd(frame, hop, given.bands or min(bands, frame // 4), "log", levels=levels)
        front_end = replace(front_end, coefficients=given.coefficients or 0)
        if window < frame:
            raise ValueError(f"window should be at least a frame, which is {frame} samples")
    except ValueError as error:
        raise EdgeDNNError(f"In the recipe's [input], {error}.") from None
    frames = front_end.frames(window)
    spec = (SoundInput if recordings.is_sound else MotionInput)(
        (frames, front_end.features * channels),
        columns=recordings.columns if recordings.columns.features else None,
        length=front_end.length(frames),
        channels=channels,
        rate=rate,
        front_end=front_end,
    )
    return replace(spec, steady=steady) if isinstance(spec, SoundInput) else spec


def fitted(spec: SignalInput, windows: Array) -> SignalInput:
    """With the floor, mean and deviation that suit these windows. One scale of 8 bits then suits all features."""
    assert spec.front_end
    bare = replace(spec.front_end, floor=1e-30, coefficients=0)
    energies = np.exp(bare(windows)[..., : bare.bands * spec.channels]).reshape(len(windows), -1, spec.channels)
    if spec.is_sound:
        floor = _SOUND_FLOOR * np.median(energies.max(axis=1))
    else:
        heard = [channel[channel > 1e-9 * channel.mean() + 1e-29] for channel in energies.T]
        floor = _MOTION_FLOOR * min((np.quantile(channel, 0.01) for channel in heard if channel.size), default=1)
    front_end = replace(spec.front_end, floor=float(f"{max(floor, 1e-20):.2g}"))
    features = front_end(windows).astype(np.float64)
    axes = None if spec.is_sound and not front_end.coefficients else (0, 1)
    mean, std = features.mean(axis=axes), features.std(axis=axes)
    if front_end.levels:
        # A mean that hardly varies within one session still drifts from one to the next, and is not to be magnified.
        std[-front_end.levels * spec.channels :] = np.tile(windows.std(axis=(0, 1), dtype=float), front_end.levels)
    return replace(spec, front_end=front_end.standardized(mean, np.where(std > 1e-5 * np.abs(mean), std, 1)))
