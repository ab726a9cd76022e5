"""Opening and saving images, and the one rule that resizes them for a model."""

import io
import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from edgednn import limits
from edgednn.data.archives import as_given
from edgednn.errors import EdgeDNNError
from edgednn.files import write_keeping
from firmware_sim.kernels import Array

# Left, top, right and bottom, as fractions of the upright image.
Region = tuple[float, float, float, float]
WHOLE: Region = (0.0, 0.0, 1.0, 1.0)

ImageSource = Path | Image.Image

Fit = Literal["stretch", "crop", "letterbox"]
# The grey of a letterbox's bars, as in YOLO's training.
BAR_LEVEL = 114
MODES = {1: "L", 3: "RGB"}

# Pillow draws EPS by running Ghostscript on it, and an IPTC file can wrap one.
_PROGRAMS = ("EPS", "IPTC")
# Cameras store these many bits in a 16-bit file, and the file does not say which.
_BIT_DEPTHS = (8, 10, 12, 16)


class UnreadableImage(EdgeDNNError):
    def __init__(self, path: ImageSource, cause: str) -> None:
        super().__init__(f"Cannot read the image {as_given(str(path))}: {cause.rstrip('.')}.")


def open_image(
    path: ImageSource, background: tuple[int, int, int], shortest_side: int | None = None, bit_depth: int = 8
) -> Image.Image:
    """The image upright and opaque, in 8-bit grey or RGB. A large JPEG may come reduced, down to `shortest_side`.

    Deep grey is taken to have `bit_depth` bits, or more if its levels need them.
    """
    try:
        with _opened(path) as image:
            if image.format in _PROGRAMS:
                raise ValueError(f"{image.format} files can hold a program; save it as PNG or JPEG")
            if image.width * image.height > limits.IMAGE_PIXELS:
                raise ValueError(f"it has more than {limits.IMAGE_PIXELS:,} pixels; scale it down")
            # Resizing takes far more for each row and column than for each pixel.
            if max(image.size) > limits.IMAGE_SIDE:
                raise ValueError(f"it has a side of more than {limits.IMAGE_SIDE:,} pixels; scale it down")
            if shortest_side:
                image.draft(None, (shortest_side, shortest_side))
            ImageOps.exif_transpose(image, in_place=True)
            return _opaque(_eight_bit(image, bit_depth), background)
    except UnidentifiedImageError as error:
        raise UnreadableImage(path, "it is damaged, or in no format that Pillow opens") from error
    # Pillow's decoders meet damage with many types of exception.
    except Exception as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error) or "it is damaged") from error


def save_image(image: Image.Image, path: Path, format: str, **options: Any) -> list[str]:
    """The result has a note if the user's file of that name was kept as a backup."""
    content = io.BytesIO()
    image.save(content, format, **options)
    return write_keeping({path: content.getvalue()})


def stored_orientation(path: Path) -> tuple[int, tuple[int, int]]:
    """The EXIF orientation, which is 1 for upright, and the size before turning. Only the header is read."""
    # Reading the image reports its damage.
    with suppress(Exception), Image.open(path) as image:
        orientation = image.getexif().get(ExifTags.Base.Orientation, 1) if "exif" in image.info else 1
        return orientation if orientation in range(1, 9) else 1, image.size
    return 1, (0, 0)


def brightest_level(sources: Iterable[ImageSource]) -> int:
    """Among deep grey images. It is 0 for any others."""
    brightest = 0
    for source in sources:
        # Reading the image reports its damage.
        with suppress(Exception), _opened(source) as image:
            if not image.mode.startswith("I") or image.width * image.height > limits.IMAGE_PIXELS:
                break
            brightest = max(brightest, int(np.asarray(image).max()))
    return brightest


def _opened(source: ImageSource) -> AbstractContextManager[Image.Image]:
    """The caller's own image is never changed."""
    return nullcontext(source.copy()) if isinstance(source, Image.Image) else Image.open(source)


def bits_needed(level: float) -> int:
    return next((bits for bits in _BIT_DEPTHS if level < 2**bits), _BIT_DEPTHS[-1])


def _eight_bit(image: Image.Image, bit_depth: int) -> Image.Image:
    """Pillow's own conversion clips deep grey at 255 instead of scaling it."""
    if not image.mode.startswith(("I", "F")):
        return image
    levels: Array = np.nan_to_num(np.asarray(image, np.float32))
    white = 1 if image.mode == "F" and levels.max() <= 1 else 2 ** max(bit_depth, bits_needed(levels.max())) - 1
    return Image.fromarray(np.rint(levels.clip(0, white) * (255 / white)).astype(np.uint8))


def _opaque(image: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, background), image.convert("RGBA"))
    return image if image.mode in MODES.values() else image.convert("RGB")


def flat_square(size: int) -> tuple[int, int, int] | None:
    """The grey or RGB square, of 8 x 8 or more, that has so many values."""
    sides = ((math.isqrt(size // channels), channels) for channels in MODES)
    return next(((side, side, count) for side, count in sides if side * side * count == size and side >= 8), None)


def visible_region(size: tuple[int, int], shape: tuple[int, int, int], fit: Fit) -> Region:
    """The part of an image of `size` (width, height) that a model of `shape` (height, width, channels) sees.

    A letterbox's bars lie beyond the image, below 0 and above 1.
    """
    if fit == "stretch":
        return WHOLE
    aspect = (size[0] / size[1]) / (shape[1] / shape[0])
    if fit == "letterbox":
        x, y, across, down = letterbox(size, shape)
        return -x / across, -y / down, (shape[1] - x) / across, (shape[0] - y) / down
    side, top = max(0.0, 1 - 1 / aspect) / 2, max(0.0, 1 - aspect) / 2
    return side, top, 1 - side, 1 - top


def letterbox(size: tuple[int, int], shape: tuple[int, int, int]) -> tuple[int, int, int, int]:
    """Left, top, width and height of the whole image within the model's, in the model's pixels."""
    zoom = min(shape[1] / size[0], shape[0] / size[1])
    across, down = (max(round(side * zoom), 1) for side in size)
    return (shape[1] - across) // 2, (shape[0] - down) // 2, across, down


def resized_image(
    path: ImageSource, shape: tuple[int, int, int], fit: Fit, background: tuple[int, int, int], bit_depth: int = 8
) -> tuple[Array, Region]:
    """An image file as uint8 pixels of `shape`, and the region of it that they show."""
    height, width, channels = shape
    if channels not in MODES:
        raise EdgeDNNError(f"The model takes {channels} channels, and images have 1 or 3. Give it a .npy or .npz.")
    # With three source pixels to each of the model's, JPEG's fast reduction leaves no trace in the result.
    image = open_image(path, background, shortest_side=3 * max(height, width), bit_depth=bit_depth)
    left, top, right, bottom = region = visible_region(image.size, shape, fit)
    box = (left * image.width, top * image.height, right * image.width, bottom * image.height)
    if image.mode == "RGB" and channels == 1:
        image = image.convert("L")
    if fit == "letterbox":
        x, y, across, down = letterbox(image.size, shape)
        resized = Image.new("L", (width, height), BAR_LEVEL).convert(image.mode)
        resized.paste(image.resize((across, down), Image.Resampling.BILINEAR), (x, y))
    else:
        # Lanczos would suit ImageNet's networks a little better, but stand-alone C has to make the same pixels cheaply.
        resized = image.resize((width, height), Image.Resampling.BILINEAR, box)
    return np.broadcast_to(np.atleast_3d(np.asarray(resized)), shape), region
