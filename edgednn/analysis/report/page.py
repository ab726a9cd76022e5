"""Filling the page's templates. Everything that passes through is escaped, so names and labels stay text."""

from collections.abc import Callable
from pathlib import Path

from edgednn import templates
from edgednn.analysis import figures
from edgednn.analysis.inspection import Inspection
from edgednn.analysis.report import charts
from edgednn.analysis.verification import Verification
from firmware_sim.units import byte_size

_FILTERS: dict[str, Callable[..., object]] = {
    "short": figures.count,
    "bytes": byte_size,
    "dimensions": figures.dimensions,
    "time_range": figures.time_range,
    "decibels": figures.decibels,
    "percent": lambda share: f"{min(max(share, 0), 100):.2f}%",
    "spec": format,
}


def render(name: str, verification: Verification, inspection: Inspection, **values: object) -> str:
    files = list(zip(inspection.files, verification.files, strict=True))
    values |= {"verification": verification, "model": inspection, "files": files, "charts": charts, "zip": zip}
    return templates.render(Path(__file__).with_name(f"{name}.html.jinja"), _FILTERS, **values)
