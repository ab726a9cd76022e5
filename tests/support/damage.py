"""Seeded damage to files, for testing that every parser ends in a result or an explained error.

`damage` changes bytes. `mutate` changes one value of a parsed file, which gets past the checks on its framing.
"""

import dataclasses
import math
import random
from contextlib import suppress

import numpy as np

from edgednn.errors import EdgeDNNError

SPLICES = (b"", b"0", b"-1", b"1e999", b"null", b"nan", b'"', b",", b";", b"\n", b"[]", b"\0", b"\xff", b"9" * 30)
WHOLE_NUMBERS = (0, 1, 2, 3, 7, 64, 255, 1000, 2**16, 2**24, 2**31 - 1, 2**31, 2**32 - 1, 10**12, -1, -2)
FLOATS = (0.0, -1.0, 0.5, 1e-45, 1e-30, 1e-8, 1e8, 1e30, 3e38, -3e38, math.inf, math.nan)
STRANGERS = (None, 0, 1.5, True, "", "\0", "\ud800", "../x", [], [0], [[1, 2]], [2, 2, 2], {}, {"config": 1})


def damage(content, rng):
    """Splices suit text, and aligned words the sizes and offsets of binary files, which gather near the start."""
    data = bytearray(content)
    for _ in range(rng.choice((1, 1, 2, 5))):
        start = rng.randrange(min(len(data), rng.choice((256, math.inf, math.inf))) or 1)
        match rng.choice(("word", "word", "bit", "splice", "insertion")):
            case "word":
                data[start & -4 : (start & -4) + 4] = (rng.choice(WHOLE_NUMBERS) % 2**32).to_bytes(4, "little")
            case "bit" if data:
                data[start] ^= 1 << rng.randrange(8)
            case kind:
                splice = rng.choice(SPLICES)
                data[start : start + (len(splice) if kind == "splice" else rng.choice((0, 1, 8)))] = splice
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.05 else data)


def damaged(content, count):
    rng = random.Random(0)
    return (damage(content, rng) for _ in range(count))


def survivors(path, read, count=300):
    """How many damaged copies of the file `read` accepts. Any error but an explained one fails the test."""
    accepted = 0
    for content in damaged(path.read_bytes(), count):
        path.write_bytes(content)
        with suppress(EdgeDNNError):
            read()
            accepted += 1
    return accepted


def mutate(document, rng):
    """A copy of nested dictionaries, sequences and dataclasses, with one part changed, repeated or left out."""
    parts = list(_parts(document, ()))
    path, value = rng.choice(parts[1:])
    # What the file has under the same key elsewhere is plausible here, and so gets further than nonsense.
    relatives = [other for place, other in parts[1:] if place[-1] == path[-1] and type(other) is type(value)]
    return _replaced(document, path, rng.choice(relatives) if rng.random() < 0.2 else _changed(value, rng))


def _children(value):
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value) if field.init}
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    return value if isinstance(value, dict) else {}


def _parts(value, path):
    yield path, value
    for key, child in _children(value).items():
        # Most of a Keras config is about how training began.
        if not str(key).endswith(("izer", "constraint")):
            yield from _parts(child, (*path, key))


def _replaced(value, path, new):
    if not path:
        return new
    children = _children(value)
    children = {**children, path[0]: _replaced(children[path[0]], path[1:], new)}
    if dataclasses.is_dataclass(value):
        return type(value)(**children)
    return children if isinstance(value, dict) else getattr(value, "_make", type(value))(children.values())


def _changed(value, rng):
    if rng.random() > 0.15:
        match value:
            case bool():
                return not value
            case int():
                return rng.choice((value - 1, value + 1, value * 2, value * 100, rng.choice(WHOLE_NUMBERS)))
            case float():
                return rng.choice(FLOATS)
            case np.ndarray() if value.size:
                changed, number = value.copy(), rng.choice(FLOATS if value.dtype.kind == "f" else WHOLE_NUMBERS)
                changed.flat[rng.choice((slice(None), rng.randrange(value.size)))] = np.array(number).astype(
                    value.dtype
                )
                return changed
            case dict() if value:
                dropped = rng.choice(list(value))
                return {key: item for key, item in value.items() if key != dropped}
            case list() | tuple() if value:
                at = rng.randrange(len(value))
                return value[:at] + value[at : at + 1] * rng.choice((0, 2)) + value[at + 1 :]
    return rng.choice(STRANGERS)
