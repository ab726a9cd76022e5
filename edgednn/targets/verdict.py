"""Whether a compiled model fits its device and, if not, what would make it fit."""

import math
from dataclasses import dataclass, field

from firmware_sim.board.budget import itemise


@dataclass(frozen=True)
class Account:
    """One kind of memory, and what takes it."""

    name: str
    items: dict[str, int]
    # None where the user has not said how much there is.
    capacity: int | None

    @property
    def used(self) -> int:
        return sum(self.items.values())

    @property
    def shortfall(self) -> int:
        return 0 if self.capacity is None else max(self.used - self.capacity, 0)


@dataclass(frozen=True)
class FirmwareVerdict:
    name: str
    loads_format: bool
    fits: bool
    # Negative where it is short.
    spare_bytes: int
    # Whether its heap was measured in the firmware's image. Otherwise it is an estimate.
    published: bool

    @property
    def word(self) -> str:
        return "fits" if self.fits else "too large" if self.loads_format else "cannot load v4"


@dataclass(frozen=True)
class Fix:
    """A way to run the model. Without a firmware, the model itself has to change."""

    advice: str
    firmware: str | None = None
    # None keeps the firmware's default.
    python_heap: int | None = None
    from_flash: bool = False


@dataclass(frozen=True)
class Verdict:
    # None where there is nothing to judge against.
    fits: bool | None
    summary: str
    budget: tuple[Account, ...] = field(repr=False)
    # The cheapest first. Empty if it fits.
    fixes: tuple[Fix, ...] = ()
    firmware: str | None = None
    firmwares: tuple[FirmwareVerdict, ...] = field(default=(), repr=False)
    # Any one of the fixes is enough. Otherwise each mends one account.
    alternatives: bool = False

    @property
    def usable(self) -> bool:
        """Whether the file as it is can run on the device as it is, if need be by one of the fixes."""
        return self.fits is not False or any(fix.firmware and fix.firmware == self.firmware for fix in self.fixes)

    @property
    def loaders(self) -> list[str]:
        return [each.name for each in self.firmwares if each.loads_format]

    def __str__(self) -> str:
        short = [account for account in self.budget if account.shortfall]
        needs = (f"{account.name}: {itemise(account.items, account.capacity or 0)}" for account in short)
        return "\n  ".join((self.summary, *needs, *(fix.advice for fix in self.fixes)))


def percent(part: int, whole: int) -> str:
    return f"{min(math.ceil(100 * part / whole), 99)}%"
