"""Arrays in memory, in .npy and in .npz. Files are read a few rows at a time, and never unpickled."""

import io
import math
import sys
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from edgednn import limits
from edgednn.data.dataset import Dataset
from edgednn.data.labels import number_classes
from edgednn.data.stores import ArrayRows, PillowImages, Rows
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array

Opener = Callable[[], AbstractContextManager[IO[bytes]]]

_HEADER_BYTES = 2**14
# What NumPy's header parser and zipfile raise on a damaged file.
_HEADER_DAMAGE = (ValueError, SyntaxError, TokenError, TypeError, OverflowError, RecursionError)
_DAMAGE = (*_HEADER_DAMAGE, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)


@dataclass(frozen=True)
class StoredArray:
    """An array that lies in a stream, from `start` on. Unlike a memory map, it keeps nothing resident."""

    stream: Opener
    start: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    fortran_order: bool = False

    def whole(self) -> Array:
        with self.stream() as stream:
            count = math.prod(self.shape)
            if count > limits.TENSOR_ELEMENTS or count * self.dtype.itemsize > limits.FILE_BYTES:
                raise ValueError(
                    f"labels, and arrays in Fortran order, are read whole, and {self.shape} is too large for that. "
                    "Save fewer samples, or use numpy.ascontiguousarray"
                )
            stream.seek(self.start)
            values = np.frombuffer(stream.read(count * self.dtype.itemsize), self.dtype, count)
            return values.reshape(self.shape, order="F" if self.fortran_order else "C")

    @contextmanager
    def open(self) -> Iterator[Rows]:
        if self.fortran_order:
            # No sample lies in one piece.
            yield self.whole()
        else:
            with self.stream() as stream:
                yield _StreamRows(self, stream)


@dataclass(frozen=True)
class _StreamRows:
    array: StoredArray
    stream: IO[bytes]

    def __getitem__(self, rows: Array) -> Array:
        size = math.prod(self.array.shape[1:])
        row_bytes = size * self.array.dtype.itemsize
        ascending, places = np.unique(rows, return_inverse=True)
        pieces = []
        for run in np.split(ascending, np.flatnonzero(np.diff(ascending) > 1) + 1):
            self.stream.seek(self.array.start + int(run[0]) * row_bytes)
            pieces.append(self.stream.read(len(run) * row_bytes))
        return np.frombuffer(b"".join(pieces), self.array.dtype).reshape(len(ascending), size)[places]


def from_memory(x: object, y: object, labels: Sequence[str], input_size: int | None) -> Dataset:
    try:
        samples, answers = np.asarray(x), None if y is None else np.asarray(y)
    except ValueError as error:
        raise EdgeDNNError("The samples differ in shape. Give one array, with samples on the first axis.") from error
    return _dataset("The array", samples, answers, labels, input_size)


def from_npy(path: Path, labels: Sequence[str], input_size: int | None) -> Dataset:
    stored = _stored(partial(_open_member, path, None), path.stat().st_size, path)
    return _dataset(str(path), stored, None, labels, input_size)


def from_npz(path: Path, labels: Sequence[str], input_size: int | None) -> Dataset:
    with _explaining_damage(path), zipfile.ZipFile(path) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    keys = {key.lower(): key for key in members}
    sample_key = next(iter(members)) if len(members) == 1 else keys.get("x")
    if sample_key is None:
        raise EdgeDNNError(
            f"{path} has no array named x, only: {some_of(members) or 'nothing'}. "
            "Save it with numpy.savez(path, x=samples, y=labels)."
        )

    def stored(key: str) -> StoredArray:
        return _stored(partial(_open_member, path, members[key].filename), members[key].file_size, path)

    y = stored(keys["y"]) if "y" in keys and len(members) > 1 else None
    return _dataset(str(path), stored(sample_key), y.whole() if y else None, labels, input_size)


@contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise EdgeDNNError(f"Cannot read {path} as a NumPy file: {str(error).rstrip('.'):.200}.") from error


@contextmanager
def _open_member(path: Path, member: str | None) -> Iterator[IO[bytes]]:
    with _explaining_damage(path), path.open("rb") as file:
        if member is None:
            yield file
        else:
            with zipfile.ZipFile(file) as archive, archive.open(member) as stream:
                # zipfile bounds its output only for these two methods.
                if archive.getinfo(member).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise ValueError("it is compressed in a way that numpy.savez_compressed does not use")
                yield stream


def _stored(opener: Opener, length: int, path: Path) -> StoredArray:
    with opener() as stream:
        # NumPy reads as long a header as the file claims, and only then objects to its length.
        head = io.BytesIO(stream.read(_HEADER_BYTES))
        read_header = npy.read_array_header_1_0 if npy.read_magic(head) == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(head)
        if dtype.hasobject:
            raise EdgeDNNError(
                f"{path} holds pickled Python objects, and loading those can run code. "
                "Save plain arrays: numbers of one shape, and labels as numbers or with .astype(str)."
            )
        if min(shape, default=0) < 0 or head.tell() + math.prod(shape) * dtype.itemsize > length:
            raise ValueError("it is cut short")
        if math.prod(shape[1:]) > limits.TENSOR_ELEMENTS:
            raise ValueError(f"a sample has more than {limits.TENSOR_ELEMENTS:,} values")
        if len(shape) and shape[0] > limits.TENSOR_ELEMENTS:
            raise ValueError(f"it has more than {limits.TENSOR_ELEMENTS:,} samples")
        return StoredArray(opener, head.tell(), shape, dtype, fortran_order)


def _dataset(
    origin: str, x: Array | StoredArray, y: Array | None, labels: Sequence[str], input_size: int | None
) -> Dataset:
    # One sample may come without a batch axis.
    alone = math.prod(x.shape) == input_size and x.shape[:1] != (1,)
    shape = (1, *x.shape) if alone else x.shape

    def open_rows() -> AbstractContextManager[Rows]:
        return replace(x, shape=shape).open() if isinstance(x, StoredArray) else nullcontext(x.reshape(shape))

    return with_answers(ArrayRows(origin, shape, x.dtype, open_rows, x.dtype.kind in "iu"), y, labels)


def with_answers(store: ArrayRows | PillowImages, y: Array | None, labels: Sequence[str]) -> Dataset:
    """`y` holds class names, class numbers, one-hot rows or regression targets."""
    dataset = Dataset(store.origin, store, np.arange(len(store)), tuple(labels))
    if y is None:
        return dataset
    y = np.atleast_1d(y)
    if len(y) != len(store):
        raise EdgeDNNError(f"{store.origin} has {len(store):,} samples but {len(y):,} labels. Give one for each.")
    if y.dtype.kind in "US" and y.size == len(y):
        # NumPy would make broken strings of these.
        if y.dtype.kind == "U" and (np.frombuffer(y.tobytes(), f"{y.dtype.byteorder}u4") > sys.maxunicode).any():
            raise EdgeDNNError(f"The labels of {store.origin} are damaged: they are not text. Save the file again.")
        names = [name.decode(errors="replace") if isinstance(name, bytes) else name for name in y.ravel().tolist()]
        classes, places = number_classes(names, labels, store.origin)
        return replace(dataset, classes=classes, labels=np.array([places[name] for name in names]))
    if y.dtype.kind not in "biuf" or not y.size:
        raise EdgeDNNError(f"The labels of {store.origin} are neither numbers nor one name for each sample.")
    rows = y.reshape(len(y), -1)
    if not (finite := np.isfinite(rows).all(axis=1)).all():
        raise EdgeDNNError(f"The label of {store.name(int(finite.argmin()))} is NaN or infinite. Mend or remove it.")
    return replace(dataset, targets=y, labels=class_numbers(rows.astype(np.float64)))


def class_numbers(rows: Array) -> Array | None:
    if (rows != np.rint(rows)).any() or rows.min() < 0 or rows.max() > limits.TENSOR_ELEMENTS:
        return None
    if rows.shape[1] == 1:
        return rows[:, 0].astype(np.int64)
    return rows.argmax(axis=1) if (rows.sum(axis=1) == 1).all() else None
