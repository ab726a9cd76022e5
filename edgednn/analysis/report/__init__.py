"""`verify` and `inspect` as one HTML page, with no script and nothing to fetch."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from edgednn.analysis.inspection import Inspection, inspect
from edgednn.analysis.report.page import render
from edgednn.analysis.report.samples import Samples
from edgednn.analysis.verification import Verification, open_data, open_set, read_source, verify
from edgednn.data import Data
from edgednn.errors import EdgeDNNError
from edgednn.files import write_together
from edgednn.manifest import Target

__all__ = ["Report", "report"]


@dataclass(frozen=True)
class Report:
    path: Path
    verification: Verification
    inspection: Inspection


def report(
    model: str | os.PathLike[str],
    data: Data,
    output: str | os.PathLike[str] | None = None,
    *,
    target: Target | None = None,
    labels: Sequence[str] = (),
    split: str | None = None,
    native: bool = True,
    board: str | None = None,
    firmware: str | None = None,
    ram: int | None = None,
    flash: int | None = None,
) -> Report:
    """Write the page for a converted model; by default to NAME.html. `model` and `data` are as for `verify`."""
    source, described, models = open_set(Path(model), target, labels)
    path = _destination(Path(output or ""), described.name)
    first = next(iter(models.values()))
    assert first.manifest_path
    only = next(iter(models)) if len(models) == 1 else None
    inspection = inspect(first.manifest_path, target=only, board=board, firmware=firmware, ram=ram, flash=flash)
    dataset = open_data(data, first, split)
    verification = verify(model, dataset, target=target, labels=labels, native=native)
    samples = Samples.of(dataset, read_source(source, described.input).graph, first)
    exhibits = {file.target: samples.exhibit(models[file.target], file) for file in verification.files}
    write_together({path: render(verification, inspection, exhibits).encode(errors="xmlcharrefreplace")})
    return Report(path, verification, inspection)


def _destination(path: Path, name: str) -> Path:
    path = path / f"{name}.html" if path.is_dir() or not (path.suffix or path.exists()) else path
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise EdgeDNNError(f"{path} exists and is no web page, so it is left alone. Name a file that ends in .html.")
    return path
