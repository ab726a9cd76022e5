"""Finding the manifest that belongs to whatever a user names."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.manifest.fingerprints import fingerprint
from edgednn.manifest.reading import read
from edgednn.manifest.schema import SUFFIX, CompiledFile, Manifest


def only_one_in(folder: Path) -> Path:
    candidates = manifests_in(folder)
    where = "the current folder" if folder == Path() else str(folder)
    if not candidates:
        raise EdgeDNNError(f"There is no converted model in {where}. Name one, or first run: edgednn convert MODEL")
    if len(candidates) > 1:
        raise EdgeDNNError("\n  ".join((f"There are several models in {where}. Name one:", *map(str, candidates))))
    return candidates[0]


def beside(model: Path, packed: bytes | None = None) -> tuple[Path, Manifest, CompiledFile] | None:
    """The manifest in a compiled file's folder that lists it, and its entry there.

    The file is known by its name or, after a renaming, by its content. A package is known by the model `packed` in it.
    """
    others = []
    for path, manifest in _readable_manifests(model.parent, model.stem):
        for compiled in manifest.compiled:
            if compiled.file.path == model.name:
                return path, manifest, compiled
            others.append((path, manifest, compiled))
    digest = fingerprint(packed or model) if others else None
    return next((entry for entry in others if entry[2].file.sha256 == digest), None)


def manifests_in(folder: Path) -> list[Path]:
    # macOS leaves a "._" twin of every file on a memory card.
    return sorted(path for path in folder.glob(f"*{SUFFIX}") if not path.name.startswith("._"))


def _readable_manifests(folder: Path, name: str) -> Iterator[tuple[Path, Manifest]]:
    """The manifest called `name` comes first, and damage to it is an error. Damaged strangers are passed over."""
    own = folder / f"{name}{SUFFIX}"
    if own.is_file():
        yield own, read(own)
    for path in manifests_in(folder):
        if path != own:
            with suppress(EdgeDNNError):
                yield path, read(path)


def made_from(source: Path) -> tuple[Path, Manifest] | None:
    """The manifest of a source model, in the current folder or beside it."""
    for folder in (Path(), source.parent):
        for path, manifest in _readable_manifests(folder, source.stem):
            recorded = (folder / manifest.source.path).resolve()
            if recorded == source.resolve() or (source.is_file() and manifest.source.describes(source)):
                return path, manifest
    return None
