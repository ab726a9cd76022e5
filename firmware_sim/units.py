"""Sizes as every message shows them."""


def byte_size(count: float) -> str:
    """In KiB up to far beyond a K210's memory, so that the figures of one budget can be compared."""
    if abs(count) < 2**10:
        return f"{count:.0f} B"
    return f"{count / 2**10:,.1f} KiB" if abs(count) < 2**24 else f"{count / 2**20:,.1f} MiB"
