"""Input specs, and small files of data."""

from PIL import Image

from edgednn.inputs.features import FeatureInput
from edgednn.inputs.image import ImageInput
from edgednn.inputs.image.preprocessing import Preprocessing


def image_spec(height, width, channels, channels_first=False, **preprocessing):
    shape = (height, width, channels)
    return ImageInput.of(shape, Preprocessing(**preprocessing), channels_first)


def feature_spec(*shape, channels_first=False):
    return FeatureInput(shape, channels_first)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


def table(path, columns, header=True):
    rows = [columns] * header + list(zip(*columns.values(), strict=True))
    return write(path, "".join(",".join(map(str, row)) + "\n" for row in rows))


def plain_image(path, colour=(10, 20, 30), size=(8, 8)):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path)
    return path


def voc(*objects, size=(100, 50)):
    """Each object is (name, left, top, right, bottom), between pixels. VOC counts the pixels inside, from 1."""
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    listed = "".join(
        f"<object><name>{name}</name>{box.format(left + 1, top + 1, *ends)}</object>\n"
        for name, left, top, *ends in objects
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{listed}</annotation>\n"
