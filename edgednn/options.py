"""Everything that a user can say about a model, checked once for every call of the API."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from os import PathLike
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from edgednn.data import read_labels
from edgednn.data.images import Fit
from edgednn.errors import EdgeDNNError
from edgednn.part import WHOLE, Part
from edgednn.records import from_plain, to_plain

PathName: TypeAlias = str | PathLike[str]
# Class names in the order of the model's outputs, or a file of them.
Labels: TypeAlias = Iterable[str] | PathName


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves the choice to the evidence."""

    target: str | None = None

    part: Part = WHOLE

    input_kind: str | None = None
    # (height, width). It replaces the size of a convolutional model that fixes one.
    input_size: tuple[int, int] | None = None
    input_range: tuple[float, float] | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    bgr: bool = False
    fit: Fit | None = None
    # For a model of sound: a known front end's name, settings as in "frame=400,hop=160,bands=40", or both.
    front_end: str | None = None
    # Use the given preprocessing even where the evidence contradicts it.
    force: bool = False

    labels: tuple[str, ...] = ()
    # Widths and heights in grid cells. They mark the first output as a YOLOv2 head.
    anchors: tuple[float, ...] = ()

    kmodel_version: Literal[3, 4] | None = None
    board: str | None = None
    firmware: str | None = None

    # The build of TFLite Micro.
    runtime: str | None = None
    per_tensor_dense: bool = False
    overlap: bool = False
    # Bytes that the microcontroller has for the .tflite.
    ram: int | None = None
    flash: int | None = None

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> "Options":
        """From those of a function's arguments that are options."""
        given = {each.name: value for each in fields(cls) if (value := arguments.get(each.name)) is not None}
        given |= {name: _flat(given[name]) for name in ("mean", "std", "anchors") if name in given}
        given["labels"] = _class_names(given.get("labels", ()))
        checked: Options = typed(cls, given, "")
        return checked

    @property
    def describes_pixels(self) -> bool:
        return bool(self.input_range or self.mean or self.std or self.bgr)


def typed(kind: Any, value: object, name: str) -> Any:
    """The argument `name` as a value of this type."""
    try:
        return from_plain(kind, to_plain(value), name)
    except ValueError as error:
        raise EdgeDNNError(f"The argument {error}.") from None


def as_part(inputs: object, outputs: object) -> Part:
    layers = [name.strip() for name in outputs.split(",")] if isinstance(outputs, str) else outputs or ()
    return Part(typed(str | None, inputs, "inputs"), typed(tuple[str, ...], layers, "outputs"))


def as_path(value: object, name: str, others: str = "") -> Path:
    if not isinstance(value, str | PathLike):
        raise EdgeDNNError(f"The argument {name} takes a path{others}, not {type(value).__name__} {value!r:.40}.")
    return Path(value)


def _flat(numbers: ArrayLike) -> object:
    return numbers if isinstance(numbers, str) else np.ravel(np.array(numbers, object)).tolist()


def _class_names(labels: object) -> tuple[str, ...]:
    if isinstance(labels, str | PathLike) and Path(labels).is_file():
        return read_labels(Path(labels))
    if isinstance(labels, Iterable) and not isinstance(labels, str | bytes | set):
        return tuple(map(str, labels))
    raise EdgeDNNError(
        f"The labels are a list of class names, such as ['cat', 'dog'], or a file of them. {labels!s:.200} is neither."
    )
