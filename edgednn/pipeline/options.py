"""Everything that a user can tell `convert`. None leaves the choice to the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal

from edgednn.manifest import Fit, InputKind, Target


@dataclass(frozen=True, kw_only=True)
class Options:
    target: Target | None = None

    input_kind: InputKind | None = None
    # (height, width), for a model that leaves its picture size open.
    input_size: tuple[int, int] | None = None
    input_range: tuple[float, float] | None = None
    mean: float | Sequence[float] | None = None
    std: float | Sequence[float] | None = None
    bgr: bool = False
    fit: Fit | None = None
    # Use the given preprocessing even where the evidence contradicts it.
    force: bool = False

    # Class names, or a file of them.
    labels: Sequence[str] | str | PathLike[str] = ()
    # Widths and heights in grid cells. They mark the first output as a YOLOv2 head.
    anchors: Sequence[float] | Sequence[tuple[float, float]] = ()

    kmodel_version: Literal[3, 4] | None = None
    board: str | None = None
    firmware: str | None = None

    per_tensor_dense: bool = False
    overlap: bool = False
    # Bytes that the microcontroller has for the .tflite.
    ram: int | None = None
    flash: int | None = None
