"""Data as Python objects: arrays, tf.data datasets, generators, and TFLite's representative_dataset functions."""

import inspect
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL.Image import Image

from edgednn import limits, progress
from edgednn.data.arrays import from_memory, with_answers
from edgednn.data.dataset import Columns, Dataset
from edgednn.data.sources import image_files
from edgednn.data.stores import PillowImages
from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from firmware_sim.kernels import Array


def from_python(data: Any, labels: Sequence[str], input_size: int | None) -> Dataset:
    if isinstance(data, Image):
        data = [data]
    if isinstance(data, tuple) and len(data) == 2 and not isinstance(data[1], Image):
        if _starts_with_image(data[0]) and not _starts_with_image(data[1]):
            return with_answers(PillowImages(data[0]), np.asarray(data[1]), labels)
        if _is_array(data[0]):
            return _with_output_names(from_memory(data[0], _answers(data[1]), labels, input_size), data[1])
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
    labels = labels or tuple(getattr(items, "class_names", None) or ())
    if isinstance(head[0], Image) or _starts_with_image(head[0]):
        dataset, whole = _gather_images(stream, labels)
    else:
        x, y, whole = _gather(stream, input_size)
        answers = head[0][1] if isinstance(head[0], tuple) and len(head[0]) > 1 else None
        dataset = _with_output_names(from_memory(x, y, labels, input_size), answers)
    cut = f"Only the data's first {len(dataset):,} samples are used."
    return dataset if whole else replace(dataset, warnings=(cut,))


def _starts_with_image(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[0], Image)


def _gather_images(items: Iterator[Any], labels: Sequence[str]) -> tuple[Dataset, bool]:
    """From Pillow's images, or pairs of one and its answer, as torchvision's datasets give them."""
    images: list[Image] = []
    answers, size, whole = list[object](), 0, True
    for item in progress.track(items, "Reading"):
        if not (whole := len(images) < limits.ITERATED_SAMPLES and size < limits.ITERATED_BYTES):
            break
        if not (isinstance(item, Image) or _starts_with_image(item)):
            raise EdgeDNNError(f"The data mixes images with a {type(item).__name__}. Give one kind.")
        image, *answer = [item] if isinstance(item, Image) else item
        images.append(image)
        answers += answer[:1]
        size += image.width * image.height * len(image.getbands())
    return with_answers(PillowImages(images), np.array(answers) if answers else None, labels), whole


def _with_output_names(dataset: Dataset, y: object) -> Dataset:
    """Answers by output name give each of their columns that name."""
    if not isinstance(y, Mapping) or len(y) < 2 or dataset.targets is None:
        return dataset
    widths = [np.size(part) for part in y.values()]
    samples = sum(widths) // dataset.targets[0].size
    names = (str(name) for name, width in zip(y, widths, strict=True) for _ in range(width // samples))
    return replace(dataset, columns=Columns(answers=tuple(names)))


def _is_array(value: object) -> bool:
    """NumPy's, pandas' or a framework's tensor."""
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
            alone = values.size == input_size and values.shape[:1] != (1,)
            answers = _answers(item[1], alone) if len(item) > 1 else None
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


def _answers(y: Any, alone: bool = False) -> Any:
    """Answers to several outputs become columns side by side. `alone`: they are one sample's, with no batch axis."""
    y = _only(y)
    if isinstance(y, Mapping):
        y = tuple(y.values())
    elif not (isinstance(y, tuple) and len(y) > 1 and (alone or (_is_array(y[0]) and not np.isscalar(y[0])))):
        return y
    try:
        parts = [np.asarray(part, float) for part in y]
        return np.concatenate([part.ravel() if alone else part.reshape(len(part), -1) for part in parts], axis=-1)
    except (ValueError, TypeError) as error:
        raise EdgeDNNError(f"The answers to several outputs should be numbers for each sample: {error}") from error


def _only(item: Any) -> Any:
    return next(iter(item.values())) if isinstance(item, Mapping) and len(item) == 1 else item
