"""Writing a build's files without losing any of the user's."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from edgednn import manifest as manifests
from edgednn.errors import EdgeDNNError
from edgednn.files import write_together
from edgednn.manifest import CompiledFile, FileRef, Manifest, Target
from edgednn.pipeline.compilation import Checked
from edgednn.pipeline.options import Options
from edgednn.pipeline.preparation import Prepared

_SUFFIXES: dict[Target, str] = {"k210": ".kmodel", "tflite": ".tflite"}


def require_folder(folder: Path) -> None:
    """Other converters take a file's name here, and would not make a folder of it."""
    if folder.suffix.lower() in _SUFFIXES.values() and not folder.is_dir():
        raise EdgeDNNError(f"-o takes a folder, not a file like {folder}: the files in it are named after the model.")


def write_build(
    source: Path,
    folder: Path,
    prepared: Prepared,
    results: Sequence[Checked],
    refused: Sequence[Target],
    options: Options,
) -> tuple[Path, Manifest, list[str]]:
    """The manifest's path, the manifest, and notes on what else changed in the folder."""
    name = source.resolve().name if source.is_dir() else source.stem
    manifest_path = folder / f"{name}{manifests.SUFFIX}"
    earlier = _earlier(manifest_path)
    ours = {entry.file.path: entry for entry in (earlier.compiled if earlier else ())}
    ours = {file: entry for file, entry in ours.items() if entry.file.describes(folder / file)}

    contents, entries, notes = {}, [], []
    for result in results:
        path = folder / f"{name}{_SUFFIXES[result.target]}"
        if path.exists() and path.samefile(source):
            path = path.with_stem(f"{name}_int8")
        if path.is_file() and path.name not in ours and (content := path.read_bytes()) != result.compiled.data:
            backup = next(spare for n in count() if not (spare := Path(f"{path}.bak{n or ''}")).exists())
            contents[backup] = content
            notes.append(f"{path} was not written by edgednn, so it is kept as {backup.name}.")
        contents[path] = result.compiled.data
        file = FileRef.of(path, folder, result.compiled.data)
        device = (options.board, options.firmware) if result.target == "k210" else ()
        entries.append(CompiledFile(result.target, file, result.compiled.layout, *device))

    facts = name, FileRef.of(source, folder), prepared.input, prepared.outputs
    manifest = Manifest(*facts, (), prepared.labels, prepared.anchors)
    # A file for a target that was not asked for this time stays in the set, if it is still of the same model.
    same_model = earlier and replace(earlier, compiled=()) == manifest
    others = [entry for entry in ours.values() if entry.target not in {result.target for result in results}]
    kept = [entry for entry in others if same_model and entry.target not in refused]
    manifest = replace(manifest, compiled=tuple(sorted(entries + kept, key=lambda entry: entry.target)))
    write_together({**contents, manifest_path: manifest.to_bytes()})
    for entry in others:
        stale = folder / entry.file.path
        if entry not in kept and not stale.samefile(source):
            stale.unlink()
            notes.append(f"Removed {stale}, which was left from an earlier conversion.")
    return manifest_path, manifest, notes


def _earlier(manifest_path: Path) -> Manifest | None:
    with suppress(EdgeDNNError):
        return manifests.read(manifest_path)
    return None
