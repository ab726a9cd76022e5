"""Whether a file that our reader accepts may also be shown to Keras, which builds every object that a config names."""

import json
import re
import zipfile
from pathlib import Path

import h5py

from edgednn.readers.identify import is_archive

# Keras has functions that fetch and write files too, so its name alone is not enough.
_NETWORK_PARTS = re.compile(
    r"(tf_)?keras(\.src)?(\.legacy)?($|\.(activations|constraints|dtype_policies|engine|initializers|layers|losses"
    r"|metrics|mixed_precision|models|ops|optimizers|regularizers)\b)"
)
_HOLDERS_OF_CODE = ("Lambda", "__lambda__", "TFSMLayer", "TorchModuleWrapper")


def multi_backend(version: str) -> bool:
    """Keras up to 2.3 ran on TensorFlow 1, Theano or CNTK. TensorFlow's own releases of that time end in "-tf"."""
    return re.fullmatch(r"2\.[0-3]\.\d+", version) is not None


def version_if_harmless(path: Path) -> str | None:
    """The version of Keras that saved the file, or None if loading it there could run code or open other files."""
    # Keras goes by the name and we go by the content. One file can hold a different model for each.
    if path.suffix not in ((".keras",) if is_archive(path) else (".h5", ".hdf5")):
        return None
    if path.suffix == ".keras":
        with zipfile.ZipFile(path) as archive:
            config, version = archive.read("config.json"), json.loads(archive.read("metadata.json"))["keras_version"]
    else:
        with h5py.File(path, "r", locking=False) as file:
            config, version = file.attrs["model_config"], file.attrs["keras_version"]
    if not _is_harmless(json.loads(config)):
        return None
    return version.decode() if isinstance(version, bytes) else str(version)


def _is_harmless(config: object) -> bool:
    """Safe mode does not reach into .h5 files, and Keras also builds what our reader skips, such as initialisers."""
    if isinstance(config, list):
        return all(map(_is_harmless, config))
    if not isinstance(config, dict):
        return True
    return (
        _NETWORK_PARTS.match(str(config.get("module") or "keras")) is not None
        and config.get("class_name") not in _HOLDERS_OF_CODE
        # A vocabulary may be a file's path.
        and "vocabulary" not in config
        and all(map(_is_harmless, config.values()))
    )
