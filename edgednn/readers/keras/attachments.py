"""Named byte strings kept inside a Keras file, where Keras's own loader does not look."""

import io
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import h5py
import numpy as np

from edgednn.files import write_together
from edgednn.readers.identify import is_archive

_FOLDER = "edgednn/"


def attach(path: Path, attachments: Mapping[str, bytes]) -> None:
    """Store attachments in a saved .h5 or .keras file, in place of all earlier ones. Names have no slash."""
    rewrite = _attached_zip if is_archive(path) else _attached_h5
    write_together({path: rewrite(path, attachments)})


def _attached_h5(path: Path, attachments: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO(path.read_bytes())
    with h5py.File(buffer, "r+") as file:
        file.pop(_FOLDER, None)
        for name, content in attachments.items():
            file[_FOLDER + name] = np.frombuffer(content, np.uint8)
    return buffer.getvalue()


def _attached_zip(path: Path, attachments: Mapping[str, bytes]) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as old, zipfile.ZipFile(buffer, "w") as new:
        for member in old.infolist():
            if not member.filename.startswith(_FOLDER):
                new.writestr(member, old.read(member))
        for name, content in attachments.items():
            new.writestr(_FOLDER + name, content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def collect(paths: Iterable[str], load: Callable[[str], bytes]) -> dict[str, bytes]:
    return {path.removeprefix(_FOLDER): load(path) for path in paths if path.startswith(_FOLDER) and path != _FOLDER}
