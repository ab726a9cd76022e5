"""Images: pixels from a camera or a file, with the model's own preprocessing folded into the compiled file."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from edgednn.data import Dataset
from edgednn.data.images import ImageSource, Region, flat_square, resized_image
from edgednn.errors import EdgeDNNError
from edgednn.inputs.base import CHECK_SAMPLES, Feed, Input, InputEvidence, same_layout
from edgednn.inputs.image.camera import FrameResizing, ai_buffer_bytes, frame_resizing
from edgednn.inputs.image.preprocessing import Preprocessing
from firmware_sim.kernels import Array

if TYPE_CHECKING:
    from edgednn.graph import Graph

ImageShape = tuple[int, int, int]

# How many grey levels preprocessed values may stray beyond 0 to 255, as bicubic resizing and added noise make them.
_OVERSHOOT = 64
# Without an axis of channels, a smaller input is more likely a window of measurements.
_SMALLEST_PLAIN_SIDE = 16


@dataclass(frozen=True)
class ImageInput(Input):
    kind = "image"
    noun = "images"
    generated_noun = "generated images"
    placeholder = "IMAGE"
    sample_type: ClassVar[type[np.generic]] = np.uint8
    fragments = Path(__file__).with_name("fragments.jinja")
    c_template = Path(__file__).with_name("standalone.c.jinja")

    # The manifest's key for `image_shape`. The model's own input may be flat, as in (784,).
    picture: ImageShape = field(kw_only=True)
    preprocessing: Preprocessing = field(default=Preprocessing(), kw_only=True)
    # The model's flat input holds one channel after another, not one pixel after another.
    planes: bool = field(default=False, kw_only=True)
    # Of the deep grey files that it was trained or calibrated on, so that a dark one alone is read like them.
    bit_depth: int = field(default=8, kw_only=True)

    def __post_init__(self) -> None:
        if math.prod(self.image_shape) != self.size or min(self.image_shape) < 1:
            raise EdgeDNNError("The image size does not match the input shape.")
        if not 8 <= self.bit_depth <= 16:
            raise EdgeDNNError("The bit depth should be from 8 to 16.")
        self.preprocessing.scale_and_shift(self.image_shape[-1])

    @classmethod
    def of(cls, shape: ImageShape, preprocessing: Preprocessing, channels_first: bool = False) -> Self:
        return cls(shape, channels_first, picture=shape, preprocessing=preprocessing)

    @classmethod
    def recognise(cls, evidence: InputEvidence, stated: bool) -> Self | None:
        """A stated kind decides, else the data, else the shape."""
        shape, dataset = evidence.graph.input.shape, evidence.dataset
        image = as_image(shape, dataset.sample_shape if dataset else None)
        if image is None:
            if stated or (dataset and dataset.sample_shape is None):
                raise EdgeDNNError(
                    f"The model's input {shape} is no grey or RGB image. "
                    "Give --data as an array or table of its features."
                )
            return None
        # Spectrograms and sensor windows are grey too, but long and thin.
        shorter, longer = sorted(image[:2])
        looks_so = len(shape) > 1 and shorter >= 4 and longer <= (4 if image[2] == 3 else 2) * shorter
        spec = cls(shape, evidence.source.channels_first, picture=image)
        # Floats are features, unless the model's shape, and the options or their values, say that they were images.
        if looks_so and not stated and (len(shape) == 3 or min(shape) >= _SMALLEST_PLAIN_SIDE):
            stated = (evidence.options.describes_pixels and len(shape) == 3) or bool(
                dataset and spec.applied_to(dataset)
            )
        if stated or (dataset.holds_images if dataset else looks_so):
            recorded = evidence.recorded.bit_depth if isinstance(evidence.recorded, ImageInput) else 8
            bit_depth = max(recorded, dataset.store.bit_depth if dataset else 8)
            from edgednn.inputs.image.flat import takes_planes

            if isinstance(evidence.recorded, ImageInput):
                planes = evidence.recorded.planes
            else:
                planes = len(shape) == 1 and image[2] > 1 and takes_planes(evidence.source, image)
            return replace(spec, bit_depth=bit_depth, planes=planes)
        return None

    def applied_to(self, dataset: Dataset) -> Preprocessing | None:
        """The preprocessing that made the dataset's floats from pixels, where their values leave no doubt of it."""
        from edgednn.inputs.features import FeatureInput
        from edgednn.inputs.image.input_range.floats import convention_of

        if dataset.holds_images or not same_layout(dataset.sample_shape or (), self.source_shape):
            return None
        values = dataset.sample(CHECK_SAMPLES).load(FeatureInput(self.shape, self.channels_first))
        return convention_of(self._as_images(values))

    def _as_images(self, values: Array) -> Array:
        """From a batch of the model's own inputs, channels last."""
        height, width, channels = self.image_shape
        if self.planes:
            return np.moveaxis(values.reshape(-1, channels, height, width), 1, -1)
        return values.reshape(-1, height, width, channels)

    def feed(self, evidence: InputEvidence) -> Feed:
        from edgednn.inputs.image.calibration import feed

        return feed(self, evidence)

    def from_file(self, path: ImageSource, bit_depth: int = 8) -> tuple[Array, Region]:
        fit, background = self.preprocessing.fit, self.preprocessing.background
        return resized_image(path, self.image_shape, fit, background, max(bit_depth, self.bit_depth))

    def from_array(self, values: Array, whole_numbers: bool, origin: str) -> Array:
        """Whole numbers are raw pixels, and other values are already preprocessed."""
        if not whole_numbers:
            preprocessed = self._as_images(self._channels_last(values, origin))
            return _pixels_behind(preprocessed, self.preprocessing, origin)
        if values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 255:
            raise EdgeDNNError(
                f"{origin} holds whole numbers from {values.min():g} to {values.max():g}, but pixels go from 0 to 255. "
                "Give uint8 pixels, or preprocessed values as float32."
            )
        if self.planes and values.shape[1:] != self.image_shape:
            values = self._as_images(self._channels_last(values, origin, wanted=self.image_shape))
        elif not same_layout(values.shape[1:], self.image_shape):
            values = self._channels_last(values, origin, wanted=self.image_shape)
        return values.reshape(-1, *self.image_shape).astype(np.uint8, copy=False)

    def describe(self, evidence: str) -> list[str]:
        from edgednn.inputs.image.input_range.conventions import describe

        height, width, channels = self.image_shape
        colours = "grey" if channels == 1 else "colour"
        return [
            f"Input: {height}x{width} {colours} images{', as one plane after another' * self.planes}",
            f"Input range: {describe(self.preprocessing)} ({evidence})",
        ]

    @property
    def image_shape(self) -> ImageShape:
        return self.picture

    @property
    def frame_resizing(self) -> FrameResizing:
        return frame_resizing(self.image_shape, self.preprocessing.fit)

    @property
    def pixel_map(self) -> tuple[float, float]:
        """The identity, where no single pair says it."""
        pairs = set(zip(*(x.tolist() for x in self.preprocessing.scale_and_shift(self.image_shape[-1])), strict=True))
        return pairs.pop() if len(pairs) == 1 and not self.preprocessing.bgr else (1.0, 0.0)

    @property
    def script_heap_bytes(self) -> int:
        return 2 * math.prod(self.image_shape[:2]) + ai_buffer_bytes(self.image_shape)

    def to_source(self, samples: Array) -> Array:
        values = self.preprocessing.apply(samples)
        return (np.moveaxis(values, -1, 1) if self.planes else values).reshape(-1, *self.shape)

    def variations(self, samples: Array) -> Array:
        """Mirrored, and shifted by a pixel."""
        return np.roll(samples[:, :, ::-1], 1, axis=1)

    def from_calibration(self, values: Array, graph: "Graph") -> Array:
        assert graph.input.qparams
        pixels: Array = np.rint(values + graph.input.qparams.zero_point).clip(0, 255).astype(np.uint8)
        return pixels


def as_image(shape: tuple[int, ...], sample_shape: tuple[int, ...] | None) -> ImageShape | None:
    if len(shape) == 1 and sample_shape and len(sample_shape) > 1 and math.prod(sample_shape) == shape[0]:
        # PyTorch's arrays have their channels first.
        shape = (*sample_shape[1:], 3) if sample_shape[0] == 3 != sample_shape[-1] else sample_shape
    match shape:
        case (height, width, 1 | 3 as channels):
            return height, width, channels
        case (height, width) | (1, height, width):
            return height, width, 1
        case (size,):
            return flat_square(size)
    return None


# An overflow is refused as too wide.
@np.errstate(all="ignore")
def _pixels_behind(values: Array, preprocessing: Preprocessing, origin: str) -> Array:
    pixels = preprocessing.undo(values)
    rounded = np.rint(pixels)
    too_wide = not -_OVERSHOOT <= pixels.min() <= pixels.max() <= 255 + _OVERSHOOT
    # Such as 0 to 1 for a model of 0 to 255: every image would round to black.
    too_narrow = pixels.min() < pixels.max() < 1.01 and np.abs(pixels - rounded).max() > 0.01
    if too_wide or too_narrow:
        ends = preprocessing.apply(np.array([[0], [255]], np.uint8).repeat(values.shape[-1], axis=1))
        raise EdgeDNNError(
            f"{origin} holds floats from {values.min():.4g} to {values.max():.4g}, but this model's preprocessed input "
            f"goes from {ends.min():.4g} to {ends.max():.4g}. Floats go to the model as they are: "
            "give raw pixels as uint8, or preprocess them as in training."
        )
    result: Array = rounded.clip(0, 255).astype(np.uint8)
    return result
