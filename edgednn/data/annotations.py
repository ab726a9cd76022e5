"""One image's objects, from a Pascal VOC or a YOLO file."""

import math
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from edgednn import limits
from edgednn.data.images import Region, open_image
from edgednn.data.numbers import parse_number
from edgednn.data.text import read_text
from edgednn.errors import EdgeDNNError


@dataclass(frozen=True)
class Marked:
    """An object as its annotation has it, not yet checked. A YOLO file names classes by number."""

    name: str
    corners: Region
    difficult: bool = False


def read_voc(path: Path, image: Path) -> list[Marked]:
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
    width, height = (_number(root.findtext(f"{{*}}size/{{*}}{side}", "")) for side in ("width", "height"))
    if not (width > 0 and height > 0):
        width, height = open_image(image, (0, 0, 0)).size
    marked: list[Marked] = []
    for item in root.iterfind("{*}object"):
        name = " ".join(item.findtext("{*}name", "").split())
        edges = [_number(item.findtext(f"{{*}}bndbox/{{*}}{edge}", "")) for edge in ("xmin", "ymin", "xmax", "ymax")]
        if not name or not all(map(math.isfinite, edges)):
            raise EdgeDNNError(f"{path}: object {len(marked) + 1} lacks a name, or a number for an edge of its box.")
        # Some tools record the corners in the order in which they were dragged.
        (left, right), (top, bottom) = sorted(edges[::2]), sorted(edges[1::2])
        difficult = _number(item.findtext("{*}difficult", "")) == 1
        marked.append(Marked(name, (left / width, top / height, right / width, bottom / height), difficult))
    return marked


def read_yolo(path: Path) -> list[Marked]:
    marked = []
    for line_number, line in enumerate(read_text(path, limits.ANNOTATION_BYTES).split("\n"), 1):
        values = [_number(word) for word in line.partition("#")[0].split()]
        if not values:
            continue
        # A sixth value is a confidence. Seven or more are a segmentation's outline.
        is_outline = len(values) > 6 and len(values) % 2 == 1
        is_class = values[0].is_integer() and 0 <= values[0] < limits.LAYERS
        if not (is_class and all(map(math.isfinite, values)) and (is_outline or len(values) in (5, 6))):
            raise EdgeDNNError(f"{path}, line {line_number}: {line.strip()!r:.60} is not 'class x y width height'.")
        if min(values[1:5]) > 1:
            raise EdgeDNNError(f"{path}, line {line_number}: the box is in pixels, not in fractions of the image.")
        if is_outline:
            corners = (min(values[1::2]), min(values[2::2]), max(values[1::2]), max(values[2::2]))
        else:
            x, y, width, height = values[1:5]
            corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        marked.append(Marked(str(int(values[0])), corners))
    return marked


def _number(text: str) -> float:
    value = parse_number(text.replace(",", "."), ".")
    return math.nan if value is None else value
