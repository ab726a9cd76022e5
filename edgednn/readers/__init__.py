"""Keras, TFLite and ONNX files in, one kind of graph out."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from typing import Any

from edgednn.errors import EdgeDNNError
from edgednn.graph.work import check_work
from edgednn.part import Part
from edgednn.readers.identify import identify
from edgednn.readers.outline import Outline
from edgednn.readers.source import Source

__all__ = ["Outline", "Part", "Source", "read", "read_outline"]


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
    with _reader(Path(path)) as reader:
        source: Source = reader.read(Path(path), input_size, Part(inputs, tuple(outputs)))
    check_work(source.graph, str(path))
    shape = source.graph.input.shape
    if input_size and (len(shape) < 2 or (shape[:2] if len(shape) > 2 else (1, shape[0])) != tuple(input_size)):
        raise EdgeDNNError(
            f"The input of {path} has the fixed shape {shape}, so it cannot be {input_size[0]}x{input_size[1]}. "
            "Leave out the input size, or save the model again with the size you want."
        )
    return replace(source, path=Path(path))


def read_outline(path: str | PathLike[str]) -> Outline:
    """Only the wiring, so it works whichever layers the model has."""
    with _reader(Path(path)) as reader:
        outline: Outline = reader.read_outline(Path(path))
    return outline


@contextmanager
def _reader(path: Path) -> Iterator[Any]:
    try:
        # Each reader is imported on demand: their libraries take longer to load than most models take to read.
        yield import_module(f"{__name__}.{identify(path)}")
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror or error}.") from error
