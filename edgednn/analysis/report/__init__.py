"""`verify` and `inspect` as one HTML page, with no script and nothing to fetch."""

from dataclasses import dataclass, field
from pathlib import Path

from edgednn.analysis.inspection import Inspection, inspect_resolved
from edgednn.analysis.report.page import render
from edgednn.analysis.report.samples import exhibits, spectrograms
from edgednn.analysis.verification import Comparison, Verification
from edgednn.data import Data
from edgednn.errors import EdgeDNNError
from edgednn.files import write_keeping
from edgednn.options import Labels, Options, PathName, as_path


@dataclass(frozen=True)
class Report:
    path: Path
    verification: Verification = field(repr=False)
    inspection: Inspection = field(repr=False)
    # On a page of the user's that was kept as a backup.
    notes: tuple[str, ...] = ()

    def _repr_html_(self) -> str:
        return render("summary", self.verification, self.inspection, path=self.path)


def report(
    model: PathName | None,
    data: Data,
    output: PathName | None = None,
    *,
    target: str | None = None,
    labels: Labels = (),
    split: str | None = None,
    native: bool = True,
    board: str | None = None,
    firmware: str | None = None,
    runtime: str | None = None,
    ram: int | None = None,
    flash: int | None = None,
) -> Report:
    """Write the page for a converted model; by default to NAME.html. `model` and `data` are as for `verify`."""
    options = Options.of(locals())
    comparison = Comparison(model, data, split, options)
    path = _destination(as_path(output or "", "output"), comparison.found.name)
    inspection, verification = inspect_resolved(comparison.found, options), comparison.run(native)
    page = render(
        "page",
        verification,
        inspection,
        exhibits=exhibits(comparison, verification),
        spectrograms=spectrograms(comparison),
    )
    notes = write_keeping({path: page.encode(errors="xmlcharrefreplace")})
    return Report(path, verification, inspection, tuple(notes))


def _destination(path: Path, name: str) -> Path:
    path = path / f"{name}.html" if path.is_dir() or not (path.suffix or path.exists()) else path
    if path.exists() and path.suffix.lower() not in (".html", ".htm"):
        raise EdgeDNNError(f"{path} exists and is no web page, so it is left alone. Name a file that ends in .html.")
    return path
