"""The source model as a file, which a Keras model in memory becomes."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgednn.errors import EdgeDNNError
from edgednn.options import as_path


@dataclass(frozen=True)
class SourceFile:
    path: Path
    name: str
    temporary: bool = False


@contextmanager
def source_file(model: Any) -> Iterator[SourceFile]:
    """Going through the file gives the very bytes that converting the saved model does."""
    if not (hasattr(model, "layers") and hasattr(model, "save")):
        path = as_path(model, "model", " or a Keras model")
        yield SourceFile(path, path.resolve().name if path.is_dir() else path.stem)
        return
    if not model.built:
        raise EdgeDNNError(f"The Keras model {model.name!r} has no input shape yet. Start it with keras.Input(shape).")
    name = re.sub(r"[^\w-]", "_", model.name)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.source.keras")
        try:
            model.save(path)
        except (NotImplementedError, TypeError, ValueError) as error:
            raise EdgeDNNError(f"Keras cannot save the model {model.name!r}: {error}") from error
        yield SourceFile(path, name, temporary=True)
