"""Parsing a manifest, and refusing one that makes no sense."""

import json
import math
from pathlib import Path

import numpy as np

from edgednn import limits
from edgednn.errors import EdgeDNNError
from edgednn.manifest.migration import from_version_1
from edgednn.manifest.schema import FORMAT_VERSION, Manifest
from edgednn.outputs.base import check_outputs
from edgednn.records import from_plain


def read(path: Path) -> Manifest:
    """Parse a manifest and check that it makes sense. The files that it names are not looked at."""
    hint = "Run edgednn convert again to write a new one."
    try:
        if path.stat().st_size > limits.TEXT_BYTES or not path.is_file():
            raise ValueError(f"it is not a file of at most {limits.TEXT_BYTES >> 20} MiB")
        document = json.loads(path.read_bytes())
        version = document.pop("format_version", None) if isinstance(document, dict) else None
        if not isinstance(version, int) or version < 1:
            raise ValueError("it has no format_version")
        if version == 1:
            _migrate(document)
        if version <= FORMAT_VERSION:
            manifest = from_plain(Manifest, document)
            _check(manifest)
            return manifest
    except OSError as error:
        raise EdgeDNNError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError, OverflowError, EdgeDNNError) as error:
        raise EdgeDNNError(f"{path} is damaged, or no edgednn manifest: {str(error).rstrip('.')}. {hint}") from error
    raise EdgeDNNError(
        f"{path} has format version {version}, and this edgednn reads up to {FORMAT_VERSION}. "
        "Upgrade edgednn, or convert the model again with this version."
    )


def _migrate(document: dict[str, object]) -> None:
    try:
        from_version_1(document)
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"a key is missing or of the wrong type ({error})") from error


def _check(manifest: Manifest) -> None:
    """What the types cannot say, so that no user of a manifest has to doubt it."""
    _require(bool(manifest.outputs and manifest.compiled), "it lists no output or no compiled file")
    _require("\0" not in manifest.source.path, "the source's path is not a path")
    _require(_is_file_name(manifest.name), f"the name {manifest.name!r} is not a plain file name")
    for shape in (manifest.input.shape, *(output.shape for output in manifest.outputs)):
        _check_shape(shape)
    for output in manifest.outputs:
        _require(output.log_softmax_axis in (None, *range(len(output.shape))), f"{output.name!r} has no such axis")
    check_outputs(manifest.outputs)
    for compiled in manifest.compiled:
        layout = compiled.layout
        _require(_is_file_name(compiled.file.path), f"{compiled.file.path!r} does not lie beside the manifest")
        # Only a kmodel may end in gates.
        spare = len(layout.outputs) - len(manifest.outputs)
        gated = spare > 0 and layout.format.startswith("kmodel")
        _require(gated or not spare, f"{compiled.file.path} has another number of outputs")
        for encoding in (layout.input, *layout.outputs, *(place.encoding for place in layout.layers)):
            _require(bool(encoding.scale and encoding.zero_point), "a scale or zero point is empty")
        _require(min(map(abs, layout.input.scale)) >= np.finfo(np.float32).tiny.item(), "the input's scale is 0")
        for place in layout.layers:
            _check_shape(place.shape)


def _check_shape(shape: tuple[int, ...]) -> None:
    _require(min(shape, default=0) > 0 and math.prod(shape) <= limits.TENSOR_ELEMENTS, f"{shape} is no usable shape")


def _is_file_name(name: str) -> bool:
    return name not in ("", ".", "..") and "\0" not in name and "/" not in name and Path(name).name == name


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
