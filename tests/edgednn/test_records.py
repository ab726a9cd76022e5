from dataclasses import dataclass
from typing import Literal

import pytest

from edgednn.records import from_plain


@dataclass
class Image:
    channels: Literal[1, 3]


@pytest.mark.parametrize("lookalike", [True, 3.0, "3"])
def test_a_choice_among_whole_numbers_takes_nothing_else(lookalike):
    assert from_plain(Image, {"channels": 3}) == Image(3)
    with pytest.raises(ValueError, match="channels should be one of 1, 3"):
        from_plain(Image, {"channels": lookalike})
