"""Cutting recordings into the windows that a model takes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from edgednn.data.dataset import Columns, Dataset
from edgednn.data.images import WHOLE
from edgednn.data.labels import is_background, number_classes
from edgednn.data.listing import is_sound
from edgednn.data.recordings.collection import Recordings, read_recordings
from edgednn.data.recordings.log_columns import SHORTEST
from edgednn.data.recordings.tracks import FULL_SCALE, LOUDEST, Recording, Spool
from edgednn.data.splits import group_splits
from edgednn.data.stores import Chunk, Sampler
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

# A recording up to so many windows long holds one event. So does a longer sound with most of its energy in one.
_CLIP, _PADDED_CLIP, _MOST_ENERGY = 1.5, 6, 0.85
# In a long sound, a window with less of the loudest one's energy is a pause.
_PAUSE = 0.01
# One with less of its own energy in its middle half holds only the edge of an event, which a neighbour has whole.
_OFF_CENTRE = 1 / 3
_ENERGY_STEPS = 32


@dataclass(frozen=True)
class Windowing:
    """What a model takes of a recording."""

    length: int
    channels: int
    is_sound: bool
    rate: int | None = None
    # Samples from one answer of a stream to the next.
    stride: int = 1
    # Samples of silence that a stream gets before and after it, so that a word at its very edge is heard.
    margin: int = 0

    @property
    def size(self) -> int:
        return self.length * self.channels

    def is_recording(self, values: Array) -> bool:
        """Whether an array has a row for each time step, and is not simply a window or a batch of them."""
        rows = values.shape[1:] == (self.channels,) or (values.ndim == self.channels == 1)
        return rows and values.dtype.kind in "fi" and SHORTEST <= len(values) != self.length

    def is_short(self, recording: Recording) -> bool:
        return recording.length <= _CLIP * self.length

    def is_clip(self, recording: Recording) -> bool:
        """Whether it holds one event, and so gives one window."""
        if self.is_short(recording):
            return True
        padded = self.is_sound and recording.length <= _PADDED_CLIP * self.length
        return padded and self._loudest(recording)[1] >= _MOST_ENERGY

    def _loudest(self, recording: Recording) -> tuple[int, float]:
        """The start of the window that has the most energy in its middle, and its share of all."""
        step = max(self.length // _ENERGY_STEPS, 1)
        energies = np.square(recording.read(0, recording.length // step * step)).reshape(-1, step).sum(axis=1)
        first = int(np.convolve(energies, np.hanning(self.length // step), "valid").argmax())
        return first * step, float(energies[first : first + self.length // step].sum() / (energies.sum() or 1))

    def starts(self, recording: Recording) -> Array:
        """One window on a clip's event, or else windows that overlap by half."""
        length, spare = self.length, recording.length - self.length
        if spare <= 0 or (self.is_clip(recording) and not self.is_sound):
            return np.array([spare // 2])
        if self.is_clip(recording):
            return np.array([min(self._loudest(recording)[0], spare)])
        starts = np.arange(0, spare + 1, max(length // 2, 1))
        if not self.is_sound or recording.label is None or is_background(recording.label):
            return starts
        windows = (recording.read(int(start), length) for start in starts)
        middles, wholes = np.array([(x[length // 4 : -length // 4].var() / 2, x.var()) for x in windows]).T
        kept = (middles >= _PAUSE * middles.max()) & (middles >= _OFF_CENTRE * wholes)
        return np.asarray(starts[kept] if kept.any() else starts[[wholes.argmax()]])


@dataclass(frozen=True, eq=False)
class Windows:
    """A dataset's store."""

    holds_images: ClassVar = False
    bit_depth: ClassVar = 8

    recordings: Recordings
    windowing: Windowing
    # For each window, the number of its recording and its first sample there.
    owners: Array
    starts: Array

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.windowing.length, self.windowing.channels

    def __len__(self) -> int:
        return len(self.owners)

    def name(self, row: int) -> str:
        recording, start, rate = self.recordings.items[int(self.owners[row])], self.starts[row], self.recordings.rate
        if self.windowing.is_clip(recording):
            return recording.name
        start += recording.start
        return f"{recording.track.name} at {f'{start / rate:.2f} s' if rate else f'row {start + 1}'}"

    def read(self, requests: Iterable[Array], spec: Sampler) -> Iterator[Chunk]:
        items, length = self.recordings.items, self.windowing.length
        for rows in requests:
            windows = np.stack([items[self.owners[row]].read(self.starts[row], length) for row in rows])
            yield Chunk(spec.from_array(windows, False, self.recordings.origin), [WHOLE] * len(rows), {})


def cut(recordings: Recordings, windowing: Windowing, labels: Sequence[str] = ()) -> Dataset:
    items, origin = recordings.items, recordings.origin
    if recordings.channels != windowing.channels:
        raise EdgeDNNError(
            f"{origin} has {recordings.channels} columns of readings, but the model takes {windowing.channels}. "
            "Keep the columns that it was trained on, and head a column of times 'timestamp'."
        )
    starts = [windowing.starts(recording) for recording in items]
    owners = np.repeat(np.arange(len(items)), [len(each) for each in starts])
    names = [recording.label for recording in items if recording.label is not None]
    classes, places = number_classes(names, labels, origin) if len(names) == len(items) else (tuple(labels), {})
    splits = group_splits([recording.split for recording in items])
    return Dataset(
        origin,
        Windows(recordings, windowing, owners, np.concatenate(starts)),
        np.arange(len(owners)),
        classes,
        np.array([places[name] for name in names])[owners] if places else None,
        splits={name: np.flatnonzero(np.isin(owners, members)) for name, members in splits.items()},
        warnings=recordings.warnings,
        columns=recordings.columns,
    )


def open_windows(
    path: Path, labels: Sequence[str], windowing: Windowing, columns: Columns | None, keep_silent: bool = False
) -> Dataset:
    if not path.is_dir() and is_sound(path.name) != windowing.is_sound:
        raise _other_kind(path, windowing)
    recordings = read_recordings(path, labels, rate=windowing.rate, columns=columns, keep_silent=keep_silent)
    if recordings.is_sound != windowing.is_sound:
        raise _other_kind(path, windowing)
    return cut(recordings, windowing, labels)


def array_windows(values: Array, windowing: Windowing) -> Dataset:
    """Of one recording at the model's rate. Sound is floats from -1 to 1, or 16-bit integers."""
    scale = FULL_SCALE if windowing.is_sound and values.dtype.kind == "i" else 1
    samples, origin = values.reshape(len(values), -1) / np.float32(scale), "The array"
    if not np.abs(samples).max() <= (LOUDEST if windowing.is_sound else np.finfo(np.float32).max):
        raise EdgeDNNError(f"{origin} holds NaN, or values that are too large. Give sound from -1 to 1, or as int16.")
    recording = Recording.of(Spool().add(origin, [samples], windowing.is_sound))
    return cut(Recordings(origin, [recording], windowing.rate, Columns(), ()), windowing)


def open_raw_windows(path: Path, labels: Sequence[str], input_size: int | None) -> Dataset:
    """For a model that says nothing of its input but the size: as many rows as fill it."""
    recordings = read_recordings(path, labels)
    if recordings.is_sound:
        raise EdgeDNNError(
            f"{path} holds sound, but nothing says how this model wants it. Give convert the front end of its "
            "training with --front-end, or its features as .npy or .npz."
        )
    if not input_size or input_size % recordings.channels or input_size < SHORTEST * recordings.channels:
        raise EdgeDNNError(
            f"{path} has {recordings.channels} columns of readings, and no window of such rows makes the "
            f"{input_size} values that the model takes. Keep the columns that it was trained on."
        )
    windowing = Windowing(input_size // recordings.channels, recordings.channels, False, recordings.rate)
    return cut(recordings, windowing, labels)


def _other_kind(path: Path, windowing: Windowing) -> EdgeDNNError:
    wanted = "sound, as WAV, FLAC or OGG files" if windowing.is_sound else "sensor readings, as CSV files"
    return EdgeDNNError(f"The model takes {wanted}, and {path} holds none.")
