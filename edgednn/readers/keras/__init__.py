"""Keras 2 and 3 models, as .h5 or .keras, read with h5py alone. Nothing stored in a file is ever run."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.readers.keras.assemble import KerasFile
from edgednn.readers.keras.container import open_contents
from edgednn.readers.keras.layer import MALFORMED

# h5py reports damage as OSError or RuntimeError; the latter also covers JSON that is nested too deeply.
_DAMAGE = (*MALFORMED, OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error)


@contextmanager
def open_model(path: Path) -> Iterator[KerasFile]:
    try:
        with open_contents(path) as (network, attachments):
            yield KerasFile(network, attachments, str(path))
    except _DAMAGE as error:
        raise EdgeDNNError(
            f"{path} is truncated or damaged ({type(error).__name__}: {error!s:.200}). Save, copy or download it again."
        ) from error
