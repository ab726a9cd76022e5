"""Records to bytes that stock TFLite Micro and LiteRT both load."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from firmware_sim.formats.tflite import schema
from firmware_sim.formats.tflite.records import Model, Operator, Signature, Tensor
from firmware_sim.formats.tflite.versions import operator_version

# Vector instructions read weights straight from flash.
_BUFFER_ALIGNMENT = 16
_LARGEST_SHORT_CODE = 127


def dumps(model: Model) -> bytes:
    """The file, with equal constants stored once. The same records always give the same bytes."""
    return _Writer(model).finish()


class _Writer:
    """A flatbuffer is built from its end; each method returns the offset of what it wrote."""

    def __init__(self, model: Model) -> None:
        import flatbuffers

        self._model = model
        self._builder = builder = flatbuffers.Builder(
            sum(t.nbytes for t in model.tensors if t.data is not None) + 2**16
        )
        self._prepend = {
            "?": builder.PrependBoolSlot,
            "b": builder.PrependInt8Slot,
            "B": builder.PrependUint8Slot,
            "i": builder.PrependInt32Slot,
            "I": builder.PrependUint32Slot,
            "f": builder.PrependFloat32Slot,
            schema.OFFSET: builder.PrependUOffsetTRelativeSlot,
        }
        # By convention buffer 0 is empty, and belongs to every tensor without data.
        self._buffers = {b"": 0}
        self._codes: dict[tuple[str, int], int] = {}
        self._vectors: dict[tuple[str, bytes], int] = {}

    def finish(self) -> bytes:
        model = self._model
        subgraph = self._table(
            schema.SUBGRAPH,
            tensors=self._offsets(map(self._tensor, model.tensors)),
            operators=self._offsets(map(self._operator, model.operators)),
            inputs=self._numbers(model.inputs),
            outputs=self._numbers(model.outputs),
            name=self._text("main"),
        )
        metadata = self._offsets(
            self._table(schema.METADATA, name=self._text(name), buffer=self._buffer_number(content))
            for name, content in model.metadata.items()
        )
        root = self._table(
            schema.MODEL,
            version=schema.VERSION,
            subgraphs=self._offsets([subgraph]),
            metadata=metadata,
            signatures=self._offsets([self._signature(model.signature)] if model.signature else []),
            description=self._text(model.description),
            operator_codes=self._offsets(self._operator_code(kind, version) for kind, version in self._codes),
            buffers=self._offsets(map(self._buffer, self._buffers)),
        )
        self._builder.Finish(root, schema.IDENTIFIER)
        return bytes(self._builder.Output())

    def _tensor(self, tensor: Tensor) -> int:
        quantization = tensor.quantization and self._table(
            schema.QUANTIZATION,
            scales=self._numbers(tensor.quantization.scales, "<f4"),
            zero_points=self._numbers(tensor.quantization.zero_points, "<i8"),
            axis=tensor.quantization.axis,
        )
        stored = tensor.type if tensor.type in schema.NUMPY_TYPES else np.uint8
        return self._table(
            schema.TENSOR,
            shape=self._numbers(tensor.shape),
            buffer=0 if tensor.data is None else self._buffer_number(np.asarray(tensor.data, stored).tobytes()),
            name=self._text(tensor.name),
            quantization=quantization or 0,
            shape_signature=self._numbers(tensor.shape_signature) if tensor.shape_signature else 0,
            type=schema.TYPES.index(tensor.type),
            variable=tensor.variable,
            has_rank=True,
        )

    def _operator(self, operator: Operator) -> int:
        number, layout = schema.OPTION_LAYOUTS.get(operator.kind, (0, {}))
        values = {}
        for name, field in layout.items():
            value = getattr(operator.options, name)
            if name in schema.OPTION_NAMES:
                value = schema.OPTION_NAMES[name].index(value)
            values[name] = self._numbers(value) if field.code == schema.OFFSET else value
        return self._table(
            schema.OPERATOR,
            code=self._codes.setdefault((operator.kind, operator_version(self._model, operator)), len(self._codes)),
            inputs=self._numbers(operator.inputs),
            outputs=self._numbers(operator.outputs),
            options=self._table(layout, **values) if layout else 0,
            options_type=number,
            custom=self._builder.CreateByteVector(custom) if (custom := operator.options.custom) else 0,
        )

    def _operator_code(self, kind: str, version: int) -> int:
        name, _, detail = kind.partition(":")
        code = int(detail) if name == "BUILTIN" else schema.OPERATORS.index(name)
        return self._table(
            schema.OPERATOR_CODE,
            custom_name=self._text(detail) if name == "CUSTOM" else 0,
            version=version,
            code=code,
            short_code=min(code, _LARGEST_SHORT_CODE),
        )

    def _signature(self, signature: Signature) -> int:
        inputs, outputs = self._named_tensors(signature.inputs), self._named_tensors(signature.outputs)
        return self._table(schema.SIGNATURE, inputs=inputs, outputs=outputs, key=self._text(signature.key))

    def _named_tensors(self, numbers: Mapping[str, int]) -> int:
        return self._offsets(
            self._table(schema.NAMED_TENSOR, name=self._text(name), tensor=number) for name, number in numbers.items()
        )

    def _buffer_number(self, content: bytes) -> int:
        return self._buffers.setdefault(content, len(self._buffers))

    def _buffer(self, content: bytes) -> int:
        if not content:
            return self._table(schema.BUFFER)
        self._builder.Prep(_BUFFER_ALIGNMENT, len(content))
        return self._table(schema.BUFFER, data=self._builder.CreateByteVector(content))

    def _table(self, layout: schema.Layout, /, **values: Any) -> int:
        self._builder.StartObject(max(field.slot for field in layout.values()) + 1)
        for name, value in values.items():
            slot, code, default = layout[name]
            self._prepend[code](slot, value, default)
        return int(self._builder.EndObject())

    def _offsets(self, written: Iterable[int]) -> int:
        offsets = list(written)
        self._builder.StartVector(4, len(offsets), 4)
        for offset in reversed(offsets):
            self._builder.PrependUOffsetTRelative(offset)
        return int(self._builder.EndVector())

    def _numbers(self, values: Any, element: str = "<i4") -> int:
        """Equal vectors are stored once: the zero points of per-channel weights alone take 8 bytes a channel."""
        array = np.asarray(values, element)
        key = element, array.tobytes()
        if key not in self._vectors:
            self._vectors[key] = self._builder.CreateNumpyVector(array)
        return self._vectors[key]

    def _text(self, text: str) -> int:
        return int(self._builder.CreateString(text, errors="replace"))
