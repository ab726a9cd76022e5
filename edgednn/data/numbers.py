"""Numbers as spreadsheets and people write them."""

import re
from typing import Literal

DecimalMark = Literal[".", ","]

_PLAIN = str.maketrans({"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " "})
_SPELLINGS = {
    mark: re.compile(rf"[-+]?(?:(?:\d+|[1-9]\d?\d?(?:[{groups}]\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][-+]?\d+)?")
    for mark, groups in ((".", ", '\N{RIGHT SINGLE QUOTATION MARK}"), (",", ". '\N{RIGHT SINGLE QUOTATION MARK}"))
}
_TRUTHS = {"true": 1.0, "false": 0.0}


def parse_number(text: str, mark: DecimalMark) -> float | None:
    """The value of `text` if `mark` sets off its decimals; the other mark may then group its thousands."""
    text = text.strip().translate(_PLAIN)
    if not _SPELLINGS[mark].fullmatch(text):
        return _TRUTHS.get(text.lower())
    return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(",", "."))


def is_number(text: str) -> bool:
    return parse_number(text, ".") is not None or parse_number(text, ",") is not None
