"""Saving images with the model's answer drawn on them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image

from edgednn.data import Dataset
from edgednn.data.images import open_image, save_image
from edgednn.errors import EdgeDNNError
from edgednn.inference.results import Result
from edgednn.inputs.base import Input
from edgednn.inputs.image import ImageInput
from edgednn.outputs.canvas import Canvas

_FORMATS = {".jpg": "JPEG", ".tif": "TIFF"} | {
    f".{name}": name for name in ("png", "jpeg", "bmp", "gif", "tiff", "webp")
}


class ImageWriter:
    """Where drawings go: one image file, or a folder with a PNG for each sample. No input is ever replaced."""

    def __init__(self, place: Path, datasets: Sequence[Dataset], spec: Input) -> None:
        if not isinstance(spec, ImageInput):
            raise EdgeDNNError("This model does not take images, so there is nothing to draw on.")
        self._background = spec.preprocessing.background
        self._bit_depth = max(spec.bit_depth, *(dataset.store.bit_depth for dataset in datasets))
        names = list(dict.fromkeys(dataset.name(index) for dataset in datasets for index in range(len(dataset))))
        self._files = {dataset.name(index): file for dataset in datasets for index, file in enumerate(dataset.files)}
        if place.suffix.lower() in _FORMATS and not place.is_dir():
            if len(names) > 1:
                raise EdgeDNNError(f"There are {len(names):,} samples, but {place} is one file. Name a folder.")
            self._paths = {names[0]: place}
        else:
            self._paths = dict(zip(names, (place / name for name in _distinct_file_names(names)), strict=True))
        inputs = {_identity(Path(name)) for name in names} - {None}
        input_folders = {_identity(folder) for folder in {Path(name).parent for name in names}}
        # Where the inputs lie, any image that is there already is the user's own.
        among_inputs = place.is_dir() and _identity(place) in input_folders
        for path in self._paths.values():
            if _identity(path) in inputs or (among_inputs and path.exists()):
                raise EdgeDNNError(f"Saving to {place} would replace the image {path}. Choose another place.")

    def saving(self, results: Iterable[Result], on_backup: Callable[[str], None]) -> Iterator[Result]:
        """The same results, each saved as it passes."""
        for result in results:
            for note in self._save(result):
                on_backup(note)
            yield result

    def _save(self, result: Result) -> list[str]:
        if result.from_file:
            image = open_image(Path(self._files[result.input]), self._background, bit_depth=self._bit_depth)
        else:
            image = Image.fromarray(result.sample[..., 0] if result.sample.shape[-1] == 1 else result.sample)
        path = self._paths[result.input]
        canvas = Canvas(image)
        for output, answer in result.answers:
            output.draw(answer, canvas)
        # At Pillow's usual level, compressing a PNG takes longer than running the model.
        return save_image(canvas.image, path, _FORMATS[path.suffix.lower()], compress_level=1)


def _identity(path: Path) -> tuple[int, int] | None:
    """The same for every name of a file, be it a link or in another case."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def _distinct_file_names(names: Sequence[str]) -> list[str]:
    taken: dict[str, str] = {}
    for number, name in enumerate(names):
        stem = Path(name).stem + (f"-{name.rpartition('[')[2][:-1]}" if name.endswith("]") else "")
        while stem.casefold() in taken:
            stem += f"-{number}"
        taken[stem.casefold()] = f"{stem}.png"
    return list(taken.values())
