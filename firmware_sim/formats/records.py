"""Little-endian records whose annotations are their layout, so that reading and writing cannot disagree.

A field is `int` (u32), `I32`, `float` (f32), an IntEnum (u32), another record, or annotated with its own codec.
"""

import math
import struct
from collections.abc import Callable
from dataclasses import FrozenInstanceError, dataclass
from enum import IntEnum
from inspect import get_annotations
from types import SimpleNamespace
from typing import Annotated, Any, ClassVar, Protocol, Self, dataclass_transform

import numpy as np

from firmware_sim.errors import FirmwareError
from firmware_sim.kernels import Array

Buffer = bytes | bytearray | memoryview

# Both are far beyond any board, which has 8 MiB of RAM and 16 MiB of flash.
MAX_FILE_BYTES = 64 * 2**20
MAX_LAYERS = 20_000


def align(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class Reader:
    """A position in a file, and the end of the part that may be read."""

    def __init__(self, data: Buffer, position: int = 0, end: int = MAX_FILE_BYTES) -> None:
        self.data = memoryview(data)
        self.position = position
        self.end = min(end, len(data))

    def take(self, size: int) -> memoryview:
        start, self.position = self.position, self.position + size
        if size < 0 or self.position > self.end:
            raise FirmwareError(
                f"the file is cut short or damaged: {size:,} bytes are needed at offset {start:,}, "
                f"where {max(self.end - start, 0):,} are left"
            )
        return self.data[start : self.position]

    def array(self, dtype: str, shape: tuple[int, ...]) -> Array:
        """A view of the file, so a false size allocates nothing."""
        if min(shape) < 0 or math.prod(extent or 1 for extent in shape) > MAX_FILE_BYTES:
            raise FirmwareError(f"the file is damaged: it describes an array of shape {shape}")
        return np.frombuffer(self.take(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)


class Codec(Protocol):
    """How one field is stored. `earlier` has the fields before it as attributes."""

    def read(self, reader: Reader, earlier: Any) -> Any: ...

    def pack(self, value: Any, earlier: Any) -> bytes: ...


class Struct:
    """A number, or a tuple of numbers, in the notation of the struct module."""

    def __init__(self, layout: str) -> None:
        self.layout = struct.Struct("<" + layout)

    def read(self, reader: Reader, earlier: Any) -> Any:
        values = self.layout.unpack(reader.take(self.layout.size))
        return values[0] if len(values) == 1 else values

    def pack(self, value: Any, earlier: Any) -> bytes:
        return self.layout.pack(*value) if isinstance(value, tuple | list) else self.layout.pack(value)


class _Enumerated(Struct):
    def __init__(self, choices: type[IntEnum]) -> None:
        super().__init__("I")
        self.choices = choices

    def read(self, reader: Reader, earlier: Any) -> IntEnum:
        value = super().read(reader, earlier)
        try:
            return self.choices(value)
        except ValueError:
            raise FirmwareError(f"{value} is no {self.choices.__name__} that the firmware knows") from None


class Numbers:
    """An array whose shape follows from earlier fields."""

    def __init__(self, dtype: str, shape: Callable[[Any], tuple[int, ...]]) -> None:
        self.dtype = dtype
        self.shape = shape

    def read(self, reader: Reader, earlier: Any) -> Array:
        return reader.array(self.dtype, self.shape(earlier))

    def pack(self, value: Any, earlier: Any) -> bytes:
        return np.asarray(value, self.dtype).reshape(self.shape(earlier)).tobytes()


class Counted:
    """A u32 count, then that many records."""

    def __init__(self, record: "type[Record]") -> None:
        self.record = record

    def read(self, reader: Reader, earlier: Any) -> tuple[Any, ...]:
        return self.record.read_many(reader, _U32.read(reader, earlier))

    def pack(self, value: Any, earlier: Any) -> bytes:
        return _U32.pack(len(value), earlier) + b"".join(item.pack() for item in value)


class _Nested:
    def __init__(self, record: "type[Record]") -> None:
        self.record = record

    def read(self, reader: Reader, earlier: Any) -> Any:
        return self.record.read(reader)

    def pack(self, value: "Record", earlier: Any) -> bytes:
        return value.pack()


_U32 = Struct("I")
I32 = Annotated[int, Struct("i")]


@dataclass_transform(frozen_default=True, eq_default=False)
class Record:
    """Subclasses are frozen dataclasses that store their fields in order, with no gaps."""

    codecs: ClassVar[dict[str, Codec]] = {}

    def __init_subclass__(cls) -> None:
        # The methods are written out below, and every class has a docstring, since generating either for some sixty
        # classes would show in the start-up time.
        cls.__doc__ = cls.__doc__ or cls.__name__
        dataclass(init=False, eq=False, repr=False)(cls)
        cls.codecs = cls.codecs | {name: _codec(annotation) for name, annotation in get_annotations(cls).items()}

    def __init__(self, *values: Any, **named: Any) -> None:
        given = dict(zip(self.codecs, values, strict=False)) | named
        fields = {name: given[name] if name in given else getattr(type(self), name) for name in self.codecs}
        if len(given.keys() & fields) != len(values) + len(named):
            raise TypeError(f"{type(self).__name__} takes each of {', '.join(fields)} once, and nothing else")
        vars(self).update(fields)

    def __setattr__(self, name: str, value: Any) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    @classmethod
    def read(cls, reader: Reader) -> Self:
        fields = SimpleNamespace()
        for name, codec in cls.codecs.items():
            setattr(fields, name, codec.read(reader, fields))
        return cls(**vars(fields))

    @classmethod
    def read_many(cls, reader: Reader, count: int) -> tuple[Self, ...]:
        return tuple(cls.read(reader) for _ in range(count))

    def pack(self) -> bytes:
        return b"".join(codec.pack(getattr(self, name), self) for name, codec in self.codecs.items())


def _codec(annotation: Any) -> Codec:
    if annotation in (int, float):
        return _U32 if annotation is int else Struct("f")
    if hasattr(annotation, "__metadata__"):
        codec: Codec = annotation.__metadata__[0]
        return codec
    return _Enumerated(annotation) if issubclass(annotation, IntEnum) else _Nested(annotation)
