"""One image's objects, as an annotation gives them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from xml.etree import ElementTree

from edgednn import limits
from edgednn.data.images import Region, open_image
from edgednn.data.numbers import parse_number
from edgednn.data.text import read_text
from edgednn.errors import EdgeDNNError

# x and y as fractions of the image, and COCO's visibility: 0 is not labelled, 1 hidden, 2 visible.
Point = tuple[float, float, float]
VISIBLE = 2.0


@dataclass(frozen=True)
class Marked:
    """An object as its annotation has it, not yet checked. A YOLO file names classes by number."""

    name: str
    corners: Region
    difficult: bool = False
    points: tuple[Point, ...] = ()

    def upright(self, orientation: int) -> "Marked":
        """From the image as it is stored to the image as its EXIF orientation shows it."""

        def turned(x: float, y: float) -> tuple[float, float]:
            x, y = (y, x) if orientation > 4 else (x, y)
            return 1 - x if orientation in (2, 3, 6, 7) else x, 1 - y if orientation in (3, 4, 7, 8) else y

        (left, right), (top, bottom) = map(
            sorted, zip(turned(*self.corners[:2]), turned(*self.corners[2:]), strict=True)
        )
        points = tuple((*turned(x, y), seen) for x, y, seen in self.points)
        return replace(self, corners=(left, top, right, bottom), points=points)


@dataclass(frozen=True)
class Annotation:
    file: str
    objects: Sequence[Marked]
    # The width and height that the tool saw. None where boxes are always for the upright image.
    size: tuple[float, float] | None = None


def measured(image: Path, width: float, height: float) -> tuple[float, float]:
    """The size that an annotation states or, if it states none, the upright image's."""
    return (width, height) if width > 0 and height > 0 else open_image(image, (0, 0, 0)).size


def read_voc(path: Path, image: Path) -> Annotation:
    try:
        if path.stat().st_size > limits.ANNOTATION_BYTES:
            raise ValueError(f"it is larger than {limits.ANNOTATION_BYTES >> 20} MiB")
        content = path.read_bytes()
        # UTF-16 puts zeros between the letters.
        if b"<!ENTITY" in content.replace(b"\0", b""):
            raise ValueError("it defines entities, which can expand without end")
        root = ElementTree.fromstring(content.lstrip(b" \t\r\n"))
    except (OSError, ElementTree.ParseError, ValueError, LookupError) as error:
        raise EdgeDNNError(f"{path} is not readable XML: {error}.") from error
    if root.tag.rpartition("}")[2] != "annotation":
        raise EdgeDNNError(f"{path} is no VOC annotation.")
    stated = [_number(root.findtext(f"{{*}}size/{{*}}{side}", "")) for side in ("width", "height")]
    width, height = measured(image, *stated)
    marked: list[Marked] = []
    for item in root.iterfind("{*}object"):
        name = " ".join(item.findtext("{*}name", "").split())
        edges = [_number(item.findtext(f"{{*}}bndbox/{{*}}{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
        if not name or not all(map(math.isfinite, edges)):
            raise EdgeDNNError(f"{path}: object {len(marked) + 1} lacks a name, or a number for an edge of its box.")
        # Some tools record the corners in the order in which they were dragged.
        (left, right), (top, bottom) = sorted(edges[::2]), sorted(edges[1::2])
        # They are the first and last pixel inside the box, counted from 1. Some tools write 0 at the edge.
        left, top = (edge - min(max(edge, 0), 1) for edge in (left, top))
        difficult = _number(item.findtext("{*}difficult", "")) == 1
        marked.append(Marked(name, (left / width, top / height, right / width, bottom / height), difficult))
    return Annotation(str(path), marked, (stated[0], stated[1]))


def read_yolo(path: Path, keypoints: tuple[int, int] | None) -> Annotation:
    """`keypoints` is data.yaml's kpt_shape: how many points follow a box, and how many values each has."""
    marked = []
    for line_number, line in enumerate(read_text(path, limits.ANNOTATION_BYTES).split("\n"), 1):
        values = [_number(word) for word in line.partition("#")[0].split()]
        if not values:
            continue
        count, step = keypoints or _keypoints_shown(values[5:])
        is_box = len(values) - 5 - count * step in (0, 1)  # One more value is a confidence.
        is_outline = not (is_box or keypoints) and len(values) > 6 and len(values) % 2 == 1
        is_class = values[0].is_integer() and 0 <= values[0] < limits.LAYERS
        if not (is_class and all(map(math.isfinite, values)) and (is_box or is_outline)):
            form = "'class x y width height'" + f" and {count} points of {step} values" * bool(count)
            raise EdgeDNNError(f"{path}, line {line_number}: {line.strip()!r:.60} is not {form}.")
        if min(values[1:5]) > 1:
            raise EdgeDNNError(f"{path}, line {line_number}: the box is in pixels, not in fractions of the image.")
        if is_outline:
            corners = (min(values[1::2]), min(values[2::2]), max(values[1::2]), max(values[2::2]))
        else:
            x, y, width, height = values[1:5]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        points = tuple(_point(*values[5 + step * number :][:step]) for number in range(count))
        marked.append(Marked(str(int(values[0])), corners, points=points))
    return Annotation(str(path), marked)


def may_be_pose(path: Path) -> bool | None:
    """Whether each line could be a box with points (x, y) in it, as well as an outline. None if there is no line."""

    def fits(values: Sequence[float]) -> bool:
        if len(values) < 7 or len(values) % 2 == 0 or _keypoints_shown(values[5:])[0]:
            return False
        x, y, width, height = values[1:5]
        points = (point for point in zip(values[5::2], values[6::2], strict=True) if any(point))
        return all(abs(px - x) <= 0.6 * width and abs(py - y) <= 0.6 * height for px, py in points)

    lines = [line.split() for line in read_text(path, limits.ANNOTATION_BYTES).split("\n") if line.strip()]
    return all(len(line) == len(lines[0]) and fits(list(map(_number, line))) for line in lines) if lines else None


def _keypoints_shown(values: Sequence[float]) -> tuple[int, int]:
    """Points with a visibility show themselves: every third value is 0, 1 or 2, and no outline reaches 2."""
    flags = set(values[2::3])
    shown = (
        len(values) % 3 == 0 and flags <= {0, 1, VISIBLE} and (VISIBLE in flags or len(values) % 2 or not any(values))
    )
    return (len(values) // 3, 3) if shown else (0, 0)


def _point(x: float, y: float, visibility: float | None = None) -> Point:
    """Without a visibility, a point that is not labelled lies at (0, 0), or below."""
    return x, y, VISIBLE * (max(x, y) > 0) if visibility is None else visibility


def _number(text: str) -> float:
    value = parse_number(text.replace(",", "."), ".")
    return math.nan if value is None else value
