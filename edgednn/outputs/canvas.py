"""Drawing answers on a copy of an image."""

from collections.abc import Sequence
from itertools import pairwise

from PIL import Image, ImageDraw, ImageFont

from edgednn.outputs.answers import VISIBLE
from firmware_sim.kernels import Array

# Dark enough for white text, and distinct to the colour-blind too.
_COLOURS = ("#0072b2", "#d55e00", "#00825f", "#a2457c", "#8a6100", "#5b4bc4", "#333333")
_SMALLEST_SIDE = 256
_TINT = 150
# Between COCO's points: the face, the arms, the trunk and the legs.
_LIMBS = [
    *pairwise((3, 1, 0, 2, 4)),
    *pairwise((9, 7, 5, 6, 8, 10)),
    (5, 11),
    (6, 12),
    *pairwise((15, 13, 11, 12, 14, 16)),
]


class Canvas:
    """The image is enlarged if it is too small for text. Each class has its colour."""

    def __init__(self, image: Image.Image) -> None:
        zoom = -(-_SMALLEST_SIDE // max(image.size))
        self.image = image.convert("RGB").resize((image.width * zoom, image.height * zoom), Image.Resampling.NEAREST)
        self._pen, self._size = ImageDraw.Draw(self.image), max(12, max(self.image.size) // 40)
        self._font, self._line, self._headlines = ImageFont.load_default(self._size), max(2, self._size // 7), 0

    def headline(self, text: str, class_id: int) -> None:
        self._headlines += 1
        self._caption(text, 0, self._headlines * (self._size + 2 * self._line), class_id)

    def box(self, corners: Sequence[float], text: str, class_id: int) -> None:
        box = [edge * (side - 1) for edge, side in zip(corners, self.image.size * 2, strict=True)]
        # The white lining shows a dark frame on a dark image.
        self._pen.rectangle(box, outline="white", width=2 * self._line)
        self._pen.rectangle(box, outline=_COLOURS[class_id % len(_COLOURS)], width=self._line)
        self._caption(text, box[0], box[1], class_id)

    def points(self, points: Sequence[Sequence[float]], class_id: int) -> None:
        """Hidden ones are left out, and the 17 of a person are joined."""
        colour, (width, height) = _COLOURS[class_id % len(_COLOURS)], self.image.size
        places = {
            number: (x * (width - 1), y * (height - 1))
            for number, (x, y, *score) in enumerate(points)
            if min(score, default=1) > VISIBLE
        }
        for first, second in _LIMBS if len(points) == 17 else ():
            if first in places and second in places:
                self._pen.line((places[first], places[second]), colour, self._line)
        for place in places.values():
            self._pen.circle(place, 1.5 * self._line, colour, "white")

    def tint(self, chosen: Array, region: Sequence[float], class_id: int) -> None:
        """`chosen` says which pixels, and is stretched over this region of the image."""
        left, top, right, bottom = (round(edge * side) for edge, side in zip(region, self.image.size * 2, strict=True))
        cover = Image.fromarray(chosen.astype("u1") * _TINT).resize((max(right - left, 1), max(bottom - top, 1)))
        self.image.paste(_COLOURS[class_id % len(_COLOURS)], (left, top), cover)

    def _caption(self, text: str, left: float, bottom: float, class_id: int) -> None:
        text = " ".join(text.split())
        width, height = self._pen.textlength(text, self._font) + 2 * self._line, self._size + 2 * self._line
        left, top = max(0, min(left, self.image.width - width)), max(0, bottom - height)
        self._pen.rectangle((left, top, left + width, top + height), _COLOURS[class_id % len(_COLOURS)])
        self._pen.text((left + self._line, top + self._line / 2), text, "white", self._font)
