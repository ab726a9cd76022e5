"""Which model does the user mean? Every command asks here, and a stale set is refused here."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from edgednn.errors import EdgeDNNError, naming
from edgednn.inference.model import CompiledModel
from edgednn.manifest import SUFFIX, CompiledFile, Manifest, finding, read
from edgednn.manifest.staleness import check_source, read_compiled
from edgednn.options import Options, PathName, as_path
from edgednn.targets import TARGETS
from edgednn.targets.base import Target
from firmware_sim.formats import files

if TYPE_CHECKING:
    from edgednn.readers import Source

_SOURCE_SUFFIXES = (".h5", ".hdf5", ".keras", ".onnx", ".pb")


@dataclass(frozen=True, eq=False)
class ModelFile:
    target: Target
    path: Path
    # The model itself, also where the file is a package.
    data: bytes
    # None for someone else's file.
    entry: CompiledFile | None = None

    def on_its_device(self, options: Options) -> Options:
        """What the user names now, or else named to `convert`. Another board does not inherit that one's firmware."""
        if self.entry is None or (options.board and self.entry.board not in (None, options.board)):
            return options
        return replace(
            options, board=options.board or self.entry.board, firmware=options.firmware or self.entry.firmware
        )


@dataclass(frozen=True, eq=False)
class Resolved:
    name: str
    # In the order of the targets' table. Empty for a source that stands alone.
    files: tuple[ModelFile, ...]
    # A set may travel without its source, so this need not exist.
    source_path: Path
    manifest_path: Path | None = None
    manifest: Manifest | None = None

    @cached_property
    def source(self) -> "Source":
        """The part that was converted, with the compiled files' outputs."""
        from edgednn.outputs.regrouping import regrouped_source

        source = self.read_part()
        return regrouped_source(source, self.manifest.outputs[0])[0] if self.manifest else source

    def read_part(self) -> "Source":
        """The part that was converted, at the size that it was converted for."""
        from edgednn import readers

        if self.manifest is None:
            return readers.read(self.source_path)
        return readers.read_as_converted(self.source_path, self.manifest.input.shape, self.manifest.part)

    def load(self, file: ModelFile) -> CompiledModel:
        with naming("load", file.path):
            if not (self.manifest and file.entry):
                from edgednn.inference.no_manifest import describe

                return replace(describe(file.target, file.data), path=file.path)
            firmware, described = file.target.load(file.data), self.manifest
        facts = described.input, described.outputs, file.entry.layout, described.labels
        return CompiledModel(firmware, *facts, path=file.path, manifest_path=self.manifest_path)


def resolve(
    model: PathName | None, target: str | None = None, need: Literal["one file", "source", "nothing"] = "one file"
) -> Resolved:
    """`model` is a Build, a manifest, a folder with just one, a compiled file, a package or a source model.

    By default it is the current folder. A source stands for the set that was made from it, unless `nothing` is needed.
    A compiled file stands for itself alone.
    """
    path = Path() if model is None else as_path(model, "model", " or the Build that convert returns")
    wanted = TARGETS[target] if target else None
    if not path.exists():
        raise EdgeDNNError(f"{path} does not exist.")
    if path.is_dir() and not (path / "saved_model.pb").exists():
        path = finding.only_one_in(path)
    if path.suffix.lower() == ".json":
        return _set(path, read(path), target, need)

    file, listed = _compiled_file(path)
    suits = file is not None and wanted in (None, file.target)
    if file and suits and listed:
        return _set(*listed, target, need, file=file)
    if not listed and (not file or file.target.is_source) and need == "nothing":
        return Resolved(path.resolve().stem, (file,) if file and suits else (), path)
    if file and suits and need != "source":
        return Resolved(path.stem, (file,), path)
    if not listed and (found := finding.made_from(path)):
        return _set(*found, target, need, source=path)
    if file and wanted and not suits:
        raise EdgeDNNError(
            f"{path} is for {file.target.title}, and edgednn {file.target.command} takes it. "
            f"For {wanted.title}, name a manifest or a {wanted.suffix}."
        )
    raise EdgeDNNError(
        f"No manifest (*{SUFFIX}) for {path} lies beside it or in the current folder. "
        "Name the manifest that edgednn convert wrote, or convert the source model first."
    )


def _compiled_file(path: Path) -> tuple[ModelFile | None, tuple[Path, Manifest] | None]:
    """The file, if it is a target's, and the manifest beside it that lists it."""
    if path.is_dir() or path.suffix.lower() in _SOURCE_SUFFIXES:
        return None, None
    if listed := finding.beside(path):
        manifest_path, manifest, entry = listed
        return _listed_file(path, entry, manifest_path), (manifest_path, manifest)
    with naming("load", path):
        content = files.read(path)
        for target in TARGETS.chosen():
            if (packed := target.unpack(path, content)) is not None:
                listed = finding.beside(path, packed) if packed != content else None
                return ModelFile(target, path, packed, listed[2] if listed else None), listed[:2] if listed else None
    return None, None


def _listed_file(path: Path, entry: CompiledFile, manifest_path: Path) -> ModelFile:
    target, data = TARGETS[entry.target], read_compiled(path, entry, manifest_path)
    if not entry.file.path.endswith(target.suffix):
        raise EdgeDNNError(
            f"{manifest_path} lists a {entry.layout.format} for {target.name}. Run edgednn convert again."
        )
    return ModelFile(target, path, data, entry)


def _set(
    path: Path,
    manifest: Manifest,
    target: str | None,
    need: str,
    *,
    file: ModelFile | None = None,
    source: Path | None = None,
) -> Resolved:
    if source is None:
        source, here = (path.parent / manifest.source.path).resolve(), Path.cwd()
        source = source.relative_to(here) if source.is_relative_to(here) else source
    if need == "source" and not source.exists():
        raise EdgeDNNError(
            f"The float model {source}, from which {manifest.name} was converted, is missing. "
            "Put it back, or give its new path as MODEL."
        )
    check_source(manifest, source)

    entries = [manifest.compiled_for(target)] if target else manifest.compiled[: 1 if need == "one file" else None]
    return Resolved(
        manifest.name,
        (file,) if file else tuple(_listed_file(path.parent / each.file.path, each, path) for each in entries),
        source,
        path,
        manifest,
    )
