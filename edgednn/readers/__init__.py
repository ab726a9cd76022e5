"""Keras, TFLite and ONNX files in, one kind of graph out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from os import PathLike
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.part import Part
from edgednn.readers.identify import identify
from edgednn.readers.outline import Outline
from edgednn.readers.source import ModelFile, Source

__all__ = ["Outline", "Part", "Source", "open_model", "read", "read_as_converted", "read_outline"]


def read(
    path: str | PathLike[str],
    input_size: tuple[int, int] | None = None,
    *,
    inputs: str | None = None,
    outputs: Sequence[str] = (),
) -> Source:
    """Read a model of any supported format, or its part from the layer `inputs` to the layers `outputs`.

    `input_size` is (height, width). It fills in sizes that the model leaves open, and replaces those that it fixes.
    """
    with open_model(path) as model:
        return model.read(input_size, Part(inputs, tuple(outputs)))


def read_as_converted(path: Path, shape: tuple[int, ...], part: Part) -> Source:
    """The part that was converted, for an input of this shape."""
    size = (shape[0], shape[1]) if len(shape) == 3 else (1, shape[0]) if len(shape) == 2 else None
    return read(path, size, inputs=part.input, outputs=part.outputs)


def read_outline(path: str | PathLike[str]) -> Outline:
    with open_model(path) as model:
        return model.outline


@contextmanager
def open_model(path: str | PathLike[str]) -> Iterator[ModelFile]:
    path = Path(path)
    try:
        # Each reader is imported on demand: their libraries take longer to load than most models take to read.
        with import_module(f"{__name__}.{identify(path)}").open_model(path) as model:
            model.path = path
            yield model
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror or error}.") from error
