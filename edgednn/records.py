"""Frozen dataclasses to and from the plain values of JSON and TOML."""

import dataclasses
import json
import math
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")

_WORDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_field_types = cache(get_type_hints)


def from_plain(record: type[Record], document: object) -> Record:
    """Build `record` strictly by its annotations. A ValueError names the first key that is wrong."""
    return cast(Record, _build(record, document, ""))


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
        return tuple(_build(arguments[0 if any_length else i], item, f"{place}[{i}]") for i, item in enumerate(value))
    return _build_record(kind, value, place)


def _build_record(kind: Any, value: Any, place: str) -> Any:
    if not isinstance(value, dict):
        raise _expected("a table of keys and values", value, place)
    types, prefix = _field_types(kind), f"{place}." if place else ""
    if unknown := next((key for key in value if key not in types), None):
        from difflib import get_close_matches

        hint = "".join(f" (did you mean {nearest}?)" for nearest in get_close_matches(unknown, types, 1))
        raise ValueError(f"the key {prefix}{unknown} is unknown{hint}")
    for field in dataclasses.fields(kind):
        if field.name not in value and field.default is field.default_factory is dataclasses.MISSING:
            raise ValueError(f"the key {prefix}{field.name} is missing")
    return kind(**{key: _build(types[key], item, prefix + key) for key, item in value.items() if key in types})


def _expected(what: str, value: object, place: str) -> ValueError:
    return ValueError(f"{place or 'the document'} should be {what}, not {value!r:.40}")


def compact_json(value: object, indent: str = "") -> str:
    """JSON with one line for whatever is short, and for each list of numbers or words."""
    # NumPy's scalars and arrays all have `tolist`.
    line = json.dumps(value, default=lambda array: array.tolist())
    inner = f"{indent}  "
    if len(indent) + len(line) > 100 and value:
        if isinstance(value, Mapping):
            entries = (f"{inner}{json.dumps(key)}: {compact_json(item, inner)}" for key, item in value.items())
            return "{\n" + ",\n".join(entries) + f"\n{indent}}}"
        if isinstance(value, list | tuple) and isinstance(value[0], Mapping | list | tuple):
            return "[\n" + ",\n".join(inner + compact_json(item, inner) for item in value) + f"\n{indent}]"
    return line
