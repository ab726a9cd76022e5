"""`export`: C sources for TFLite Micro, or C that stands alone."""

from edgednn.deploy import c_export
from edgednn.deploy.c_export import Export
from edgednn.deploy.standalone import StandaloneExport, export_standalone
from edgednn.options import Labels, PathName, typed

__all__ = ["Export", "StandaloneExport", "export"]


def export(
    model: PathName | None = None,
    output_dir: PathName = ".",
    name: str | None = None,
    labels: Labels = (),
    *,
    standalone: bool = False,
) -> Export | StandaloneExport:
    """`model` is a Build, a manifest or anyone's int8 .tflite; by default the one manifest in the current folder."""
    if typed(bool, standalone, "standalone"):
        return export_standalone(model, output_dir, name, labels)
    return c_export.export(model, output_dir, name, labels)
