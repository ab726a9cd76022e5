"""Filling the page's template. Everything that passes through is escaped, so names and labels stay text."""

import math
from collections.abc import Mapping
from pathlib import Path

import jinja2

from edgednn.analysis import figures
from edgednn.analysis.inspection import Inspection
from edgednn.analysis.report import charts
from edgednn.analysis.report.samples import Exhibit
from edgednn.analysis.verification import Verification
from edgednn.manifest import Target


def render(verification: Verification, inspection: Inspection, exhibits: Mapping[Target, Exhibit]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        short=figures.count,
        kib=figures.kibibytes,
        dimensions=figures.dimensions,
        time_range=figures.time_range,
        decibels=lambda sqnr: "exact" if sqnr == math.inf else f"{sqnr:.1f} dB",
        percent=lambda share: f"{min(max(share, 0), 100):.2f}%",
        spec=format,
    )
    inspected = {file.target: file for file in inspection.files}
    files = [(inspected[result.target], result, exhibits[result.target]) for result in verification.files]
    return environment.get_template("page.html.jinja").render(
        verification=verification, model=inspection, files=files, charts=charts, names=figures.TARGET_NAMES, zip=zip
    )
