"""Keras, TFLite and ONNX files in, one kind of graph out."""

from importlib import import_module
from os import PathLike
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.graph.work import check_work
from edgednn.readers.identify import identify
from edgednn.readers.source import Source

__all__ = ["Source", "read"]


def read(path: str | PathLike[str], input_size: tuple[int, int] | None = None) -> Source:
    """Read a model of any supported format. `input_size` is (height, width), for a model that leaves them open."""
    path = Path(path)
    try:
        # Each reader is imported on demand: their libraries take longer to load than most models take to read.
        source: Source = import_module(f"{__name__}.{identify(path)}").read(path, input_size)
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror or error}.") from error
    check_work(source.graph, str(path))
    shape = source.graph.input.shape
    if input_size and (len(shape) < 2 or (shape[:2] if len(shape) > 2 else (1, shape[0])) != tuple(input_size)):
        raise EdgeDNNError(
            f"The input of {path} has the fixed shape {shape}, so it cannot be {input_size[0]}x{input_size[1]}. "
            "Leave out the input size, or save the model again with the size you want."
        )
    return source
