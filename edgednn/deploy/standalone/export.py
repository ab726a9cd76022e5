"""`export --standalone`."""

import re
from dataclasses import dataclass
from pathlib import Path

from edgednn.deploy.c_export import syntax
from edgednn.deploy.standalone.sources import sources
from edgednn.files import write_keeping
from edgednn.inference.loading import amended
from edgednn.inference.resolving import resolve
from edgednn.options import Labels, Options, PathName, as_path, typed
from edgednn.targets.micro import MICRO
from edgednn.targets.micro.standalone import plan_program
from firmware_sim.formats import tflite

# A header of such a name would hide the C library's own, or Arduino's.
_SYSTEM_HEADERS = (
    "alloca arduino assert complex ctype endian errno features fenv float inttypes iso646 limits locale malloc math "
    "memory sched setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string strings tgmath "
    "threads time uchar unistd wchar wctype"
)


@dataclass(frozen=True)
class StandaloneExport:
    model: Path
    header: Path
    source: Path
    # Every C name starts with this, in upper case for macros.
    prefix: str
    # Exact. The stack comes on top.
    buffer_bytes: int
    # On files of the user's that were kept as backups.
    notes: tuple[str, ...]


def export_standalone(
    model: PathName | None = None, output_dir: PathName = ".", name: str | None = None, labels: Labels = ()
) -> StandaloneExport:
    """`model` is a Build, a manifest or anyone's int8 .tflite; by default the one manifest in the current folder."""
    options, found = Options.of(locals()), resolve(model, MICRO.name)
    (file,) = found.files
    loaded, records = amended(found.load(file), options), tflite.loads(file.data)
    prefix, folder = _prefix(typed(str | None, name, "name"), file.path), as_path(output_dir, "output_dir")
    program = plan_program(records)
    texts = sources(prefix, loaded, records, program)
    notes = write_keeping({folder / file_name: text.encode() for file_name, text in texts.items()})
    header, source = (folder / file_name for file_name in texts)
    return StandaloneExport(file.path, header, source, prefix, program.buffer_bytes, tuple(notes))


def _prefix(name: str | None, model: Path) -> str:
    """A name that C accepts stays as it was typed."""
    prefix = name if name and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) else syntax.identifier(name or model.stem)
    return f"{prefix}_model" if prefix.lower() in _SYSTEM_HEADERS.split() else prefix
