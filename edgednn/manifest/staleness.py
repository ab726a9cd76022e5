"""Refusing a set in which a file has changed since its manifest was written."""

import os
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.manifest.fingerprints import could_be_model, fingerprint
from edgednn.manifest.schema import CompiledFile, Manifest

_HINT = "Run edgednn convert again to write a matching set."


def read_compiled(path: Path, compiled: CompiledFile, manifest_path: Path) -> bytes:
    """The bytes of a compiled file, unless they are not those that the manifest was written for."""
    if not path.is_file():
        raise EdgeDNNError(f"{path}, which {manifest_path.name} lists, is missing. {_HINT}")
    data = path.read_bytes() if could_be_model(path) else b""
    if fingerprint(data) != compiled.file.sha256:
        raise EdgeDNNError(f"{path} has changed since {manifest_path.name} was written: the set is stale. {_HINT}")
    return data


def check_source(manifest: Manifest, source: Path) -> None:
    """Refuse a set whose source model has changed since. A set may travel without its source."""
    if source.exists() and not manifest.source.describes(source):
        raise EdgeDNNError(
            f"{os.path.normpath(source)} has changed since {manifest.name} was converted: the set is stale. "
            "Run edgednn convert again."
        )
