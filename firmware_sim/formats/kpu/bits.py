"""Bit fields, stated as annotations of a record."""

from inspect import get_annotations
from typing import Any, NamedTuple

import numpy as np

from firmware_sim.errors import FirmwareError


class Bits(NamedTuple):
    """Where a field lies among 64-bit words."""

    word: int
    bit: int
    width: int
    signed: bool = False

    def extract(self, word: Any) -> Any:
        value = (word >> self.bit) & ((1 << self.width) - 1)
        return value - (value >> (self.width - 1) << self.width) if self.signed else value

    def place(self, name: str, value: Any) -> Any:
        field = (value & ((1 << self.width) - 1)) << self.bit
        if np.any(self.extract(field) != value):
            raise FirmwareError(f"{name} = {value} does not fit the KPU's {self.width}-bit field")
        return field


def bit_fields(record: type) -> dict[str, Bits]:
    annotations = get_annotations(record).items()
    return {name: kind.__metadata__[0] for name, kind in annotations if hasattr(kind, "__metadata__")}
