"""Writing a build's files without losing any of the user's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.files import write_keeping
from edgednn.manifest import SUFFIX, CompiledFile, FileRef, Manifest, read
from edgednn.options import Options
from edgednn.pipeline.compilation import Candidate
from edgednn.pipeline.preparation import Prepared
from edgednn.pipeline.reconversion import has_edited_labels, labels_fingerprint, require_same_order, with_earlier_labels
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

    labels, notes = prepared.labels, []
    found = source.earlier.found_labels if source.earlier and not options.labels else labels_fingerprint(labels)
    manifest = Manifest(
        source.name, origin, prepared.input, prepared.outputs, (), labels, prepared.source.part, found_labels=found
    )
    if earlier and not options.force:
        require_same_order(earlier, manifest, manifest_path)
    if earlier and not options.labels and (kept := with_earlier_labels(earlier, manifest)):
        manifest = kept
        notes.append(f"The labels are those that {manifest_path} had. --labels replaces them.")
    if earlier and (earlier.labels == manifest.labels or not has_edited_labels(earlier)):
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
