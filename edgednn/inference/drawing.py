"""Saving images with the model's answer drawn on them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from edgednn.data import Dataset
from edgednn.data.images import open_image, save_image
from edgednn.errors import EdgeDNNError
from edgednn.inference.answers import Found
from edgednn.inference.results import Result
from edgednn.manifest import InputSpec

_FORMATS = {".jpg": "JPEG", ".tif": "TIFF"} | {
    f".{name}": name for name in ("png", "jpeg", "bmp", "gif", "tiff", "webp")
}
# Dark enough for white text, and distinct to the colour-blind too.
_COLOURS = ("#0072b2", "#d55e00", "#00825f", "#a2457c", "#8a6100", "#5b4bc4", "#333333")
_SMALLEST_SIDE = 256


class ImageWriter:
    """Where drawings go: one image file, or a folder with a PNG for each sample. No input is ever replaced."""

    def __init__(self, place: Path, datasets: Sequence[Dataset], spec: InputSpec) -> None:
        if spec.preprocessing is None or spec.image_shape is None or spec.image_shape[-1] not in (1, 3):
            raise EdgeDNNError("This model does not take images, so there is nothing to draw on.")
        self._background = spec.preprocessing.background
        names = list(dict.fromkeys(dataset.name(index) for dataset in datasets for index in range(len(dataset))))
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

    def saving(self, results: Iterable[Result]) -> Iterator[Result]:
        """The same results, each saved as it passes."""
        for result in results:
            self._save(result)
            yield result

    def _save(self, result: Result) -> None:
        if result.from_image:
            image = open_image(Path(result.input), self._background)
        else:
            image = Image.fromarray(result.sample[..., 0] if result.sample.shape[-1] == 1 else result.sample)
        path = self._paths[result.input]
        save_image(draw_result(image, result), path, _FORMATS[path.suffix.lower()])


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


def draw_result(image: Image.Image, result: Result) -> Image.Image:
    """A copy, enlarged if it is too small for text, with boxes on the objects or the best class in its corner."""
    zoom = -(-_SMALLEST_SIDE // max(image.size))
    canvas = image.convert("RGB").resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
    pen = ImageDraw.Draw(canvas)
    size = max(12, max(canvas.size) // 40)
    font, line = ImageFont.load_default(size), max(2, size // 7)

    def caption(text: str, left: float, bottom: float, colour: str) -> None:
        width, height = pen.textlength(text, font) + 2 * line, size + 2 * line
        left, top = max(0, min(left, canvas.width - width)), max(0, bottom - height)
        pen.rectangle((left, top, left + width, top + height), colour)
        pen.text((left + line, top + line / 2), text, "white", font)

    for row, answer in enumerate(result.answers, 1):
        # The best is drawn last, so that it lies on top.
        for ranked in reversed(answer.top if answer.kind == "yolo2" else answer.top[:1]):
            colour = _COLOURS[ranked.index % len(_COLOURS)]
            text = " ".join(ranked.label.split()) + ("" if answer.kind == "values" else f" {ranked.score:.0%}")
            if isinstance(ranked, Found):
                box = [edge * (side - 1) for edge, side in zip(ranked.box, canvas.size * 2, strict=True)]
                pen.rectangle(box, outline=colour, width=line)
                caption(text, box[0], box[1], colour)
            else:
                caption(text, 0, row * (size + 2 * line), colour)
    return canvas
