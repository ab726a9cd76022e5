"""`export`: C sources for TFLite Micro, or C that stands alone."""

from collections.abc import Sequence

from edgednn.data import Data
from edgednn.deploy import c_export
from edgednn.deploy.c_export import Export
from edgednn.deploy.standalone import StandaloneExport, export_standalone
from edgednn.errors import EdgeDNNError
from edgednn.options import Labels, PathName, typed

__all__ = ["Export", "StandaloneExport", "export"]


def export(
    model: PathName | None = None,
    output_dir: PathName = ".",
    name: str | None = None,
    labels: Labels = (),
    *,
    standalone: bool = False,
    package: str | None = None,
    anchors: Sequence[float] = (),
    runtime: str | None = None,
    data: Data | None = None,
) -> Export | StandaloneExport:
    """`model` is a Build, a manifest or anyone's int8 .tflite; by default the one manifest in the current folder.

    `data` gives the self-test real samples, which then stand in the sources.
    """
    if typed(bool, standalone, "standalone") or package is not None:
        if runtime:
            raise EdgeDNNError(
                "--runtime names a build of TFLite Micro, which stand-alone C does not use. Leave it out."
            )
        return export_standalone(model, output_dir, name, labels, anchors=anchors, package=package, data=data)
    if anchors is not None and len(anchors):
        raise EdgeDNNError("Anchors are for the decoder of stand-alone C. Add --standalone, or leave them out.")
    return c_export.export(model, output_dir, name, labels, runtime=runtime, data=data)
