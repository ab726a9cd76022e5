"""The two kinds of store that a dataset reads from: images, and the rows of an array."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
from PIL.Image import Image

from edgednn.data.archives import as_given
from edgednn.data.images import WHOLE, ImageSource, Region, UnreadableImage, bits_needed, brightest_level, flat_square
from edgednn.errors import EdgeDNNError
from firmware_sim.batching import cores
from firmware_sim.kernels import Array

# Below this file size an image's time goes to Python, which threads do not share out.
_THREADED_BYTES = 16 * 2**10
# How many deep grey images are looked at to tell their bit depth.
_DEPTH_IMAGES = 128


class Sampler(Protocol):
    """What a model's `Input` does for a dataset."""

    sample_type: ClassVar[type[np.generic]]

    @property
    def sample_shape(self) -> tuple[int, ...]: ...

    @property
    def source_shape(self) -> tuple[int, ...]: ...

    def from_file(self, path: ImageSource, bit_depth: int = 8) -> tuple[Array, Region]: ...

    def from_array(self, values: Array, whole_numbers: bool, origin: str) -> Array: ...


def wrong_shape(origin: str, given: tuple[int, ...], wanted: tuple[int, ...]) -> EdgeDNNError:
    return EdgeDNNError(
        f"{origin} has samples of shape {given}, but the model takes {wanted}. "
        "Give data of that shape, with one sample after another on the first axis."
    )


@dataclass(frozen=True, eq=False)
class Chunk:
    """The samples read for some rows, with the region of its image that each shows."""

    x: Array
    regions: Sequence[Region]
    # By position among the rows asked for. These have no sample in `x`.
    failures: dict[int, UnreadableImage]


class Images(ABC):
    """Images of any size, which are resized for the model."""

    holds_images: ClassVar = True
    sample_shape: ClassVar = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def name(self, row: int) -> str: ...

    @abstractmethod
    def source(self, row: int) -> ImageSource: ...

    @cached_property
    def _brightest(self) -> int:
        return brightest_level(map(self.source, range(0, len(self), math.ceil(len(self) / _DEPTH_IMAGES))))

    @property
    def bit_depth(self) -> int:
        """What the brightest image needs, so that a dark one stays dark. 8 unless they are deep grey."""
        return bits_needed(self._brightest)

    def require_plain_depth(self) -> None:
        """Levels that leave the top bit of their depth unused are as likely to be a dark image of more bits."""
        if 0 < self._brightest < 2 ** (self.bit_depth - 1) and self.bit_depth < 16:
            raise EdgeDNNError(
                f"{as_given(self.name(0))} is 16-bit grey with no level over {self._brightest:,}, so it could have "
                f"{self.bit_depth} bits or be a dark image of more. Give it together with a bright image from the same "
                "camera, or convert with such images as --data, which records their depth."
            )

    def read(self, requests: Iterable[Array], spec: Sampler) -> Iterator[Chunk]:
        with ExitStack() as stack:
            each = self._mapper(stack)
            for rows in requests:
                results = list(each(partial(_sample_or_failure, spec, self.bit_depth), map(self.source, rows)))
                samples = [result for result in results if isinstance(result, tuple)]
                yield Chunk(
                    np.array([pixels for pixels, _ in samples], spec.sample_type).reshape(-1, *spec.sample_shape),
                    [region for _, region in samples],
                    {place: result for place, result in enumerate(results) if not isinstance(result, tuple)},
                )

    def _mapper(self, stack: ExitStack) -> Callable[..., Iterator[Any]]:
        first = self.source(0)
        if len(self) < 4 or not (isinstance(first, Path) and first.is_file()) or first.stat().st_size < _THREADED_BYTES:
            return map
        from concurrent.futures import ThreadPoolExecutor

        return stack.enter_context(ThreadPoolExecutor(min(cores(), 8))).map


@dataclass(frozen=True, eq=False)
class ImageFiles(Images):
    paths: Sequence[str]

    def __len__(self) -> int:
        return len(self.paths)

    def name(self, row: int) -> str:
        return self.paths[row]

    def source(self, row: int) -> Path:
        return Path(self.paths[row])


@dataclass(frozen=True, eq=False)
class PillowImages(Images):
    images: Sequence[Image]
    origin: ClassVar = "The images"

    def __len__(self) -> int:
        return len(self.images)

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def source(self, row: int) -> Image:
        return self.images[row]


def _sample_or_failure(spec: Sampler, bit_depth: int, source: ImageSource) -> tuple[Array, Region] | UnreadableImage:
    try:
        return spec.from_file(source, bit_depth)
    except UnreadableImage as error:
        # Its traceback and cause would keep the half-read image in memory.
        error.__cause__ = error.__context__ = None
        return error.with_traceback(None)


class Rows(Protocol):
    def __getitem__(self, rows: Array, /) -> Array: ...


@dataclass(frozen=True, eq=False)
class ArrayRows:
    origin: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    open: Callable[[], AbstractContextManager[Rows]]
    # To an image model, these are raw pixels.
    whole_numbers: bool
    bit_depth: ClassVar = 8

    def __post_init__(self) -> None:
        if self.dtype.kind not in "biuf":
            raise EdgeDNNError(f"{self.origin} holds {self.dtype} values, not numbers. Give uint8 pixels or floats.")
        if not self.shape or 0 in self.shape:
            raise EdgeDNNError(f"{self.origin} holds no samples: its shape is {self.shape}.")

    @property
    def holds_images(self) -> bool:
        """uint8 samples are images if they have rows and columns, or are a square of 8 x 8 or more laid flat."""
        return self.dtype == np.uint8 and (len(self.sample_shape) > 1 or bool(flat_square(*self.sample_shape)))

    @property
    def sample_shape(self) -> tuple[int, ...]:
        return self.shape[1:] or (1,)

    def __len__(self) -> int:
        return self.shape[0]

    def name(self, row: int) -> str:
        return f"{self.origin}[{row}]"

    def read(self, requests: Iterable[Array], spec: Sampler) -> Iterator[Chunk]:
        # The requests are sized for the model's samples, and these may be vastly larger.
        if math.prod(self.sample_shape) != math.prod(spec.sample_shape):
            # Pixels, and the samples before a front end, are not what the source model takes.
            pixels = self.whole_numbers and spec.sample_type is np.uint8
            raw = pixels or math.prod(spec.sample_shape) != math.prod(spec.source_shape)
            wanted = spec.sample_shape if raw else spec.source_shape
            raise wrong_shape(self.origin, self.sample_shape, wanted)
        with self.open() as array:
            for rows in requests:
                values = array[rows].reshape(len(rows), *self.sample_shape)
                if self.dtype.kind == "f":
                    self._check_finite(values, rows)
                yield Chunk(spec.from_array(values, self.whole_numbers, self.origin), [WHOLE] * len(rows), {})

    def _check_finite(self, values: Array, rows: Array) -> None:
        usable = (np.abs(values) <= np.finfo(np.float32).max).reshape(len(rows), -1).all(axis=1)
        if not usable.all():
            raise EdgeDNNError(f"{self.name(rows[usable.argmin()])} holds NaN or infinity. Mend or remove that sample.")
