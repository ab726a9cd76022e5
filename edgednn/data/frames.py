"""Images in sequence: what the simulated camera sees."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from edgednn import limits
from edgednn.data.images import UnreadableImage, open_image
from edgednn.data.listing import in_natural_order, list_folder
from firmware_sim.kernels import Array

BLACK = (0, 0, 0)
# Twice the short side of the largest camera frame, so that JPEG's fast reduction does not show.
SHORTEST_SIDE = 960


class _Folder(Sequence[Array]):
    """Read as the camera gets to them, with frame2 before frame10."""

    def __init__(self, folder: Path) -> None:
        names = list_folder(folder).images
        names.sort(key=in_natural_order)
        self._paths = [folder / name for name in names]

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return _still(self._paths[index])


def read_frames(path: Path) -> Sequence[Array]:
    """An image, a folder of images or an animation, as uint8 [height, width, 3]."""
    if path.is_dir():
        return _Folder(path)
    frames = [_still(path)]
    try:
        with Image.open(path) as image:
            if image.format in ("GIF", "PNG", "WEBP") and (count := getattr(image, "n_frames", 1)) > 1:
                if count * image.width * image.height > limits.IMAGE_PIXELS:
                    raise ValueError(f"its frames have over {limits.IMAGE_PIXELS:,} pixels; save them in a folder")
                frames = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(image)]
    # Pillow's decoders meet damage with many types of exception.
    except Exception as error:
        raise UnreadableImage(path, str(error) or "it is damaged") from error
    return frames


def _still(path: Path) -> Array:
    return np.asarray(open_image(path, BLACK, SHORTEST_SIDE).convert("RGB"))
