"""Python values as C source text. Whatever users wrote stays data."""

import math
import re
import string
import unicodedata
from collections.abc import Callable, Iterable

import numpy as np

from firmware_sim.kernels import Array

# Without "?", which starts trigraphs, and "*", which ends comments.
_PLAIN = frozenset((string.ascii_letters + string.digits + " !#%&'()+,-./:;<=>[]^_{|}~").encode())
_BYTES = [f"0x{value:02x}," for value in range(256)]
_PER_LINE = 16


def identifier(name: str) -> str:
    """A lower-case prefix for C names. Accents are dropped; other letters become their code points, to stay apart."""
    letters = (char for char in unicodedata.normalize("NFKD", name.lower()) if not unicodedata.combining(char))
    spelled = "".join(f"_u{ord(char):x}_" if char.isalnum() and not char.isascii() else char for char in letters)
    word = "_".join(re.findall("[a-z0-9]+", spelled.lower()))
    return word if word[:1].isalpha() else f"model_{word}".rstrip("_")


def text(value: str) -> str:
    """A UTF-8 string literal. An octal escape ends after three digits, where a hexadecimal one would run on."""
    return '"' + "".join(chr(b) if b in _PLAIN else f"\\{b:03o}" for b in value.encode(errors="replace")) + '"'


def real(value: float) -> str:
    """The shortest literal that gives the same float32."""
    return f"{np.float32(value)!s}f"


def type_name(dtype: np.dtype[np.generic]) -> str:
    return {"f": "float", "b": "uint8_t"}.get(dtype.kind, f"{dtype.name}_t")


def numbers(values: Array) -> str:
    """The inside of an array's braces."""
    return _lines(f"{real(value) if values.dtype.kind == 'f' else value}," for value in values.ravel().tolist())


def octets(data: bytes) -> str:
    return _lines(map(_BYTES.__getitem__, data))


def _lines(entries: Iterable[str]) -> str:
    items = list(entries)
    return "\n".join("    " + " ".join(items[start : start + _PER_LINE]) for start in range(0, len(items), _PER_LINE))


# For the templates.
FILTERS: dict[str, Callable[..., object]] = {
    "text": text,
    "real": real,
    "type": type_name,
    "numbers": numbers,
    "octets": octets,
    "product": math.prod,
    "limits": np.iinfo,
}
