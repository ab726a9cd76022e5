"""Finding the compiled file that a user means, and refusing a stale one."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import firmware_sim
from edgednn import manifest
from edgednn.errors import EdgeDNNError, naming
from edgednn.inference.answers import anchor_pairs, class_count
from edgednn.inference.model import CompiledModel
from edgednn.manifest import CompiledFile, Manifest, Target
from firmware_sim.formats import files
from firmware_sim.model import Model

_SOURCE_SUFFIXES = (".h5", ".hdf5", ".keras", ".onnx", ".pb")


def load(
    path: str | os.PathLike[str] | None = None,
    target: Target | None = None,
    labels: Sequence[str] = (),
    anchors: Sequence[float] = (),
) -> CompiledModel:
    """Load a manifest, .kmodel, .tflite or .kfpkg; by default the one manifest in the current folder.

    A manifest runs its kmodel unless `target` says otherwise. `labels` and `anchors` replace the manifest's, or
    supply them for someone else's file; anchors make the model a YOLOv2 detector.
    """
    place = Path(path or "")
    if place.is_file() and place.suffix.lower() not in (".json", *_SOURCE_SUFFIXES):
        model = _load_compiled(place)
        if target and not _is_for(model.firmware, target):
            raise EdgeDNNError(
                f"{place} is a {model.firmware.format} file. Leave out the target, or name the manifest."
            )
    else:
        manifest_path = manifest.locate(place)
        described = manifest.read(manifest_path)
        manifest.check_source(described, manifest_path.parent / described.source.path)
        model = load_listed(manifest_path, described, described.compiled_for(target))
    if len(anchors):
        head, *others = model.outputs
        model = replace(model, outputs=(replace(head, kind="yolo2"), *others), anchors=anchor_pairs(anchors))
    return with_labels(model, labels)


def load_listed(manifest_path: Path, described: Manifest, compiled: CompiledFile) -> CompiledModel:
    """One of a manifest's files."""
    path = manifest_path.parent / compiled.file.path
    return _described(path, manifest.read_compiled(path, compiled, manifest_path), manifest_path, described, compiled)


def _load_compiled(path: Path) -> CompiledModel:
    with naming("load", path):
        data = files.read(path)
        unpacked = bytes(files.find_kmodel(data)[1]) if path.suffix.lower() == ".kfpkg" else None
        if (listed := manifest.beside(path, unpacked)) is None:
            from edgednn.inference.bare import describe

            return replace(describe(firmware_sim.load(data), data), path=path)
    manifest_path, described, compiled = listed
    manifest.check_source(described, manifest_path.parent / described.source.path)
    if not unpacked:
        manifest.check_compiled(data, path, compiled, manifest_path)
    return _described(path, unpacked or data, manifest_path, described, compiled)


def _described(path: Path, data: bytes, origin: Path, described: Manifest, compiled: CompiledFile) -> CompiledModel:
    with naming("load", path):
        firmware = firmware_sim.load(data)
    if not _is_for(firmware, compiled.target):
        raise EdgeDNNError(f"{origin} lists a {firmware.format} for {compiled.target}. Run edgednn convert again.")
    return CompiledModel(
        firmware, described.input, described.outputs, compiled.layout, described.labels, described.anchors, path, origin
    )


def _is_for(firmware: Model, target: Target) -> bool:
    return (target == "tflite") == (firmware.format == "tflite")


def with_labels(model: CompiledModel, labels: Sequence[str]) -> CompiledModel:
    if not labels:
        return model
    counts = [class_count(model, output) for output in model.outputs]
    if len(labels) not in counts:
        has = f"has {' or '.join(str(count) for count in counts if count)} classes" if any(counts) else "has no classes"
        hint = "Give one name for each class." if any(counts) else "A detector needs its anchors too."
        raise EdgeDNNError(f"There are {len(labels)} labels, but {model.path} {has}. {hint}")
    return replace(model, labels=tuple(labels))
