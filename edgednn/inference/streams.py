"""Playing a recording to a model as a device would hear it: an answer after every stride."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgednn import progress
from edgednn.data import Batch, Dataset
from edgednn.data.images import WHOLE
from edgednn.data.recordings.tracks import Recording, Track
from edgednn.inference.model import CompiledModel
from edgednn.outputs.events import Event, EventFinder
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.data.recordings.collection import Recordings

_WINDOWS_AT_ONCE = 64


@dataclass(frozen=True, eq=False)
class Played:
    # Each output's mean over all the windows.
    means: Sequence[Array]
    events: Sequence[Event]


class Run(NamedTuple):
    """Some samples by name, and the model's results for them."""

    names: Sequence[str]
    batch: Batch
    tensors: Sequence[Array]
    events: Sequence[Event] | None


def heard(model: CompiledModel, dataset: Dataset) -> Iterator[Run]:
    """One answer for each file, or for each capture in it: that of its main event, or else the mean of all."""
    from edgednn.data.recordings.windows import Windows

    store = dataset.store
    assert isinstance(store, Windows)
    windowing = store.windowing
    for track, marked in progress.track([*by_track(store.recordings)], "Running"):
        alike = len({each.label for each in marked}) == 1
        captures = alike and not track.is_sound and all(map(windowing.is_clip, marked))
        for recording in marked if captures else [Recording.of(track)]:
            clip = windowing.is_clip(recording)
            played = None if windowing.is_short(recording) else play(model, recording, windowing.rate)
            start = windowing.starts(recording)[0] if clip else 0
            peaked = bool(not clip and played and played.events and model.outputs[0].classes)
            if played and peaked:
                longest = max(played.events, key=lambda event: event.end - event.start)
                start = round(longest.time * (windowing.rate or 1)) - windowing.length // 2
            sample = recording.read(start, windowing.length)[None]
            tensors = [mean[None] for mean in played.means] if played and not (clip or peaked) else model.run(sample)
            batch = Batch(np.zeros(1, np.intp), sample, [WHOLE])
            yield Run([recording.name], batch, tensors, played.events if played and model.trigger else None)


def by_track(recordings: "Recordings") -> Iterator[tuple[Track, list[Recording]]]:
    return ((track, list(group)) for track, group in groupby(recordings.items, lambda recording: recording.track))


def play(model: CompiledModel, recording: Recording, rate: int | None) -> Played:
    windowing, trigger = model.input.windowing, model.trigger
    assert windowing
    length, stride, margin, unit = windowing.length, windowing.stride, windowing.margin, rate or 1
    starts = range(-margin, max(recording.length - length + margin, -margin) + 1, stride)
    finder, sums = trigger and EventFinder(trigger), [np.zeros(output.shape) for output in model.outputs]
    with progress.task("Playing", len(starts)) as advance:
        for first in range(0, len(starts), _WINDOWS_AT_ONCE):
            batch = starts[first : first + _WINDOWS_AT_ONCE]
            results = model.run(np.stack([recording.read(start, length) for start in batch]))
            sums = [total + values.sum(axis=0) for total, values in zip(sums, results, strict=True)]
            for start, values in zip(batch, results[0], strict=True):
                if finder:
                    finder.add(values.ravel(), max(start, 0) / unit, min(start + length, recording.length) / unit)
            advance(len(batch))
    return Played([(total / len(starts)).astype(np.float32) for total in sums], finder.events if finder else ())
