"""Telling what kind of data the user gave. Each reader is imported only when its kind turns up."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, ParamSpec, TypeAlias

import numpy as np

from edgednn.data.archives import as_given, unpacked
from edgednn.data.dataset import Columns, Dataset
from edgednn.data.stores import ImageFiles
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.data.recordings.windows import Windowing

Data: TypeAlias = (
    str | os.PathLike[str] | Array | tuple[Array, Array] | Iterable[Any] | Callable[[], Iterable[Any]] | Dataset
)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_OTHER_ARCHIVES = (".tar", ".gz", ".tgz", ".7z", ".rar")
_Arguments = ParamSpec("_Arguments")


def naming_archives(opener: Callable[_Arguments, Dataset]) -> Callable[_Arguments, Dataset]:
    """What the user reads names their zip, not the folder that it was unpacked into."""

    @wraps(opener)
    def opened(*args: _Arguments.args, **keywords: _Arguments.kwargs) -> Dataset:
        try:
            dataset = opener(*args, **keywords)
        except EdgeDNNError as error:
            error.args = (as_given(str(error)),)
            raise
        origin, warnings = as_given(dataset.origin), tuple(map(as_given, dataset.warnings))
        unchanged = (origin, warnings) == (dataset.origin, dataset.warnings)
        return dataset if unchanged else replace(dataset, origin=origin, warnings=warnings)

    return opened


@naming_archives
def open_dataset(
    data: Data,
    labels: Sequence[str] = (),
    input_size: int | None = None,
    target: str | int | None = None,
    *,
    columns: Columns | None = None,
    output_size: int | None = None,
    needs_answers: bool = False,
    scoring: bool = False,
    windowing: "Windowing | None" = None,
    may_be_log: bool = False,
) -> Dataset:
    """Open a folder or zip, an image, a .npy, .npz or CSV file, arrays, or an iterable of samples or batches.

    `labels` sets the order of the classes. `input_size` and `output_size`, the numbers of values that the model takes
    and gives, tell a table's answers from its features, and a lone sample from a batch. `columns` are found by their
    headings, and `target` names one column of answers outright. With `needs_answers`, one at an end is taken.
    For `scoring`, columns that could be answers are never passed over. Recordings are cut as `windowing` says.
    Without that, data that `may_be_log` gives as many rows as fill the input.
    """
    if isinstance(data, Dataset):
        return data
    input_size = windowing.size if windowing else input_size
    if not isinstance(data, str | os.PathLike):
        from edgednn.data.iterables import from_python

        return from_python(data, labels, input_size)
    path = located(data)
    suffix = path.suffix.lower()
    if suffix not in (".npy", ".npz") and (windowing or (may_be_log and _holds_recordings(path, input_size))):
        from edgednn.data.recordings.windows import open_raw_windows, open_windows

        if windowing:
            return open_windows(path, labels, windowing, columns)
        return open_raw_windows(path, labels, input_size)
    if path.is_dir():
        return _open_folder(path, labels)
    if _describes_folder(path):
        # COCO keeps its JSON files in a folder beside those of the images.
        file = path.absolute() if path.absolute().parent.name.lower() == "annotations" else path
        dataset = _open_folder(file.parents[file.parent.name.lower() == "annotations"], labels, file)
        if dataset.boxes is None and (dataset.labels is None or suffix != ".labels"):
            raise EdgeDNNError(f"{path} labels no images. Give a table as CSV, and arrays as .npy or .npz.")
        return dataset
    if suffix in (".npy", ".npz"):
        from edgednn.data.arrays import from_npy, from_npz

        return (from_npy if suffix == ".npy" else from_npz)(path, labels, input_size)
    if suffix in TABLE_SUFFIXES:
        from edgednn.data.columns import Request
        from edgednn.data.tables import from_table

        request = Request(input_size, output_size, columns or Columns(), target, needs_answers, scoring)
        return from_table(path, labels, request)
    if suffix in (".xlsx", ".xls", ".ods", ".pkl", ".pickle", ".parquet", *_OTHER_ARCHIVES):
        hint = "Unpack it" if suffix in _OTHER_ARCHIVES else "Save it as CSV, .npy or .npz"
        raise EdgeDNNError(f"{path}: edgednn does not read {suffix} data. {hint} first.")
    return image_files([str(path)])


@naming_archives
def open_samples(
    data: Data,
    input_size: int,
    columns: Columns | None = None,
    output_size: int | None = None,
    windowing: "Windowing | None" = None,
) -> Dataset:
    """Like `open_dataset`, for running a model: a folder gives all its images, labelled or not."""
    path = located(data) if isinstance(data, str | os.PathLike) else None
    if path and windowing and path.suffix.lower() not in (".npy", ".npz"):
        from edgednn.data.recordings.windows import open_windows

        return open_windows(path, (), windowing, columns, keep_silent=True)
    if windowing and isinstance(data, np.ndarray) and windowing.is_recording(data):
        from edgednn.data.recordings.windows import array_windows

        return array_windows(data, windowing)
    if path and path.is_dir():
        from edgednn.data.folders import unlabelled
        from edgednn.data.listing import list_folder

        listing = list_folder(path)
        return unlabelled(listing, listing.images)
    return open_dataset(data, input_size=input_size, columns=columns, output_size=output_size, windowing=windowing)


def image_files(paths: Sequence[str]) -> Dataset:
    return Dataset(paths[0], ImageFiles(paths), np.arange(len(paths)))


def located(data: str | os.PathLike[str]) -> Path:
    if not (path := Path(data)).exists():
        raise EdgeDNNError(f"{path} does not exist.")
    if path.suffix.lower() != ".zip" or path.is_dir():
        return path
    return unpacked(path)


def _holds_recordings(path: Path, input_size: int | None) -> bool:
    from edgednn.data.listing import is_sound, list_folder

    if path.is_dir():
        return list_folder(path, recordings=True).holds_recordings
    if path.suffix.lower() in TABLE_SUFFIXES and input_size:
        from edgednn.data.tables import is_narrow

        return is_narrow(path, input_size)
    return is_sound(path.name)


def _open_folder(path: Path, labels: Sequence[str], chosen: Path | None = None) -> Dataset:
    """Of the folder's data.yaml and JSON files, only a `chosen` one is read."""
    from edgednn.data.detection import from_annotated_folder
    from edgednn.data.exports import from_export
    from edgednn.data.folders import from_class_folders
    from edgednn.data.listing import list_folder

    listing = list_folder(path)
    if chosen:
        listing.texts = [text for text in listing.texts if not _describes_folder(Path(text)) or path / text == chosen]
    return from_annotated_folder(listing, labels) or from_export(listing, labels) or from_class_folders(listing, labels)


def _describes_folder(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml", ".json", ".labels")
