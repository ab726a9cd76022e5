"""An HDF5 file that cannot reach outside itself or make us allocate more than the limits allow."""

import math
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from edgednn import limits
from edgednn.errors import EdgeDNNError, Refusal
from firmware_sim.kernels import Array
from firmware_sim.units import byte_size

# HDF5 takes kilobytes for each chunk that it reads, even for one that the file leaves out.
_MOST_CHUNKS = 2**14


class Store:
    """`paths` lists every group and dataset. `origin` is the user's file, for messages."""

    def __init__(self, file: h5py.File, origin: Path) -> None:
        self._file = file
        self._origin = origin
        self._bytes_left = limits.FILE_BYTES
        links: dict[bytes, int] = {}
        file.id.links.visit(lambda name, link: links.update({name: link.type}), info=True)
        self.paths = [name.decode() for name in links]
        for path, kind in zip(self.paths, links.values(), strict=True):
            # Arrays that we never read count too: verify and train show the file to Keras.
            if kind != h5py.h5l.TYPE_HARD or _is_stored_elsewhere(h5py.h5o.open(file.id, path.encode())):
                raise self._points_elsewhere(path)

    def _points_elsewhere(self, path: str) -> EdgeDNNError:
        return EdgeDNNError(
            f"{self._origin} refers to data kept elsewhere, at {path!r}. Keras writes no such links and they are "
            "not followed. Save the model again with model.save()."
        )

    def text(self, group: str, attribute: str) -> str | None:
        value = self._file[group].attrs.get(attribute)
        return None if value is None else _as_text(value)

    def names(self, group: str, attribute: str) -> list[str]:
        """A list of names, which Keras splits into numbered attributes when it outgrows an HDF5 header."""
        attributes = self._file[group].attrs
        if attribute in attributes:
            return [_as_text(name) for name in attributes[attribute]]
        parts = (attributes.get(f"{attribute}{index}", ()) for index in range(len(attributes)))
        return [_as_text(name) for part in parts for name in part]

    def array(self, path: str) -> Array:
        dataset = h5py.h5d.open(self._file.id, path.encode())
        layout = dataset.get_create_plist()
        shape, dtype = dataset.shape, dataset.dtype
        chunk = layout.get_chunk() if layout.get_layout() == h5py.h5d.CHUNKED else ()
        if max(math.prod(shape), math.prod(chunk)) > limits.TENSOR_ELEMENTS:
            raise Refusal(f"its array {shape} has more than {limits.TENSOR_ELEMENTS:,} elements")
        if math.prod(-(-size // step) for size, step in zip(shape, chunk, strict=False)) > _MOST_CHUNKS:
            raise Refusal(f"its array {path!r} is stored in more than {_MOST_CHUNKS:,} pieces")
        self._bytes_left -= math.prod(shape) * dtype.itemsize
        if self._bytes_left < 0:
            raise EdgeDNNError(f"The arrays in {self._origin} take more than {byte_size(limits.FILE_BYTES)}.")
        # HDF5 has no bfloat16, so Keras stores it as two opaque bytes.
        is_bfloat16 = dtype.kind == "V" and dtype.itemsize == 2
        if dtype.kind not in "fiu" and not is_bfloat16:
            raise Refusal(f"its array {path!r} holds no numbers")
        values = np.empty(shape, dtype)
        dataset.read(h5py.h5s.ALL, h5py.h5s.ALL, values, dataset.get_type() if is_bfloat16 else None)
        return (values.view("<u2").astype(np.uint32) << 16).view(np.float32) if is_bfloat16 else values


def _is_stored_elsewhere(item: Any) -> bool:
    if not isinstance(item, h5py.h5d.DatasetID):
        return False
    layout = item.get_create_plist()
    return bool(layout.get_layout() == h5py.h5d.VIRTUAL or layout.get_external_count())


def _as_text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
