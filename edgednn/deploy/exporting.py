"""`export`: C sources for TFLite Micro, or C that stands alone."""

from collections.abc import Sequence

from edgednn.data import Data
from edgednn.deploy.c_export.sources import Export, export_for_micro
from edgednn.deploy.standalone.export import StandaloneExport, export_standalone
from edgednn.errors import EdgeDNNError
from edgednn.inference.resolving import resolve
from edgednn.options import Labels, Options, PathName, as_path, typed
from edgednn.targets.micro import MICRO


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
    options, folder, name = Options.of(locals()), as_path(output_dir, "output_dir"), typed(str | None, name, "name")
    standalone = typed(bool, standalone, "standalone") or package is not None
    if standalone and runtime:
        raise EdgeDNNError("--runtime names a build of TFLite Micro, which stand-alone C does not use. Leave it out.")
    if options.anchors and not standalone:
        raise EdgeDNNError("Anchors are for the decoder of stand-alone C. Add --standalone, or leave them out.")
    found = resolve(model, MICRO.name)
    if standalone:
        return export_standalone(found, folder, name, options, data, package)
    return export_for_micro(found, folder, name, options, data)
