"""The two files that Keras saves: a single HDF5 file, or a zip of a JSON config and HDF5 weights."""

import io
import json
import re
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import h5py

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.readers.identify import is_archive
from edgednn.readers.keras import attachments, weights
from edgednn.readers.keras.hdf5 import Store
from edgednn.readers.keras.network import KerasNetwork, parse
from edgednn.readers.keras.vetting import multi_backend
from firmware_sim.units import byte_size

Contents = tuple[KerasNetwork, dict[str, bytes]]

# Far more than the largest permitted network takes, yet quick to parse.
_CONFIG_BYTES = limits.LAYERS * 4096


def open_contents(path: Path) -> AbstractContextManager[Contents]:
    """The network and the attachments. Weights are read on demand, for as long as the file is open."""
    return _open_zip(path) if is_archive(path) else _open_h5(path)


@contextmanager
def _open_h5(path: Path) -> Iterator[Contents]:
    # Locking fails on network drives, and while the script that trained the model still has the file open.
    with h5py.File(path, "r", locking=False) as file:
        store = Store(file, path)
        config = store.text("/", "model_config")
        if config is None:
            raise _without_network(path, store)
        backend = store.text("/", "backend") or ("model_weights" in file and store.text("model_weights", "backend"))
        network = _parse(path, config, store.text("/", "keras_version") or "", backend or "tensorflow")
        weights.bind_by_name(network, store)
        yield network, attachments.collect(store.paths, lambda name: store.array(name).tobytes())


def _without_network(path: Path, store: Store) -> EdgeDNNError:
    if store.names("/", "layer_names") or any(name.endswith("vars") for name in store.paths):
        return EdgeDNNError(
            f"{path} holds weights only, without the network. Build the network, call "
            f'model.load_weights("{path.name}") and then model.save("model.keras").'
        )
    return EdgeDNNError(f"{path} is an HDF5 file, but not a Keras model. Give the file that model.save() wrote.")


@contextmanager
def _open_zip(path: Path) -> Iterator[Contents]:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        if sum(member.file_size for member in members) > limits.FILE_BYTES:
            raise EdgeDNNError(f"{path} unpacks to more than the limit of {byte_size(limits.FILE_BYTES)}.")
        # zipfile bounds its output only for these two methods.
        if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
            raise EdgeDNNError(f"{path} is compressed in a way that Keras does not use. Save the model again.")

        def unpack(name: str) -> bytes:
            if name not in archive.namelist():
                raise EdgeDNNError(f'{path} has no {name}. Save the model again with model.save("model.keras").')
            with archive.open(name) as member:
                return member.read(archive.getinfo(name).file_size)

        network = _parse(path, unpack("config.json"), json.loads(unpack("metadata.json"))["keras_version"])
        with h5py.File(io.BytesIO(unpack("model.weights.h5")), "r") as file:
            weights.bind_by_class(network, Store(file, path))
            yield network, attachments.collect(archive.namelist(), unpack)


def _parse(path: Path, config: str | bytes, version: str, backend: str = "tensorflow") -> KerasNetwork:
    if len(config) > _CONFIG_BYTES:
        raise EdgeDNNError(f"The description of the network in {path} is over {byte_size(_CONFIG_BYTES)} long.")
    if not re.match(r"[23]\.", version):
        raise EdgeDNNError(f"{path} names {version!r} as its Keras version. Load it in Keras 2 or 3 and save it again.")
    return parse(json.loads(config), int(version[0]), backend if multi_backend(version) else None)
