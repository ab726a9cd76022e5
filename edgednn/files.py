"""Writing results so that a failure leaves earlier ones whole."""

import os
from collections.abc import Mapping
from pathlib import Path

from edgednn.errors import EdgeDNNError


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write every file in full beside its destination, and only then move them all into place."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}.part") for path in contents}
    for path in contents:
        if path.is_dir():
            raise EdgeDNNError(f"Cannot write {path}: a folder has that name. Move it, or choose another place.")
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            draft.replace(path)
    except OSError as error:
        raise EdgeDNNError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        for draft in drafts.values():
            if draft.exists():
                draft.unlink()
