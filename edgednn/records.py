"""Frozen dataclasses to and from the plain values of JSON and TOML."""

import dataclasses
import json
import math
from collections.abc import Mapping
from functools import cache
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")

_WORDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


def from_plain(record: type[Record], document: object, place: str = "") -> Record:
    """Build `record` strictly by its annotations. A ValueError names the first key that is wrong.

    Where a class has a `registry`, the key `kind` chooses among its implementations.
    """
    return cast(Record, _build(record, document, place))


def to_plain(value: Any, finite: bool = False) -> Any:
    """Dataclasses, paths and arrays as JSON's values. With `finite`, NaN and infinity become None."""
    if isinstance(value, float):
        return None if finite and not math.isfinite(value) else float(value)
    if isinstance(value, list | tuple):
        return [to_plain(item, finite) for item in value]
    if isinstance(value, Mapping):
        return {str(key): to_plain(item, finite) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        names = ["kind"] * hasattr(value, "registry") + [field.name for field in dataclasses.fields(value)]
        return {name: to_plain(getattr(value, name), finite) for name in names}
    if isinstance(value, PurePath):
        return str(value)
    return to_plain(value.tolist(), finite) if hasattr(value, "tolist") else value


def _build(kind: Any, value: Any, place: str) -> Any:
    if kind in _WORDS:
        number = kind is float and type(value) in (int, float) and math.isfinite(value)
        if number or (kind is not float and type(value) is kind):
            return kind(value)
        raise _expected(_WORDS[kind], value, place)
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (Union, UnionType):
        (present,) = set(arguments) - {NoneType}
        return None if value is None else _build(present, value, place)
    if origin is Literal:
        # To Python, true and 1.0 are equal to 1.
        if value not in arguments or type(value) in (bool, float):
            raise _expected(f"one of {', '.join(map(repr, arguments))}", value, place)
        return value
    if origin is tuple:
        any_length = arguments[-1] is ...
        if not isinstance(value, list | tuple) or not (any_length or len(value) == len(arguments)):
            raise _expected("a list" if any_length else f"a list of {len(arguments)}", value, place)
        # A manifest holds thousands of scales. A sum of floats is finite only if all of them are.
        if arguments == (float, ...) and set(map(type, value)) == {float} and math.isfinite(sum(value)):
            return tuple(value)
        return tuple(_build(arguments[0 if any_length else i], item, f"{place}[{i}]") for i, item in enumerate(value))
    return _build_record(kind, value, place)


def _build_record(kind: Any, value: Any, place: str) -> Any:
    if not isinstance(value, dict):
        raise _expected("a table of keys and values", value, place)
    prefix = f"{place}." if place else ""
    if hasattr(kind, "registry"):
        value = dict(value)
        kind = kind.registry[_build(Literal[*kind.registry.rows], value.pop("kind", None), f"{prefix}kind")]
    types = _field_types(kind)
    if unknown := next((key for key in value if key not in types), None):
        from difflib import get_close_matches

        hint = "".join(f" (did you mean {nearest}?)" for nearest in get_close_matches(unknown, types, 1))
        raise ValueError(f"the key {prefix}{unknown} is unknown{hint}")
    for field in dataclasses.fields(kind):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"the key {prefix}{field.name} is missing")
    return kind(**{key: _build(types[key], item, prefix + key) for key, item in value.items() if key in types})


@cache
def _field_types(record: Any) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {field.name: hints[field.name] for field in dataclasses.fields(record)}


def _expected(what: str, value: object, place: str) -> ValueError:
    return ValueError(f"{place or 'the document'} should be {what}, not {value!r:.40}")


def compact_json(value: object, indent: str = "") -> str:
    """JSON with one line for whatever is short, and for each list of numbers or words."""
    line = json.dumps(value)
    inner = f"{indent}  "
    if len(indent) + len(line) > 100 and value:
        if isinstance(value, Mapping):
            entries = (f"{inner}{json.dumps(key)}: {compact_json(item, inner)}" for key, item in value.items())
            return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
        if isinstance(value, list | tuple) and isinstance(value[0], Mapping | list | tuple):
            return "[\n" + ",\n".join(inner + compact_json(item, inner) for item in value) + f"\n{indent}]"
    return line
