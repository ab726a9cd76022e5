"""Bytes to records. What is returned is well formed: numbers name tensors that exist, and data matches its shape."""

import math
import struct
from typing import Any, TypeVar

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.formats.files import is_tflite
from firmware_sim.formats.tflite import schema
from firmware_sim.formats.tflite.flatbuffer import Flatbuffer, Table, damaged
from firmware_sim.formats.tflite.records import ABSENT, Model, Operator, Options, Quantization, Signature, Tensor
from firmware_sim.formats.tflite.sparsity import stored_places
from firmware_sim.kernels import Array

MAX_TENSORS = 100_000
MAX_OPERATORS = 20_000
MAX_RANK = 8
MAX_TENSOR_ELEMENTS = 2**26

Item = TypeVar("Item")


def loads(data: bytes, subgraph: int = 0) -> Model:
    """The model's main subgraph. Constants are read-only views of `data`."""
    if not is_tflite(data):
        raise FirmwareError("This is not a .tflite file: bytes 4 to 7 are not 'TFL3'.")
    try:
        return _model(data, subgraph)
    except struct.error:
        raise damaged("it points past its own end, as a file does that was cut short") from None


def _model(data: bytes, subgraph: int) -> Model:
    file = Flatbuffer(data)
    root = file.root(schema.MODEL)
    if root.scalar("version") != schema.VERSION:
        raise damaged(f"its schema version is {root.scalar('version')}, not {schema.VERSION}")
    subgraphs = root.tables("subgraphs", schema.SUBGRAPH)
    main = _item(subgraphs, subgraph, "subgraph")
    tensors, operators = main.tables("tensors", schema.TENSOR), main.tables("operators", schema.OPERATOR)
    if len(tensors) > MAX_TENSORS or len(operators) > MAX_OPERATORS:
        raise FirmwareError(
            f"The model has {len(operators):,} operators and {len(tensors):,} tensors; "
            f"the limits are {MAX_OPERATORS:,} and {MAX_TENSORS:,}."
        )
    buffers = [_buffer(table, data) for table in root.tables("buffers", schema.BUFFER)]
    kinds = [_kind(table) for table in root.tables("operator_codes", schema.OPERATOR_CODE)]
    metadata = {}
    for entry in root.tables("metadata", schema.METADATA):
        content = _item(buffers, entry.scalar("buffer"), "buffer")
        file.spend(len(content))
        metadata[entry.text("name")] = content.tobytes()
    signatures = [
        table for table in root.tables("signatures", schema.SIGNATURE) if table.scalar("subgraph") == subgraph
    ]
    model = Model(
        tensors=tuple(_tensor(table, buffers, file) for table in tensors),
        operators=tuple(_operator(table, kinds) for table in operators),
        inputs=main.integers("inputs"),
        outputs=main.integers("outputs"),
        metadata=metadata,
        signature=_signature(signatures[0]) if signatures else None,
        description=root.text("description"),
        subgraphs=len(subgraphs),
    )
    _check_tensor_numbers(model)
    return model


def _item(items: list[Item], number: int, what: str) -> Item:
    if number >= len(items):
        raise damaged(f"it names {what} {number}, which does not exist")
    return items[number]


def _buffer(table: Table, data: bytes) -> Array:
    # Newer converters may put the weights behind the flatbuffer. An offset of 1 is their placeholder.
    offset, size = table.scalar("offset"), table.scalar("size")
    if offset <= 1:
        return table.array("data", "u1")
    if offset + size > len(data):
        raise struct.error
    return np.frombuffer(data, np.uint8, size, offset)


def _kind(table: Table) -> str:
    code = max(table.scalar("short_code"), table.scalar("code"))
    kind = schema.OPERATORS[code] if 0 <= code < len(schema.OPERATORS) else f"BUILTIN:{code}"
    return f"CUSTOM:{table.text('custom_name')}" if kind == "CUSTOM" else kind


def _tensor(table: Table, buffers: list[Array], file: Flatbuffer) -> Tensor:
    name, shape, sparsity = table.text("name"), table.integers("shape"), table.table("sparsity", schema.SPARSITY)
    type_name = _item(schema.TYPES, table.scalar("type"), "tensor type")
    if len(shape) > MAX_RANK or min(shape, default=0) < 0:
        raise damaged(f"tensor {name!r} has a negative size or more than {MAX_RANK} axes")
    if math.prod(size or 1 for size in shape) > MAX_TENSOR_ELEMENTS:
        raise FirmwareError(f"Tensor {name!r} has shape {list(shape)}; the limit is {MAX_TENSOR_ELEMENTS:,} elements.")
    number = table.scalar("buffer")
    data = _item(buffers, number, "buffer") if number else None
    if data is not None and not len(data):
        data = None
    try:
        places = stored_places(sparsity, shape, file) if sparsity else None
    except (ValueError, LookupError):
        raise damaged(f"the sparse tensor {name!r} has indices that do not suit its shape {list(shape)}") from None
    if data is not None and type_name in schema.NUMPY_TYPES:
        stored = shape if places is None else places.shape
        needed = math.prod(stored) * np.dtype(type_name).itemsize
        if len(data) < needed:
            raise damaged(f"tensor {name!r} of shape {list(shape)} needs {needed:,} bytes and has {len(data):,}")
        data = data[:needed].view(type_name).reshape(stored)
    quantization = _quantization(table.table("quantization", schema.QUANTIZATION), name, shape)
    variable = bool(table.scalar("variable"))
    signature = table.integers("shape_signature")
    return Tensor(name, shape, type_name, quantization, data, signature, variable=variable, places=places)


def _quantization(table: Table | None, name: str, shape: tuple[int, ...]) -> Quantization | None:
    if table is None:
        return None
    scales, zero_points = table.array("scales", "<f4"), table.array("zero_points", "<i8")
    if not len(scales) or not len(zero_points):
        return None
    # Old converters gave a bias the axis of its weights.
    axis = table.scalar("axis") if len(shape) > 1 and len(scales) > 1 else 0
    if len(scales) > 1 and not (0 <= axis < len(shape) and shape[axis] == len(scales)):
        raise damaged(f"tensor {name!r} of shape {list(shape)} has {len(scales)} scales along axis {axis}")
    if len(zero_points) != len(scales):
        if len(zero_points) != 1:
            raise damaged(f"tensor {name!r} has {len(scales)} scales and {len(zero_points)} zero points")
        zero_points = np.broadcast_to(zero_points, scales.shape)
    return Quantization(scales, zero_points, axis)


def _operator(table: Table, kinds: list[str]) -> Operator:
    kind = _item(kinds, table.scalar("code"), "operator code")
    number, layout = schema.OPTION_LAYOUTS.get(kind, (0, {}))
    stored = table.table("options", layout) if number and table.scalar("options_type") == number else None
    values: dict[str, Any] = {}
    for name, field in layout.items():
        if field.code == schema.OFFSET:
            values[name] = stored.integers(name) if stored else ()
            continue
        value = stored.scalar(name) if stored else field.default
        if name in schema.OPTION_NAMES:
            value = _item(schema.OPTION_NAMES[name], value, name)
        values[name] = bool(value) if field.code == "?" else value
    custom = table.array("custom", "u1").tobytes()
    return Operator(kind, table.integers("inputs"), table.integers("outputs"), Options(**values, custom=custom))


def _signature(table: Table) -> Signature:
    inputs, outputs = (
        {entry.text("name"): entry.scalar("tensor") for entry in table.tables(side, schema.NAMED_TENSOR)}
        for side in ("inputs", "outputs")
    )
    return Signature(inputs, outputs, table.text("key"))


def _check_tensor_numbers(model: Model) -> None:
    numbers = {*model.inputs, *model.outputs}
    if model.signature:
        numbers.update(model.signature.inputs.values(), model.signature.outputs.values())
    for operator in model.operators:
        numbers.update(operator.outputs, set(operator.inputs) - {ABSENT})
    for number in numbers:
        if not 0 <= number < len(model.tensors):
            raise damaged(f"it names tensor {number}, which does not exist")
