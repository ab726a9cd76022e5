"""Opening and saving pictures, and the one rule that fits them to a model."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.files import write_together
from edgednn.manifest import Fit, Preprocessing
from firmware_sim.kernels import Array

# Left, top, right and bottom, as fractions of the upright picture.
Region = tuple[float, float, float, float]
WHOLE: Region = (0.0, 0.0, 1.0, 1.0)

MODES = {1: "L", 3: "RGB"}

# Pillow draws EPS by running Ghostscript on it, and an IPTC file can wrap one.
_PROGRAMS = ("EPS", "IPTC")


class UnreadablePicture(EdgeDNNError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"Cannot read the picture {path}: {cause.rstrip('.')}.")


def open_picture(path: Path, background: tuple[int, int, int], shortest_side: int | None = None) -> Image.Image:
    """The picture upright and opaque, in 8-bit grey or RGB. A large JPEG may come reduced, down to `shortest_side`."""
    try:
        with Image.open(path) as picture:
            if picture.format in _PROGRAMS:
                raise ValueError(f"{picture.format} files can hold a program; save it as PNG or JPEG")
            if picture.width * picture.height > limits.PICTURE_PIXELS:
                raise ValueError(f"it has more than {limits.PICTURE_PIXELS:,} pixels; scale it down")
            # Resizing takes far more for each row and column than for each pixel.
            if max(picture.size) > limits.PICTURE_SIDE:
                raise ValueError(f"it has a side of more than {limits.PICTURE_SIDE:,} pixels; scale it down")
            if shortest_side:
                picture.draft(None, (shortest_side, shortest_side))
            ImageOps.exif_transpose(picture, in_place=True)
            return _opaque(_eight_bit(picture), background)
    except UnidentifiedImageError as error:
        raise UnreadablePicture(path, "it is damaged, or in no format that Pillow opens") from error
    # Pillow's decoders meet damage with many types of exception.
    except Exception as error:
        raise UnreadablePicture(path, getattr(error, "strerror", None) or str(error) or "it is damaged") from error


def save_picture(picture: Image.Image, path: Path, format: str, **options: Any) -> None:
    content = io.BytesIO()
    picture.save(content, format, **options)
    write_together({path: content.getvalue()})


def _eight_bit(picture: Image.Image) -> Image.Image:
    """Pillow's own conversion clips deep grey at 255 instead of scaling it."""
    if not picture.mode.startswith(("I", "F")):
        return picture
    levels: Array = np.nan_to_num(np.asarray(picture, np.float32))
    if picture.mode.startswith("I;16") or levels.max() > 255:
        levels = levels / 257
    elif picture.mode == "F" and levels.max() <= 1:
        levels = levels * 255
    return Image.fromarray(np.rint(levels.clip(0, 255)).astype(np.uint8))


def _opaque(picture: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, background), picture.convert("RGBA"))
    return picture if picture.mode in MODES.values() else picture.convert("RGB")


def visible_region(size: tuple[int, int], shape: tuple[int, int, int], fit: Fit) -> Region:
    """The part of a picture of `size` (width, height) that a model of `shape` (height, width, channels) sees."""
    if fit == "stretch":
        return WHOLE
    aspect = (size[0] / size[1]) / (shape[1] / shape[0])
    side, top = max(0.0, 1 - 1 / aspect) / 2, max(0.0, 1 - aspect) / 2
    return side, top, 1 - side, 1 - top


def fit_picture(path: Path, shape: tuple[int, int, int], preprocessing: Preprocessing) -> tuple[Array, Region]:
    """A picture file as uint8 pixels of `shape`, and the region of it that they show."""
    height, width, channels = shape
    if channels not in MODES:
        raise EdgeDNNError(f"The model takes {channels} channels, and pictures have 1 or 3. Give it a .npy or .npz.")
    # With three source pixels to each of the model's, JPEG's fast reduction leaves no trace in the result.
    picture = open_picture(path, preprocessing.background, shortest_side=3 * max(height, width))
    left, top, right, bottom = region = visible_region(picture.size, shape, preprocessing.fit)
    box = (left * picture.width, top * picture.height, right * picture.width, bottom * picture.height)
    if picture.mode == "RGB" and channels == 1:
        picture = picture.convert("L")
    fitted = picture.resize((width, height), Image.Resampling.BILINEAR, box)
    return np.broadcast_to(np.atleast_3d(np.asarray(fitted)), shape), region
