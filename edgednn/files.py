"""Writing results so that a failure leaves earlier ones whole."""

import itertools
import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

from edgednn.errors import EdgeDNNError


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Write all the files or, after an error or Ctrl-C, leave all as they were.

    Each is written in full beside its destination before any is moved into place. Moving the last one commits them.
    """
    for path in contents:
        if path.exists() and not path.is_file():
            kind = "folder" if path.is_dir() else "device"
            raise EdgeDNNError(f"Cannot write {path}: a {kind} has that name. Choose another place.")
    drafts, set_aside = ({path: _spare_name(path, suffix) for path in contents} for suffix in ("part", "old"))
    last, moving = next(reversed(drafts), None), False
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        moving = True
        for path, draft in drafts.items():
            if path != last and path.exists():
                path.replace(set_aside[path])
            draft.replace(path)
    except OSError as error:
        raise EdgeDNNError(f"Cannot write {path}: {error.strerror}.") from error
    finally:
        # Ctrl-C can fall between any two lines, so the disk is asked how far the moves got.
        if moving and last and drafts[last].exists():
            _put_back(drafts, set_aside)
        for spare in (*drafts.values(), *set_aside.values()):
            with suppress(OSError):
                spare.unlink()


def backup_name(name: str, taken: Collection[str]) -> str:
    """Earlier backups stay too. On a card, the case of a name makes no difference."""
    known = {other.lower() for other in taken}
    return next(free for number in itertools.count(1) if (free := f"{name}.{number}.bak").lower() not in known)


def _spare_name(path: Path, suffix: str) -> Path:
    return path.with_name(f".{path.name:.50}.{os.urandom(4).hex()}.{suffix}")


def _put_back(drafts: Mapping[Path, Path], set_aside: Mapping[Path, Path]) -> None:
    # In reverse, so that a backup outlasts the file that it stands in for.
    for path in reversed(list(drafts)):
        if set_aside[path].exists():
            set_aside[path].replace(path)
        elif not drafts[path].exists():
            path.unlink()
