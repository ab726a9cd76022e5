"""The messages of an ONNX file as Python and NumPy values."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from onnx import ModelProto, NodeProto, TensorProto

from edgednn.errors import EdgeDNNError, Refusal
from edgednn.readers.dataflow.call import check_size
from firmware_sim.kernels import Array

# Each type, and the field that holds its values when they are not raw bytes.
_TYPES = {
    "FLOAT": ("<f4", "float_data"),
    "DOUBLE": ("<f8", "double_data"),
    "FLOAT16": ("<f2", "int32_data"),
    "INT8": ("i1", "int32_data"),
    "UINT8": ("u1", "int32_data"),
    "INT16": ("<i2", "int32_data"),
    "UINT16": ("<u2", "int32_data"),
    "INT32": ("<i4", "int32_data"),
    "INT64": ("<i8", "int64_data"),
    "BOOL": ("?", "int32_data"),
}


def parse(path: Path) -> ModelProto:
    model = ModelProto()
    damaged = f"{path} is damaged, or is no ONNX model. Export or download it again."
    try:
        model.ParseFromString(path.read_bytes())
    except DecodeError as error:
        raise EdgeDNNError(damaged) from error
    if not model.HasField("graph") or not model.opset_import:
        raise EdgeDNNError(damaged)
    return model


def text(value: str | bytes) -> str:
    """Protobuf hands out bytes for a string that is not UTF-8."""
    return value if isinstance(value, str) else value.decode(errors="replace")


def type_name(code: int) -> str:
    types = TensorProto.DataType
    return str(types.Name(code)) if code in types.values() else f"number {code}"


def dtype(code: int) -> np.dtype[np.generic]:
    if (name := type_name(code)) not in _TYPES:
        raise Refusal(f"the type {name} is not supported", "Export the model in float32, float16 or int8.")
    return np.dtype(_TYPES[name][0])


def array(tensor: TensorProto, folder: Path) -> Array:
    kind, shape = dtype(tensor.data_type), tuple(tensor.dims)
    check_size(shape)
    values: Array
    if tensor.data_location == tensor.EXTERNAL:
        values = np.frombuffer(_external_bytes(tensor, folder, math.prod(shape) * kind.itemsize), kind)
    elif tensor.HasField("raw_data"):
        values = np.frombuffer(tensor.raw_data, kind)
    else:
        numbers = np.array(getattr(tensor, _TYPES[type_name(tensor.data_type)][1]))
        values = numbers.astype("<u2").view(kind) if kind == np.float16 else numbers.astype(kind)
    if values.size != math.prod(shape):
        raise Refusal(f"its constant {tensor.name!r} has {values.size} values for the shape {shape}")
    return values.reshape(shape)


def _external_bytes(tensor: TensorProto, folder: Path, size: int) -> bytes:
    entries = {entry.key: text(entry.value) for entry in tensor.external_data}
    location = entries.get("location", "")
    try:
        # Resolving follows links, so neither they nor '..' lead out of the folder.
        file = (folder / location).resolve()
        if not file.is_relative_to(folder.resolve()):
            raise EdgeDNNError(
                f"The model keeps its weights in {location!r}, outside its own folder. Put them beside it."
            )
        if not file.is_file():
            raise EdgeDNNError(f"The model keeps its weights in {location!r}. Copy that file into {folder.resolve()}.")
        with file.open("rb") as stream:
            stream.seek(int(entries.get("offset", 0)))
            data = stream.read(size)
    except (OSError, RuntimeError) as error:
        raise EdgeDNNError(f"Cannot read the model's weights from {location!r}: {error}.") from error
    if len(data) < size:
        raise EdgeDNNError(f"{file}, which holds the model's weights, is cut short. Export or copy it again.")
    return data


class Attributes(Mapping[str, Any]):
    """A node's attributes, decoded when they are asked for, and the file's opset under "opset"."""

    def __init__(self, node: NodeProto, opset: int, folder: Path) -> None:
        self._attributes = {attribute.name: attribute for attribute in node.attribute}
        self._opset = opset
        self._folder = folder

    def __getitem__(self, name: str) -> Any:
        if name == "opset":
            return self._opset
        attribute = self._attributes[name]
        match attribute.type:
            case attribute.INT:
                return attribute.i
            case attribute.FLOAT:
                return attribute.f
            case attribute.STRING:
                return text(attribute.s)
            case attribute.STRINGS:
                return tuple(map(text, attribute.strings))
            case attribute.INTS:
                return tuple(attribute.ints)
            case attribute.FLOATS:
                return tuple(attribute.floats)
            case attribute.TENSOR:
                return array(attribute.t, self._folder)
        raise Refusal(f"its attribute {name!r} has a type that is not supported")

    def __iter__(self) -> Iterator[str]:
        return iter(self._attributes)

    def __len__(self) -> int:
        return len(self._attributes)
