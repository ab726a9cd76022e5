"""Sound files, as one channel from -1 to 1 in a microphone's 16-bit steps."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import soundfile
import soxr

from edgednn import limits
from edgednn.data.recordings.tracks import BLOCK_SAMPLES, FULL_SCALE, LOUDEST, Recording, Spool
from edgednn.data.text import read_text
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array
from firmware_sim.maixpy.microphone import Sound

# Speech has little above 8 kHz.
_NARROW, _WIDE = 8000, 16000
_FILES_LOOKED_AT = 64
# A line of Audacity's label files: start, end and text.
_LABEL = re.compile(r"^[ \t]*" + r"(\d{1,20}(?:[.,]\d*)?)[ \t]+" * 2 + r"(\S(?:.*\S)?)", re.MULTILINE)
# What libsndfile gives for a stream that does not state its length.
_UNKNOWN_FRAMES = 2**63 - 1


def usual_rate(paths: Sequence[Path]) -> int:
    rates = []
    for path in paths[:: -(-len(paths) // _FILES_LOOKED_AT)]:
        with suppress(soundfile.SoundFileError, OSError), _opened(path) as file:
            rates.append(file.samplerate)
    return _NARROW if rates and np.median(rates) < _WIDE else _WIDE


def _opened(path: Path) -> soundfile.SoundFile:
    """By name. A Python stream is read in callbacks, where Ctrl-C would pass for the end of the file."""
    # libsndfile does not say why a file cannot be opened.
    path.open("rb").close()
    return soundfile.SoundFile(str(path) if os.name == "nt" else os.fsencode(path))


def sound_blocks(path: Path, rate: int) -> Iterator[Array]:
    """[samples, 1] at this rate."""
    try:
        with _opened(path) as file:
            if file.samplerate not in (rates := limits.SOUND_RATES):
                raise EdgeDNNError(
                    f"{path} has {file.samplerate:,} samples a second, and a sound has {rates[0]:,} to {rates[-1]:,}."
                )
            resampler, last, frames = soxr.ResampleStream(file.samplerate, rate, 1), False, 0
            size = BLOCK_SAMPLES // file.channels
            while not last:
                if max(frames, file.frames % _UNKNOWN_FRAMES) > limits.SOUND_HOURS * 3600 * file.samplerate:
                    raise EdgeDNNError(f"{path} is damaged, or longer than {limits.SOUND_HOURS} hours. Split it.")
                block = file.read(size, "float32", always_2d=True)
                if not np.isfinite(block).all():
                    raise EdgeDNNError(f"{path} holds NaN or infinity.")
                if np.abs(block).max(initial=0) > LOUDEST:
                    raise EdgeDNNError(f"{path} holds floats far beyond -1 to 1. Scale them, or save it as 16-bit PCM.")
                block, last, frames = block.mean(axis=1), len(block) < size, frames + size
                block = block if file.samplerate == rate else resampler.resample_chunk(block, last)
                yield np.rint(block[:, None] * FULL_SCALE).clip(-FULL_SCALE, FULL_SCALE - 1) / FULL_SCALE
    except soundfile.LibsndfileError as error:
        raise EdgeDNNError(
            f"{path} is damaged, or is no WAV, FLAC, OGG or MP3 sound ({error.error_string.rstrip('.')})."
        ) from error
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror}.") from error


def for_microphone(path: Path) -> Sound:
    """It is read through once, so that a damaged file stops nothing halfway."""

    def play(rate: int) -> Iterator[Array]:
        return ((block[:, 0] * FULL_SCALE).astype(np.int16) for block in sound_blocks(path, rate))

    return Sound(sum(map(len, play(_NARROW))) / _NARROW, play)


def read_sound(path: Path, rate: int, spool: Spool) -> list[Recording]:
    """The whole file, or the stretches that Audacity's labels beside it mark."""
    track = spool.add(str(path), sound_blocks(path, rate), is_sound=True)
    if not track.length:
        raise EdgeDNNError(f"{path} is empty.")
    labels, marked = path.with_suffix(".txt"), []
    for *times, label in _LABEL.findall(read_text(labels) if labels.is_file() else ""):
        start, stop = (round(float(time.replace(",", ".")) * rate) for time in times)
        if not start < min(stop, track.length):
            raise EdgeDNNError(f"{labels}: the label {label!r:.40} at {times[0]} s marks no stretch of {path.name}.")
        name = f"{path} at {start / rate:.2f} s"
        marked.append(Recording(name, track, start, min(stop, track.length) - start, label))
    return marked or [Recording.of(track)]
