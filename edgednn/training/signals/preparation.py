"""From recordings to a complete recipe, a front end, and windows that are divided by recording."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from edgednn.data import Columns, Dataset
from edgednn.data.listing import is_sound, list_folder
from edgednn.data.recordings.collection import Recordings, read_recordings
from edgednn.data.recordings.logs import STEADY_ROWS, is_time_series
from edgednn.data.recordings.tracks import Recording
from edgednn.data.recordings.windows import cut
from edgednn.data.sources import TABLE_SUFFIXES, located
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.inputs.signals import SignalInput
from edgednn.outputs.anomaly import healthy_classes
from edgednn.training.examples import Split, divide
from edgednn.training.holding_out import draw
from edgednn.training.recipe import ANOMALY, Document, Recipe, parse
from edgednn.training.signals.augmentation import holds_events
from edgednn.training.signals.front_ends import choose_input, fitted
from firmware_sim.kernels import Array

# A class is held out by stretches if one recording has more than this share of it.
_LARGEST, _STRETCHES = 0.7, 7
# Windows beyond this many values in all are thinned out.
_MOST_VALUES = 2**27
_STATISTICS_WINDOWS = 256
_SOUND_UPDATES, _MOTION_UPDATES = 2000, 1000


def holds_recordings(data: Path, asked: Recipe) -> bool:
    path, window = located(data), asked.input.window
    if path.is_dir():
        return list_folder(path, recordings=True).holds_recordings
    if path.suffix.lower() not in TABLE_SUFFIXES or window == 1:
        return is_sound(path.name)
    if window or asked.task == ANOMALY:
        return True
    columns = Columns(asked.data.features, asked.data.columns)
    return asked.task == "classify" and is_time_series(path, columns, asked.data.column)


def prepare(stated: Document, data: Path) -> tuple[Recipe, SignalInput, Split]:
    asked = parse(stated)
    if asked.task not in ("classify", ANOMALY) or asked.base:
        raise EdgeDNNError(f'{data} holds recordings. They take task = "classify" or "anomaly", and no base.')
    columns, settings = Columns(asked.data.features), asked.data
    recordings = read_recordings(
        located(data), settings.labels, rate=asked.input.rate, columns=columns, target=settings.column
    )
    if not (recordings.is_sound or settings.features):
        _refuse_labels_among_readings(recordings)
    spec = choose_input(recordings, asked)
    names = sorted({recording.label or "" for recording in recordings.items})
    if asked.task == ANOMALY:
        learnt = _healthy(names, asked, data)
    elif "" in (learnt := names):
        raise EdgeDNNError(
            f"Not all the recordings of {data} have a class. Put them in a folder for each class, name each file "
            "after its class, or head a column 'label'. To learn from healthy recordings alone, add --task anomaly."
        )
    dataset = _thinned(cut(_held_out(recordings, learnt, spec.length, asked), spec.windowing, settings.labels), spec)
    windows = dataset.split("train").sample(_STATISTICS_WINDOWS).load(spec)
    spec = fitted(spec, windows)
    recipe = _complete(stated, spec, len(dataset.splits["train"]), windows, learnt)
    return recipe, spec, divide(dataset, spec, recipe)


def _refuse_labels_among_readings(recordings: Recordings) -> None:
    """A network would learn nothing else, score perfectly, and fail on the device."""
    whole, changes, count, ends = np.ones(recordings.channels, bool), np.zeros(recordings.channels), 0, []
    for rows in (block for recording in recordings.items for block in recording.blocks()):
        whole &= (rows == np.rint(rows)).all(axis=0)
        changes, count = changes + (rows[1:] != rows[:-1]).sum(axis=0), count + len(rows)
        ends += [rows.min(axis=0), rows.max(axis=0)]
    steady, differs = whole & (changes * STEADY_ROWS < count), np.ptp(ends, axis=0) > 0
    if (suspects := np.flatnonzero(steady & differs)).size and not steady.all():
        names = [repr(name) for name in recordings.columns.features] or range(1, recordings.channels + 1)
        raise EdgeDNNError(
            f"{recordings.origin}: column {some_of(names[each] for each in suspects)} holds whole numbers that hardly "
            "change, as a class does. If it is the class, head it 'label'. Otherwise remove it, or list the headings "
            "of the readings in the recipe's data.features."
        )


def _healthy(names: Sequence[str], asked: Recipe, data: Path) -> Sequence[str]:
    healthy = asked.data.healthy or healthy_classes(names)
    if not healthy or not set(healthy) <= set(names):
        raise EdgeDNNError(
            f"{data} has the classes {some_of(map(repr, names))}, and they are not the healthy ones to learn from. "
            "Put those in a folder called normal, or list them in the recipe's data.healthy."
        )
    return healthy


def _held_out(recordings: Recordings, learnt: Sequence[str], length: int, asked: Recipe) -> Recordings:
    """With a split for every recording. Classes that are not `learnt` are only tested on."""
    given = {recording.split for recording in recordings.items}
    shares = {"val": asked.data.validation, "test": asked.data.test}
    shares = {name: share for name, share in shares.items() if share and name not in given}
    pools: dict[str, list[Recording]] = {name: [] for name in learnt}
    items, whole, generator = [], list[str](), np.random.default_rng(asked.seed)
    for recording in recordings.items:
        if recording.split in ("val", "test") and (recording.label or "") in pools:
            items.append(recording)
        elif (recording.label or "") in pools:
            pools[recording.label or ""].append(recording)
        elif recording.split == "test" or "test" not in given:
            items.append(replace(recording, split="test"))
    if asked.task == ANOMALY and min(map(len, pools.values())) <= len(shares) < sum(map(len, pools.values())):
        pools = {"": [recording for pool in pools.values() for recording in pool]}
    for name, pool in pools.items():
        lengths = [recording.length for recording in pool]
        few = len(pool) <= len(shares) or max(lengths, default=0) > _LARGEST * sum(lengths)
        if shares and few and len(stretches := _stretches(pool, length)) > len(pool):
            pool, whole = stretches, [*whole, name or recordings.origin]
        parts = np.full(len(pool), "train")
        for part, chosen in draw(np.arange(len(pool)), shares, generator) if pool else ():
            parts[chosen] = part
        items += (replace(recording, split=str(part)) for recording, part in zip(pool, parts, strict=True))
    if lacking := {"train", *shares} - {recording.split for recording in items}:
        raise EdgeDNNError(
            f"{recordings.origin} has too few recordings to leave any for the {min(lacking)!r} split. Add more, or "
            "set a shorter input.window."
        )
    warning = (
        f"{some_of(whole)}: too few recordings to hold whole ones out. Stretches of them are held out, so the scores "
        "will flatter. Add three or more separate recordings of each class."
    )
    order = {recording.track: place for place, recording in enumerate(recordings.items)}
    items.sort(key=lambda recording: (order[recording.track], recording.start))
    return replace(recordings, items=items, warnings=(*recordings.warnings, *[warning] * bool(whole)))


def _stretches(pool: Sequence[Recording], length: int) -> list[Recording]:
    stretches = []
    for whole in pool:
        count = max(min(whole.length // length, _STRETCHES), 1)
        for a, b in pairwise(whole.length * number // count for number in range(count + 1)):
            name = f"{whole.name}, samples {a + 1}-{b}"
            stretches.append(replace(whole, name=name, start=whole.start + a, length=b - a))
    return stretches


def _thinned(dataset: Dataset, spec: SignalInput) -> Dataset:
    kept = dataset.sample(_MOST_VALUES // spec.windowing.size)
    return replace(
        kept, splits={name: np.flatnonzero(np.isin(kept.rows, rows)) for name, rows in dataset.splits.items()}
    )


def _complete(stated: Document, spec: SignalInput, count: int, windows: Array, learnt: Sequence[str]) -> Recipe:
    front_end, sound, events = spec.front_end, spec.is_sound, holds_events(windows)
    assert front_end
    chosen: Document = {
        "input": {"window": spec.length, "frame": front_end.frame, "hop": front_end.hop, "bands": front_end.bands}
        | {"rate": spec.rate}
    }
    if stated.get("task") == ANOMALY:
        chosen["data"] = {"healthy": [name for name in learnt if name]}
    else:
        batch = 32 if count >= 500 else 16
        epochs = min(max((_SOUND_UPDATES if sound else _MOTION_UPDATES) // math.ceil(count / batch), 10), 300)
        widths = [48, 48, 56, 56, 64, 64] if sound else [32, 32, 48]
        chosen["network"] = {"kind": "temporal", "widths": widths, "output": "softmax", "batch_norm": True}
        chosen["training"] = {"batch": batch, "epochs": epochs, "patience": epochs, "learning_rate": 0.005}
        # Loudness may be all that tells steady sounds or vibrations apart.
        gain = (10.0 if sound else 2.0) if events else (3.0 if sound else 0.5)
        noise = 0.5 if sound and events else 0.05
        chosen["augment"] = {
            "shift": 0.2,
            "gain": gain,
            "noise": noise,
            "gaps": 0.2 * events,
            "drift": 0.3 * (not sound),
        }
    document = copy.deepcopy(stated)
    return parse(document | {key: table | document.get(key, {}) for key, table in chosen.items()})
