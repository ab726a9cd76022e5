"""Drawing answers on a copy of an image."""

from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont

# Dark enough for white text, and distinct to the colour-blind too.
_COLOURS = ("#0072b2", "#d55e00", "#00825f", "#a2457c", "#8a6100", "#5b4bc4", "#333333")
_SMALLEST_SIDE = 256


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
        self._pen.rectangle(box, outline=_COLOURS[class_id % len(_COLOURS)], width=self._line)
        self._caption(text, box[0], box[1], class_id)

    def points(self, points: Sequence[Sequence[float]], class_id: int) -> None:
        """Those with a score of under a half are hidden, and left out."""
        for x, y, *score in points:
            if min(score, default=1) >= 0.5:
                centre = x * (self.image.width - 1), y * (self.image.height - 1)
                self._pen.circle(centre, 1.5 * self._line, _COLOURS[class_id % len(_COLOURS)], "white")

    def _caption(self, text: str, left: float, bottom: float, class_id: int) -> None:
        text = " ".join(text.split())
        width, height = self._pen.textlength(text, self._font) + 2 * self._line, self._size + 2 * self._line
        left, top = max(0, min(left, self.image.width - width)), max(0, bottom - height)
        self._pen.rectangle((left, top, left + width, top + height), _COLOURS[class_id % len(_COLOURS)])
        self._pen.text((left + self._line, top + self._line / 2), text, "white", self._font)
