"""Writing a build's files without losing any of the user's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgednn.data.text import some_of
from edgednn.errors import EdgeDNNError
from edgednn.files import write_keeping
from edgednn.manifest import SUFFIX, CompiledFile, FileRef, Manifest, read
from edgednn.manifest.fingerprints import fingerprint
from edgednn.options import Options
from edgednn.outputs.base import with_labels
from edgednn.pipeline.compilation import Candidate
from edgednn.pipeline.preparation import Prepared
from edgednn.pipeline.source_file import SourceFile
from edgednn.targets import TARGETS


def require_folder(folder: Path) -> None:
    """Other converters take a file's name here, and would not make a folder of it."""
    if any(folder.suffix.lower() == target.suffix for target in TARGETS.chosen()) and not folder.is_dir():
        raise EdgeDNNError(f"-o takes a folder, not a file like {folder}: the files in it are named after the model.")


def write_build(
    source: SourceFile,
    folder: Path,
    prepared: Prepared,
    candidates: Sequence[Candidate],
    refused: Sequence[str],
    options: Options,
) -> tuple[Path, Manifest, list[str]]:
    """The manifest's path, the manifest, and notes on what else changed in the folder."""
    manifest_path, earlier = folder / f"{source.name}{SUFFIX}", None
    with suppress(EdgeDNNError):
        earlier = read(manifest_path)
    intact = [
        entry for entry in (earlier.compiled if earlier else ()) if entry.file.describes(folder / entry.file.path)
    ]
    ours = [folder / entry.file.path for entry in intact]
    if earlier and source.temporary and earlier.source.describes(folder / source.path.name):
        ours.append(folder / source.path.name)
    contents = {}

    def add(path: Path, content: bytes) -> FileRef:
        contents[path] = content
        return FileRef.of(path, folder, content)

    # A model from memory is kept beside its files, for `verify` and `report`.
    origin = (
        add(folder / source.path.name, source.path.read_bytes())
        if source.temporary
        else FileRef.of(source.path, folder)
    )
    entries = {}
    for candidate in candidates:
        target, path = candidate.target, folder / f"{source.name}{candidate.target.suffix}"
        if path.exists() and path.samefile(source.path):
            path = path.with_stem(f"{source.name}_int8")
        device = {name: getattr(options, name) for name in ("board", "firmware") if name in target.device_options}
        entries[target.name] = CompiledFile(
            target.name, add(path, candidate.compiled.data), candidate.compiled.layout, **device
        )

    manifest = Manifest(
        source.name, origin, prepared.input, prepared.outputs, (), prepared.labels, prepared.source.part
    )
    found = source.earlier.found_labels if source.earlier and not options.labels else _fingerprint(manifest.labels)
    manifest, notes = replace(manifest, found_labels=found), []
    if earlier and not options.force:
        _require_same_order(earlier, manifest, manifest_path)
    if earlier and not options.labels and _keeps_labels(earlier, manifest):
        # Labels that nobody edited must not look edited to the next conversion.
        if earlier.found_labels == _fingerprint(earlier.labels):
            found = earlier.found_labels
        manifest = replace(manifest, labels=earlier.labels, found_labels=found)
        notes.append(f"The labels are those that {manifest_path} had. --labels replaces them.")
    if earlier and (earlier.labels == manifest.labels or earlier.found_labels == _fingerprint(earlier.labels)):
        ours.append(manifest_path)
    # A file for a target that was not asked for this time stays in the set, if it is still of the same model.
    same_model = (
        earlier
        and replace(manifest, labels=earlier.labels, found_labels=earlier.found_labels, compiled=earlier.compiled)
        == earlier
    )
    others = [entry for entry in intact if entry.target not in entries]
    entries |= {entry.target: entry for entry in others if same_model and entry.target not in refused}
    manifest = replace(manifest, compiled=tuple(entries[name] for name in TARGETS.rows if name in entries))
    notes += write_keeping({**contents, manifest_path: manifest.to_bytes()}, ours)
    for entry in others:
        stale = folder / entry.file.path
        if entry.target not in entries and not stale.samefile(source.path):
            stale.unlink()
            notes.append(f"Removed {stale}, which was left from an earlier conversion.")
    return manifest_path, manifest, notes


def _require_same_order(earlier: Manifest, new: Manifest, path: Path) -> None:
    """One model takes its features in one order, so one of two tables that differ in it is wrong."""
    before, now = (each.input.columns.features if each.input.columns else () for each in (earlier, new))
    if earlier.source.sha256 == new.source.sha256 and before != now and sorted(before) == sorted(now):
        raise EdgeDNNError(
            f"{path} has this model's features in the order {some_of(before, 20)}, but the table has "
            f"{some_of(now, 20)}. To keep the first, convert {path} in place of the model. "
            "If the table's order is the one of training, add --force."
        )


def _fingerprint(labels: Sequence[str]) -> str:
    return fingerprint(ascii(tuple(labels)).encode())[:16]


def _keeps_labels(earlier: Manifest, new: Manifest) -> bool:
    """Edited labels stay while they stand for the same classes, and any others while the model is the same."""
    count = len(earlier.labels)
    if earlier.labels == new.labels or all(each.classes != count for each in with_labels(new.outputs, earlier.labels)):
        return False
    same_source = earlier.source.sha256 == new.source.sha256
    if earlier.found_labels == _fingerprint(earlier.labels):
        return same_source and not new.labels
    # The data has shown that order to be wrong.
    reordered = sorted(earlier.labels) == sorted(new.labels) and earlier.found_labels != new.found_labels
    return not reordered and (same_source or earlier.found_labels == new.found_labels)
