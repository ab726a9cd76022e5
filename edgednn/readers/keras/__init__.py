"""Keras 2 and 3 models, as .h5 or .keras, read with h5py alone. Nothing stored in a file is ever run."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.part import WHOLE, Part
from edgednn.readers.keras.assemble import assemble
from edgednn.readers.keras.container import Contents, open_model
from edgednn.readers.keras.flattening import flatten_network
from edgednn.readers.keras.layer import MALFORMED
from edgednn.readers.outline import Outline
from edgednn.readers.source import Source

# h5py reports damage as OSError or RuntimeError; the latter also covers JSON that is nested too deeply.
_DAMAGE = (*MALFORMED, OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error)


def read(path: Path, input_size: tuple[int, int] | None = None, part: Part = WHOLE) -> Source:
    with _opened(path) as (network, attachments):
        return replace(assemble(network, str(path), input_size, part), attachments=attachments)


def read_outline(path: Path) -> Outline:
    with _opened(path) as (network, _):
        return flatten_network(network, str(path)).outline


@contextmanager
def _opened(path: Path) -> Iterator[Contents]:
    try:
        with open_model(path) as contents:
            yield contents
    except _DAMAGE as error:
        raise EdgeDNNError(
            f"{path} is truncated or damaged ({type(error).__name__}: {error!s:.200}). Save, copy or download it again."
        ) from error
