"""Recording what the simulated screen shows."""

from pathlib import Path
from typing import Any

from PIL import Image

from edgednn.data.images import save_image
from edgednn.files import is_ours
from firmware_sim.kernels import Array

GIF_MILLISECONDS = 100


class ScreenRecorder:
    """Saves screens as numbered PNGs in a folder, or as one animation if the path ends in .gif."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._animation: list[Image.Image] = []
        self.files: list[Path] = []
        self.notes: list[str] = []

    def add(self, screen: Array) -> None:
        image = Image.fromarray(screen)
        if self._path.suffix.lower() == ".gif":
            self._animation.append(image.quantize(method=Image.Quantize.FASTOCTREE))
        else:
            self._save(self._numbered(len(self.files) + 1), image, "PNG", compress_level=1)

    def finish(self) -> None:
        if self._animation:
            first, *rest = self._animation
            self._save(self._path, first, "GIF", save_all=True, append_images=rest, duration=GIF_MILLISECONDS, loop=0)
        elif self.files:
            # What a longer run left here would pass for part of this one.
            number = len(self.files) + 1
            while (stale := self._numbered(number)).is_file():
                if is_ours(stale):
                    stale.unlink()
                number += 1

    def _numbered(self, number: int) -> Path:
        return self._path / f"screen-{number:04}.png"

    def _save(self, path: Path, image: Image.Image, format: str, **options: Any) -> None:
        self.notes += save_image(image, path, format, **options)
        self.files.append(path)
