"""Data as Python objects: arrays, tf.data datasets, generators, and TFLite's representative_dataset functions."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np

from edgednn import limits, progress
from edgednn.data.arrays import from_memory
from edgednn.data.dataset import Dataset
from edgednn.data.sources import image_files
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array


def from_python(data: Any, labels: Sequence[str], input_size: int | None) -> Dataset:
    if isinstance(data, tuple) and len(data) == 2 and _is_array(data[0]):
        return from_memory(data[0], _answers(data[1]), labels, input_size)
    if _is_array(data) or _is_nested_numbers(data):
        return from_memory(data, None, labels, input_size)
    items = data() if _takes_no_arguments(data) and not isinstance(data, Iterable) else data
    if not isinstance(items, Iterable) or isinstance(items, Mapping | bytes):
        raise EdgeDNNError(
            "The data is a path, an array, a pair (x, y), a tf.data.Dataset, an iterable of samples or batches, or a "
            f"function without arguments that returns one. It cannot be of type {type(items).__name__}."
        )
    stream = _one_pass(items)
    if not (head := list(islice(stream, 1))):
        raise EdgeDNNError("The data gave no samples. A generator is used up after one pass: make a new one.")
    stream = chain(head, stream)
    if isinstance(head[0], str | os.PathLike):
        return image_files([str(path) for path in islice(stream, limits.ITERATED_SAMPLES)])
    x, y, whole = _gather(stream, input_size)
    dataset = from_memory(x, y, labels or tuple(getattr(items, "class_names", None) or ()), input_size)
    return dataset if whole else replace(dataset, warnings=(f"Only the data's first {len(x):,} samples are used.",))


def _is_array(value: object) -> bool:
    """NumPy's, pandas', Pillow's or a framework's tensor."""
    return hasattr(value, "__array__") or hasattr(value, "__array_interface__")


def _is_nested_numbers(value: object) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return not value or (np.isscalar(value[0]) and not isinstance(value[0], str)) or _is_nested_numbers(value[0])


def _takes_no_arguments(function: Any) -> bool:
    # A Keras model is callable too, and its signature takes anything.
    if not callable(function) or hasattr(function, "layers"):
        return False
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    except ValueError:
        pass  # Some built-in functions state no signature.
    return True


def _one_pass(items: Any) -> Iterator[Any]:
    """Keras's generators state a length, but go round for ever. A repeated or filtered tf.data.Dataset states none."""
    with suppress(TypeError, NotImplementedError):
        return islice(items, len(items))
    return (item for item in items)


def _gather(items: Iterator[Any], input_size: int | None) -> tuple[Array, Array | None, bool]:
    """Samples, answers, and whether those are all."""
    xs, ys, count, size, whole = [], [], 0, 0, True
    try:
        for item in progress.track(items, "Reading"):
            if not (whole := count < limits.ITERATED_SAMPLES and size < limits.ITERATED_BYTES):
                break
            x, y = _batch(item, input_size)
            xs.append(x)
            ys += [] if y is None else [y]
            count, size = count + len(x), size + x.nbytes
        return np.concatenate(xs), np.concatenate(ys) if ys else None, whole
    except ValueError as error:
        raise EdgeDNNError(f"The data's samples or answers differ in shape, or cannot be read: {error}") from error


def _batch(item: Any, input_size: int | None) -> tuple[Array, Array | None]:
    """From a sample or a batch, which may come as [x], {name: x}, (x, y) or (x, y, weights)."""
    item, y = _only(item), None
    if isinstance(item, list | tuple) and 0 < len(item) <= 3 and _is_array(first := _only(item[0])):
        values = np.asarray(first)
        # Otherwise these are the rows or the values of one sample.
        if values.size % (input_size or 1) == 0:
            answers = _answers(item[1]) if len(item) > 1 else None
            item, y = values, None if answers is None else np.asarray(answers).copy()
    if isinstance(item, Mapping):
        keys = some_of([str(key) for key in item])
        raise EdgeDNNError(
            f"The data's items are dicts with the keys {keys}, but the model has one input. "
            "Map each to its sample x, or to a pair (x, y)."
        )
    # A copy, since generators may fill one buffer again and again.
    x = np.atleast_1d(np.asarray(item)).copy()
    if y is not None and y.dtype == object:
        y = y.astype(bytes)
    if x.size == input_size and x.shape[0] != 1:
        return x[None], None if y is None else y[None]
    return x, None if y is None else np.atleast_1d(y)


def _answers(y: Any) -> Any:
    """None for answers to several outputs, which nothing scores. Their samples still serve."""
    y = _only(y)
    several = isinstance(y, tuple) and len(y) > 1 and _is_array(y[0]) and not np.isscalar(y[0])
    return None if several or isinstance(y, Mapping) else y


def _only(item: Any) -> Any:
    return next(iter(item.values())) if isinstance(item, Mapping) and len(item) == 1 else item
