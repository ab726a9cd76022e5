"""What a model file cannot say about itself, stored beside it as NAME.edgednn.json."""

from edgednn.manifest.finding import beside, locate
from edgednn.manifest.fingerprints import FileRef
from edgednn.manifest.preprocessing import Fit, Preprocessing
from edgednn.manifest.reading import read
from edgednn.manifest.schema import (
    FORMAT_VERSION,
    SUFFIX,
    CompiledFile,
    Encoding,
    InputKind,
    InputSpec,
    LayerPlace,
    Layout,
    Manifest,
    OutputKind,
    OutputSpec,
    Target,
)
from edgednn.manifest.staleness import check_compiled, check_source, read_compiled

__all__ = [
    "FORMAT_VERSION",
    "SUFFIX",
    "CompiledFile",
    "Encoding",
    "FileRef",
    "Fit",
    "InputKind",
    "InputSpec",
    "LayerPlace",
    "Layout",
    "Manifest",
    "OutputKind",
    "OutputSpec",
    "Preprocessing",
    "Target",
    "beside",
    "check_compiled",
    "check_source",
    "locate",
    "read",
    "read_compiled",
]
