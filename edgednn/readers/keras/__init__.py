"""Keras 2 and 3 models, as .h5 or .keras, read with h5py alone. Nothing stored in a file is ever run."""

import zipfile
import zlib
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.readers.keras.assemble import assemble
from edgednn.readers.keras.container import open_model
from edgednn.readers.keras.layer import MALFORMED
from edgednn.readers.source import Source

# h5py reports damage as OSError or RuntimeError; the latter also covers JSON that is nested too deeply.
_DAMAGE = (*MALFORMED, OSError, RuntimeError, EOFError, zipfile.BadZipFile, zlib.error)


def read(path: Path, input_size: tuple[int, int] | None = None) -> Source:
    try:
        with open_model(path) as (network, attachments):
            graph, output_names = assemble(network, path, input_size)
    except _DAMAGE as error:
        raise EdgeDNNError(
            f"{path} is truncated or damaged ({type(error).__name__}: {error!s:.200}). Save, copy or download it again."
        ) from error
    return Source(graph, output_names, format="keras", attachments=attachments)
