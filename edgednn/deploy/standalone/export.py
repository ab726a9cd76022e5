"""`export --standalone`."""

import re
from dataclasses import dataclass
from pathlib import Path

from edgednn.data import Data
from edgednn.deploy.c_export import syntax
from edgednn.deploy.c_export.registration import registrations
from edgednn.deploy.c_export.sources import simulator_refusal
from edgednn.deploy.standalone.packaging import PACKAGES, plain
from edgednn.deploy.standalone.sources import Sources
from edgednn.errors import EdgeDNNError, naming
from edgednn.files import write_keeping
from edgednn.inference.loading import amended
from edgednn.inference.resolving import Resolved
from edgednn.options import Options
from edgednn.targets.micro.standalone import plan_program
from edgednn.targets.micro.standalone.estimates import program_estimate
from firmware_sim.formats import tflite
from firmware_sim.k210.timing import Milliseconds

# A header of such a name would hide the C library's own, or Arduino's; and main.c is the user's.
_SYSTEM_HEADERS = (
    "alloca arduino assert complex ctype endian errno features fenv float inttypes iso646 limits locale main malloc "
    "math memory sched setjmp signal stdalign stdarg stdatomic stdbool stddef stdint stdio stdlib string strings "
    "tgmath threads time uchar unistd wchar wctype"
)


@dataclass(frozen=True)
class StandaloneExport:
    model: Path
    files: tuple[Path, ...]
    # Every C name starts with this, in upper case for macros.
    prefix: str
    package: str | None
    # The two sources, unless they are in an archive.
    header: Path | None
    source: Path | None
    # Exact.
    buffer_bytes: int
    # Estimates for a Cortex-M4. The RAM includes the buffer and the stack. Both it and the flash include a front end,
    # and the instructions do not.
    ram_bytes: int
    flash_bytes: int
    instructions: int
    milliseconds: Milliseconds
    has_front_end: bool
    # On files of the user's that were kept as backups.
    notes: tuple[str, ...]


def export_standalone(
    found: Resolved,
    folder: Path,
    name: str | None = None,
    options: Options | None = None,
    data: Data | None = None,
    package: str | None = None,
) -> StandaloneExport:
    if package not in (None, *PACKAGES):
        raise EdgeDNNError(f"There is no package {package!r}. Choose {' or '.join(PACKAGES)}.")
    (file,) = found.files
    with naming("export", file.path):
        records = tflite.loads(file.data)
        if not file.entry and (refusal := simulator_refusal(records)):
            # This refuses what TFLite Micro cannot run either, with the way out for that.
            registrations([records])
            raise EdgeDNNError(
                f"Cannot export {file.path} as stand-alone C, which covers what the simulator does. {refusal}\n"
                "TFLite Micro itself has the operators: export without --standalone or --package."
            )
    loaded = amended(found.load(file), options or Options())
    prefix, program = _prefix(name, file.path), plan_program(records)
    sources = Sources(prefix, loaded, records, program, data)
    contents = (PACKAGES[package] if package else plain)(sources)
    files, estimate = {folder / path: content for path, content in contents.items()}, program_estimate(program, loaded)
    by_name = {path.name: path for path in files}
    return StandaloneExport(
        file.path,
        tuple(files),
        prefix,
        package,
        header=by_name.get(f"{prefix}.h"),
        source=by_name.get(f"{prefix}.c"),
        buffer_bytes=program.buffer_bytes,
        ram_bytes=estimate.ram_bytes,
        flash_bytes=estimate.flash_bytes + (0 if data is None else sources.self_test.inputs.nbytes),
        instructions=estimate.instructions,
        milliseconds=estimate.milliseconds,
        has_front_end=bool(loaded.input.prelude),
        notes=tuple(write_keeping(files)),
    )


def _prefix(name: str | None, model: Path) -> str:
    """A name that C accepts stays as it was typed."""
    prefix = name if name and re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name) else syntax.identifier(name or model.stem)
    return f"{prefix}_model" if prefix.lower() in _SYSTEM_HEADERS.split() else prefix
