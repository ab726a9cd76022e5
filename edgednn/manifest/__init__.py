"""What a model file cannot say about itself, stored beside it as NAME.edgednn.json."""

from edgednn.manifest.fingerprints import FileRef
from edgednn.manifest.reading import read
from edgednn.manifest.schema import FORMAT_VERSION, SUFFIX, CompiledFile, Encoding, LayerPlace, Layout, Manifest

__all__ = [
    "FORMAT_VERSION",
    "SUFFIX",
    "CompiledFile",
    "Encoding",
    "FileRef",
    "LayerPlace",
    "Layout",
    "Manifest",
    "read",
]
