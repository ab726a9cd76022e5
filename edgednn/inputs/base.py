"""The interface of an input kind. An instance's fields are its keys in the manifest."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from edgednn.data import Columns, Dataset
from edgednn.data.images import ImageSource, Region
from edgednn.data.stores import wrong_shape
from edgednn.inputs import INPUTS
from edgednn.options import Options
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.data.recordings.windows import Windowing
    from edgednn.graph import Graph
    from edgednn.graph.units import Units
    from edgednn.inputs.image.camera import FrameResizing
    from edgednn.inputs.image.preprocessing import Declared
    from edgednn.inputs.signals.prelude import Prelude
    from edgednn.quantize import Calibration
    from edgednn.readers import Source

# Enough to learn a model's size and speed.
DRAFT_SAMPLES = 4
# Enough to tell a good model from a collapsed one.
CHECK_SAMPLES = 32
# An estimate for the board's Python heap, where every float is an object of its own.
LISTED_FLOAT_BYTES = 48


@dataclass(frozen=True, eq=False, kw_only=True)
class InputEvidence:
    """All that a conversion knows of its model's input."""

    source: "Source"
    # The source's graph, simplified.
    graph: "Graph"
    # All the user's samples when the kind is recognised, and those to calibrate on when it is fed.
    dataset: Dataset | None
    options: Options
    labels: tuple[str, ...]
    # What `train` recorded, and whether the dataset is its own too.
    recorded: "Input | None"
    recorded_samples: bool
    declared: "Declared"
    # A draft is for learning size and speed: it needs no data and no known range, and is not accurate.
    draft: bool


@dataclass(frozen=True, eq=False)
class Feed:
    """An input with its parameters settled, the graph that takes what the device gives it, and samples for that."""

    input: "Input"
    graph: "Graph"
    calibration: "Calibration"
    # Where the parameters come from, in words.
    evidence: str = ""
    warnings: tuple[str, ...] = ()
    # The dataset's samples, if they have been read, to spare reading them again.
    loaded: Array | None = None
    # The graph's last layers whose values need scales of their own.
    units: "Units" = field(default_factory=dict)


@dataclass(frozen=True)
class Input(ABC):
    registry: ClassVar = INPUTS
    kind: ClassVar[str]
    # What the samples are called, and what made-up ones are.
    noun: ClassVar[str]
    generated_noun: ClassVar[str]
    # What stands for a user's file in a suggested command.
    placeholder: ClassVar[str]
    sample_type: ClassVar[type[np.generic]] = np.float32
    # Jinja macros: its parts of the board's scripts and of the C header.
    fragments: ClassVar[Path]
    # The function of the board's script that the user has to fill in.
    script_placeholder: ClassVar[str | None] = None
    # Jinja macros that make a sample in stand-alone C. Without them, firmware gives the values.
    c_template: ClassVar[Path | None] = None

    # Channels last.
    shape: tuple[int, ...]
    # The source takes channels first, and so do the user's float arrays.
    channels_first: bool = False
    # The headings of the table that it was trained or calibrated on. Later tables are matched by them.
    columns: Columns | None = field(default=None, kw_only=True)

    @classmethod
    def stated(cls, options: Options, shape: tuple[int, ...]) -> Self | None:
        """The input, where the options describe it in full. It is then known before the data is read."""
        return None

    @classmethod
    @abstractmethod
    def recognise(cls, evidence: InputEvidence, stated: bool) -> Self | None:
        """None if the model takes something else. Where the user has `stated` this kind, that is an error."""

    @abstractmethod
    def feed(self, evidence: InputEvidence) -> Feed: ...

    @abstractmethod
    def from_file(self, path: ImageSource, bit_depth: int = 8) -> tuple[Array, Region]:
        """One sample, and the part of the file's image that it shows."""

    @abstractmethod
    def from_array(self, values: Array, whole_numbers: bool, origin: str) -> Array:
        """Samples from the rows of a user's array or table."""

    @abstractmethod
    def describe(self, evidence: str) -> list[str]:
        """The lines that `convert` prints."""

    @property
    def source_shape(self) -> tuple[int, ...]:
        """One sample as the source model takes it."""
        return (self.shape[-1], *self.shape[:-1]) if self.channels_first else self.shape

    @property
    def image_shape(self) -> tuple[int, int, int] | None:
        """Height, width and channels, if the samples are pixels."""
        return None

    @property
    def sample_shape(self) -> tuple[int, ...]:
        """One sample as a dataset gives it."""
        return self.image_shape or self.shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def frame_resizing(self) -> "FrameResizing | None":
        """How a board's script gets a sample from the camera, if it does."""
        return None

    @property
    def windowing(self) -> "Windowing | None":
        """How its samples are cut from recordings, if they are."""
        return None

    @property
    def prelude(self) -> "Prelude | None":
        """What a device has to compute before the network."""
        return None

    @property
    def pixel_map(self) -> tuple[float, float] | None:
        """The scale and shift from a pixel to the source's input, for a compiled file to declare."""
        return None

    @property
    def script_heap_bytes(self) -> int:
        """What a sample that the script makes itself takes of the board's Python heap."""
        return LISTED_FLOAT_BYTES * self.size

    def c_memory(self, classes: int) -> tuple[int, int]:
        """The bytes of RAM and of flash that `c_template` adds to a program with so many classes."""
        return 0, 0

    def screened(self, dataset: Dataset, graph: "Graph") -> tuple[Dataset, Array]:
        """The samples that are fit to calibrate on, and the indices of those that the ranges have to cover."""
        return dataset, np.empty(0, np.intp)

    def variations(self, samples: Array) -> Array | None:
        """Other samples like these, to check on when none can be spared."""
        return None

    def source_inputs(self, samples: Array) -> Array:
        """What the float source takes for these samples, in its own layout."""
        values = self.to_source(samples)
        return np.moveaxis(values, -1, 1) if self.channels_first else values

    def to_source(self, samples: Array) -> Array:
        """What the float source takes for these samples, channels last."""
        return samples

    def to_network(self, samples: Array) -> Array:
        """What the fed graph takes for these samples."""
        return samples

    def from_calibration(self, values: Array, graph: "Graph") -> Array:
        """The samples that the fed graph sees as these values."""
        return values

    def _channels_last(self, values: Array, origin: str, wanted: tuple[int, ...] = ()) -> Array:
        if not same_layout(values.shape[1:], self.source_shape):
            raise wrong_shape(origin, values.shape[1:], wanted or self.source_shape)
        values = values.reshape(-1, *self.source_shape)
        return np.moveaxis(values, 1, -1) if self.channels_first else values


def same_layout(given: tuple[int, ...], wanted: tuple[int, ...]) -> bool:
    """Axes of length one do not matter, and a flat vector can be any shape of its size."""
    first, second = ([side for side in shape if side != 1] for shape in (given, wanted))
    return math.prod(given) == math.prod(wanted) and (first == second or min(len(first), len(second)) == 1)


def spread(samples: Array, count: int) -> Array:
    return samples[np.linspace(0, len(samples), min(count, len(samples)), endpoint=False, dtype=int)]
