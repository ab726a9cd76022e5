"""The source model as a file, which a Keras model in memory or a model in a zip archive becomes."""

import os
import re
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from edgednn import limits, recognition
from edgednn.data.archives import content_of, open_archive
from edgednn.errors import EdgeDNNError
from edgednn.inference.resolving import Resolved, resolve
from edgednn.manifest import SUFFIX, Manifest
from edgednn.options import Options, as_path
from edgednn.part import WHOLE
from edgednn.readers import Source

_PACKED = (".h5", ".keras", ".onnx", ".tflite")


@dataclass(frozen=True)
class SourceFile:
    path: Path
    name: str
    temporary: bool = False
    # The set that the user named in the source's place.
    converted: Resolved | None = None

    @property
    def earlier(self) -> Manifest | None:
        return self.converted.manifest if self.converted else None

    def read(self, options: Options) -> tuple[Source, recognition.Known]:
        if self.converted is None:
            return recognition.read(self.path, options)
        if options.part != WHOLE or options.input_size:
            raise EdgeDNNError(f"A converted model keeps its part and input size. For others, convert {self.path}.")
        return self.converted.read_part(), recognition.NOTHING


@contextmanager
def converted_source(model: Any) -> Iterator[SourceFile]:
    """Like `source_file`, but a Build or a manifest stands for the source that it was made from."""
    if isinstance(model, str | os.PathLike) and os.fspath(model).endswith(SUFFIX):
        found = resolve(model, need="source")
        yield SourceFile(found.source_path, found.name, converted=found)
    else:
        with source_file(model) as source:
            yield source


@contextmanager
def source_file(model: Any) -> Iterator[SourceFile]:
    """Going through the file gives the very bytes that converting the saved model does."""
    if not (hasattr(model, "layers") and hasattr(model, "save")):
        path = as_path(model, "model", " or a Keras model")
        with tempfile.TemporaryDirectory() as folder:
            if unpacked := _unpacked(path, Path(folder)):
                try:
                    yield SourceFile(unpacked, path.stem, temporary=True)
                except EdgeDNNError as error:
                    error.args = (str(error).replace(str(unpacked), str(path)).replace(folder, str(path)),)
                    raise
            else:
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


def _unpacked(path: Path, folder: Path) -> Path | None:
    """The one model in a zip archive, with its labels.txt beside it. That is how Teachable Machine exports."""
    if path.suffix.lower() != ".zip" or not zipfile.is_zipfile(path):
        return None
    with open_archive(path, limits.FILE_BYTES) as archive:
        # macOS adds a hidden twin of each file.
        members = {Path(each.filename): each for each in archive.infolist()}
        models = [name for name in members if name.suffix.lower() in _PACKED and not name.name.startswith(".")]
        if len(models) != 1:
            return None
        unpacked, labels = folder / f"{path.stem}.source{models[0].suffix}", models[0].with_name("labels.txt")
        for name, place in ((models[0], unpacked), (labels, folder / labels.name)):
            if name in members:
                place.write_bytes(content_of(archive, members[name]))
    return unpacked
