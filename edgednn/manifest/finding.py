"""Finding the manifest that belongs to whatever a user names."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from edgednn.errors import EdgeDNNError
from edgednn.manifest.fingerprints import fingerprint
from edgednn.manifest.reading import read
from edgednn.manifest.schema import SUFFIX, CompiledFile, Manifest


def locate(model: Path | None = None) -> Path:
    """The manifest that a command's MODEL stands for.

    MODEL is a manifest, a compiled file beside one, a folder with just one (by default the current folder), or a
    source model whose manifest is in the current folder or beside it.
    """
    model = model or Path()
    if not model.exists():
        raise EdgeDNNError(f"{model} does not exist.")
    if model.suffix.lower() == ".json":
        return model
    if listed := beside(model):
        return listed[0]
    if not model.is_dir() or (model / "saved_model.pb").exists():
        if found := _made_from(model):
            return found
        raise EdgeDNNError(
            f"No manifest (*{SUFFIX}) for {model} lies beside it or in the current folder. "
            "Name the manifest that edgednn convert wrote, or convert the source model first."
        )
    candidates = _manifests_in(model)
    where = "the current folder" if model == Path() else str(model)
    if not candidates:
        raise EdgeDNNError(f"There is no converted model in {where}. Name one, or first run: edgednn convert MODEL")
    if len(candidates) > 1:
        raise EdgeDNNError("\n  ".join((f"There are several models in {where}. Name one:", *map(str, candidates))))
    return candidates[0]


def beside(model: Path, packed: bytes | None = None) -> tuple[Path, Manifest, CompiledFile] | None:
    """The manifest in a compiled file's folder that lists it, and its entry there.

    The file is known by its name or, after a renaming, by its content. A package is known by the model `packed` in it.
    """
    if not model.is_file():
        return None
    others = []
    for path, manifest in _readable_manifests(model.parent, model.stem):
        for compiled in manifest.compiled:
            if compiled.file.path == model.name:
                return path, manifest, compiled
            others.append((path, manifest, compiled))
    digest = fingerprint(packed or model) if others else None
    return next((entry for entry in others if entry[2].file.sha256 == digest), None)


def _manifests_in(folder: Path) -> list[Path]:
    # macOS leaves a "._" twin of every file on a memory card.
    return sorted(path for path in folder.glob(f"*{SUFFIX}") if not path.name.startswith("._"))


def _readable_manifests(folder: Path, name: str) -> Iterator[tuple[Path, Manifest]]:
    """The manifest called `name` comes first, and damage to it is an error. Damaged strangers are passed over."""
    own = folder / f"{name}{SUFFIX}"
    if own.is_file():
        yield own, read(own)
    for path in _manifests_in(folder):
        if path != own:
            with suppress(EdgeDNNError):
                yield path, read(path)


def _made_from(source: Path) -> Path | None:
    for folder in (Path(), source.parent):
        for path, manifest in _readable_manifests(folder, source.stem):
            recorded = (folder / manifest.source.path).resolve()
            if recorded == source.resolve() or (source.is_file() and manifest.source.describes(source)):
                return path
    return None
