"""Everything that a user can tell `convert`. None leaves the choice to the evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Literal, get_args

from edgednn.errors import EdgeDNNError
from edgednn.manifest import Fit, InputKind, Target

KmodelVersion = Literal[3, 4]


@dataclass(frozen=True, kw_only=True)
class Options:
    target: Target | None = None

    input_kind: InputKind | None = None
    # (height, width), for a model that leaves its image size open.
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

    kmodel_version: KmodelVersion | None = None
    board: str | None = None
    firmware: str | None = None

    per_tensor_dense: bool = False
    overlap: bool = False
    # Bytes that the microcontroller has for the .tflite.
    ram: int | None = None
    flash: int | None = None

    def __post_init__(self) -> None:
        choices = {"target": Target, "input_kind": InputKind, "fit": Fit, "kmodel_version": KmodelVersion}
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in (None, *get_args(allowed)):
                raise EdgeDNNError(f"There is no {name} {value!r}. Choose {' or '.join(map(repr, get_args(allowed)))}.")

    def demands_on(self, target: Target) -> list[str]:
        """The options given that only this target's file can meet, as the command line spells them."""
        names = ("board", "firmware", "kmodel_version") if target == "k210" else ("ram", "flash")
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name)]
