"""Tiny models whose right answers are known, converted into a folder. Each function returns the manifest's path."""

import numpy as np
from click.testing import CliRunner
from PIL import Image

import edgednn
from edgednn.cli import main
from tests.support.datasets import write
from tests.support.onnx_models import Builder

COLOURS = ("red", "green", "blue")


def cli(*arguments):
    return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def tinted(count, seed=0):
    """Noisy 8 x 8 images, and which of their channels is the brightest."""
    y = np.arange(count) % 3
    noise = np.random.default_rng(seed).integers(0, 128, (count, 8, 8, 3))
    return (noise + 127 * np.eye(3)[y][:, None, None]).astype(np.uint8), y


def colour_classifier(folder):
    """Two outputs: the probabilities of COLOURS, and a map of 4 channels, 8 rows and 8 columns."""
    model = Builder([1, 3, 8, 8])
    features = model.Relu(model.Conv("x", np.eye(4, 3)[..., None, None] + 0.01, name="mix"), name="relu")
    means = model.Flatten(model.GlobalAveragePool(features, name="pool"))
    scores = model.Softmax(model.Gemm(means, 8 * np.eye(4, 3), name="logits"), name="softmax")
    other = model.Conv(features, model.weights(4, 4, 3, 3), pads=[1] * 4, name="map")
    labels = write(folder / "labels.txt", "\n".join(COLOURS))
    return _convert(model.save(folder, scores, other), tinted(30), input_range=(0, 1), labels=labels)


def line(folder, sigmoid=False):
    """y = 3x + 10, or the sigmoid of that."""
    model = Builder([1, 1])
    y = model.Gemm("x", [[3.0]], [10.0], name="line")
    x = np.linspace(-10, 30, 200, dtype=np.float32)[:, None]
    return _convert(model.save(folder, model.Sigmoid(y) if sigmoid else y), x)


def lit_cell(row, column):
    """What `cell_detector` finds: a white square on a black grid of 4 rows and 6 columns."""
    pixels = np.zeros((32, 48), np.uint8)
    pixels[8 * row : 8 * row + 8, 8 * column : 8 * column + 8] = 255
    return Image.fromarray(pixels)


def cell_detector(folder):
    model = Builder([1, 1, 32, 48])
    cells = "x"
    for _ in range(3):
        cells = model.MaxPool(cells, kernel_shape=[2, 2], strides=[2, 2])
    objectness = np.eye(6)[4]
    head = model.Conv(cells, 10 * objectness[:, None, None, None], -5 * objectness, name="head")
    images = np.array([lit_cell(row, row) for row in range(4)])[..., None]
    return _convert(model.save(folder, head), images, input_range=(0, 1), anchors=(1, 1), labels=["lamp"])


def _convert(source, data, **options):
    return edgednn.convert(source, data=data, output_dir=source.parent, **options).manifest_path
