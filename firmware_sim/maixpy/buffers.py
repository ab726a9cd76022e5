"""bytes, bytearray and struct as MicroPython has them: text passes for bytes, and numbers keep their low bits."""

import re
import struct
from typing import Any, Self, SupportsIndex

from firmware_sim.maixpy.values import buffer, integer


class _Builtin(type):
    """The class passes for the built-in one that it derives from, whose objects scripts meet too."""

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, cls.__bases__[0])

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is cls.__bases__[0]

    __hash__ = type.__hash__


class Bytes(bytes, metaclass=_Builtin):
    def __add__(self, other: Any) -> Self:
        return type(self)(super().__add__(buffer(other)))

    def __contains__(self, part: Any) -> bool:
        return super().__contains__(part.encode() if isinstance(part, str) else part)


class ByteArray(bytearray, metaclass=_Builtin):
    def __init__(self, source: Any = 0, *encoding: str) -> None:
        if isinstance(source, list | tuple):
            source = [integer(value) & 0xFF for value in source]
        super().__init__(source.encode() if isinstance(source, str) else source)

    def __repr__(self) -> str:
        return repr(bytearray(self))

    __str__ = __repr__

    def __setitem__(self, key: Any, value: Any) -> None:
        super().__setitem__(key, buffer(value) if isinstance(key, slice) else integer(value) & 0xFF)

    def append(self, value: SupportsIndex, /) -> None:
        super().append(integer(value) & 0xFF)

    def extend(self, more: Any, /) -> None:
        super().extend(more.encode() if isinstance(more, str) else more)


def pack(format: str, *values: Any) -> bytes:
    """Missing values are zeros, and spare ones are ignored."""
    fields = re.findall(r"(\d*)([a-zA-Z])", format)
    codes = [code for count, code in fields for _ in range(1 if code == "s" else int(count or 1))]
    order = format[:1] if format[:1] in "<>!=@" else ""

    def fitted(code: str, value: Any) -> Any:
        if code not in "bBhHiIlLqQ":
            return buffer(value or b"") if code == "s" else value
        span = 256 ** struct.calcsize(order + code)
        lowest = -span // 2 if code.islower() else 0
        return (integer(value) - lowest) % span + lowest

    return Bytes(struct.pack(format, *map(fitted, codes, [*values, *[0] * len(codes)])))


def unpack(format: str, data: Any) -> tuple[Any, ...]:
    return struct.unpack_from(format, buffer(data))
