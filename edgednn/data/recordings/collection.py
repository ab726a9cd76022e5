"""All the recordings in a file or folder, with the labels that columns, folders or file names give them."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

from edgednn import progress
from edgednn.data.dataset import Columns
from edgednn.data.folders import from_class_folders
from edgednn.data.labels import is_background, match_classes
from edgednn.data.listing import is_sound, list_folder
from edgednn.data.recordings.log_columns import SHORTEST
from edgednn.data.recordings.logs import Log, read_log
from edgednn.data.recordings.tracks import Recording, Spool
from edgednn.data.splits import split_named
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError

# The first that matches gives the class.
_CLASS_IN_NAME = (
    # wave.3.csv, and Edge Impulse's speed1.json.4f2k.csv
    r"(?P<name>\d*[^\W\d_][^.]*?)(?:[ _-]\d+)*\..+",
    # 7_jackson_0.wav
    r"(?P<name>\d)_[^\W\d_]+_\d+",
    # speed1_03.csv
    r"(?P<name>\D*[^\W\d_]\d)[ _-]\(?\d+\)?",
    # wave3.csv, wave (3).csv, 03_wave.csv and wave_2024-03-01T12-00.csv
    r"(?:[\dT:._ -]*\d[ _-]+)?(?P<name>.*?[^\W\d_])(?:[\W\d_]|(?<=\d)T(?=\d))*",
)
# More files than this, each with a name of its own, are not one for each class.
_MOST_LONE_FILES = 32
# In seconds. Less is what a recorder leaves when it is cut off.
_SHORTEST_SOUND = 0.025
# Logs whose rates differ by less than the first factor are alike. Beyond the second, their times differ in unit.
_SAME_RATE, _OTHER_UNIT = 1.25, 100


@dataclass(frozen=True, eq=False)
class Recordings:
    origin: str
    items: Sequence[Recording]
    # Samples a second, where that is known.
    rate: int | None
    columns: Columns
    warnings: tuple[str, ...]

    @property
    def is_sound(self) -> bool:
        return self.items[0].track.is_sound

    @property
    def channels(self) -> int:
        return self.items[0].track.channels


def read_recordings(
    path: Path,
    labels: Sequence[str] = (),
    *,
    rate: int | None = None,
    columns: Columns | None = None,
    target: str | None = None,
    keep_silent: bool = False,
) -> Recordings:
    """Sound is resampled to `rate`. Of a folder, the files that are of no use are left out and named."""
    files, notes = _files(path, labels) if path.is_dir() else ([_File(path)], [])
    spool, problems, logs = Spool(), list[str](), dict[_File, Log]()
    if sound := is_sound(files[0].path.name):
        from edgednn.data.recordings.sounds import read_sound, usual_rate

        rate = rate or usual_rate([file.path for file in files])
    with progress.task("Reading recordings", len(files)) as advance:
        for file in files:
            try:
                if sound and rate:
                    logs[file] = Log(read_sound(file.path, rate, spool), Columns(), rate)
                else:
                    logs[file] = read_log(file.path, columns or Columns(), target, spool)
            except EdgeDNNError as error:
                problems.append(str(error))
            advance(1)
    usual, items = _with_usual_columns(logs, problems), []
    rates = [log.rate for log in usual.values() if log.rate]
    rate = rate or (median_low(rates) if rates else None)
    # A column with one word in every row of every class, such as a unit, names none of them.
    in_columns = {recording.label for log in usual.values() for recording in log.recordings}
    by_file = len(in_columns) == 1 < len({file.label for file in usual})
    for file, log in usual.items():
        if rate and log.rate and _SAME_RATE < max(rate / log.rate, log.rate / rate) < _OTHER_UNIT:
            problems.append(f"{file.path} has {log.rate} rows a second, not {rate}. Record all logs at one rate.")
            continue
        for recording in log.recordings:
            labelled = replace(
                recording, label=file.label if by_file else recording.label or file.label, split=file.split
            )
            fault = _fault(labelled, rate, keep_silent)
            problems += [f"{recording.name} {fault}."] * bool(fault)
            items += [labelled] * (not fault)
    if not items:
        raise EdgeDNNError(some_of(problems, 20, "\n"))
    return Recordings(
        str(path),
        items,
        rate,
        next(iter(usual.values())).columns,
        (*notes, *([some_of((f"Left out: {problem}" for problem in problems), 20, "\n")] if problems else [])),
    )


@dataclass(frozen=True)
class _File:
    path: Path
    label: str | None = None
    split: str | None = None


def _files(folder: Path, labels: Sequence[str]) -> tuple[list[_File], list[str]]:
    listing = list_folder(folder, recordings=True)
    found = [name for name in listing.recordings if is_sound(name)] or listing.recordings
    if not found:
        raise EdgeDNNError(f"There are no recordings in {folder}. Give a folder of WAV, FLAC, OGG or CSV files.")
    sorted_in = from_class_folders(replace(listing, images=found, noun="recordings"), labels)
    paths = list(map(Path, sorted_in.files))
    splits = {int(index): name for name, indices in sorted_in.splits.items() for index in indices}
    stems = [path.stem for path in paths]
    if not splits and "train" in (named := [*map(split_named, stems)]) and None not in named and len(set(named)) > 1:
        # As in train.csv and test.csv, or wave_train.csv and wave_test.csv.
        splits, stems = dict(enumerate(map(str, named))), [re.sub(r"[ _-]?[^ _-]+$", "", stem) for stem in stems]
    names = _classes_in_names(stems, labels)
    if sorted_in.labels is not None and (len(sorted_in.classes) > 1 or not names[0]):
        names = [sorted_in.classes[label] for label in sorted_in.labels]
    files = [_File(path, names[index], splits.get(index)) for index, path in enumerate(paths)]
    return files, list(sorted_in.warnings)


def _class_in_name(stem: str) -> str:
    return next((found["name"] for pattern in _CLASS_IN_NAME if (found := re.fullmatch(pattern, stem))), "")


def _classes_in_names(stems: Sequence[str], labels: Sequence[str]) -> Sequence[str | None]:
    names = list(map(_class_in_name, stems))
    if labels:
        known = (each for each in (stems, names) if set(each) <= set(match_classes(sorted(set(each)), labels)))
        # 0.wav and 1.wav are the first files, not the first classes.
        return next((each for each in known if each is names or set(each) <= set(labels)), [None] * len(stems))
    plausible = all(names) and 1 < len(set(names)) <= max(len(names) // 2, _MOST_LONE_FILES)
    return names if plausible else [None] * len(stems)


def _with_usual_columns(logs: dict[_File, Log], problems: list[str]) -> dict[_File, Log]:
    """Those with the columns that most have. One that has them in another order, or more, is read again."""

    def columns(log: Log) -> tuple[tuple[str, ...], int]:
        return tuple(name.casefold() for name in log.columns.features), log.recordings[0].track.channels

    counts, kept = Counter(map(columns, logs.values())), {}
    if not logs:
        return logs
    spellings = Counter(log.columns for log in logs.values())
    usual = max(logs.values(), key=lambda log: (counts[columns(log)], spellings[log.columns]))
    for file, log in logs.items():
        (names, count), (usual_names, usual_count) = columns(log), columns(usual)
        if usual_names and names != usual_names and set(usual_names) <= set(names):
            wanted = Columns(usual.columns.features, log.columns.answers)
            again = read_log(file.path, wanted, None, log.recordings[0].track.spool)
            kept[file] = replace(again, columns=usual.columns)
        elif count == usual_count and (names == usual_names or not (names and usual_names)):
            kept[file] = replace(log, columns=usual.columns)
        else:
            has, most = some_of(log.columns.features) or count, some_of(usual.columns.features) or usual_count
            problems.append(f"{file.path} has other columns ({has}) than the rest ({most}).")
    return kept


def _fault(recording: Recording, rate: int | None, keep_silent: bool) -> str | None:
    if recording.length < (_SHORTEST_SOUND * rate if rate and recording.track.is_sound else SHORTEST):
        return f"has only {recording.length} samples"
    if keep_silent or is_background(recording.label or ""):
        return None
    first = recording.read(0, 1)
    if any((block != first).any() for block in recording.blocks()):
        return None
    return "is silent" if recording.track.is_sound else "never changes, as if its sensor were off"
