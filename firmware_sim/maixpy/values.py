"""MicroPython's ways with values and modules, where they differ from CPython's."""

import operator
from collections import namedtuple
from types import ModuleType
from typing import Any, NoReturn, TypeVar

Error = TypeVar("Error", bound=BaseException)

REAL_FIRMWARE = "With --firmware FILE.bin the script runs in the real firmware, and has all that the board has."


class Single(float):
    """A float that prints with the board's seven digits."""

    __slots__ = ()

    def __repr__(self) -> str:
        text = f"{self:.7g}"
        return text + ".0" if text.lstrip("-").isdigit() else text


def single_precision(value: Any) -> Any:
    """The value with every float in it made a `Single`, for printing."""
    if type(value) is float:
        return Single(value)
    if type(value) in (list, tuple):
        return type(value)(map(single_precision, value))
    if type(value) is dict:
        return {key: single_precision(item) for key, item in value.items()}
    return value


def integer(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        name = "float" if isinstance(value, float) else type(value).__name__
        raise TypeError(f"can't convert {name} to int") from None


def buffer(value: Any) -> bytes:
    """MicroPython takes text wherever it takes bytes."""
    if isinstance(value, str):
        return value.encode()
    return bytes(value if hasattr(type(value), "__bytes__") else memoryview(value))


def explained(error: Error, explanation: str) -> Error:
    """For errors that scripts often expect: the explanation is shown only if the traceback is."""
    error.add_note(explanation)
    return error


def uncovered(name: str) -> str:
    return f"The simulator's own modules have no {name}. {REAL_FIRMWARE}"


def missing(owner: str, name: str, explanation: str) -> NoReturn:
    raise explained(AttributeError(f"'{owner}' object has no attribute '{name}'"), explanation)


def module(name: str, source: object = None, /, **members: Any) -> ModuleType:
    """A module of the public attributes of `source`, and of `members`."""
    made = ModuleType(name)
    vars(made).update({key: getattr(source, key) for key in dir(source) if not key.startswith("_")}, **members)
    vars(made)["__getattr__"] = lambda key: missing("module", key, uncovered(f"{name}.{key}"))
    return made


def public(source: object, names: str) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names.split()}


def record(**fields: Any) -> Any:
    """A tuple whose items also have names."""
    return namedtuple("record", fields)(**fields)
