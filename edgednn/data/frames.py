"""Pictures in sequence: what the simulated camera sees."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from edgednn import limits
from edgednn.data.listing import list_folder
from edgednn.data.pictures import UnreadablePicture, open_picture
from firmware_sim.kernels import Array

BLACK = (0, 0, 0)
# Twice the short side of the largest camera frame, so that JPEG's fast reduction does not show.
SHORTEST_SIDE = 960


class _Folder(Sequence[Array]):
    """Read as the camera gets to them, with frame2 before frame10."""

    def __init__(self, folder: Path) -> None:
        names = list_folder(folder).pictures
        names.sort(key=lambda name: re.sub(r"\d+", lambda digits: digits[0].zfill(20), name))
        self._paths = [folder / name for name in names]

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: Any) -> Any:
        return _still(self._paths[index])


def read_frames(path: Path) -> Sequence[Array]:
    """A picture, a folder of pictures or an animation, as uint8 [height, width, 3]."""
    if path.is_dir():
        return _Folder(path)
    frames = [_still(path)]
    try:
        with Image.open(path) as picture:
            if picture.format in ("GIF", "PNG", "WEBP") and (count := getattr(picture, "n_frames", 1)) > 1:
                if count * picture.width * picture.height > limits.PICTURE_PIXELS:
                    raise ValueError(f"its frames have over {limits.PICTURE_PIXELS:,} pixels; save them in a folder")
                frames = [np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(picture)]
    # Pillow's decoders meet damage with many types of exception.
    except Exception as error:
        raise UnreadablePicture(path, str(error) or "it is damaged") from error
    return frames


def _still(path: Path) -> Array:
    return np.asarray(open_picture(path, BLACK, SHORTEST_SIDE).convert("RGB"))
